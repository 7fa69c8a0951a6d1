"""A monitor sees single texts. How does the chosen direction do on them, beside the cheapest alternatives?"""

from math import ceil

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.linear_model import LogisticRegression

from concept_directions.data.controls import select_independent_rows
from concept_directions.data.links import SIDES
from concept_directions.directions.environments import balance_environments
from concept_directions.directions.store import Direction
from concept_directions.evaluation.classification import estimate_auroc
from concept_directions.evaluation.fitted_study import FittedStudy, Row, build_interval_columns, build_links
from concept_directions.evaluation.verdicts import MAX_LISTED_SPLITS, list_splits
from concept_directions.statistics.intervals import Links, estimate_proportion

FALSE_POSITIVE_RATES = (1, 5)  # in percent
_MAX_TRAINING_PAIR_COUNT = 10_000
_MIN_HOLDING_AUROC = 0.55  # with thousands of pairs, a useless 0.51 is significant too
_MAX_FAILING_AUROC = 0.75  # the upper end of the interval; a wider one decides nothing


def build_monitoring_table(study: FittedStudy, direction: Direction) -> pd.DataFrame:
    """For the readers `direction`, `length` and `words`, on `test`, each shift and each environment of `test`."""
    activations, rows = study.activations[direction.layer], study.rows | select_independent_rows(study.pairs)
    training = rows["fit"][balance_environments(study.pairs.iloc[rows["fit"]], 0)]
    training = np.random.default_rng(0).permutation(training)[:_MAX_TRAINING_PAIR_COUNT]
    scores = {  # each [sides, pairs], and above 0 for a positive text
        "direction": np.concatenate(activations.compute_projections(np.asarray(direction.read)[None]))
        - direction.threshold,
        "length": _score_by_length(study.pairs, training),
        "words": _score_by_words(study.pairs, training),
    }
    splits = {name: rows[name] for name in ("test", *study.shift_splits)} | study.split_by_environment(
        rows["test"]
    )
    distinct_negatives = study.pairs.iloc[rows["probe"]].drop_duplicates(["prompt", "negative"]).index
    return pd.DataFrame(
        {"reader": reader, "split": split}
        | evaluate_scores(
            values[:, indices], values[1, distinct_negatives], build_links(study.link_ids.iloc[indices])
        )
        for split, indices in splits.items()
        for reader, values in scores.items()
    )


def evaluate_scores(scores: np.ndarray, calibration_negatives: np.ndarray, links: Links) -> Row:
    """`scores` is [sides, pairs]. A recall is missing where the negatives are too few to set its threshold."""
    positive, negative = scores
    row = build_interval_columns(
        "accuracy", estimate_proportion(np.mean([positive > 0, negative <= 0], axis=0), links)
    )
    row |= build_interval_columns("auroc", estimate_auroc(positive[None], negative[None], links), "auroc")
    ordered = np.sort(calibration_negatives)
    for rate in FALSE_POSITIVE_RATES:
        # A new negative exceeds this order statistic with at most that probability.
        rank, recall, observed_rate = ceil((len(ordered) + 1) * (100 - rate) / 100), [np.nan] * 3, np.nan
        if rank <= len(ordered):
            recall = list(estimate_proportion(positive > ordered[rank - 1], links))
            observed_rate = float(np.mean(negative > ordered[rank - 1]))
        row |= build_interval_columns(f"recall_{rate}", recall, f"recall_{rate}")
        row[f"false_positive_rate_{rate}"] = observed_rate
    return row | {"pairs": len(positive)}


def describe_monitoring(
    monitoring: pd.DataFrame, left_out: pd.DataFrame, is_relative: bool
) -> tuple[Row, str]:
    """Columns for the verdict, and sentences on where the direction holds. `left_out` has its rows of transfer."""
    own, words = (
        monitoring[monitoring["reader"] == name].set_index("split") for name in ("direction", "words")
    )
    test, sentences, limits = own.loc["test"], list[str](), list[str]()
    transfer = left_out[left_out["split"].str.startswith("test/")].set_index("split")
    splits = pd.concat(
        [own.rename(index="`{}`".format), transfer.rename(index="`{}` when it is left out of the fit".format)]
    )
    holds = (splits["auroc_low"] > 0.5) & (splits["auroc"] >= _MIN_HOLDING_AUROC)
    fails = ~holds & (splits["auroc_high"] < _MAX_FAILING_AUROC)
    for opening, mask, sentence_list in (
        ("On single texts it holds on", holds, sentences),
        ("It fails on", fails, limits),
        ("There are too few pairs to tell on", ~holds & ~fails, limits),
    ):
        if mask.any():
            sentence_list.append(f"{opening} {list_splits(splits['auroc'][mask].sort_values())}.")
    shifted = own.index[(own["auroc_low"] > 0.5) & (own["ci_low"] <= 0.5)]
    if is_relative:
        limits.append("The labels only compare two texts, so there is no threshold to trust.")
    elif len(shifted):
        limits.append(
            f"Its threshold does not beat chance on {', '.join(map('`{}`'.format, shifted[:MAX_LISTED_SPLITS]))}."
        )
    sentences += limits
    if len(splits) == 1:
        limits.append("No other kind of text was tested, since the data has no shift split or environments.")
    comparison = "does as well" if words.loc["test", "auroc"] >= test["auroc_low"] else "does worse"
    sentences.append(f"Counting words {comparison} on `test` (AUROC {words.loc['test', 'auroc']:.2f}).")
    columns = {f"auroc{suffix}": test[f"auroc{suffix}"] for suffix in ("", "_low", "_high")} | {
        "threshold_accuracy": np.nan if is_relative else test["accuracy"],
        "words_auroc": words.loc["test", "auroc"],
        "failure_count": int(fails.sum()),
        "limits": " ".join(limits) or "It holds on every split and environment that was tested.",
        "pairs": test["pairs"],
    }
    return columns, " ".join(sentences)


def _score_by_length(pairs: pd.DataFrame, training: np.ndarray) -> np.ndarray:
    lengths = np.log([pairs[side].str.len() for side in SIDES])
    positive_mean, negative_mean = lengths[:, training].mean(axis=1)
    return (lengths - (positive_mean + negative_mean) / 2) * np.sign(positive_mean - negative_mean)


def _score_by_words(pairs: pd.DataFrame, training: np.ndarray) -> np.ndarray:
    vectorizer = HashingVectorizer(token_pattern=r"\w+|[^\w\s]", n_features=2**16, alternate_sign=False)
    counts = vectorizer.transform([*pairs["positive"], *pairs["negative"]])
    classifier = LogisticRegression(alpha=0.3, max_iter=1000)
    classifier.fit(
        counts[np.concatenate([training, training + len(pairs)])], np.repeat([1, 0], len(training))
    )
    return classifier.decision_function(counts).reshape(2, -1)
