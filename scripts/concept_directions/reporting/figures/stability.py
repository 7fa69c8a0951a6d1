"""Stability figures: scores by layer, parameter sweeps, single coordinates and validation."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from concept_directions.evaluation.selection import rank_for_reading
from concept_directions.evaluation.stability.risks import STANDARD_RISK
from concept_directions.reporting.figures import panels
from concept_directions.reporting.figures.panels import INTERVAL_NOTE, CaptionedFigure, Tables
from concept_directions.reporting.figures.steering import select_complete_split
from concept_directions.reporting.figures.style import truncate_label

_DIVERGENCE_LABELS = {"kl": "KL", "chi2": "χ²"}
_EXTREMES_NOTE = "At 0 a direction is already worse than r; at ∞ no allowed shift takes it there."
_SHIFT_TITLES = {"test": "test (no shift)", "noise": "noise (sanity check)"}


def draw_stability_layers(tables: Tables) -> CaptionedFigure:
    table = tables["stability"].query(f"split == 'test' and loss == 'zero_one' and r == {STANDARD_RISK}")
    # At theta2 = inf the score is independent of the divergence.
    transport_rows = table.query("theta2 == inf").drop_duplicates(["method", "layer", "cost"])
    costs = list(transport_rows.groupby("cost", sort=False))
    figure, [row] = panels.create_grid(len(costs))
    for axes, (cost, rows) in zip(row, costs, strict=True):
        panels.draw_score_curves(axes, rows, "layer")
        axes.set_title(f"Cost: {cost}")
    row[0].set_ylabel("Stability R")
    return panels.add_legend(figure), (
        f"How much the test pairs must change until a direction gets r = {STANDARD_RISK:.0%} of them wrong. "
        "The change is a move of the activations (euclidean, mahalanobis) or a rewrite (text). "
        f"Higher is more stable. {_EXTREMES_NOTE} {INTERVAL_NOTE}"
    )


def draw_stability_sweeps(tables: Tables) -> CaptionedFigure:
    best_layers = rank_for_reading(tables["classification"])[["method", "layer"]]
    table = tables["stability"].query("split == 'test'").merge(best_layers)
    table = table.assign(step=1 / table["theta2"])  # evenly spaced in [0, 1]
    settings = list(table.groupby(["cost", "divergence"], sort=False))
    figure, grid = panels.create_grid(3, len(settings))
    sweeps = [
        (f"loss == 'zero_one' and r == {STANDARD_RISK}", "step", f"0/1 loss, r = {STANDARD_RISK}"),
        ("loss == 'zero_one' and theta2 == inf", "r", "0/1 loss, θ = (1, ∞)"),
        ("loss == 'hinge'", "step", "Hinge loss, r = 1"),
    ]
    for row, ((cost, divergence), setting_rows) in zip(grid, settings, strict=True):
        for axes, (condition, x, title) in zip(row, sweeps, strict=True):
            if (rows := setting_rows.query(condition)).empty:
                axes.remove()
                continue
            panels.draw_score_curves(axes, rows, x)
            axes.set(title=title, xlabel="Error rate r")
            if x == "step":
                axes.set_xticks([0, 0.5, 1], ["(1, ∞)\nmoves", "(2, 2)", "(∞, 1)\nweights"])
                axes.set_xlabel("(θ1, θ2)", labelpad=-8)
        row[0].set_ylabel(f"R: {cost}, {_DIVERGENCE_LABELS[divergence]}")
    layers = ", ".join(f"{row.method} {row.layer}" for row in best_layers.itertuples())
    return panels.add_legend(figure), (
        "Stability on the test pairs as the prices of moving (θ1) and reweighting (θ2) and the risk r vary. Each "
        f"method is in the layer where it reads best on probe ({layers}). {_EXTREMES_NOTE} {INTERVAL_NOTE}"
    )


def draw_steering_stability(tables: Tables) -> CaptionedFigure:
    split, rows = select_complete_split(tables["steering_stability"])
    figure, [[axes]] = panels.create_grid()
    panels.draw_score_curves(axes, rows, "layer")
    axes.set_ylabel("KL cost that cancels the effect")
    return panels.add_legend(figure), (
        f"Stability of steering: the smallest reweighting of the {split} prompts that brings the mean effect down to "
        f"zero. At 0 there is no effect to cancel, and at ∞ every prompt moved the right way. {INTERVAL_NOTE}"
    )


def draw_feature_stability(tables: Tables) -> CaptionedFigure:
    table = tables["feature_stability"]
    figure, [[score_axes, accuracy_axes]] = panels.create_grid(2)
    panels.draw_score_curves(score_axes, table, "rank")
    score_axes.set(xlabel="Coordinate, by weight", ylabel="R when it alone may move")
    unmasked = table.query("rank == 1").assign(rank=0, accuracy_without=lambda rows: 1 - rows["clean_risk"])
    panels.draw_curves(accuracy_axes, pd.concat([unmasked, table]), "rank", "accuracy_without", None)
    panels.draw_reference(accuracy_axes, 0.5)
    accuracy_axes.set(xlabel="Heaviest coordinates left out", ylabel="Test accuracy")
    for axes in (score_axes, accuracy_axes):
        axes.locator_params("x", integer=True)
    return panels.add_legend(figure), (
        "Does a direction hang on a few coordinates? Left: its stability when only one may move, at θ = (1, ∞) "
        f"and r = {STANDARD_RISK}. Right: its accuracy without the heaviest. Each method is in the layer that was "
        f"chosen for it on probe. {INTERVAL_NOTE}"
    )


def draw_validation(tables: Tables) -> CaptionedFigure:
    shifts = list(tables["validation"].groupby("shift", sort=False))
    points = tables["validation_points"].query("measure == 'euclidean' and 0 < score < inf")
    figure, [top, bottom] = panels.create_grid(len(shifts), 2, sharey="row", height_ratios=[3, 1])
    figure.set_size_inches(max(5.6, 2.3 * len(shifts) + 1.4), 4.8)
    for scatter_axes, correlation_axes, (shift, rows) in zip(top, bottom, shifts, strict=True):
        for method, method_points in points[points["shift"] == shift].groupby("method", sort=False):
            change = method_points["accuracy"] - method_points["probe_accuracy"]
            style = panels.get_method_style(method) | {"linestyle": "none", "markersize": 3, "alpha": 0.75}
            scatter_axes.plot(np.log10(method_points["score"]), change, label=method, **style)
        panels.draw_reference(scatter_axes, 0)
        scatter_axes.set(title=truncate_label(_SHIFT_TITLES.get(shift, shift)), xlabel="log₁₀ R on probe")
        _draw_correlations(correlation_axes, rows)
    top[0].set_ylabel("Accuracy, less that on probe")
    return panels.add_legend(figure), (
        "Does stability on probe predict accuracy under shift? Above: each point is one method in one layer, "
        "with its euclidean R. Below: the rank correlation of each measure of stability with the shifted "
        "accuracy, given the accuracy on probe, with its 95% interval. A hollow mark is no evidence."
    )


def _draw_correlations(axes: Axes, rows: pd.DataFrame) -> None:
    for index, row in enumerate(rows.itertuples()):
        if np.isnan(row.partial_correlation):
            axes.text(0, index, row.verdict, ha="center", va="center", fontsize=8, backgroundcolor="white")
            continue
        axes.hlines(index, row.ci_low, row.ci_high, color="#222222")
        face_color = "white" if row.verdict == "no evidence" else "#222222"
        axes.plot(row.partial_correlation, index, "o", color="#222222", markerfacecolor=face_color)
    axes.axvline(0, color="#444444", linewidth=0.8, zorder=1)
    axes.set_yticks(range(len(rows)), rows["measure"].str.replace("_", "\n"))
    axes.set(xlim=(-1.05, 1.05), ylim=(len(rows) - 0.5, -0.5), xlabel="Partial correlation")
