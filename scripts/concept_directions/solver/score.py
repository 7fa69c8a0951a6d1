"""The stability score R: the cheapest mix of moving and reweighting samples that raises the risk to r.

    minimise θ1·(mean cost of the moves) + θ2·(divergence of the weights)   subject to   risk ≥ r

Larger is more stable. The criterion is that of Blanchet, Cui, Li and Liu (ICML 2024).
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from concept_directions.errors import UserError
from concept_directions.solver import inputs
from concept_directions.solver.flips import ZeroOneCandidateProblem, ZeroOneProblem
from concept_directions.solver.graded import GradedProblem
from concept_directions.solver.moves import AffinePieces, Candidates
from concept_directions.solver.problem import Grid, Problem, Solution, WorstCase
from concept_directions.solver.reweighting import Divergence
from concept_directions.solver.uncertainty import compute_score_interval
from concept_directions.statistics.intervals import Floats, Links


@dataclass(frozen=True, eq=False)
class Stability:
    """Scores and interval bounds are floats for one setting, and arrays of the grid's shape for a grid."""

    score: Any  # 0 if the clean risk already reaches r, ∞ if r is infeasible
    risk: float  # of the unchanged samples
    _problem: Problem = field(repr=False)
    _grid: Grid = field(repr=False)
    _solution: Solution = field(repr=False)

    def interval(
        self, groups: ArrayLike | Links | None = None, *, confidence: float = 0.95
    ) -> tuple[Any, Any]:
        """(low, high). Samples are independent unless `groups` gives a label for each, or their `Links`."""
        if groups is None:
            groups = Links.create_independent(len(self._problem.get_losses(moved=False)))
        links = groups if isinstance(groups, Links) else Links.from_labels(groups)
        low, high = compute_score_interval(self._problem, self._grid, self._solution, links, confidence)
        return _restore_shape(low, np.shape(self.score)), _restore_shape(high, np.shape(self.score))

    def worst_case(self, at: int | tuple[int, ...] = ()) -> WorstCase:
        """The distribution that attains the score; for a grid, that which attains `score[at]`."""
        shape = np.shape(self.score)
        index = np.arange(len(self._grid.r)).reshape(shape)[at]
        if index.size != 1:
            raise UserError(
                f"There is one worst case for each setting of this grid of shape {list(shape)}. "
                f"Choose one by its index, as in worst_case({(0,) * len(shape)})."
            )
        setting = self._grid.get_setting(index.item())
        if self._solution.score[index.item()] == np.inf:
            raise UserError(f"There is no worst case: no allowed shift raises the risk to {setting.r:g}.")
        return self._problem.compute_worst_case(setting)


def stability_score(
    costs: ArrayLike,
    losses: ArrayLike | None = None,
    *,
    r: ArrayLike,
    theta1: ArrayLike,
    theta2: ArrayLike,
    divergence: Divergence = "kl",
) -> Stability:
    """Stability given what it costs to change each sample.

    Without `losses`, the loss is 0/1 and `costs` [n] holds the cost of making each sample wrong: 0 if it
    already is, ∞ if it cannot be. Otherwise `costs` and `losses` [n, K] describe what each sample may
    become: itself at cost 0, and other candidates (pad with a cost of ∞).

    `theta1` is the price of moving and `theta2` that of reweighting; ∞ forbids it. Both broadcast with `r`.
    """
    inputs.validate_divergence(divergence)
    problem: Problem
    if losses is None:
        flip_costs = inputs.validate_array("costs", costs, ("samples",), signed=False, finite=False)
        problem = ZeroOneProblem(flip_costs, divergence)
    else:
        cost, loss = inputs.validate_candidates(costs, losses)
        if np.all((loss == 0) | (loss == 1)):
            problem = ZeroOneCandidateProblem(cost, loss, divergence)
        else:
            problem = GradedProblem(Candidates(cost, loss), divergence)
    return _solve_grid(problem, r, theta1, theta2)


def piecewise_linear_stability(
    values: ArrayLike,
    slopes: ArrayLike,
    *,
    r: ArrayLike,
    theta1: ArrayLike,
    theta2: ArrayLike,
    divergence: Divergence = "kl",
) -> Stability:
    """Stability under a loss that is the largest of K affine pieces, when a move costs its squared length.

    `values` [n, K] holds the pieces at the samples and `slopes` [K] the norms of their gradients. For the
    hinge of a direction u, the values are (0, 1 − margin) and the slopes (0, ‖u‖).
    """
    inputs.validate_divergence(divergence)
    value = inputs.validate_array("values", values, ("samples", "pieces"))
    slope = inputs.validate_array("slopes", slopes, ("pieces",), signed=False)
    if value.shape[1] != len(slope):
        raise UserError(f"`values` has {value.shape[1]} pieces, but `slopes` has {len(slope)}.")
    return _solve_grid(GradedProblem(AffinePieces(value, slope), divergence), r, theta1, theta2)


def _solve_grid(problem: Problem, r: ArrayLike, theta1: ArrayLike, theta2: ArrayLike) -> Stability:
    grid, shape = inputs.validate_grid(r, theta1, theta2)
    solution = problem.solve(grid)
    risk = float(problem.get_losses(moved=False).mean())
    return Stability(_restore_shape(solution.score, shape), risk, problem, grid, solution)


def _restore_shape(flat: Floats, shape: tuple[int, ...]) -> Any:
    return flat.reshape(shape).copy() if shape else float(flat[0])
