"""Confidence intervals for the score.

The delta method gives its standard error. Three things are added where that alone fails:

- The score grows like a power of r − r0, so the interval is symmetric in that root of the score.
- Near the clean risk r0 the score and its standard error both vanish. An error in r0 acts like an opposite
  error in r, so there the bounds are the scores at r shifted by that error.
- The score is infinite beyond the largest reachable risk, which is itself only estimated.

When the worst case puts its weight on few samples (a small n, a small θ2 and an r far in the
tail of a graded loss), the score is biased upwards and the interval covers less than it should.
"""

import numpy as np

from concept_directions.solver.problem import RISK_RTOL, Grid, Problem, Solution, compute_max_risk
from concept_directions.solver.reweighting import compute_binary_divergence, compute_influence
from concept_directions.statistics import intervals
from concept_directions.statistics.intervals import Estimate, Floats, Links

_NEAR_MARGIN_COUNT = 2  # r is near r0 within this many of r0's margins of error
_MAX_EXPONENT = 3  # the exponent for squared distances with a positive density at the decision boundary


def compute_score_interval(
    problem: Problem, grid: Grid, solution: Solution, links: Links, confidence: float
) -> tuple[Floats, Floats]:
    clean = _estimate_risk(problem, problem.get_losses(moved=False), links, confidence)
    if links.effective_groups <= 1:
        return np.zeros(len(grid.r)), np.full(len(grid.r), np.inf)

    clamped = _clamp_to_feasible(problem, grid, solution)
    low, high = _compute_delta_interval(problem, *clamped, clean, links, confidence)
    if problem.is_zero_one:
        # Where nothing can flip, the score is a function of the error rate, and so is its interval.
        # Elsewhere that function caps the score, which allows for errors too rare to be in the sample.
        lower, upper = (_compute_reweighting_score(problem, grid, risk) for risk in (clean.high, clean.low))
        has_flips = problem.get_losses(moved=True).any()
        no_moves = (grid.theta1 == np.inf) | (grid.r > 1 + RISK_RTOL) | ~has_flips
        low, high = np.where(no_moves, lower, np.minimum(low, lower)), np.where(no_moves, upper, high)

    for moved in (False, True):
        capped = (grid.theta2 == np.inf) & ((grid.theta1 < np.inf) == moved)
        if capped.any():
            max_risk = _estimate_max_risk(problem, links, confidence) if moved else clean
            high[capped & (grid.r > max_risk.low)] = np.inf
            low[capped & (grid.r > max_risk.high)] = np.inf
    return np.minimum(low, solution.score), np.maximum(high, solution.score)


def _compute_reweighting_score(problem: Problem, grid: Grid, error_rate: float) -> Floats:
    phi = compute_binary_divergence(grid.r, error_rate, problem.divergence)
    return np.where(phi > 0, grid.theta2, 0) * phi


def _estimate_max_risk(problem: Problem, links: Links, confidence: float) -> Estimate:
    """Confidence interval of the maximum risk that is feasible without reweighting."""
    max_losses = problem.get_losses(moved=True)
    # If every sample can reach the same loss above 0, that is the limit of the loss, not of the data.
    if max_losses.min() == max_losses.max() > 0:
        return Estimate(max_losses[0], max_losses[0], max_losses[0])
    return _estimate_risk(problem, max_losses, links, confidence)


def _estimate_risk(problem: Problem, losses: Floats, links: Links, confidence: float) -> Estimate:
    estimate = intervals.estimate_proportion if problem.is_zero_one else intervals.estimate_mean
    return estimate(losses, links, confidence=confidence)


def _clamp_to_feasible(problem: Problem, grid: Grid, solution: Solution) -> tuple[Grid, Solution]:
    """Clamp each infeasible r to the maximum feasible one, whose lower bound also holds for the original r."""
    r, score, multiplier = grid.r.copy(), solution.score.copy(), solution.multiplier.copy()
    clamped, infeasible = grid._replace(r=r), score == np.inf
    if infeasible.any():
        for index in np.flatnonzero(infeasible):
            r[index] = compute_max_risk(problem, grid.get_setting(int(index)))
        score[infeasible], multiplier[infeasible] = problem.solve(clamped.select_settings(infeasible))
    return clamped, Solution(score, multiplier)


def _compute_delta_interval(
    problem: Problem, grid: Grid, solution: Solution, clean: Estimate, links: Links, confidence: float
) -> tuple[Floats, Floats]:
    score, multiplier = solution
    # Under 0/1 loss, pure reweighting has an exact interval instead.
    positive = (score > 0) & ~(problem.is_zero_one & (grid.theta1 == np.inf))
    margin = np.zeros(len(score))
    for index in np.flatnonzero(positive):  # one at a time, so that memory does not grow with the grid
        setting = grid.get_setting(int(index))
        gains = problem.compute_gains(setting, multiplier[index])
        margin[index] = links.compute_standard_error(
            compute_influence(gains, setting.theta2, problem.divergence)
        )
    margin *= links.compute_critical_value(confidence)

    low, high, r_margin = np.zeros((3, len(score)))
    value, slope, risk_increase = score[positive], multiplier[positive], grid.r[positive] - clean.value
    exponent = np.clip(slope * risk_increase / value, 1, _MAX_EXPONENT)
    relative = margin[positive] / (exponent * value)
    low[positive] = value * np.maximum(1 - relative, 0) ** exponent
    high[positive] = value * (1 + relative) ** exponent
    r_margin[positive] = margin[positive] / slope

    upper_margin, lower_margin = clean.high - clean.value, clean.value - clean.low
    near = (grid.r <= clean.value + _NEAR_MARGIN_COUNT * upper_margin) & (multiplier < np.inf)
    if near.any():
        r, theta1, theta2 = grid.select_settings(near)
        low[near] = problem.solve(Grid(r - np.maximum(r_margin[near], upper_margin), theta1, theta2)).score
        high[near] = problem.solve(Grid(r + np.maximum(r_margin[near], lower_margin), theta1, theta2)).score
    return low, high
