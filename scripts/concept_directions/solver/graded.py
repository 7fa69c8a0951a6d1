"""Stability under a real-valued loss, by a search for the dual variable h whose best response has risk r."""

from typing import NamedTuple

import numpy as np

from concept_directions.solver.moves import Move, Moves
from concept_directions.solver.problem import RISK_RTOL, Grid, Setting, Solution, WorstCase, compute_max_risk
from concept_directions.solver.reweighting import Divergence, optimize_weights
from concept_directions.solver.search import Point, find_bracket
from concept_directions.statistics.intervals import Floats


class _Optimum(NamedTuple):
    score: float
    multiplier: float
    mixture: list[tuple[float, float]]  # (fraction, h) of each best response in the worst case


class GradedProblem:
    is_zero_one = False

    def __init__(self, moves: Moves, divergence: Divergence) -> None:
        self.moves = moves
        self.divergence = divergence
        self.clean = Point(0.0, float(moves.free.loss.mean()), 0.0)
        self.loss_variance = float(moves.free.loss.var())

    def get_losses(self, *, moved: bool) -> Floats:
        return (self.moves.maximal if moved else self.moves.free).loss

    def solve(self, grid: Grid) -> Solution:
        optima = [self._find_optimum(grid.get_setting(index)) for index in range(len(grid.r))]
        return Solution(np.array([o.score for o in optima]), np.array([o.multiplier for o in optima]))

    def compute_gains(self, setting: Setting, multiplier: float) -> Floats:
        return self._compute_move_and_gains(setting, multiplier)[1]

    def compute_worst_case(self, setting: Setting) -> WorstCase:
        n = len(self.moves.free.loss)
        mass, moved_distance = np.zeros((2, n, self.moves.option_count))
        for fraction, multiplier in self._find_optimum(setting).mixture:
            move, weights, _ = self._compute_response(setting, multiplier)
            mass[np.arange(n), move.choice] += fraction * weights / n
            moved_distance[np.arange(n), move.choice] += fraction * weights / n * np.sqrt(move.cost)
        move_costs, losses = self.moves.mix_moves(mass, moved_distance)
        return WorstCase.from_mass(mass, move_costs, losses, setting, self.divergence)

    def _find_optimum(self, setting: Setting) -> _Optimum:
        r, tolerance = setting.r, RISK_RTOL * abs(setting.r)
        if r <= self.clean.risk + tolerance:
            return _Optimum(0.0, 0.0, [(1.0, 0.0)])
        max_risk = compute_max_risk(self, setting)
        if r > max_risk + tolerance:
            return _Optimum(np.inf, np.inf, [])

        def compute_point(multiplier: float) -> Point:
            return self._compute_response(setting, multiplier)[2]

        bracket = None
        if r < max_risk - tolerance:
            bracket = find_bracket(compute_point, r, self.clean, self._estimate_multiplier(setting))
        if bracket is None:
            return _Optimum(compute_point(np.inf).cost, np.inf, [(1.0, np.inf)])
        best, fraction = bracket.get_best_point(r), bracket.compute_high_weight(r)
        mixture = [(1 - fraction, bracket.low.multiplier), (fraction, bracket.high.multiplier)]
        return _Optimum(max(best.compute_dual(r), 0.0), best.multiplier or bracket.high.multiplier, mixture)

    def _estimate_multiplier(self, setting: Setting) -> float:
        """Initial h, assuming that moving and reweighting each raise the risk linearly in h."""
        risk_increase = setting.r - self.clean.risk
        by_moving = 1 / (setting.theta1 * self.moves.estimate_reward(risk_increase))
        by_reweighting = self.loss_variance / (setting.theta2 * risk_increase)
        return 1 / (by_moving + by_reweighting)

    def _compute_response(self, setting: Setting, multiplier: float) -> tuple[Move, Floats, Point]:
        move, gains = self._compute_move_and_gains(setting, multiplier)
        excess, cost = optimize_weights(gains, setting.theta2, self.divergence)
        weights = 1 + excess
        if setting.theta1 < np.inf:
            cost += setting.theta1 * float(weights @ move.cost) / len(weights)
        return move, weights, Point(multiplier, float(weights @ move.loss) / len(weights), cost)

    def _compute_move_and_gains(self, setting: Setting, multiplier: float) -> tuple[Move, Floats]:
        if setting.theta1 == np.inf or multiplier == 0:
            move, move_price = self.moves.free, self.moves.free.cost
        else:
            reward = multiplier / setting.theta1
            move = self.moves.maximal if multiplier == np.inf else self.moves.find_best_move(reward)
            move_price = setting.theta1 * move.cost
        if multiplier < np.inf:
            # Relative to the maximum loss, so that costs near it keep their precision at a large h.
            return move, multiplier * (move.loss - move.loss.max()) - move_price
        if setting.theta2 == np.inf:
            return move, -move_price
        return move, np.where(move.loss == move.loss.max(), -move_price, -np.inf)
