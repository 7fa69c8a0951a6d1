"""Removal figures: accuracy after erasure, under distribution shift, and under ablation."""

import pandas as pd
from matplotlib.figure import Figure

from concept_directions.evaluation.selection import select_best_layer
from concept_directions.reporting.figures import panels
from concept_directions.reporting.figures.panels import INTERVAL_NOTE, CaptionedFigure, Tables
from concept_directions.reporting.figures.style import truncate_label


def draw_removal_test(tables: Tables) -> CaptionedFigure:
    return _draw_by_layer(tables["removal"], "probe", test="Test accuracy"), (
        "Removal: the test accuracy of a fresh classifier, trained on probe after the direction is erased. The "
        f"nearer to 0.5, the more of the concept is gone. {INTERVAL_NOTE}"
    )


def draw_removal_probe(tables: Tables) -> CaptionedFigure:
    figure = _draw_by_layer(tables["removal"], "probe", probe="Training accuracy", probe_cv="Cross-validated")
    return figure, (
        "The same classifier on probe: on the pairs that it was trained on (left), and under grouped "
        f"cross-validation, by which the eraser is chosen (right). {INTERVAL_NOTE}"
    )


def draw_removal_control(tables: Tables) -> CaptionedFigure:
    return _draw_by_layer(tables["removal"], "fit", fit="Training accuracy", test="Test accuracy"), (
        "The control: the classifier is trained on fit, where the erasers were fitted too. ClassMeans and LEACE "
        f"leave it nothing to learn there, so it is at chance whatever remains of the concept. {INTERVAL_NOTE}"
    )


def draw_removal_shift(tables: Tables) -> CaptionedFigure:
    layer = select_best_layer(tables["classification"], tables["removal_shift"]["layer"].unique())
    table = tables["removal_shift"].query(f"layer == {layer}")
    shifts = list(table.query("split != 'test'").groupby("split", sort=False))
    limits = (min(0.4, table["ci_low"].min()) - 0.01, 1.01)
    figure, grid = panels.create_grid(2, 1 + len(shifts))
    for column, labels in enumerate(("real", "shuffled")):
        top = grid[0, column]
        test = table.query(f"split == 'test' and labels == '{labels}'")
        panels.draw_curves(top, test, "kl_cost", "accuracy")
        panels.draw_reference(top, 0.5)
        top.set(title=f"test, {labels} labels", xlabel="KL cost of the worst-case reweighting", ylim=limits)
        for axes, (split, rows) in zip(grid[1:, column], shifts, strict=True):
            panels.draw_intervals(axes, rows[rows["labels"] == labels], "accuracy")
            title = f"{truncate_label(split)}, {labels} labels"
            axes.set(title=title, xlabel="Accuracy after erasure", xlim=limits)
            axes.axvline(0.5, color="#444444", linewidth=0.8)
    grid[0, 0].set_ylabel("Accuracy after erasure")
    return panels.add_legend(figure), (
        f"Removal under shift, in layer {layer}: each eraser stays as fitted, and a fresh classifier is trained "
        "on one half of the shifted pairs and tested on the other. A worst case that is chosen with the labels "
        f"can plant a signal, and the shuffled labels on the right show how much. {INTERVAL_NOTE}"
    )


def draw_ablation(tables: Tables) -> CaptionedFigure:
    layers, likelihoods = tables["ablation_layers"], tables["ablation_likelihoods"]
    figure, [top, [preference_axes, perplexity_axes]] = panels.create_grid(2, 2)
    titles = {"fixed": "Each layer's best direction", "retrained": "A fresh classifier"}
    limits = (min(0.45, layers["ci_low"].min()), min(1.01, layers["ci_high"].max() + 0.02))
    for axes, (reader, title) in zip(top, titles.items(), strict=True):
        panels.draw_curves(axes, layers[layers["reader"] == reader], "read_layer", "accuracy")
        panels.draw_reference(axes, 0.5)
        axes.set(title=title, ylim=limits)
    top[0].set_ylabel("Pair accuracy")
    panels.draw_intervals(preference_axes, likelihoods, "accuracy")
    preference_axes.set_xlabel("Pairs whose positive text is the likelier")
    panels.draw_intervals(perplexity_axes, likelihoods, "perplexity", "perplexity_low", "perplexity_high")
    perplexity_axes.set_xlabel("Perplexity of the test texts")
    return panels.add_legend(figure), (
        f"Removal inside the running model, from the output of layer {layers['layer'].iloc[0]} at every position. "
        "Above: what that layer and the later ones still hold; a fixed direction can fall below 0.5, since "
        "what is left of it may point the other way. Below: what becomes of the model's own "
        "likelihoods. Random is one draw. Bands and bars are 95% intervals."
    )


def _draw_by_layer(table: pd.DataFrame, trained_on: str, **titles: str) -> Figure:
    figure, [row] = panels.create_grid(len(titles), sharey=True)
    for axes, (split, title) in zip(row, titles.items(), strict=True):
        rows = table[(table["trained_on"] == trained_on) & (table["split"] == split)]
        panels.draw_curves(axes, rows, "layer", "accuracy")
        panels.draw_reference(axes, 0.5)
        axes.set_title(f"{title}, trained on {trained_on}")
    row[0].set_ylabel("Accuracy after erasure")
    return panels.add_legend(figure)


def draw_scrubbing(tables: Tables) -> CaptionedFigure:
    shift = tables["scrubbing_shift"].query("split == 'test'")
    figure, [[layer_axes, shift_axes]] = panels.create_grid(2, sharey=True)
    panels.draw_curves(layer_axes, tables["scrubbing_layers"].query("split == 'test'"), "layer", "auroc")
    panels.draw_curves(shift_axes, shift.query("labels == 'real'"), "kl_cost", "accuracy")
    null = shift.query("labels == 'shuffled' and method == 'Scrubbing'")
    style = {"linestyle": "--", "label": "Scrubbing, shuffled labels"}
    panels.draw_curve(shift_axes, null["kl_cost"], null["accuracy"], None, "Scrubbing", **style)
    for axes in (layer_axes, shift_axes):
        panels.draw_reference(axes, 0.5)
    layer_axes.set_ylabel("AUROC of a fresh classifier")
    shift_axes.set(xlabel="KL cost of the reweighting", ylabel="Its accuracy in the last layer")
    return panels.add_legend(figure), (
        "Concept scrubbing in the running model. Left: what a fresh classifier finds in each layer. Right: how much "
        "comes back when the test pairs are reweighted in its favour. A reweighting plants a signal by itself, and "
        f"the line for shuffled labels shows how much. {INTERVAL_NOTE}"
    )
