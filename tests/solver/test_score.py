import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from concept_directions.errors import UserError
from concept_directions.solver.score import piecewise_linear_stability, stability_score
from concept_directions.solver.sweep import build_theta_sweep

pytestmark = pytest.mark.filterwarnings("error")

property_settings = settings(max_examples=60, deadline=None, derandomize=True, database=None)
seeds = st.integers(0, 2**32)
prices = st.sampled_from([1e-6, 0.2, 1.0, 7.0, 1e6, np.inf])
divergences = st.sampled_from(["kl", "chi2"])
kinds = st.sampled_from(["flips", "binary", "graded", "pieces"])
COSTS = [2.0, 0, 0.5, 4.0, 1.0]


def generate_problem(kind, seed, decades=1, raise_costs=False):
    """A function of the setting, for a problem whose losses are of the order of 1."""
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 25), 3
    losses, cost_factor = rng.random(shape).round(2), 1 + raise_costs * rng.random(shape)
    costs = cost_factor * 10 ** rng.uniform(-decades, decades, shape).round(1)
    if kind == "pieces":
        slopes = np.array([0, *costs[0, 1:] ** -0.5])
        return lambda **setting: piecewise_linear_stability(losses - 0.4, slopes, **setting)
    costs = rng.choice([0, 1, np.inf], shape, p=[0.1, 0.75, 0.15]) * costs
    if kind == "flips":
        return lambda **setting: stability_score(costs[:, 0], **setting)
    costs[:, 1] = 0
    return lambda **setting: stability_score(costs, losses.round() if kind == "binary" else losses, **setting)


def assert_at_most(smaller, larger):
    assert np.all(smaller <= larger * (1 + 1e-8))


@settings(property_settings, max_examples=30)
@given(kinds, seeds, divergences)
def test_score_rises_with_r_the_prices_and_the_costs(kind, seed, divergence):
    r, theta1, theta2 = np.ix_([0.2, 0.6, 0.8, 1], [0.1, 2, np.inf], [0.1, 2, np.inf])
    grid = {"r": r, "theta1": theta1, "theta2": theta2, "divergence": divergence}
    score = generate_problem(kind, seed)(**grid).score
    for axis in range(3):
        scores = np.moveaxis(score, axis, 0)
        assert_at_most(scores[:-1], scores[1:])
    assert_at_most(score, generate_problem(kind, seed, raise_costs=True)(**grid).score)


@settings(property_settings, max_examples=300)
@given(kinds, seeds, st.sampled_from([1, 12]), st.integers(1, 20), prices, prices, divergences)
def test_worst_case_reaches_r_at_the_score(kind, seed, decades, r_numerator, theta1, theta2, divergence):
    r = r_numerator / 20
    result = generate_problem(kind, seed, decades)(r=r, theta1=theta1, theta2=theta2, divergence=divergence)
    low, high = result.interval()
    assert 0 <= low <= result.score <= high
    if result.score == np.inf:
        with pytest.raises(UserError, match="no worst case"):
            result.worst_case()
        return
    worst_case = result.worst_case()
    assert worst_case.risk == pytest.approx(max(r, result.risk), rel=1e-9)
    assert worst_case.cost == pytest.approx(result.score, rel=1e-6, abs=0)
    assert worst_case.mass.min() >= 0
    assert worst_case.weights.mean() == pytest.approx(1)
    assert theta1 < np.inf or not worst_case.moved.any()
    assert theta2 < np.inf or np.allclose(worst_case.weights, 1)


@property_settings
@given(seeds, prices, prices, divergences)
def test_closed_forms_match_the_dual_search_at_extreme_scales(seed, theta1, theta2, divergence):
    rng = np.random.default_rng(seed)
    costs = rng.choice([0, 1, 1, 1, 1, np.inf], 20) * 10 ** rng.uniform(-12, 12, 20)
    r, setting = np.arange(1, 9) / 8, {"theta1": theta1, "theta2": theta2, "divergence": divergence}
    dual_result = stability_score(np.c_[np.zeros(20), costs], np.tile([0, 2], (20, 1)), r=2 * r, **setting)
    np.testing.assert_allclose(stability_score(costs, r=r, **setting).score, dual_result.score, rtol=1e-7)


@settings(property_settings, max_examples=20)
@given(kinds, seeds, divergences)
def test_grid_results_equal_single_setting_results(kind, seed, divergence):
    solve, r, (theta1, theta2) = generate_problem(kind, seed), np.array([[0.5], [0.9]]), build_theta_sweep(4)
    grid = solve(r=r, theta1=theta1, theta2=theta2, divergence=divergence)
    low, high = grid.interval()
    for i, j in np.ndindex(2, 4):
        single = solve(r=r[i, 0], theta1=theta1[j], theta2=theta2[j], divergence=divergence)
        assert {type(single.score), *map(type, single.interval())} == {float}
        assert (single.score, *single.interval()) == pytest.approx((grid.score[i, j], low[i, j], high[i, j]))
        if single.score < np.inf:
            np.testing.assert_allclose(grid.worst_case((i, j)).mass, single.worst_case().mass)


@pytest.mark.parametrize("divergence", ["kl", "chi2"])
@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_extreme_price_ratios_approach_the_infinite_ones(divergence, scale):
    theta1, theta2 = np.array([1, 1, 1e12, np.inf]) / scale, [1e12, np.inf, 1, 1]
    setting = {"r": 0.6, "theta1": theta1, "theta2": theta2, "divergence": divergence}
    score = stability_score(np.multiply(COSTS, scale), **setting).score
    np.testing.assert_allclose(score[::2], score[1::2], rtol=1e-10)


def test_rounding_error_in_r_keeps_it_feasible():
    assert stability_score([1] * 3 + [np.inf] * 7, r=0.1 * 3, theta1=1, theta2=np.inf).score < 0.31


def test_worst_case_flips_the_cheapest_samples_and_splits_one():
    result = stability_score(COSTS, r=0.5, theta1=1, theta2=np.inf)
    assert result.risk == 0.2
    np.testing.assert_allclose(result.worst_case().moved, [0, 0, 1, 0, 0.5])


def test_worst_case_mass_is_on_the_flipping_candidate():
    costs, losses = [[3, 0, 1], [0, 5, 0], [0, 9, 9]], [[1, 0, 1], [0, 1, 1], [0, 1, 0]]
    worst_case = stability_score(costs, losses, r=0.5, theta1=1, theta2=np.inf).worst_case()
    np.testing.assert_allclose(3 * worst_case.mass, [[0, 0.5, 0.5], [0, 0, 1], [1, 0, 0]])


def test_hinge_moves_only_the_samples_near_the_margin():
    result = piecewise_linear_stability([[0, 1], [0, -50]], [0, 2], r=1.5, theta1=1, theta2=np.inf)
    assert result.score == pytest.approx(0.5)
    np.testing.assert_allclose(result.worst_case().distances, [[0, 1], [0, 0]], atol=1e-8)


def test_flat_pieces_can_only_be_reweighted():
    result = piecewise_linear_stability([[0.0], [1.0]], [0], r=1, theta1=1, theta2=[1, np.inf])
    np.testing.assert_allclose(result.score, [np.log(2), np.inf])


def test_memory_for_a_million_samples_does_not_grow_with_the_grid():
    costs = np.random.default_rng(0).normal(1, 1, 10**6).clip(0) ** 2
    theta1, theta2 = build_theta_sweep(10)
    tracemalloc.start()
    result = stability_score(costs, r=np.linspace(0.3, 0.7, 5)[:, None], theta1=theta1, theta2=theta2)
    low, high = result.interval()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 15 * costs.nbytes
    assert np.all((low < high) & (high < 1.05 * low))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"costs": [1, np.nan]}, "`costs` contains NaN"),
        ({"costs": [1, -1]}, "must not be negative"),
        ({"costs": []}, "empty"),
        ({"costs": ["text"]}, "array of numbers"),
        ({"costs": [[0, 1]]}, r"shape \[samples\]"),
        ({"losses": COSTS}, r"shape \[samples, candidates\]"),
        ({"costs": [[0, 1]], "losses": [[0, 1, 2]]}, "`losses` has shape"),
        ({"costs": [[0, 1]], "losses": [[0, np.inf]]}, "finite"),
        ({"costs": [[0, 1], [1, 2]], "losses": [[0, 1], [0, 1]]}, "Sample 1 has no candidate of cost 0"),
        ({"theta1": 0}, "`theta1` must be above 0"),
        ({"theta2": [1, -1]}, "`theta2` must be above 0"),
        ({"r": np.nan}, "`r` contains NaN"),
        ({"r": [0.1, 0.2], "theta1": [1, 2, 3]}, "broadcast"),
        ({"divergence": "tv"}, "kl or chi2"),
    ],
)
def test_invalid_arguments_raise(overrides, message):
    with pytest.raises(UserError, match=message):
        stability_score(**{"costs": COSTS, "r": 0.5, "theta1": 1, "theta2": 1} | overrides)


@pytest.mark.parametrize(("slopes", "message"), [([1], "2 pieces"), ([0, -1], "negative")])
def test_invalid_slopes_raise(slopes, message):
    with pytest.raises(UserError, match=message):
        piecewise_linear_stability([[0, 1]], slopes, r=2, theta1=1, theta2=1)


def test_worst_case_of_a_grid_requires_an_index():
    with pytest.raises(UserError, match="Choose one by its index"):
        stability_score(COSTS, r=[0.4, 0.5], theta1=1, theta2=1).worst_case()
