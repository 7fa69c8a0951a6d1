"""The primal programs, written out for a general convex solver."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from concept_directions.solver.budget import compute_worst_case_weights
from concept_directions.solver.score import piecewise_linear_stability, stability_score

cp = pytest.importorskip("cvxpy", reason="cvxpy is not installed; it has no build for Python 3.15")
pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")

property_settings = settings(max_examples=50, deadline=None, derandomize=True, database=None)
seeds = st.integers(0, 2**32)
prices = st.sampled_from([0.3, 1.0, 5.0, np.inf])
divergences = st.sampled_from(["kl", "chi2"])


def solve_primal(mass, transport, risk, constraints, *, r, theta1, theta2, divergence):
    n = mass.shape[0]
    weights = n * cp.sum(mass, axis=1)
    phi = cp.kl_div(weights, 1) if divergence == "kl" else cp.square(weights - 1)
    constraints = [*constraints, cp.sum(mass) == 1, risk >= r]
    objective = 0
    if theta1 < np.inf:
        objective += theta1 * transport
    if theta2 < np.inf:
        objective += theta2 * cp.sum(phi) / n
    else:
        constraints.append(weights == 1)
    return cp.Problem(cp.Minimize(objective), constraints).solve(solver="CLARABEL")


def solve_candidates_primal(costs, losses, **setting):
    mass = cp.Variable(costs.shape, nonneg=True)
    allowed = costs < np.inf if setting["theta1"] < np.inf else costs == 0
    transport = cp.sum(cp.multiply(mass, np.where(allowed, costs, 0)))
    forbidden = cp.sum(cp.multiply(mass, 1.0 - allowed)) == 0
    return solve_primal(mass, transport, cp.sum(cp.multiply(mass, losses)), [forbidden], **setting)


def generate_costs(rng, shape):
    costs = rng.exponential(size=shape).round(1)  # rounded, for ties and zeros
    return np.where(rng.random(shape) < 0.15, np.inf, costs)


@property_settings
@given(seeds, prices, prices, divergences)
def test_flip_costs_match_cvxpy(seed, theta1, theta2, divergence):
    rng = np.random.default_rng(seed)
    costs = generate_costs(rng, 12) * rng.choice([1, 2])
    costs[: rng.integers(4)] = 0
    setting = {"r": rng.uniform(0.1, 0.95), "theta1": theta1, "theta2": theta2, "divergence": divergence}
    expected = solve_candidates_primal(np.c_[np.zeros(12), costs], np.tile([0, 1], (12, 1)), **setting)
    assert stability_score(costs, **setting).score == pytest.approx(expected, rel=1e-5, abs=1e-6)


@property_settings
@given(seeds, prices, prices, divergences)
def test_candidates_match_cvxpy(seed, theta1, theta2, divergence):
    rng = np.random.default_rng(seed)
    costs, losses = generate_costs(rng, (8, 4)), rng.normal(size=(8, 4)).round(1)
    costs[np.arange(8), rng.integers(0, 4, 8)] = 0
    setting = {"r": rng.uniform(0, 1.5), "theta1": theta1, "theta2": theta2, "divergence": divergence}
    expected = solve_candidates_primal(costs, losses, **setting)
    assert stability_score(costs, losses, **setting).score == pytest.approx(expected, rel=1e-5, abs=1e-6)


@property_settings
@given(seeds, prices, prices, divergences)
def test_affine_pieces_with_2d_moves_match_cvxpy(seed, theta1, theta2, divergence):
    rng = np.random.default_rng(seed)
    gradients = rng.normal(size=(3, 2)) * [[rng.integers(2)], [1], [1]]
    values = rng.normal(size=(4, 2)) @ gradients.T + rng.normal(size=3)
    r = values.max(axis=1).mean() + rng.uniform(0.05, 1.5)
    setting = {"r": r, "theta1": theta1, "theta2": theta2, "divergence": divergence}

    # With mass times displacement as a variable, transport is a sum of cones: |momentum|² ≤ energy·mass.
    mass, energy, momentum = cp.Variable((4, 3), nonneg=True), cp.Variable(12), cp.Variable((12, 2))
    flat_mass = cp.vec(mass, order="C")
    cones = [
        cp.SOC(energy + flat_mass, cp.vstack([2 * momentum.T, cp.reshape(energy - flat_mass, (1, 12), "C")]))
    ]
    risk = cp.sum(cp.multiply(mass, values))
    if theta1 < np.inf:
        risk += cp.sum(cp.multiply(momentum, np.tile(gradients, (4, 1))))
    expected = solve_primal(mass, cp.sum(energy), risk, cones, **setting)

    result = piecewise_linear_stability(values, np.linalg.norm(gradients, axis=1), **setting)
    assert result.score == pytest.approx(expected, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("budget", [0.01, 0.5, 2.0, 5.0])
def test_worst_case_weights_match_cvxpy(budget):
    losses = np.random.default_rng(0).normal(size=20)
    weights = cp.Variable(20, nonneg=True)
    allowed = [cp.sum(weights) == 20, cp.sum(cp.kl_div(weights, 1)) <= 20 * budget]
    cp.Problem(cp.Maximize(weights @ losses), allowed).solve(solver="CLARABEL")
    np.testing.assert_allclose(compute_worst_case_weights(losses, budget), weights.value, atol=2e-3)
