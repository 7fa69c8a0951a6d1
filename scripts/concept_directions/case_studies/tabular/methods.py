"""ERM, adversarial training and tilted ERM, and their stability from pure corruption to pure reweighting."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from concept_directions.case_studies.tabular.attack import (
    build_pgd_adversary,
    find_loss_candidates,
    find_nearest_flips,
)
from concept_directions.case_studies.tabular.encoding import EncodedTable, Samples
from concept_directions.case_studies.tabular.network import Network, compute_cross_entropy
from concept_directions.case_studies.tabular.seeds import summarize_stability
from concept_directions.case_studies.tabular.selection import select_size, select_strength
from concept_directions.case_studies.tabular.training import Objective
from concept_directions.progress import show_progress
from concept_directions.solver.score import Stability, stability_score
from concept_directions.solver.sweep import build_theta_sweep

if TYPE_CHECKING:
    from concept_directions.config import Settings


def train_mlps(
    data: EncodedTable, settings: "Settings"
) -> tuple[dict[str, list[Network]], dict[str, pd.DataFrame]]:
    """Networks by method and seed, and tables by name. Each method is tuned for the shift that it targets."""
    validation = data.validation.take_rows(slice(settings.tabular.scored_rows))

    def score_corruption(network: Network) -> float:
        flips = find_nearest_flips(network, validation, np.random.default_rng(settings.seed), restart_count=0)
        return stability_score(
            np.sum(flips**2, axis=1), r=settings.tabular.risk, theta1=1, theta2=np.inf
        ).score

    def score_reweighting(network: Network) -> float:
        losses = compute_cross_entropy(network.compute_margins(validation))[:, None]
        r, divergence = settings.tabular.cross_entropy_risk, settings.tabular.divergence
        return stability_score(0 * losses, losses, r=r, theta1=np.inf, theta2=1, divergence=divergence).score

    robust_methods = {
        "Adversarial": (
            settings.tabular.strengths,
            lambda radius: Objective(build_pgd_adversary(radius)),
            score_corruption,
        ),
        "Tilted": (settings.tabular.tilts, lambda tilt: Objective(tilt=tilt), score_reweighting),
    }
    networks, candidates = {}, {}
    networks["ERM"], candidates["ERM"] = select_size(data, settings)
    for method, search in robust_methods.items():
        networks[method], candidates[method] = select_strength(data, networks["ERM"][0], *search, settings)
    return networks, {
        "mlp_selection": pd.concat(candidates, names=["method"]).reset_index("method"),
        "mlp_stability": sweep_methods(networks, data.test, settings),
    }


def sweep_methods(networks: Mapping[str, list[Network]], test: Samples, settings: "Settings") -> pd.DataFrame:
    """R for each method, loss and (θ1, θ2), averaged over the training seeds."""
    samples = test.take_rows(slice(settings.tabular.scored_rows))
    theta1, theta2 = build_theta_sweep(settings.tabular.theta_points)
    risks = {"zero_one": settings.tabular.risk, "cross_entropy": settings.tabular.cross_entropy_risk}
    sweep: dict = {"divergence": settings.tabular.divergence, "theta1": theta1, "theta2": theta2}

    def attack_network(network: Network) -> dict[str, Stability]:
        flips = find_nearest_flips(network, samples, np.random.default_rng(settings.seed))
        moves = {
            "zero_one": (np.sum(flips**2, axis=1), None),
            "cross_entropy": find_loss_candidates(network, samples, flips),
        }
        return {loss: stability_score(*moves[loss], r=r, **sweep) for loss, r in risks.items()}

    tables = []
    for method, trained in networks.items():
        results = [attack_network(network) for network in show_progress(f"Attacking {method}", trained)]
        for loss, r in risks.items():
            per_seed = [result[loss] for result in results]
            tables.append(summarize_stability(per_seed, method=method, loss=loss, r=r, **sweep))
    table = pd.concat(tables, ignore_index=True)
    return table.assign(is_upper_bound=table["theta1"] < np.inf)
