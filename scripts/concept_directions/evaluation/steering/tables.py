"""From scored trials to the steering tables."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from concept_directions.data.links import compute_link_ids
from concept_directions.data.text_keys import compute_text_keys
from concept_directions.directions.store import Directions
from concept_directions.evaluation.fitted_study import Row, build_interval_columns, build_links, score_margins
from concept_directions.evaluation.steering.fluency import estimate_perplexity
from concept_directions.evaluation.steering.vectors import BASELINES, get_kl_budget, get_layer_strength
from concept_directions.solver.score import stability_score
from concept_directions.statistics.intervals import Links, estimate_mean, estimate_proportion
from concept_directions.storage.results import Results

if TYPE_CHECKING:
    from concept_directions.config import Settings


KEY_COLUMNS = ["method", "layer", "split", "strength"]
_CONDITION_COLUMNS = ["method", "layer", "strength", "kl_budget"]


def tabulate_steering(
    selection_trials: Sequence[pd.DataFrame],
    confirmation_trials: Sequence[pd.DataFrame],
    prompts: pd.DataFrame,
    directions: Directions,
    settings: "Settings",
) -> Results:
    """The table `dose_response` covers every strength of the swept directions, and its texts only the further ones."""
    trials = concatenate_trials([*selection_trials, *confirmation_trials])
    main_conditions = pd.MultiIndex.from_frame(concatenate_trials(selection_trials)[_CONDITION_COLUMNS])
    is_swept = ~pd.MultiIndex.from_frame(trials[_CONDITION_COLUMNS]).isin(main_conditions)
    main, swept = trials[~is_swept], trials[is_swept]
    steered, baselines = build_steering_tables(main, prompts)
    tables = {
        "steering": steered,
        "steering_baselines": baselines,
        "steering_stability": build_steering_stability_table(main, prompts),
        "steering_coefficients": build_coefficient_table(directions, steered, settings),
        "dose_response": build_steering_tables(trials, prompts)[0].merge(
            swept[["method", "layer"]].drop_duplicates()
        ),
    }
    texts = {"steering": main, "dose_response": swept}
    return Results(
        tables, {name: rows.drop(columns="rank_score").reset_index(drop=True) for name, rows in texts.items()}
    )


def concatenate_trials(parts: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """In one order, however the work was divided among jobs."""
    trials = pd.concat([part for part in parts if len(part)], ignore_index=True)
    return trials.sort_values(["layer", "strength"], kind="stable", ignore_index=True)


def build_steering_tables(trials: pd.DataFrame, prompts: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The steered conditions, and the baselines."""
    rows = []
    for labels, up, down, links in _pair_trials(trials, prompts):
        totals, tokens = (
            up[name].to_numpy() + down[name].to_numpy() for name in ("log_likelihood", "tokens")
        )
        wins = score_margins(up["rank_score"].to_numpy() - down["rank_score"].to_numpy())
        threshold = 0.0 if up["scorer"].iloc[0] == "likelihood" else 0.5
        flips = np.subtract(*(side["score"].to_numpy() > threshold for side in (up, down)), dtype=float)
        rows.append(
            labels
            | build_interval_columns("win_rate", estimate_proportion(wins, links))
            | {"tie_rate": np.mean(wins == 0.5)}
            | build_interval_columns("perplexity", estimate_perplexity(totals, tokens, links), "perplexity")
            | build_interval_columns(
                "effect", estimate_mean(up["score"].to_numpy() - down["score"].to_numpy(), links), "effect"
            )
            | {"repetition": (up["repetition"].mean() + down["repetition"].mean()) / 2}
            | {"prompts": len(up), "scorer": up["scorer"].iloc[0]}
            | {name: up[name].iloc[0] for name in ("kl", "kl_budget")}
            | build_interval_columns("flip_rate", estimate_mean(flips, links), "flip_rate")
            | build_interval_columns(
                "wrong_way_rate", estimate_proportion(wins == 0, links), "wrong_way_rate"
            )
        )
    table = pd.DataFrame(rows)
    unsteered, is_baseline = (
        table.query("method == 'Unsteered'").set_index("split"),
        table["method"].isin(BASELINES),
    )
    table["perplexity_ratio"] = table["perplexity"] / table["split"].map(unsteered["perplexity"])
    table["repetition_gain"] = table["repetition"] - table["split"].map(unsteered["repetition"])
    return table[~is_baseline], table[is_baseline].drop(columns=["layer", "strength", "kl", "kl_budget"])


def build_steering_stability_table(trials: pd.DataFrame, prompts: pd.DataFrame) -> pd.DataFrame:
    """The smallest reweighting of the prompts, in KL, that brings the mean effect down to zero."""
    rows = []
    for labels, up, down, links in _pair_trials(trials[~trials["method"].isin(BASELINES)], prompts):
        effects = up["score"].to_numpy() - down["score"].to_numpy()
        result = stability_score(np.zeros((len(effects), 1)), -effects[:, None], r=0, theta1=np.inf, theta2=1)
        rows.append(
            labels
            | build_interval_columns("score", (result.score, *result.interval(links)))
            | {"effect": -result.risk}
        )
    return pd.DataFrame(rows)


def build_coefficient_table(
    directions: Directions, steering: pd.DataFrame, settings: "Settings"
) -> pd.DataFrame:
    """The length of the added vector in each layer, beside the post's. Calibrated lengths give their median."""
    layers = range(len(directions.scales))
    if get_kl_budget(settings):
        strengths = (
            steering.query("split == 'probe'").groupby("layer")["strength"].median().reindex(layers).tolist()
        )
    else:
        strengths = [get_layer_strength(directions, layer, settings) for layer in layers]
    return pd.DataFrame(
        {
            "layer": layer,
            "coefficient": strengths[layer] * scale.median_norm,
            "published_coefficient": scale.class_means_norm,
            "median_norm": scale.median_norm,
        }
        for layer, scale in enumerate(directions.scales)
    )


def _pair_trials(
    trials: pd.DataFrame, prompts: pd.DataFrame
) -> Iterator[tuple[Row, pd.DataFrame, pd.DataFrame, Links]]:
    """Each condition's trials under the two signs, in the order of the prompts."""
    link_ids = compute_link_ids(prompts).assign(opening=compute_text_keys(prompts["opening"]))
    # Two budgets that exceed the KL of the maximum strength have the same strength.
    for key, group in trials.groupby([*KEY_COLUMNS, "kl_budget"], sort=False, dropna=False):
        up, down = (group[group["sign"] == sign].sort_values("prompt_id") for sign in (1, -1))
        ids = link_ids.iloc[up["prompt_id"]]
        # A judge scores what follows the opening, so equal openings give one result. Otherwise it is the pair's.
        by_opening = up["scorer"].iloc[0] in ("judge", "trained_judge") and key[0] != "TestSet"
        links = Links.from_labels(ids["group"], ids["opening"]) if by_opening else build_links(ids)
        yield dict(zip(KEY_COLUMNS, key[:-1], strict=True)), up, down, links
