"""The feasible moves of samples under a real-valued loss, and each sample's optimal move at a given reward."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from concept_directions.statistics.intervals import Floats


class Move(NamedTuple):
    """The selected option of each sample, with its loss and cost; all of shape [n]."""

    choice: NDArray[np.intp]
    loss: Floats
    cost: Floats


class Moves(Protocol):
    option_count: int  # K
    free: Move  # the maximum loss at cost 0
    maximal: Move  # the maximum loss at any finite cost; ties go to the minimum cost

    def find_best_move(self, reward: float) -> Move:
        """The move that maximizes reward·loss − cost, for a finite `reward` above 0."""

    def estimate_reward(self, risk_increase: float) -> float:
        """Initial estimate of the reward that raises the mean loss by `risk_increase`; ∞ if none can."""

    def mix_moves(self, mass: Floats, moved_distance: Floats) -> tuple[Floats, Floats]:
        """Costs and losses [n, K] of a mixture of best moves, given its mass and its mass·√cost."""


class Candidates:
    """Each sample may become one of K candidates, given their costs and losses [n, K]."""

    def __init__(self, costs: Floats, losses: Floats) -> None:
        self.option_count = costs.shape[1]
        self.costs, self.losses = np.ascontiguousarray(costs.T), np.ascontiguousarray(losses.T)
        self.free = self._select_move(np.where(self.costs == 0, self.losses, -np.inf))
        max_loss = np.where(self.costs < np.inf, self.losses, -np.inf).max(axis=0)
        self.maximal = self._select_move(np.where(self.losses == max_loss, -self.costs, -np.inf))

    def find_best_move(self, reward: float) -> Move:
        # Relative to the free move, so that a small cost keeps its precision next to a large loss.
        return self._select_move(reward * (self.losses - self.free.loss) - self.costs)

    def estimate_reward(self, risk_increase: float) -> float:
        max_increase = float(np.mean(self.maximal.loss - self.free.loss))
        mean_cost = float(self.maximal.cost.mean())
        return mean_cost * risk_increase / max_increase**2 if max_increase > 0 else np.inf

    def mix_moves(self, mass: Floats, moved_distance: Floats) -> tuple[Floats, Floats]:
        return self.costs.T, self.losses.T

    def _select_move(self, objectives: Floats) -> Move:
        choice = _argmax_rows(objectives)
        return Move(choice, _gather_rows(self.losses, choice), _gather_rows(self.costs, choice))


class AffinePieces:
    """The loss is the largest of K affine pieces, and a move costs its squared length.

    A step of length s along the gradient of piece k raises that piece by s·slope_k, so the best step is
    reward·slope_k/2, with the objective reward·value_k + (reward·slope_k)²/4.
    """

    def __init__(self, values: Floats, slopes: Floats) -> None:
        self.option_count = len(slopes)
        self.values, self.slopes = np.ascontiguousarray(values.T), slopes
        self.free = self.find_best_move(0.0)
        unbounded = np.full(len(values), np.inf)
        self.maximal = self.free._replace(loss=unbounded, cost=unbounded) if slopes.any() else self.free

    def find_best_move(self, reward: float) -> Move:
        steps = reward * self.slopes / 2
        increases = steps * self.slopes
        choice = _argmax_rows(self.values + increases[:, None] / 2)
        return Move(choice, _gather_rows(self.values, choice) + increases[choice], np.square(steps)[choice])

    def estimate_reward(self, risk_increase: float) -> float:
        return 2 * risk_increase / float(np.mean(self.slopes**2)) if self.slopes.any() else np.inf

    def mix_moves(self, mass: Floats, moved_distance: Floats) -> tuple[Floats, Floats]:
        # One mean step per piece keeps the risk and, the cost being convex, costs no more.
        total = mass.sum(axis=0)
        steps = moved_distance.sum(axis=0) / np.where(total > 0, total, 1)
        return steps**2, self.values.T + steps * self.slopes


def _argmax_rows(objectives: Floats) -> NDArray[np.intp]:
    """argmax over the rows of [K, n]; several times faster than NumPy's when K is small."""
    choice, best = np.zeros(objectives.shape[1], dtype=np.intp), objectives[0]
    for row in range(1, len(objectives)):
        choice = np.maximum(choice, row * (objectives[row] > best))
        best = np.maximum(best, objectives[row])
    return choice


def _gather_rows(table: Floats, choice: NDArray[np.intp]) -> Floats:
    n = len(choice)
    return table.take(choice * n + np.arange(n))
