"""Figures that compare the models and data sets of one run."""

import pandas as pd

from concept_directions.reporting.figures import panels
from concept_directions.reporting.figures.panels import INTERVAL_NOTE, CaptionedFigure, Tables
from concept_directions.reporting.figures.style import truncate_label

_MAX_METHOD_COUNT = 3
_LINE_STYLES = ["-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 2))]


def draw_depth(tables: Tables) -> CaptionedFigure:
    table = tables["depth"]
    methods, models = _select_top_methods(table), list(table["model"].unique())
    datasets = list(table.groupby("dataset", sort=False))
    figure, grid = panels.create_grid(len(methods), len(datasets), sharex=True, sharey="row")
    line_styles = {model: _LINE_STYLES[index % len(_LINE_STYLES)] for index, model in enumerate(models)}
    for row, (dataset, dataset_rows) in zip(grid, datasets, strict=True):
        for axes, method in zip(row, methods, strict=True):
            for model, rows in dataset_rows[dataset_rows["method"] == method].groupby("model", sort=False):
                style = {"linestyle": line_styles[model], "marker": "", "label": None}
                bounds = rows[["ci_low", "ci_high"]]
                panels.draw_curve(axes, rows["depth"], rows["accuracy"], bounds, method, **style)
            panels.draw_reference(axes, 0.5)
        row[0].set_ylabel(f"{truncate_label(dataset)}\nTest accuracy")
    for axes, method in zip(grid[0], methods, strict=True):
        axes.set_title(method)
    for axes in grid[-1]:
        axes.set_xlabel("Share of the blocks that have run")
    for model in models:
        grid[0, 0].plot([], [], color="black", linestyle=line_styles[model], label=_format_model_title(model))
    panels.add_legend(figure)
    return figure, f"Test accuracy by relative depth, for the most accurate methods. {INTERVAL_NOTE}"


def draw_transfer(tables: Tables) -> CaptionedFigure:
    table = tables["transfer"]
    methods, datasets = _select_top_methods(tables["depth"]), list(table["fitted_on"].unique())
    models = list(table.groupby("model", sort=False))
    figure, grid = panels.create_grid(len(methods), len(models), sharex=True, sharey=True)
    for row, (model, model_rows) in zip(grid, models, strict=True):
        for axes, method in zip(row, methods, strict=True):
            rows = model_rows[model_rows["method"] == method]
            values = rows.pivot(index="fitted_on", columns="tested_on", values="accuracy")
            values = values.loc[datasets, datasets].rename(index=truncate_label, columns=truncate_label)
            image = panels.draw_heat_map(axes, values, 0.5, 0.5)
            axes.set_title(method)
        row[0].set_ylabel(f"{_format_model_title(model)}\nFitted on")
    for axes in grid[-1]:
        axes.set_xlabel("Tested on")
    figure.colorbar(image, ax=grid, label="Test accuracy", shrink=0.8)
    return figure, (
        "Transfer: directions fitted on one data set and tested on the others, each in the layer where it reads "
        "best on its own probe split. Chance is 0.5. The intervals are in transfer.csv."
    )


def _select_top_methods(depth: pd.DataFrame) -> list[str]:
    """The methods with the highest mean best-layer accuracy, among those present in every study."""
    best = depth.query("method != 'Random'").groupby(["method", "dataset", "model"])["accuracy"].max()
    return list(best.unstack("method").dropna(axis=1).mean().nlargest(_MAX_METHOD_COUNT).index)


def _format_model_title(directory_name: str) -> str:
    return truncate_label(directory_name.replace("--", "/"))
