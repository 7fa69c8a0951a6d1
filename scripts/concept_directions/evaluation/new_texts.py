"""Score a file of new texts, and measure the accuracy where it has labels."""

import numpy as np
import pandas as pd

from concept_directions.directions.monitor import Monitor
from concept_directions.evaluation.classification import compute_placements
from concept_directions.evaluation.fitted_study import Row, build_interval_columns
from concept_directions.statistics.intervals import Links, estimate_proportion
from concept_directions.storage.results import Results

SHOWN_TEXT_COUNT = 10  # at each end


def score_new_texts(monitor: Monitor, texts: pd.DataFrame) -> Results:
    """The table `summary`, and the texts `scores` and `tokens`, which covers the highest and the lowest texts."""
    scores = texts.assign(score=monitor.score_texts(texts))
    ordered = scores.drop_duplicates(["prompt", "text"]).sort_values("score", ascending=False, kind="stable")
    shown = ordered.drop(ordered.index[SHOWN_TEXT_COUNT:-SHOWN_TEXT_COUNT])
    tokens = monitor.score_tokens(shown)
    tokens["text_index"] = shown.index[tokens["text_index"]]
    summary = {"texts": len(scores), "positive_share": (scores["score"] > 0).mean()} | _evaluate_labels(
        scores
    )
    return Results({"summary": pd.DataFrame([summary])}, {"scores": scores, "tokens": tokens})


def _evaluate_labels(scores: pd.DataFrame) -> Row:
    labelled = scores.dropna(subset="label")
    if labelled.empty:
        return {"labelled_texts": 0}
    values, is_positive = labelled["score"].to_numpy(), labelled["label"].to_numpy() == 1
    accuracy = estimate_proportion(
        (values > 0) == is_positive, Links.from_labels(labelled["row"], labelled["prompt"] + labelled["text"])
    )
    has_both_classes = 0 < is_positive.mean() < 1
    auroc = (
        compute_placements(values[~is_positive], values[is_positive]).mean() if has_both_classes else np.nan
    )
    return {"labelled_texts": len(labelled)} | build_interval_columns("accuracy", accuracy) | {"auroc": auroc}
