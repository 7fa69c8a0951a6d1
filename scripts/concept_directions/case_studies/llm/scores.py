"""From the models' outcomes to their stability, ranks and failure rates.

`outcomes` has a row for each model, task, item and wording that was asked, with its kind, cost and `failed`.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from concept_directions.solver.score import stability_score
from concept_directions.solver.sweep import build_theta_sweep
from concept_directions.statistics.intervals import Links, estimate_proportion

if TYPE_CHECKING:
    from concept_directions.config import Settings

_ITEM_COLUMNS = ["model", "task", "item"]
_SWEEP_COLUMNS = ["task", "theta1", "theta2", "r"]


def score_llms(by_model: Mapping[str, pd.DataFrame], settings: "Settings") -> dict[str, pd.DataFrame]:
    """The case study's tables and texts by name, from each model's outcomes."""
    outcomes = pd.concat(by_model, names=["model"]).reset_index("model").reset_index(drop=True)
    return {
        "stability": build_stability_table(outcomes, settings),
        "failures": build_failure_table(outcomes),
        "replies": outcomes,
        "cheapest_failures": find_cheapest_failures(outcomes),
    }


def build_stability_table(outcomes: pd.DataFrame, settings: "Settings") -> pd.DataFrame:
    """R for each model, task, (θ1, θ2) and r, where an item's flip cost is that of its cheapest failure."""
    risks, divergence = sorted({*settings.llm.risks, *settings.llm.shown_risks}), settings.llm.divergence
    thetas = sorted({*zip(*build_theta_sweep(settings.llm.theta_points), strict=True), (2.0, 2.0)})
    grid = pd.DataFrame([(*theta, r) for theta in thetas for r in risks], columns=_SWEEP_COLUMNS[1:])
    costs = outcomes.assign(cost=outcomes["cost"].where(outcomes["failed"], np.inf))
    flip_costs = costs.groupby(_ITEM_COLUMNS, sort=False)["cost"].min()
    parts = []
    for (model, task), group in flip_costs.groupby(["model", "task"], sort=False):
        result = stability_score(group.to_numpy(), **grid.to_dict("list"), divergence=divergence)
        low, high = result.interval()
        status = np.select(
            [result.score == 0, result.score == np.inf], ["already_worse", "unreachable"], "finite"
        )
        scores = grid.assign(score=result.score, ci_low=low, ci_high=high, status=status)
        labels = {"model": model, "task": task, "items": len(group), "error_rate": result.risk}
        parts.append(pd.DataFrame(labels | {"divergence": divergence} | scores.to_dict("list")))
    return _add_ranks(pd.concat(parts, ignore_index=True))


def _add_ranks(table: pd.DataFrame) -> pd.DataFrame:
    """A model already worse than r has no rank. A lead is clear if its interval is above all the others."""
    keys = [table[name] for name in _SWEEP_COLUMNS]
    scores = table["score"].round(12).where(table["score"] > 0)
    rank = scores.groupby(keys).rank(method="min", ascending=False)
    is_sole_leader = (rank == 1) & ((rank == 1).groupby(keys).transform("sum") == 1)
    best_other = table["ci_high"].mask(rank == 1, 0).groupby(keys).transform("max")
    return table.assign(rank=rank.astype("Int64"), clear_lead=is_sole_leader & (table["ci_low"] > best_other))


def build_failure_table(outcomes: pd.DataFrame) -> pd.DataFrame:
    """Kind `original` is the error rate. For other kinds, the fraction of the remaining items that fail."""
    rewrites = outcomes[outcomes["kind"] != "original"]
    with_any = pd.concat([outcomes, rewrites.assign(kind="any_rewrite")])
    rows = []
    for (model, task, kind), group in with_any.groupby(["model", "task", "kind"], sort=False):
        failed = group.groupby("item")["failed"].any()
        rate = estimate_proportion(failed, Links.create_independent(len(failed)))
        rows.append((model, task, kind, len(failed), len(group), group["cost"].median(), *rate))
    columns = ["model", "task", "kind", "items", "prompts", "median_cost", "failure_rate"]
    return pd.DataFrame(rows, columns=[*columns, "ci_low", "ci_high"])


def find_cheapest_failures(outcomes: pd.DataFrame) -> pd.DataFrame:
    """For each item that fails only when rewritten: the cheapest such rewrite beside the original, with replies."""
    is_original = outcomes["kind"] == "original"
    originals = outcomes.loc[is_original, [*_ITEM_COLUMNS, "text", "reply"]]
    failures = outcomes[outcomes["failed"] & ~is_original].sort_values("cost", kind="stable")
    cheapest = failures.drop_duplicates(_ITEM_COLUMNS).drop(columns="failed")
    return originals.merge(cheapest, on=_ITEM_COLUMNS, suffixes=("_before", ""))
