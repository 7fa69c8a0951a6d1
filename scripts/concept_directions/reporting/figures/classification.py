"""Classification figures: accuracy, AUROC and the cosine similarity between methods."""

from math import ceil

import pandas as pd
from matplotlib.figure import Figure

from concept_directions.evaluation.selection import rank_for_reading
from concept_directions.reporting.figures import panels
from concept_directions.reporting.figures.panels import INTERVAL_NOTE, CaptionedFigure, Tables
from concept_directions.reporting.figures.style import truncate_label


def draw_accuracy(tables: Tables) -> CaptionedFigure:
    return _draw_by_layer(tables["classification"], "accuracy", "ci", "Pair accuracy"), (
        "Classification: how often each direction ranks a pair's positive text above its negative one, on the "
        f"test split and on any shift split. Chance is 0.5. {INTERVAL_NOTE}"
    )


def draw_auroc(tables: Tables) -> CaptionedFigure:
    return _draw_by_layer(tables["classification"], "auroc", "auroc", "AUROC on single texts"), (
        f"How well each direction tells single texts apart, without their partners. Chance is 0.5. {INTERVAL_NOTE}"
    )


def draw_cosine(tables: Tables) -> CaptionedFigure:
    table = tables["cosine"]
    layers = sorted(
        {(table["layer"].max() + 1) // 2, rank_for_reading(tables["classification"])["layer"].iloc[0]}
    )
    methods = table["method"].unique()
    figure, [row] = panels.create_grid(len(layers), sharey=True)
    figure.set_size_inches(3.3 * len(layers) + 1.6, 4)
    for axes, layer in zip(row, layers, strict=True):
        values = table[table["layer"] == layer].pivot(index="method", columns="other", values="cosine")
        image = panels.draw_heat_map(axes, values.loc[methods, methods], 0, 1)
        axes.set_title(f"Layer {layer}")
    figure.colorbar(image, ax=row, label="Cosine similarity", shrink=0.8)
    return figure, (
        "Cosine similarity between the methods' directions, in standardized coordinates, in the middle layer and "
        "in the layer that reads best on probe. Random is the mean over its draws."
    )


def _draw_by_layer(table: pd.DataFrame, metric: str, interval: str, label: str) -> Figure:
    splits = list(table.query("split not in ('fit', 'probe')").groupby("split", sort=False))
    column_count = min(len(splits), 3)
    figure, grid = panels.create_grid(column_count, ceil(len(splits) / column_count), sharey=True)
    for axes, (split, rows) in zip(grid.flat, splits, strict=False):
        panels.draw_curves(axes, rows, "layer", metric, interval)
        panels.draw_reference(axes, 0.5)
        axes.set_title(f"{truncate_label(split)} ({rows['pairs'].iloc[0]:,} pairs)")
    for axes in grid.flat[len(splits) :]:
        axes.remove()
    for axes in grid[:, 0]:
        axes.set_ylabel(label)
    return panels.add_legend(figure)
