"""The stability of each training method, from pure corruption to pure reweighting."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from concept_directions.reporting.figures.case_studies.labels import describe_extreme_score, format_number
from concept_directions.reporting.figures.style import PALETTE, compute_axis_limit, format_log_ticks

_LOSS_LABELS = {"zero_one": "0/1 loss", "cross_entropy": "Cross-entropy"}


def draw_mlp_stability(table: pd.DataFrame) -> tuple[Figure, str]:
    figure = Figure(figsize=(7.5, 4.1), layout="constrained")
    for axes, (loss, rows) in zip(figure.subplots(1, 2), table.groupby("loss", sort=False), strict=True):
        _set_score_scale(axes, rows)
        for index, (_, method_rows) in enumerate(rows.groupby("method", sort=False)):
            _draw_method(axes, method_rows, index)
        ticks = method_rows.iloc[np.unique(np.linspace(0, len(method_rows) - 1, 5).round().astype(int))]
        labels = [f"{format_number(row.theta1)}\n{format_number(row.theta2)}" for row in ticks.itertuples()]
        axes.set_xticks(1 / ticks.theta2, labels)
        axes.set(xlabel="θ1 (top) and θ2: corruption to reweighting", ylabel="Stability R")
        axes.set_title(f"{_LOSS_LABELS[loss]}, r = {format_number(rows.r.iloc[0])}", fontsize=10)
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.28), fontsize=8)
    return figure, (
        "stability of MLPs on test rows, from pure corruption to pure reweighting; larger is more stable. "
        f"Lines are means over {table.seeds.iloc[0]} training seeds, and bands are 95% intervals for seeds and "
        "rows. Moves are found by attack, so R is an upper bound wherever θ1 is finite."
    )


def _set_score_scale(axes: Axes, rows: pd.DataFrame) -> None:
    """Use a log y axis if all scores are positive and the axis limit exceeds 30 times the smallest."""
    min_score, score_limit = rows.score.min(), compute_axis_limit(rows)
    if 0 < min_score < score_limit / 30:
        axes.set(yscale="log", ylim=(min_score / 3, 1.3 * score_limit))
        format_log_ticks(axes)
    else:
        axes.set(ylim=(0, score_limit))


def _draw_method(axes: Axes, rows: pd.DataFrame, index: int) -> None:
    position, color, first = 1 / rows.theta2, PALETTE[index], rows.iloc[0]
    is_infinite = np.isinf(rows.score)
    notes = [
        f"clean risk {first.clean_risk:.3f}",
        describe_extreme_score(first),
        "▲ R = ∞" if is_infinite.any() and not first.seeds_infinite else "",
    ]
    label = f"{first.method}: " + ",\n".join(filter(None, notes))
    marker = "x" if first.seeds_already_worse == first.seeds else "osD"[index]
    style: dict = {"color": color, "clip_on": False, "in_layout": False}
    axes.plot(position, rows.score.mask(is_infinite), marker=marker, ms=4, label=label, **style)
    high = rows.ci_high.clip(upper=axes.get_ylim()[1])
    axes.fill_between(position, rows.ci_low, high, where=~is_infinite, color=color, alpha=0.15, lw=0)
    # Offset per method, so that markers at ∞ do not overlap.
    height = np.full(is_infinite.sum(), 0.98 - 0.04 * index)
    axes.plot(position[is_infinite], height, "^", transform=axes.get_xaxis_transform(), **style)
