"""Select hidden sizes and strengths on validation data. Selection uses the first training seed only."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import pandas as pd

from concept_directions.case_studies.tabular.encoding import EncodedTable, Samples
from concept_directions.case_studies.tabular.network import Network, compute_cross_entropy
from concept_directions.case_studies.tabular.training import Objective, train_network
from concept_directions.progress import show_progress

if TYPE_CHECKING:
    from concept_directions.config import Settings

Selection = tuple[list[Network], pd.DataFrame]  # a network per training seed, and a row per candidate


def select_size(data: EncodedTable, settings: "Settings") -> Selection:
    """ERM networks with the entry of `tabular.sizes` that has the lowest validation loss."""
    sizes = settings.tabular.sizes
    candidates = [
        train_network(data, size, Objective(), (settings.seed, 0)) for size in show_progress("Sizes", sizes)
    ]
    labels = ["x".join(map(str, size)) for size in sizes]
    table = _evaluate_candidates(candidates, data.validation, "hidden", labels)
    best = table["cross_entropy"].argmin()
    networks = _train_remaining_seeds(data, candidates[best], Objective(), settings)
    return networks, table.assign(chosen=table.index == best)


def select_strength(
    data: EncodedTable,
    baseline: Network,
    strengths: Sequence[float],
    build_objective: Callable[[float], Objective],
    score_network: Callable[[Network], float],
    settings: "Settings",
) -> Selection:
    """The best score within `tabular.accuracy_slack` of the baseline's accuracy, or else the best accuracy."""
    strengths = sorted(strengths)
    candidates = [
        train_network(data, baseline.hidden_sizes, build_objective(strength), (settings.seed, 0))
        for strength in show_progress("Strengths", strengths)
    ]
    table = _evaluate_candidates(candidates, data.validation, "strength", strengths)
    table["score"] = list(map(score_network, candidates))
    baseline_accuracy = (baseline.compute_margins(data.validation) > 0).mean()
    is_accurate = table["accuracy"] >= baseline_accuracy - settings.tabular.accuracy_slack
    # Ties, as when all scores are ∞, go to the largest strength: the smallest would only repeat ERM.
    best = table["score"][is_accurate][::-1].idxmax() if is_accurate.any() else table["accuracy"].idxmax()
    networks = _train_remaining_seeds(data, candidates[best], build_objective(strengths[best]), settings)
    return networks, table.assign(chosen=table.index == best)


def _train_remaining_seeds(
    data: EncodedTable, first: Network, objective: Objective, settings: "Settings"
) -> list[Network]:
    runs = show_progress("Seeds", range(1, settings.tabular.seeds))
    return [
        first,
        *(train_network(data, first.hidden_sizes, objective, (settings.seed, run)) for run in runs),
    ]


def _evaluate_candidates(
    candidates: list[Network], validation: Samples, setting: str, values: Sequence[object]
) -> pd.DataFrame:
    margins = [network.compute_margins(validation) for network in candidates]
    return pd.DataFrame({"setting": setting, "value": values}).assign(
        accuracy=[(row > 0).mean() for row in margins],
        cross_entropy=[compute_cross_entropy(row).mean() for row in margins],
    )
