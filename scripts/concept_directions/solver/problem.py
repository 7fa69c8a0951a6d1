"""The interface of a stability problem, with its parameter and result types."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from concept_directions.solver.reweighting import Divergence, compute_divergence
from concept_directions.statistics.intervals import Floats

# Relative tolerance for comparing risks: 3 errors in 10 samples must satisfy r = 0.1 * 3.
RISK_RTOL = 1e-14


class Setting(NamedTuple):
    r: float
    theta1: float
    theta2: float


class Grid(NamedTuple):
    """Many settings, as flat arrays of one length."""

    r: Floats
    theta1: Floats
    theta2: Floats

    def get_setting(self, index: int) -> Setting:
        return Setting(*(float(column[index]) for column in self))

    def select_settings(self, mask: NDArray[np.bool_]) -> Grid:
        return Grid(*(column[mask] for column in self))


class Solution(NamedTuple):
    score: Floats
    multiplier: Floats  # the dual variable h, which is also the slope of the score in r


@dataclass(frozen=True, eq=False)
class WorstCase:
    """The cheapest distribution whose risk reaches r.

    Its K columns are the candidates, the affine pieces, or (stay, flip) for flip costs.
    """

    mass: Floats  # [n, K], sums to 1
    move_costs: Floats  # [n, K], before the price θ1; 0 where there is no mass
    risk: float
    cost: float

    @classmethod
    def from_mass(
        cls, mass: Floats, move_costs: Floats, losses: Floats, setting: Setting, divergence: Divergence
    ) -> WorstCase:
        """Compute risk and cost from the distribution itself, so that they can be checked against r and R."""
        move_costs = np.where(mass > 0, move_costs, 0.0)
        # A term with an infinite price is 0 up to rounding error, so it is skipped.
        cost = 0.0
        if setting.theta1 < np.inf:
            cost += setting.theta1 * float(np.sum(mass * move_costs))
        if setting.theta2 < np.inf:
            cost += setting.theta2 * compute_divergence(len(mass) * mass.sum(axis=1), divergence)
        return cls(mass, move_costs, float(np.sum(mass * losses)), cost)

    @property
    def weights(self) -> Floats:
        """[n], with mean 1."""
        return len(self.mass) * self.mass.sum(axis=1)

    @property
    def moved(self) -> Floats:
        """[n]: the fraction of each sample that is moved at a cost; under 0/1 loss, the fraction flipped."""
        total = self.mass.sum(axis=1)
        return np.sum(self.mass * (self.move_costs > 0), axis=1) / np.where(total > 0, total, 1)

    @property
    def distances(self) -> Floats:
        """[n, K]: the displacement of each entry of `mass`, if costs are squared distances."""
        return np.sqrt(self.move_costs)


class Problem(Protocol):
    """Samples, the ways in which they can move, and a divergence that prices reweighting them."""

    divergence: Divergence
    is_zero_one: bool

    def get_losses(self, *, moved: bool) -> Floats:
        """[n]: the maximum loss of each sample at cost 0 or, if `moved`, at any finite cost."""

    def solve(self, grid: Grid) -> Solution: ...

    def compute_gains(self, setting: Setting, multiplier: float) -> Floats:
        """[n]: the largest h·loss − θ1·cost of each sample, up to a constant."""

    def compute_worst_case(self, setting: Setting) -> WorstCase:
        """Requires a finite score at `setting`."""


def compute_max_risk(problem: Problem, setting: Setting) -> float:
    """The largest r with a finite score."""
    losses = problem.get_losses(moved=setting.theta1 < np.inf)
    return float(losses.max() if setting.theta2 < np.inf else losses.mean())
