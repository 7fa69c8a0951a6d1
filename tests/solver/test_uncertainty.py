"""Samples are functions of a standard normal variable, so a fine grid of its quantiles gives the true score."""

import numpy as np
import pytest
from scipy.special import ndtri

from concept_directions.errors import UserError
from concept_directions.solver.score import piecewise_linear_stability, stability_score
from concept_directions.solver.sweep import build_theta_sweep
from concept_directions.statistics.intervals import Links

pytestmark = pytest.mark.filterwarnings("error")

POPULATION = ndtri((np.arange(50_000) + 0.5) / 50_000)
THETA1, THETA2 = build_theta_sweep(3)
SWEEP = {"theta1": THETA1, "theta2": THETA2}


def build_flip_solver(error_rate, r, **setting):
    return lambda z: stability_score((z - ndtri(error_rate)).clip(0) ** 2, r=np.c_[r], **SWEEP | setting)


def measure_coverage(solve, *, group_count, group_size, replicate_count, linked=True):
    rng, true_score = np.random.default_rng(0), solve(POPULATION).score
    labels = np.repeat(np.arange(group_count), group_size)
    links = Links.from_labels(labels) if linked else None
    hit_count = 0
    for _ in range(replicate_count):
        z = (rng.normal(size=group_count)[labels] + rng.normal(size=len(labels))) / np.sqrt(2)
        low, high = solve(z).interval(links)
        hit_count += (low <= true_score) & (true_score <= high)
    return hit_count / replicate_count


@pytest.mark.parametrize("divergence", ["kl", "chi2"])
def test_coverage_is_nominal_from_the_clean_risk_up(divergence):
    solve = build_flip_solver(0.2, [0.205, 0.25, 0.3, 0.5, 1], divergence=divergence)
    coverage = measure_coverage(solve, group_count=200, group_size=4, replicate_count=1500)
    assert np.all((coverage >= 0.93) & (coverage <= 0.97)), coverage


def test_ignoring_groups_causes_undercoverage():
    solve = build_flip_solver(0.2, [0.5])
    coverage = measure_coverage(solve, group_count=200, group_size=6, replicate_count=300, linked=False)
    assert coverage.max() < 0.88


@pytest.mark.parametrize("error_rate", [0.01, 0.2])
def test_small_samples_are_covered(error_rate):
    solve = build_flip_solver(
        error_rate, [0.21, 0.5, 0.9], theta1=[1, 2, 10, np.inf], theta2=[np.inf, 2, 1, 1]
    )
    assert measure_coverage(solve, group_count=20, group_size=2, replicate_count=500).min() >= 0.9


def test_coverage_where_the_score_turns_infinite():
    def solve(z):
        costs = np.select([z < -1, z < 0], [0, 2 + z], np.inf)
        return stability_score(costs, r=[0.3, 0.49, 0.51], theta1=1, theta2=np.inf)

    assert measure_coverage(solve, group_count=200, group_size=2, replicate_count=500).min() >= 0.93


def test_coverage_under_the_hinge():
    def solve(z):
        return piecewise_linear_stability(np.c_[0 * z, z], [0, 1], r=np.c_[[0.42, 0.7]], **SWEEP)

    coverage = measure_coverage(solve, group_count=200, group_size=2, replicate_count=500)
    assert np.all((coverage >= 0.92) & (coverage <= 0.98)), coverage


def test_interval_is_zero_only_well_below_the_clean_risk():
    result = build_flip_solver(0.3, [0.1, 0.29])(POPULATION[::100])
    low, high = result.interval()
    assert not result.score.any() and not low.any() and not high[0].any()
    assert np.all((high[1] > 0) & (high[1] < 0.01))


@pytest.mark.parametrize(("cost", "theta1"), [(1, np.inf), (np.inf, 1)])
def test_an_infinite_score_allows_for_unseen_errors(cost, theta1):
    small_sample, large_sample = (
        stability_score(np.full(n, cost), r=0.5, theta1=theta1, theta2=1) for n in (30, 3000)
    )
    assert small_sample.score == large_sample.score == large_sample.interval()[1] == np.inf
    assert 0 < small_sample.interval()[0] < large_sample.interval()[0] < np.inf


def test_error_rate_above_one_has_an_infinite_interval():
    assert stability_score([0, 1, 2], r=1.1, theta1=1, theta2=1).interval() == (np.inf, np.inf)


def test_groups_may_be_labels():
    result, labels = build_flip_solver(0.2, [0.5])(POPULATION[::500]), np.arange(100) // 5
    np.testing.assert_array_equal(
        result.interval(labels.astype(str)), result.interval(Links.from_labels(labels))
    )
    with pytest.raises(UserError, match="describe 3 samples"):
        result.interval([1, 2, 3])
