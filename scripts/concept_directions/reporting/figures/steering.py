"""Steering figures: win rate, fluency, coefficient and strength sweep."""

import pandas as pd
import seaborn as sns

from concept_directions.reporting.figures import panels
from concept_directions.reporting.figures.panels import INTERVAL_NOTE, CaptionedFigure, Tables
from concept_directions.reporting.figures.style import PALETTE

_LINE_STYLES = ["--", "-.", ":"]
# By scorer: the label of the effect, and the condition for a win.
_JUDGE_LABELS = ("Effect on the judge's probability", "the judge finds the text more positive")
_SCORER_LABELS = {
    "answers": ("Effect on the positive answer's probability", "the positive answer is more probable"),
    "likelihood": (
        "Effect on log-likelihood per token",
        "the model favours the pair's positive text over its negative one more",
    ),
}


def select_complete_split(table: pd.DataFrame) -> tuple[str, pd.DataFrame]:
    """`test` if every condition ran on it, as with `steering.test_all`, and otherwise `probe`."""
    probe, test = (table[table["split"] == split] for split in ("probe", "test"))
    return ("test", test) if len(test) == len(probe) else ("probe", probe)


def draw_steering_score(tables: Tables) -> CaptionedFigure:
    split, rows = select_complete_split(tables["steering"])
    scorer = rows["scorer"].iloc[0]
    figure, [[axes]] = panels.create_grid()
    panels.draw_curves(axes, rows, "layer", "win_rate")
    panels.draw_reference(axes, 0.5)
    panels.draw_reference(axes, _get_baseline(tables, "TestSet", split)["win_rate"], "Your pairs", "-.")
    axes.set(ylabel="Win rate", ylim=(-0.02, 1.02))
    _, win_condition = _SCORER_LABELS.get(scorer, _JUDGE_LABELS)
    return panels.add_legend(figure), (
        f"Steering: the share of {rows['prompts'].iloc[0]} {split} prompts on which {win_condition} with the vector "
        "added than with it subtracted. A tie counts half, so no effect gives 0.5. The line “Your pairs” is how often "
        f"the {'unsteered model' if scorer in _SCORER_LABELS else 'judge'} ranks the prompts' own pairs "
        f"correctly. {INTERVAL_NOTE}"
    )


def draw_perplexity(tables: Tables) -> CaptionedFigure:
    split, rows = select_complete_split(tables["steering"])
    figure, [row] = panels.create_grid(2)
    for axes, metric, interval in zip(row, ("perplexity", "repetition"), ("perplexity", None), strict=True):
        panels.draw_curves(axes, rows, "layer", metric, interval)
        panels.draw_reference(axes, _get_baseline(tables, "Unsteered", split)[metric], "Unsteered")
    # The data's texts can have far higher perplexity than greedy output; their line would compress the y axis.
    test_set = _get_baseline(tables, "TestSet", split)
    panels.draw_reference(row[1], test_set["repetition"], "Your texts", "-.")
    if test_set["perplexity"] < 2 * rows["perplexity_high"].max():
        panels.draw_reference(row[0], test_set["perplexity"], "Your texts", "-.")
    panels.set_log_scale_if_wide(row[0])
    row[0].set(ylabel="Perplexity", title=f"Your texts: {test_set['perplexity']:,.1f}")
    row[1].set_ylabel("Share of repeated token triples")
    return panels.add_legend(figure), (
        f"Fluency of the steered continuations of the {split} prompts, over both signs: their perplexity "
        f"under the unsteered model, and their repetition, since loops have low perplexity. {INTERVAL_NOTE}"
    )


def draw_steering_coefficient(tables: Tables) -> CaptionedFigure:
    table = tables["steering_coefficients"]
    figure, [[axes]] = panels.create_grid()
    labels = {
        "median_norm": "Median activation",
        "published_coefficient": "Half the ClassMeans norm",
        "coefficient": "Added vector",
    }
    lengths = table.set_index("layer")[list(labels)].rename(columns=labels)
    sns.lineplot(lengths, markers=True, markersize=4, palette=PALETTE[:3], ax=axes)
    axes.get_legend().remove()
    panels.set_log_scale_if_wide(axes)
    axes.locator_params("x", integer=True)
    axes.set(xlabel="Layer", ylabel="Length")
    return panels.add_legend(figure), (
        "The steering coefficient: the length of the added vector in each layer, beside that of the activations. "
        "Where strengths are calibrated, it is their median in each steered layer. "
        "Half the ClassMeans norm, in standardized coordinates, is the coefficient of the published protocol."
    )


def draw_dose_response(tables: Tables) -> CaptionedFigure:
    # Without a strength sweep, plot one point per direction from the steering table.
    table = tables["dose_response"] if len(tables["dose_response"]) else tables["steering"]
    test = table.query("split == 'test'").sort_values(["layer", "strength"], kind="stable")
    figure, [[kl_axes, fluency_axes]] = panels.create_grid(2, sharey=True)
    layers = list(test["layer"].unique())
    for (method, layer), rows in test.groupby(["method", "layer"], sort=False):
        style = {"label": f"{method}, layer {layer}" if len(rows) > 1 else method}
        if method == "Random":
            style["linestyle"] = _LINE_STYLES[layers.index(layer) % len(_LINE_STYLES)]
        bounds = rows[["effect_low", "effect_high"]]
        panels.draw_curve(kl_axes, rows["kl"], rows["effect"], bounds, method, **style)
        panels.draw_curve(fluency_axes, rows["perplexity_ratio"], rows["effect"], None, method, **style)
    baselines = tables["steering_baselines"].query("split == 'test' and method == 'Instruction'")
    for axes in (kl_axes, fluency_axes):
        panels.draw_reference(axes, 0)
        for effect in baselines["effect"]:
            panels.draw_reference(axes, effect, "Instruction", (0, (8, 3)))
    effect_label, _ = _SCORER_LABELS.get(test["scorer"].iloc[0], _JUDGE_LABELS)
    kl_axes.set(xlabel="KL per token, in nats", ylabel=effect_label)
    fluency_axes.set_xlabel("Perplexity, against unsteered text")
    return panels.add_legend(figure), (
        "The effect on the test prompts, against how far the vector changes the model's predictions (left) and "
        f"against what it costs in fluency (right). Up and to the left is better. {INTERVAL_NOTE}"
    )


def _get_baseline(tables: Tables, name: str, split: str) -> pd.Series:
    return tables["steering_baselines"].set_index(["method", "split"]).loc[(name, split), :]
