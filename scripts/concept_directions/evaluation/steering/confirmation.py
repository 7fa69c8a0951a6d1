"""The selection depends on `probe` alone, so only the best conditions there need to be confirmed on `test`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from concept_directions.evaluation.selection import rank_for_steering, select_controlled_readers
from concept_directions.evaluation.steering.tables import build_steering_tables, concatenate_trials
from concept_directions.evaluation.steering.vectors import SPLITS, Condition, get_kl_budget
from concept_directions.storage.tables import round_table

if TYPE_CHECKING:
    from concept_directions.config import Settings

SWEPT_DIRECTION_COUNT = 3
_DEFAULT_STRENGTHS = (0.05, 0.25, 0.4)


def plan_confirmation(
    trial_parts: Sequence[pd.DataFrame], prompts: pd.DataFrame, controls: pd.DataFrame, settings: "Settings"
) -> list[Condition]:
    """Each method in its best layer, and the leading ones at further strengths. Random accompanies each."""
    steering, _ = build_steering_tables(concatenate_trials(trial_parts), prompts)
    # Rounded as in the file, so that the ranking is that of the verdict.
    ranked = rank_for_steering(
        round_table(steering), select_controlled_readers(controls), settings.steering.max_perplexity_ratio
    )
    probe_rows = steering.query("split == 'probe'").set_index(["method", "layer"])

    def build_conditions(rows: pd.DataFrame) -> list[Condition]:
        keys = dict.fromkeys(
            (method, int(row.layer)) for row in rows.itertuples() for method in (row.method, "Random")
        )
        return [
            Condition(
                *key, probe_rows["strength"][key], get_kl_budget(settings), probe_rows["kl"][key], ["test"]
            )
            for key in keys
        ]

    swept = [
        replace(variant, kl=None, splits=["test"] if condition.method == "Random" else SPLITS)
        for condition in build_conditions(ranked.head(SWEPT_DIRECTION_COUNT))
        for variant in _vary_strength(condition, settings)
    ]
    return swept if settings.steering.test_all else build_conditions(ranked) + swept


def _vary_strength(condition: Condition, settings: "Settings") -> list[Condition]:
    strengths, main_budget = settings.steering.doses, condition.kl_budget
    if strengths is None and main_budget:
        return [
            replace(condition, strength=condition.strength * (budget / main_budget) ** 0.5, kl_budget=budget)
            for budget in settings.steering.further_kl_budgets
            if budget != main_budget
        ]
    return [
        replace(condition, strength=strength, kl_budget=None)
        for strength in (_DEFAULT_STRENGTHS if strengths is None else strengths)
        if main_budget or not np.isclose(strength, condition.strength)
    ]
