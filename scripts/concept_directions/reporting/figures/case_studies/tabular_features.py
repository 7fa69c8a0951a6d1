"""The ranking of features and of single categories."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from concept_directions.reporting.figures.case_studies import labels
from concept_directions.reporting.figures.style import GREY, PALETTE, compute_axis_limit

_MAX_ROW_COUNT = 12
_BASELINE_STYLE = {"color": GREY, "ls": "--", "lw": 1}


def draw_feature_stability(table: pd.DataFrame) -> tuple[Figure, str]:
    test = table[table.split == "test"]
    baseline = test[test.kind == "none"].iloc[0]
    rankings = {
        "Features": test[test.kind.isin(["numeric", "categorical"])],
        "Single categories": test[test.kind == "category"],
        "Groups": test[(test.kind == "category") & test.is_group],
    }
    rankings = {title: rows for title, rows in rankings.items() if len(rows)}
    heights = [min(len(rows), _MAX_ROW_COUNT) + 1 for rows in rankings.values()]
    figure = Figure(figsize=(7.5, 1.0 + 0.3 * len(heights) + 0.17 * sum(heights)), layout="constrained")
    panels = figure.subplots(
        len(heights), 2, sharex="col", sharey="row", height_ratios=heights, width_ratios=[2, 1], squeeze=False
    )
    limit = compute_axis_limit(test)
    for (score_axes, error_axes), (title, rows) in zip(panels, rankings.items(), strict=True):
        _draw_ranking(score_axes, error_axes, rows.head(_MAX_ROW_COUNT), limit)
        suffix = f": the {_MAX_ROW_COUNT} least stable of {len(rows)}" if len(rows) > _MAX_ROW_COUNT else ""
        score_axes.set_title(title + suffix, loc="left", fontsize=10)
        line = error_axes.axvline(100 * baseline.reach, **_BASELINE_STYLE)
        if 0 < baseline.score < np.inf:
            score_axes.axvline(baseline.score, **_BASELINE_STYLE)
    figure.legend([line], ["No feature moves"], loc="outside lower center")
    setting = f"r = {labels.format_number(baseline.r)}, {labels.format_thetas(baseline)}"
    score_axes.set(xlim=(0, limit), xlabel=f"Stability R (0/1 loss, {setting})")
    error_axes.set(xlim=(0, 104), xlabel="Error with all flips (%)")

    if baseline.seeds_already_worse == baseline.seeds:
        finding = f"Their error rate of {baseline.clean_risk:.1%} is already worse than r, so every R is 0."
    else:
        feature = labels.format_feature_title(rankings["Features"].iloc[0])
        finding = f"The least stable on test rows is “{feature}”."
    return figure, (
        f"stability of the ERM networks when only one feature may move; smaller is more fragile, "
        f"ranks are in brackets, and ties go to the one that can flip more rows. {finding} "
        f"Flips are exact, and bars are 95% intervals for {baseline.seeds} training seeds and the rows."
    )


def _draw_ranking(axes: Axes, error_axes: Axes, rows: pd.DataFrame, limit: float) -> None:
    error_axes.hlines(range(len(rows)), 100 * rows.reach_low, 100 * rows.reach_high, color=PALETTE[1], lw=1.2)
    error_axes.plot(100 * rows.reach, range(len(rows)), "s", color=PALETTE[1], ms=3)
    for index, (_, row) in enumerate(rows.iterrows()):
        if row.seeds_already_worse < row.seeds:
            axes.hlines(index, min(row.ci_low, limit), min(row.ci_high, limit), color=PALETTE[0], lw=1.2)
        marker = ">" if np.isinf(row.score) else "x" if row.score == 0 else "o"
        axes.plot(min(row.score, limit), index, marker, color=PALETTE[0], ms=4, clip_on=False)
        if text := labels.describe_extreme_score(row):
            axes.annotate(text, (limit, index), (6, 0), textcoords="offset points", va="center", fontsize=8)
    titles = [f"{labels.format_feature_title(row)} ({row['rank']:.0f})" for _, row in rows.iterrows()]
    axes.set_yticks(range(len(rows)), titles)
    axes.set_ylim(len(rows) - 0.4, -0.6)
