"""Accuracy before and after adversarial training on one feature."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from concept_directions.reporting.figures.case_studies import labels
from concept_directions.reporting.figures.style import GREY, PALETTE, truncate_label

# Stage: (panel index, vertical offset, errorbar style).
_STAGES = {
    "before": (0, -0.15, {"color": PALETTE[0], "fmt": "o", "label": "Before (ERM)"}),
    "after": (0, 0.15, {"color": PALETTE[1], "fmt": "s", "label": "After"}),
    "change": (1, 0.0, {"color": "black", "fmt": "D"}),
}


def draw_intervention(accuracy: pd.DataFrame, stability: pd.DataFrame) -> tuple[Figure, str]:
    rows = pd.concat(accuracy[accuracy.scope == scope] for scope in ("overall", "worst_group", "group"))
    before = rows[rows.stage == "before"]
    figure = Figure(figsize=(7.5, 1.5 + 0.34 * len(before)), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True, width_ratios=[3, 2])
    for stage, (index, offset, style) in _STAGES.items():
        value, low, high = 100 * rows.loc[rows.stage == stage, ["accuracy", "ci_low", "ci_high"]].to_numpy().T
        errors = np.abs([value - low, high - value])
        panels[index].errorbar(value, np.arange(len(value)) + offset, xerr=errors, ms=4, lw=1.2, **style)
    panels[0].set_yticks(range(len(before)), [_format_group_label(row) for _, row in before.iterrows()])
    panels[0].set(xlabel="Test accuracy (%)", ylim=(len(before) - 0.5, -0.5))
    panels[1].set_xlabel("Change (percentage points)")
    panels[1].axvline(0, color=GREY, lw=1)
    score_before, score_after = stability.iloc[0], stability.iloc[1]
    feature = labels.format_feature_title(score_before)
    figure.suptitle(f"Adversarial training on “{feature}” alone", fontsize=10)
    figure.legend(loc="outside lower center", ncols=2)

    reason = "the least stable feature on validation rows"
    if score_before.chosen_by == "user":
        reason = "as set by `intervene_on`"
    elif score_before.seeds_already_worse == score_before.seeds:
        reason = "an arbitrary choice if the model fails on validation rows too"
    small_group_count = accuracy.group[accuracy.scope == "small_group"].nunique()
    suffix = (
        f"; {small_group_count} with too few test rows are only in the table" if small_group_count else ""
    )
    return figure, (
        f"accuracy before and after adversarial training on “{feature}” alone ({reason}), which took its "
        f"stability from {_format_score(score_before)} to {_format_score(score_after)}. Bars are 95% intervals "
        f"for {score_before.seeds} training seeds and the rows, and changes are paired. Groups are those of "
        f"`group_column`, or else the two classes{suffix}."
    )


def _format_group_label(row: pd.Series) -> str:
    if row.scope == "worst_group":
        return "Worst group"
    return f"{'Overall' if row.scope == 'overall' else truncate_label(row.group)} (n = {row.rows:,.0f})"


def _format_score(row: pd.Series) -> str:
    score, note = labels.format_number(row.score), labels.describe_extreme_score(row)
    return f"{score} ({note})" if note else score
