"""Which direction to read with, and where it holds. `test` only ever confirms or vetoes the choice."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from concept_directions.activations.store import Activations
from concept_directions.data.controls import Controls
from concept_directions.evaluation.controls import compute_control_table
from concept_directions.evaluation.fitted_study import FittedStudy, Row
from concept_directions.evaluation.monitoring import (
    build_monitoring_table,
    describe_monitoring,
)
from concept_directions.evaluation.selection import rank_for_reading, select_controlled_readers
from concept_directions.evaluation.verdicts import decide_verdict, describe_test_result, get_test_row
from concept_directions.storage.results import Results

ERROR_RATE = 0.025  # the probability that arbitrary labels give a usable direction, at most
SELECTION_TOLERANCE = 0.05
_READING_ADVICE = "Try more pairs, a larger model, or a `template` that asks about the concept."
_CHANCE = f"The best direction on probe cannot be told from chance on test. {_READING_ADVICE}"
_LENGTH_ADVICE = "Make the two sides about equally long, or add pairs in which the other side is the longer."
# By control: the condition that it creates, and what to change in the data.
_CONTROL_FAILURES = {
    "no_overlap": (
        "when the test pairs that overlap training are left out",
        "Remove the texts, prompts and groups that test shares with the training pairs.",
    ),
    "surface": (
        "when case, final punctuation and other marks are made equal on both sides",
        "Write both sides with the same capitalization, punctuation and spacing.",
    ),
    "answer_letter": (
        "when the positive answer has the rarer letter",
        "Write each option on its own line, as in `(A) text`, so that the options can be swapped.",
    ),
    "length": ("when length points the wrong way", _LENGTH_ADVICE),
    "first_words": ("when both texts are cut to the same length, keeping their first words", _LENGTH_ADVICE),
    "last_words": ("when both texts are cut to the same length, keeping their last words", _LENGTH_ADVICE),
}


def recommend_reading(
    study: FittedStudy,
    tables: Mapping[str, pd.DataFrame],
    controls: Controls,
    variant_activations: Activations | None,
    data_check: Mapping[str, Any],
) -> Results:
    """The tables `controls`, `monitoring` and `reading_verdict`."""
    control_table, transfer = (
        compute_control_table(study, controls, variant_activations),
        tables["environment_transfer"],
    )
    row = select_reader(tables["classification"], control_table, transfer)
    monitoring = build_monitoring_table(study, study.directions[row["method"]][row["layer"]])
    left_out = transfer[(transfer["method"] == row["method"]) & (transfer["layer"] == row["layer"])]
    columns, description = describe_monitoring(monitoring, left_out, data_check["has_relative_labels"])
    row |= columns | ({"reason": f"{row['reason']} {description}"} if row["usable"] else {})
    return Results(
        {"controls": control_table, "monitoring": monitoring, "reading_verdict": pd.DataFrame([row])}
    )


def select_reader(classification: pd.DataFrame, controls: pd.DataFrame, transfer: pd.DataFrame) -> Row:
    """It has the columns `control_{name}`, with the suffixes `_low`, `_high` and `_pairs`."""
    # Where a split has no independent pairs, its figures as given are shown beside the veto.
    keys = ["method", "layer", "split"]
    independent = classification.set_index(keys)
    no_overlap = controls.query("control == 'no_overlap'").set_index(keys)
    independent["overlap_count"] = independent["pairs"] - no_overlap["pairs"]
    independent.update(no_overlap[["accuracy", "ci_low", "ci_high"]])
    classification = independent.reset_index()
    if len(transfer):
        keys = ["method", "layer"]
        left_out = transfer[transfer["split"].str.startswith("probe/")].merge(
            select_controlled_readers(controls)[keys]
        )
        if len(left_out):
            best = pd.Series(left_out.groupby(keys)["auroc"].mean().idxmax(), index=keys)
            return _test_reader(
                best, classification, controls, "transfers best to an environment that is left out"
            )
    # The most accurate direction may read a confound, so only the best under the controls are candidates.
    probe = controls.query("split == 'probe' and method != 'Random'")
    lowest = probe.groupby(["method", "layer"])["accuracy"].min()
    robust = lowest.index[lowest >= lowest.max() - SELECTION_TOLERANCE].to_frame(index=False)
    selected, most_accurate = (
        _test_reader(
            rank_for_reading(candidates).iloc[0], classification, controls, "has the best accuracy on probe"
        )
        for candidates in (classification.merge(robust), classification)
    )
    # If both fail, the most accurate one shows which control accounts for the high scores in the tables.
    if selected["usable"] or most_accurate["usable"] or most_accurate["reason"] == _CHANCE:
        return selected
    return most_accurate


def _test_reader(
    best: pd.Series, classification: pd.DataFrame, controls: pd.DataFrame, selection_criterion: str
) -> Row:
    row = describe_test_result("reading", classification, best, "accuracy") | {"baseline": 0.5}
    results = controls[(controls["method"] == best["method"]) & (controls["layer"] == best["layer"])]
    probe, test = (results[results["split"] == split].set_index("control") for split in ("probe", "test"))
    # The best of hundreds of directions looks good on `probe` by luck, so `probe` and `test` together must
    # beat chance with that many candidates allowed for. A `probe` that repeats `fit` is no evidence.
    candidate_count = len(classification.query("split == 'probe' and method != 'Random'"))
    evidence = [probe, test] if probe.loc["no_overlap", "pairs"] else [test]

    def is_significant(control: str) -> bool:
        z_score = sum(_compute_z_score(table.loc[control]) for table in evidence) / np.sqrt(len(evidence))
        return bool(z_score > ndtri(1 - ERROR_RATE / candidate_count))

    overlap_count = get_test_row(classification, best["method"], best["layer"])["overlap_count"]
    conditions = []
    for control, result in test.iterrows():
        passes = result["ci_low"] > 0.5 and (
            control not in ("no_overlap", "surface") or is_significant(control)
        )
        conditions.append((passes, _describe_failure(str(control), result, overlap_count)))
    # A confound lifts Random too, so the two are compared without it.
    random = get_test_row(controls.query("control == 'surface'"), "Random", best["layer"])["accuracy"]
    beats_random = test.loc["surface", "accuracy"] > random
    conditions.append(
        (beats_random, f"The best direction on probe does no better than Random on test. {_READING_ADVICE}")
    )
    row |= decide_verdict(f"It {selection_criterion}, among those that hold up in the controls.", *conditions)
    for control, result in test.iterrows():
        columns = {"": "accuracy", "_low": "ci_low", "_high": "ci_high", "_pairs": "pairs"}
        row |= {f"control_{control}{suffix}": result[column] for suffix, column in columns.items()}
    return row


def _compute_z_score(result: pd.Series) -> float:
    """The lower half of an interval is 1.96 standard errors."""
    return 1.96 * (result["accuracy"] - 0.5) / max(result["accuracy"] - result["ci_low"], 1e-9)


def _describe_failure(control: str, result: pd.Series, overlap_count: int) -> str:
    condition, advice = _CONTROL_FAILURES[control]
    if not result["pairs"]:
        return f"The control `{control}` vetoes it: {condition}, too few pairs remain to test it. {advice}"
    if control == "no_overlap" and not overlap_count:
        return _CHANCE
    return (
        f"The control `{control}` vetoes it: {condition}, its accuracy is {result['accuracy']:.2f} on "
        f"{result['pairs']:,} pairs, which does not beat chance reliably. {advice}"
    )
