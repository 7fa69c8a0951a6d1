"""Optimal sample weights for given gains, and their KL or χ² divergence."""

from typing import Literal

import numpy as np
from scipy import special

from concept_directions.statistics.intervals import Floats

Divergence = Literal["kl", "chi2"]


def optimize_weights(gains: Floats, theta2: float, divergence: Divergence) -> tuple[Floats, float]:
    """w − 1 for the weights that maximize mean(w·gains) − θ2·mean φ(w), and their cost θ2·mean φ(w).

    w − 1 is returned because a large θ2 changes w by less than machine epsilon. A gain of −∞ gets weight 0.
    """
    if theta2 == np.inf:
        return np.zeros(len(gains)), 0.0
    scaled = (gains - gains.max()) / theta2
    excess, phi = _compute_kl_excess(scaled) if divergence == "kl" else _compute_chi2_excess(scaled)
    return excess, theta2 * phi


def compute_influence(gains: Floats, theta2: float, divergence: Divergence) -> Floats:
    """Each sample's first-order effect on the score, up to sign and a constant: θ2·w, θ2·w² or its gain."""
    if theta2 == np.inf:
        return gains
    excess, _ = optimize_weights(gains, theta2, divergence)
    return theta2 * (excess if divergence == "kl" else excess * (excess + 2))


def compute_divergence(weights: Floats, divergence: Divergence) -> float:
    """mean φ(w)."""
    return float(_evaluate_phi(weights, divergence).mean())


def compute_binary_divergence(r: Floats, risk: float, divergence: Divergence) -> Floats:
    """The least divergence that raises an error rate from `risk` to r by reweighting alone."""
    phi = np.where(r > risk, np.inf, 0.0)
    if risk > 0:
        feasible = (r > risk) & (r <= 1)
        error_phi = _evaluate_phi(r[feasible] / risk, divergence)
        correct_phi = _evaluate_phi((1 - r[feasible]) / (1 - risk), divergence)
        phi[feasible] = risk * error_phi + (1 - risk) * correct_phi
    return phi


def _evaluate_phi(weights: Floats, divergence: Divergence) -> Floats:
    excess = weights - 1
    return special.xlogy(weights, weights) - excess if divergence == "kl" else excess**2


def _compute_kl_excess(scaled: Floats) -> tuple[Floats, float]:
    """Weights proportional to exp(scaled)."""
    scaled = np.maximum(scaled, -50)  # expm1 gives −1 as for −∞, and 0·∞ is avoided below
    exponentials = np.expm1(scaled)
    mean = exponentials.mean()
    excess = (exponentials - mean) / (1 + mean)
    return excess, float((1 + excess) @ scaled / len(scaled) - np.log1p(mean))


def _compute_chi2_excess(scaled: Floats) -> tuple[Floats, float]:
    """Weights (scaled/2 + β)₊, with β found by dropping samples until no weight is negative."""
    n = len(scaled)
    half = np.maximum(scaled / 2, -n)  # no weight exceeds n, so these are dropped in any case
    support = half
    while True:
        shift = (n - len(support) - support.sum()) / len(support)
        if support.min() + shift >= -1:
            break
        support = support[support + shift >= -1]
    excess = np.maximum(half + shift, -1)
    return excess, float(excess @ excess / n)
