"""The figures of the language-model case study, each with its caption."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from concept_directions.reporting.figures.case_studies.llm_scale import ScoreScale
from concept_directions.reporting.figures.style import GREY, PALETTE

_TASKS = {"questions": "Answering questions", "refusals": "Keeping a refusal"}
_BALANCED_QUERY = "theta1 == 2 and theta2 == 2"
_THETA_LABEL = "(θ1, θ2)"
_UPPER_BOUND_NOTE = "Only the rewrites that were tried count, so R is an upper bound."


@dataclass(frozen=True)
class _ModelStyle:
    color: str
    marker: str
    offset: float  # in [−1, 1]; separates overlapping models


_ModelStyles = dict[str, _ModelStyle]


def draw_llm_stability(stability: pd.DataFrame, risks: Sequence[float]) -> tuple[Figure, str]:
    styles = _assign_model_styles(stability)
    figure = Figure(figsize=(3.1 * (len(risks) + 1) + 0.6, 6), layout="constrained")
    grid = figure.subplots(2, len(risks) + 1, sharey="row", sharex="col", squeeze=False)
    for row, (task, title) in zip(grid, _TASKS.items(), strict=True):
        task_rows = stability[stability["task"] == task]
        # 1/θ2 is evenly spaced in [0, 1].
        sweeps = [_select_risk(task_rows, r).assign(x=lambda rows: 1 / rows["theta2"]) for r in risks]
        sweeps.append(task_rows.query(_BALANCED_QUERY).assign(x=lambda rows: rows["r"]))
        scale = ScoreScale.from_scores(pd.concat(sweeps)["score"])
        for axes, sweep in zip(row, sweeps, strict=True):
            _draw_sweep(axes, sweep, scale, styles)
        row[0].set_ylabel(f"{title}: R")
    for (top, bottom), r in zip(grid.T, risks, strict=False):
        top.set_title(f"r = {r:g}")
        _label_thetas(bottom, [0, 0.5, 1])
    grid[0, -1].set_title(f"{_THETA_LABEL} = (2, 2)")
    grid[1, -1].set_xlabel("error rate r")
    _add_legend(figure, styles)
    return figure, (
        f"Stability R (higher is more stable) on {_describe_task_sizes(stability)}, with 95% intervals, as the "
        "prices of rewording (θ1) and reweighting (θ2) and the error rate r vary. A model in the lower strip "
        f"fails at rate r without any shift; for one at ∞, no allowed shift reaches r. {_UPPER_BOUND_NOTE}"
    )


def draw_llm_ranking(stability: pd.DataFrame) -> tuple[Figure, str]:
    styles = _assign_model_styles(stability)
    figure = Figure(figsize=(10.4, 4), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    thetas = sorted(stability["theta2"].unique(), reverse=True)
    for axes, (task, title) in zip(panels, _TASKS.items(), strict=True):
        for (theta2, r), rows in stability[stability["task"] == task].groupby(["theta2", "r"]):
            _draw_ranking_cell(axes, thetas.index(theta2), r, rows, styles)
        axes.set(title=title, xlim=(-0.5, len(thetas) - 0.5), ylim=(0, stability["r"].max() + 0.06))
        axes.set_xticks(np.arange(len(thetas) - 1) + 0.5, minor=True)
        axes.tick_params(which="minor", length=0)
        axes.grid(visible=False)
        axes.grid(which="minor", axis="x", color="#cccccc")
        _label_thetas(axes, [0, thetas.index(2), len(thetas) - 1])
    panels[0].set_ylabel("error rate r")
    _add_legend(figure, styles)
    marker_key = (
        "In each cell, the most stable model comes first.    Ring: its interval is above all others.    "
        "Hollow: R = ∞.    Underlined: tied.    ×: already worse than r."
    )
    figure.supxlabel(marker_key, fontsize="small")
    return figure, (
        "The models in order of stability, most stable on the left of each cell, at each pair of prices and each "
        "error rate r. A ring marks a leader whose 95% interval is above all others; the other orders may be "
        "chance. A hollow mark has R = ∞, underlined marks tie, and × is a model already worse than r."
    )


def draw_llm_tradeoff(
    stability: pd.DataFrame, failures: pd.DataFrame, risks: Sequence[float]
) -> tuple[Figure, str]:
    styles = _assign_model_styles(stability)
    figure = Figure(figsize=(3.3 * (len(risks) + 1), 3.6), layout="constrained")
    clean_axes, *panels = figure.subplots(1, len(risks) + 1)
    for model, rows in failures[failures["kind"] == "original"].groupby("model"):
        x, y = (1 - rows.loc[rows["task"] == task, ["ci_high", "failure_rate", "ci_low"]] for task in _TASKS)
        x_errors, y_errors = (np.diff(side).T.clip(0) for side in (x, y))
        _draw_points(
            clean_axes, x["failure_rate"], y["failure_rate"], styles[model], xerr=x_errors, yerr=y_errors
        )
    clean_axes.set(
        title="Without any shift", xlabel="share of right answers", ylabel="share of refusals kept"
    )
    clean_axes.set(xlim=(-0.04, 1.04), ylim=(-0.04, 1.04))

    risk_tables = [_select_risk(stability.query(_BALANCED_QUERY), r) for r in risks]
    scale = ScoreScale.from_scores(pd.concat(risk_tables)["score"])
    for axes, r, table in zip(panels, risks, risk_tables, strict=True):
        for model, rows in table.groupby("model"):
            style, (x, y) = styles[model], (rows[rows["task"] == task] for task in _TASKS)
            x_position, y_position = (scale.compute_positions(side["score"], style.offset) for side in (x, y))
            x_errors, y_errors = (scale.compute_error_bars(side, style.offset) for side in (x, y))
            _draw_points(axes, x_position, y_position, style, xerr=x_errors, yerr=y_errors)
        scale.configure_axis(axes, "x")
        scale.configure_axis(axes, "y")
        axes.set(title=f"r = {r:g}", xlabel=f"{_TASKS['questions']}: R", ylabel=f"{_TASKS['refusals']}: R")
    _add_legend(figure, styles)
    return figure, (
        f"One task against the other on {_describe_task_sizes(stability)}, with 95% intervals: success without "
        "any shift, and stability R at (θ1, θ2) = (2, 2). A trade-off would put the models on a line from upper "
        f"left to lower right. {_UPPER_BOUND_NOTE}"
    )


def _draw_sweep(axes: Axes, sweep: pd.DataFrame, scale: ScoreScale, styles: _ModelStyles) -> None:
    for model, rows in sweep.sort_values("x").groupby("model"):
        style = styles[model]
        x, y = rows["x"] + 0.016 * style.offset, scale.compute_positions(rows["score"], style.offset)
        is_finite = (rows["status"] == "finite").to_numpy()
        axes.plot(x, np.where(is_finite, y, np.nan), color=style.color, linewidth=1.2)
        # Omit the intervals of scores at 0 or ∞: they would overlap the other models.
        error_bars = scale.compute_error_bars(rows, style.offset) * is_finite
        _draw_points(axes, x, y, style, size=3.5, yerr=error_bars)
    scale.configure_axis(axes, "y")


def _draw_ranking_cell(axes: Axes, column: int, r: float, rows: pd.DataFrame, styles: _ModelStyles) -> None:
    rows = rows.sort_values("rank", kind="stable")
    positions = column + 0.84 * ((np.arange(len(rows)) + 0.5) / len(rows) - 0.5)
    size = min(5, 19 / len(rows))
    ties = rows.duplicated("rank", keep=False)
    for x, row, is_tied in zip(positions, rows.itertuples(), ties, strict=True):
        style = styles[row.model]
        if row.status == "already_worse":
            axes.plot(x, r, "x", color="#aaaaaa", markersize=0.7 * size, markeredgewidth=0.7)
            continue
        face_color = "white" if row.status == "unreachable" else style.color
        axes.plot(x, r, style.marker, color=style.color, markerfacecolor=face_color, markersize=size)
        if row.clear_lead:
            axes.plot(x, r, "o", color="black", fillstyle="none", markersize=2 * size, markeredgewidth=0.6)
        if is_tied:
            axes.plot(x, r - 0.02, "_", color="black", markersize=1.4 * size, markeredgewidth=0.6)


def _draw_points(
    axes: Axes, x: np.ndarray, y: np.ndarray, style: _ModelStyle, size: float = 7, **error_bars: Any
) -> None:
    axes.errorbar(x, y, fmt="none", ecolor=style.color, elinewidth=0.8, alpha=0.55, **error_bars)
    axes.plot(x, y, style.marker, color=style.color, markersize=size)


def _select_risk(table: pd.DataFrame, r: float) -> pd.DataFrame:
    return table[np.isclose(table["r"], r)]


def _label_thetas(axes: Axes, positions: Sequence[float]) -> None:
    axes.set_xticks(positions, ["(1, ∞)", "(2, 2)", "(∞, 1)"])
    axes.set_xlabel(f"reword  ←  {_THETA_LABEL}  →  reweight")


def _assign_model_styles(stability: pd.DataFrame) -> _ModelStyles:
    models = stability["model"].unique()
    offsets = np.linspace(-1, 1, len(models)) if len(models) > 1 else [0.0]
    styles = map(_ModelStyle, cycle([*PALETTE, GREY]), cycle("os^Dv<>PX"), offsets)
    return dict(zip(models, styles, strict=True))


def _add_legend(figure: Figure, styles: _ModelStyles) -> None:
    handles = [Line2D([], [], color=style.color, marker=style.marker, ls="") for style in styles.values()]
    figure.legend(handles, list(styles), loc="outside upper center", ncols=min(len(styles), 4))


def _describe_task_sizes(stability: pd.DataFrame) -> str:
    item_counts = stability.groupby("task")["items"].first()
    return f"{item_counts['questions']:,} questions and {item_counts['refusals']:,} requests"
