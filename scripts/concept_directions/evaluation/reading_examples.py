"""A few test pairs with the score of every token, as evidence for the verdict on reading."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from concept_directions.activations.study_model import StudyModel
from concept_directions.data.controls import drop_overlapping_pairs
from concept_directions.data.links import SIDES
from concept_directions.directions.monitor import Monitor
from concept_directions.directions.store import Directions
from concept_directions.storage.results import Results

_PAIR_COUNT = 4


def score_reading_examples(
    model: StudyModel, pairs: pd.DataFrame, directions: Directions, verdict: Mapping[str, Any], seed: int
) -> Results:
    """The texts `reading`: both sides of test pairs that are drawn at random, whatever their scores."""
    sample = drop_overlapping_pairs(pairs).query("split == 'test'").sample(frac=1, random_state=seed)
    texts = (
        sample.head(_PAIR_COUNT)
        .reset_index(drop=True)
        .reset_index(names="pair")
        .melt(["pair", "prompt", "origin"], list(SIDES), "side", "text")
    )
    direction = directions[verdict["method"]][verdict["layer"]]
    monitor = Monitor(model.backend, model.encoder, model.plan["position"], direction)
    tokens = monitor.score_tokens(texts).groupby("text_index").agg(list)
    texts = texts.assign(
        score=monitor.score_texts(texts), tokens=tokens["token"], token_scores=tokens["score"]
    )
    return Results(texts={"reading": texts.drop(columns="origin")})
