"""What the stability tables say about the direction for reading, in sentences that a reader can act on."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from concept_directions.evaluation.selection import rank_for_reading, select_controlled_readers
from concept_directions.evaluation.stability.risks import STANDARD_RISK
from concept_directions.reporting.cards import format_number

_MAX_ACCURACY_DROP = 0.05
_KEYS = ["method", "layer"]
_VALIDATION_SENTENCES = {
    "predicts": "More stable directions did better on {}.",
    "predicts the reverse": "More stable directions did worse on {}.",
    "no evidence": "There is no evidence that it does on {}.",
    "too few directions": "There are too few directions to tell on {}.",
}


def describe_stability(tables: Mapping[str, pd.DataFrame], reading: Mapping[str, Any]) -> dict[str, str]:
    """One answer for each question."""
    key = pd.DataFrame([{name: reading[name] for name in _KEYS}])
    scores = tables["stability"].query(
        f"split == 'test' and cost == 'euclidean' and loss == 'zero_one' and theta2 == inf and r == {STANDARD_RISK}"
    )
    reading_row, answers = scores.merge(key).iloc[0], {}
    if "rewrite_accuracy" in tables and len(rewrites := tables["rewrite_accuracy"].merge(key)) > 1:
        answers["What if the texts are reworded?"] = _describe_rewording(rewrites.set_index("kind"))
    candidates = tables["classification"].merge(select_controlled_readers(tables["controls"])[_KEYS])
    alternatives = scores.merge(rank_for_reading(candidates)[_KEYS])
    return answers | {
        "What if the mix of texts changes?": _describe_reweighting(reading_row["clean_risk"]),
        "What if the activations are disturbed?": _describe_moves(reading_row, alternatives),
        "Does R predict real failures?": _describe_validation(tables["validation"]),
    }


def _describe_moves(reading_row: pd.Series, alternatives: pd.DataFrame) -> str:
    definition = (
        f"Its stability R is {format_number(reading_row['score'], '.2g')}: the mean squared distance, in standard "
        f"deviations, by which pairs must move until {STANDARD_RISK:.0%} of them are in the wrong order."
    )
    if (more_stable := alternatives[alternatives["ci_low"] > reading_row["ci_high"]]).empty:
        return f"{definition} This study found no clearly more stable method to switch to."
    best = more_stable.nlargest(1, "score").iloc[0]
    return (
        f"{definition} {best['method']} in layer {best['layer']} is clearly more stable (R = "
        f"{format_number(best['score'], '.2g')}), with an accuracy of {1 - best['clean_risk']:.2f}. Consider it if you "
        "expect noise in the activations."
    )


def _describe_validation(validation: pd.DataFrame) -> str:
    shifts = validation.query("measure == 'euclidean' and shift not in ('test', 'noise')")
    sentences = [
        _VALIDATION_SENTENCES[verdict].format(", ".join(names[:4].map("`{:.40}`".format)))
        for verdict, names in shifts.groupby("verdict")["shift"]
    ]
    predicted = validation.query("measure == 'euclidean' and verdict == 'predicts'")["shift"]
    if "test" in set(predicted) and shifts["shift"].isin(predicted).any():
        sentences.append("R also predicted accuracy without any shift, so it may only refine that accuracy.")
    advice = (
        "To test a shift that matters to you, add pairs of that kind under a new name in the column `split`."
    )
    return " ".join([*(sentences or ["This study had no real shift to check it on."]), advice])


def _describe_rewording(rewrites: pd.DataFrame) -> str:
    accuracy = rewrites["accuracy"]
    worst = accuracy.drop(["original", "all"]).idxmin()
    is_affected = accuracy["original"] - accuracy[worst] > _MAX_ACCURACY_DROP
    advice = (
        "If you expect such texts, add some to your data." if is_affected else "These edits hardly affect it."
    )
    return (
        f"On {rewrites['pairs']['original']:,} test pairs, accuracy goes from {accuracy['original']:.2f} to "
        f"{accuracy['all']:.2f} when one text is rewritten. The worst kind of rewrite is `{worst}`, at "
        f"{accuracy[worst]:.2f} on {rewrites['pairs'][worst]:,} pairs. {advice}"
    )


def _describe_reweighting(error_rate: float) -> str:
    if not error_rate:
        return "It orders every test pair correctly, so no other mix of these pairs makes it fail."
    consequence = (
        f"If such pairs were {STANDARD_RISK / error_rate:.1f} times as common, it would get {STANDARD_RISK:.0%} wrong."
        if error_rate < STANDARD_RISK
        else "That is too many to call it stable."
    )
    return (
        f"It gets {error_rate:.0%} of all test pairs wrong. {consequence} Check whether its failing examples, below, "
        "resemble the texts that you will use it on."
    )
