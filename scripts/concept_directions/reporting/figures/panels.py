"""Drawing primitives of the study figures: method styles, curves, intervals, legends and heat maps."""

from collections.abc import Mapping
from math import ceil
from typing import Any
from zlib import crc32

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator

from concept_directions.reporting.figures.style import GREY, PALETTE, compute_axis_limit, format_log_ticks

Tables = Mapping[str, pd.DataFrame]
CaptionedFigure = tuple[Figure, str]

INTERVAL_NOTE = "Bands are 95% intervals."
_METHOD_ORDER = [
    "ClassMeans",
    "LogReg",
    "Stable",
    "PCA",
    "PCA_diffs",
    "K-Means",
    "LEACE",
    "OnePrompt",
    "Gradient",
]
_BASELINE_STYLES = {"Random": (GREY, "--"), "NoErasure": ("black", ":")}
_FALLBACK_COLORS = ["#117733", "#44AA99", "#AA4499", "#661100"]
_MARKERS = "osD^v<>pX"  # distinguish methods in greyscale


def get_method_style(method: str) -> dict[str, Any]:
    """Line properties that depend only on `method`, so they are identical in every figure."""
    if method in _BASELINE_STYLES:
        return dict(zip(("color", "linestyle"), _BASELINE_STYLES[method], strict=True), marker=".")
    if method in _METHOD_ORDER:
        index = _METHOD_ORDER.index(method)
        return {"color": PALETTE[index], "marker": _MARKERS[index]}
    return {"color": _FALLBACK_COLORS[crc32(method.encode()) % len(_FALLBACK_COLORS)], "marker": "*"}


def create_grid(column_count: int = 1, row_count: int = 1, **options: Any) -> tuple[Figure, np.ndarray]:
    size = (max(5.6, 3.1 * column_count + 0.5), (3.2 if column_count < 3 else 2.7) * row_count + 0.6)
    figure = Figure(figsize=size, layout="constrained")
    return figure, figure.subplots(row_count, column_count, squeeze=False, **options)


def draw_curves(axes: Axes, table: pd.DataFrame, x: str, y: str, interval: str | None = "ci") -> None:
    """Draw one line per method. `interval` is the prefix of the _low and _high columns of its band."""
    for method, method_rows in table.groupby("method", sort=False):
        rows = method_rows.sort_values(x)
        bounds = rows[[f"{interval}_low", f"{interval}_high"]] if interval else None
        draw_curve(axes, rows[x], rows[y], bounds, method)
    if x.endswith("layer"):
        axes.set_xlabel("Layer")
        axes.xaxis.set_major_locator(MaxNLocator(7, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))


def draw_curve(
    axes: Axes, x: Any, y: Any, bounds: pd.DataFrame | None, method: str, **overrides: Any
) -> None:
    style = get_method_style(method)
    style.update({"label": method, "markersize": 3.5, "markevery": ceil(len(x) / 10)}, **overrides)
    axes.plot(x, y, **style)
    if bounds is None:
        return
    low, high = bounds.to_numpy().T
    if len(x) == 1:
        axes.vlines(x, low, high, color=style["color"], alpha=0.4)
    else:
        axes.fill_between(x, low, high, color=style["color"], alpha=0.1, linewidth=0)


def draw_score_curves(axes: Axes, table: pd.DataFrame, x: str) -> None:
    """Draw stability scores. Infinite scores go in a strip above the axis limit, offset per method."""
    top, is_infinite = compute_axis_limit(table), np.isinf(table["score"])
    clipped = table[["score", "ci_low", "ci_high"]].clip(upper=top).mask(is_infinite, axis=0)
    draw_curves(axes, table.assign(**clipped), x, "score")
    axes.set_ylim(-0.02 * top, top)
    if is_infinite.any():
        methods = list(table[is_infinite].groupby("method", sort=False))
        for index, (method, rows) in enumerate(methods):
            height = top * (1 + 0.2 * (index + 1) / (len(methods) + 1))
            style = {"linestyle": "none", "markevery": 1, "label": None}
            draw_curve(axes, np.sort(rows[x]), [height] * len(rows), None, method, **style)
        ticks = [tick for tick in axes.get_yticks() if 0 <= tick <= top]
        axes.set_yticks([*ticks, 1.1 * top], [*(f"{tick:g}" for tick in ticks), "∞"])
        axes.axhspan(top, 1.2 * top, color="#eeeeee", linewidth=0, zorder=0.6)
        axes.set_ylim(top=1.2 * top)


def draw_intervals(
    axes: Axes, table: pd.DataFrame, x: str, low: str = "ci_low", high: str = "ci_high"
) -> None:
    """Draw one point and interval per method. `x`, `low` and `high` are column names."""
    for index, row in enumerate(table.to_dict("records")):
        style: dict[str, Any] = get_method_style(row["method"]) | {"linestyle": "none"}
        axes.hlines(index, row[low], row[high], color=style["color"])
        axes.plot(row[x], index, markersize=5, **style)
    axes.set_yticks(range(len(table)), table["method"])
    axes.set_ylim(len(table) - 0.5, -0.5)


def draw_reference(axes: Axes, value: float, label: str | None = None, linestyle: Any = "-") -> None:
    axes.axhline(value, color="#444444", linewidth=0.8, linestyle=linestyle, label=label, zorder=1.5)


def set_log_scale_if_wide(axes: Axes) -> None:
    """Use a log y axis if the plotted values span more than a factor of 10. Call after plotting."""
    low, high = axes.dataLim.intervaly
    if 0 < low < high / 10:
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 1000 * low else (1,)))
        format_log_ticks(axes)


def add_legend(figure: Figure) -> Figure:
    entries = {
        label: handle
        for axes in figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if not entries:
        return figure
    order = {method: index for index, method in enumerate([*_METHOD_ORDER, *_BASELINE_STYLES])}
    labels = sorted(entries, key=lambda label: order.get(label.split(",")[0], len(order)))
    max_column_count = max(1, int(figure.get_figwidth() / (0.55 + 0.062 * max(map(len, labels)))))
    column_count = ceil(len(labels) / ceil(len(labels) / max_column_count))  # balance the rows
    handles = [entries[label] for label in labels]
    figure.legend(
        handles, labels, loc="outside lower center", ncols=column_count, fontsize=8, columnspacing=1.2
    )
    return figure


def draw_heat_map(axes: Axes, values: pd.DataFrame, center: float, half_range: float) -> Any:
    """Draw `values` with annotated cells, on a color scale of `center` ± `half_range`."""
    sns.heatmap(
        values,
        ax=axes,
        cmap="RdBu",
        vmin=center - half_range,
        vmax=center + half_range,
        annot=True,
        fmt="z.2f",
        annot_kws={"fontsize": 7},
        cbar=False,
        xticklabels=True,
        yticklabels=True,
    )
    axes.set(xlabel="", ylabel="")
    axes.tick_params("x", labelrotation=40, labelrotation_mode="xtick")
    axes.tick_params("y", labelrotation=0)
    axes.grid(visible=False)
    return axes.collections[0]
