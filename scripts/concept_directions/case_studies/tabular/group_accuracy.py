"""Accuracy before and after an intervention: overall, by group and for the worst group."""

import numpy as np
import pandas as pd

from concept_directions.case_studies.tabular.seeds import average_over_seeds
from concept_directions.statistics.intervals import Estimate, Links, estimate_proportion


def compare_accuracy(
    before: np.ndarray, after: np.ndarray, groups: np.ndarray, *, min_group_rows: int
) -> pd.DataFrame:
    """Accuracy before and after, and its paired change, from masks of correct predictions [seeds, n].

    Groups below `min_group_rows` have the scope `small_group`, and cannot be the worst.
    """
    rows = _build_rows("overall", "", len(groups), _estimate_accuracies(before, after))
    masks = {group: groups == group for group in np.unique(groups)}
    eligible = {group: mask for group, mask in masks.items() if mask.sum() >= min_group_rows}
    for group, mask in masks.items():
        scope = "group" if group in eligible else "small_group"
        rows += _build_rows(scope, group, mask.sum(), _estimate_accuracies(before[:, mask], after[:, mask]))
    if eligible:
        rows += _build_worst_group_rows(before, after, eligible)
    return pd.DataFrame(rows, columns=["scope", "group", "rows", "stage", "accuracy", "ci_low", "ci_high"])


def _build_worst_group_rows(
    before: np.ndarray, after: np.ndarray, masks: dict[str, np.ndarray]
) -> list[tuple]:
    """The worst group is picked from the data, so these intervals hold for all groups at once (Bonferroni)."""
    confidence = 1 - 0.05 / len(masks)
    by_group = {
        group: _estimate_accuracies(before[:, rows], after[:, rows], confidence)
        for group, rows in masks.items()
    }
    changes = np.array([by_stage["change"] for by_stage in by_group.values()])
    may_be_worst, lowest, rows = {}, {}, []
    for stage in ("before", "after"):
        estimates = np.array([by_stage[stage] for by_stage in by_group.values()])
        worst, lowest[stage] = list(by_group)[estimates[:, 0].argmin()], estimates.min(axis=0)
        may_be_worst[stage] = estimates[:, 1] <= lowest[stage][2]
        rows.append(("worst_group", worst, masks[worst].sum(), stage, *lowest[stage]))
    # The change of the minimum lies between the changes of the new and of the old worst group.
    low, high = changes[may_be_worst["after"], 1].min(), changes[may_be_worst["before"], 2].max()
    old, new = Estimate(*lowest["before"]), Estimate(*lowest["after"])
    low, high = max(low, new.low - old.high), min(high, new.high - old.low)
    return [*rows, ("worst_group", "", None, "change", new.value - old.value, low, high)]


def _estimate_accuracies(
    before: np.ndarray, after: np.ndarray, confidence: float = 0.95
) -> dict[str, Estimate]:
    def estimate_mean(outcomes: np.ndarray) -> np.ndarray:
        per_seed = estimate_proportion(
            outcomes, Links.create_independent(outcomes.shape[1]), confidence=confidence
        )
        return np.clip(average_over_seeds(per_seed, confidence=confidence), 0, 1)

    # As a proportion, the change has an interval of nonzero width even if no prediction changed.
    change = 2 * estimate_mean((1.0 + after - before) / 2) - 1
    return {
        "before": Estimate(*estimate_mean(before)),
        "after": Estimate(*estimate_mean(after)),
        "change": Estimate(*change),
    }


def _build_rows(scope: str, group: str, row_count: int, by_stage: dict[str, Estimate]) -> list[tuple]:
    return [(scope, group, row_count, stage, *estimate) for stage, estimate in by_stage.items()]
