"""Stability under 0/1 loss, which depends only on each sample's cost of misclassification (its flip cost)."""

from dataclasses import replace
from functools import partial

import numpy as np

from concept_directions.solver.problem import RISK_RTOL, Grid, Setting, Solution, WorstCase
from concept_directions.solver.reweighting import Divergence, compute_binary_divergence, optimize_weights
from concept_directions.solver.thresholds import compute_flip_thresholds
from concept_directions.statistics.intervals import Floats


class ZeroOneProblem:
    """Flip costs [n]: 0 for a misclassified sample, ∞ for one that cannot be flipped."""

    is_zero_one = True

    def __init__(self, costs: Floats, divergence: Divergence) -> None:
        self.costs = costs
        self.divergence = divergence
        self.sorted_costs = np.sort(costs)
        self.error_count = int(self.sorted_costs.searchsorted(0, "right"))
        self.flippable_count = int(self.sorted_costs.searchsorted(np.inf))
        self._compute_thresholds = partial(compute_flip_thresholds, self.sorted_costs, divergence=divergence)

    def get_losses(self, *, moved: bool) -> Floats:
        return (self.costs < np.inf if moved else self.costs == 0).astype(float)

    def solve(self, grid: Grid) -> Solution:
        n, min_cost = len(self.costs), self.sorted_costs[0]
        target = self._compute_target_count(grid.r)
        needs_shift = target > self.error_count
        score = np.where(needs_shift, np.inf, 0.0)
        multiplier = score.copy()

        no_moves = needs_shift & (grid.theta1 == np.inf)
        if no_moves.any():
            phi = compute_binary_divergence(target[no_moves] / n, self.error_count / n, self.divergence)
            # Clamped above 0, so that θ2 = ∞ gives ∞ even where the divergence rounds to 0.
            score[no_moves] = grid.theta2[no_moves] * np.maximum(phi, np.finfo(float).tiny)

        flippable = self.flippable_count
        max_error_count = np.where(grid.theta2 == np.inf, flippable, n if flippable else 0)
        uses_moves = needs_shift & ~no_moves & (target <= max_error_count)
        if uses_moves.any():
            r, theta1, theta2 = grid.select_settings(uses_moves)
            threshold, value = self._compute_thresholds(target[uses_moves], theta1 / theta2)
            score[uses_moves] = theta1 * (np.maximum(value, 0) + r * min_cost)
            multiplier[uses_moves] = theta1 * (threshold + min_cost)
        return Solution(score, multiplier)

    def compute_gains(self, setting: Setting, multiplier: float) -> Floats:
        return -np.minimum(setting.theta1 * self.costs, multiplier)

    def compute_worst_case(self, setting: Setting) -> WorstCase:
        n = len(self.costs)
        weights, flipped = self._compute_weights_and_flips(setting)
        mass = np.column_stack([1 - flipped, flipped]) * (weights / n)[:, None]
        move_costs = np.column_stack([np.zeros(n), self.costs])
        return WorstCase.from_mass(mass, move_costs, np.array([0.0, 1.0]), setting, self.divergence)

    def _compute_weights_and_flips(self, setting: Setting) -> tuple[Floats, Floats]:
        n, is_error = len(self.costs), self.get_losses(moved=False)
        r, theta1, theta2 = setting
        target = self._compute_target_count(np.array([r]))
        if target[0] <= self.error_count:
            return np.ones(n), is_error
        if theta1 == np.inf:
            weights = np.where(is_error, target / self.error_count, (n - target) / (n - self.error_count))
            return weights, is_error

        threshold, _ = self._compute_thresholds(target, np.array([theta1 / theta2]))
        offsets = self.costs - self.sorted_costs[0]
        weights = 1 + optimize_weights(-theta1 * np.minimum(offsets, threshold), theta2, self.divergence)[0]
        flipped = (offsets < threshold).astype(float)
        at_threshold = (offsets == threshold) & (weights > 0)
        if at_threshold.any():
            flipped[at_threshold] = np.clip((target - weights @ flipped) / weights[at_threshold].sum(), 0, 1)
        return weights, flipped

    def _compute_target_count(self, r: Floats) -> Floats:
        """r·n, rounded to an integer where it is within RISK_RTOL of one."""
        target = r * len(self.costs)
        rounded = np.rint(target)
        return np.where(np.abs(target - rounded) <= RISK_RTOL * rounded, rounded, target)


class ZeroOneCandidateProblem(ZeroOneProblem):
    """Candidates [n, K] with losses in {0, 1}. A sample's flip cost is its minimum cost at loss 1."""

    def __init__(self, costs: Floats, losses: Floats, divergence: Divergence) -> None:
        error_costs = np.where(losses == 1, costs, np.inf)
        super().__init__(error_costs.min(axis=1), divergence)
        self.shape = costs.shape
        self.stay_column, self.flip_column = costs.argmin(axis=1), error_costs.argmin(axis=1)

    def compute_worst_case(self, setting: Setting) -> WorstCase:
        case = super().compute_worst_case(setting)
        mass, move_costs = self._expand_columns(case.mass), self._expand_columns(case.move_costs)
        return replace(case, mass=mass, move_costs=move_costs)

    def _expand_columns(self, stay_and_flip: Floats) -> Floats:
        scattered, samples = np.zeros(self.shape), np.arange(len(self.costs))
        scattered[samples, self.stay_column] = stay_and_flip[:, 0]
        scattered[samples, self.flip_column] += stay_and_flip[:, 1]
        return scattered
