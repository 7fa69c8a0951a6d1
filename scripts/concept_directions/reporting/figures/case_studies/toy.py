"""The toy problem's worst-case distributions."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from concept_directions.reporting.figures.case_studies.labels import format_number, format_thetas
from concept_directions.reporting.figures.style import GREY, PALETTE

_UNIT_WEIGHT_AREA = 12
_CLASS_STYLES: list[dict] = [{"color": PALETTE[0], "marker": "o"}, {"color": PALETTE[1], "marker": "s"}]


def draw_worst_cases(scores: pd.DataFrame, points: pd.DataFrame) -> tuple[Figure, str]:
    figure = Figure(figsize=(7.5, 6.4), layout="constrained")
    panels = figure.subplots(2, 3, sharex=True, sharey=True).ravel()
    cases, model = dict(list(points.groupby(["theta1", "theta2"]))), scores.iloc[0]
    sample = next(iter(cases.values())).assign(weight=1.0, moved_share=0.0)
    _draw_distribution(panels[0], sample, model)
    panels[0].set_title(f"Original sample\nerror rate {model.clean_risk:.1%}", fontsize=9)
    for axes, (_, row) in zip(panels[1:], scores.iterrows(), strict=True):
        _draw_distribution(axes, cases.get((row.theta1, row.theta2), sample), model)
        score, low, high = map(format_number, (row.score, row.ci_low, row.ci_high))
        result = "∞: no error to reweight" if np.isinf(row.score) else f"{score} ({low} to {high})"
        axes.set_title(f"{format_thetas(row)}\nR = {result}", fontsize=9)

    handles = [
        *(Line2D([], [], ls="", **style) for style in _CLASS_STYLES),
        Line2D([], [], color=GREY, lw=0.6, marker="o", mec="black", mfc="white"),
        Line2D([], [], color="black", ls="--", lw=0.8),
    ]
    labels = ["Class 0", "Class 1", "Moved, with its path", "Decision boundary"]
    figure.legend(handles, labels, loc="outside lower center", ncols=4)
    return figure, (
        f"The cheapest distribution that raises a logistic regression's error rate from {model.clean_risk:.1%} "
        f"to {model.r:.0%}, from moving only (θ2 = ∞) to reweighting only (θ1 = ∞). A point's area is its "
        "weight, and outlined points were moved onto the boundary. R has its 95% interval."
    )


def _draw_distribution(axes: Axes, points: pd.DataFrame, model: pd.Series) -> None:
    for label, rows in points.groupby("label"):
        style = _CLASS_STYLES[label]
        area = _UNIT_WEIGHT_AREA * rows.weight * (1 - rows.moved_share)
        axes.scatter(rows.x, rows.y, area, alpha=0.65, lw=0, **style)
        moved = rows[rows.moved_share > 0]
        axes.plot([moved.x, moved.moved_x], [moved.y, moved.moved_y], color=GREY, lw=0.4, zorder=0.9)
        area = _UNIT_WEIGHT_AREA * moved.weight * moved.moved_share
        axes.scatter(moved.moved_x, moved.moved_y, area, edgecolors="black", lw=0.6, zorder=3, **style)
    boundary_point = (0, -model.intercept / model.slope_y)
    axes.axline(boundary_point, slope=-model.slope_x / model.slope_y, color="black", ls="--", lw=0.8)
    axes.set(aspect="equal", xlabel="x1", ylabel="x2")
    axes.label_outer()
