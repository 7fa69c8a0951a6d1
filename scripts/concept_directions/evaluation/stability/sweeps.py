"""Stability scores over a grid of prices and risks, as table rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from concept_directions.evaluation.fitted_study import Row
from concept_directions.evaluation.stability.risks import HINGE_RISK, STANDARD_RISK
from concept_directions.solver.reweighting import Divergence
from concept_directions.solver.score import Stability, piecewise_linear_stability, stability_score
from concept_directions.solver.sweep import build_theta_sweep
from concept_directions.statistics.intervals import Links


@dataclass(frozen=True)
class Sweep:
    divergences: Sequence[Divergence]
    risks: Sequence[float]
    theta_points: int

    def sweep_zero_one_loss(self, flip_costs: np.ndarray, links: Links) -> Iterator[Row]:
        """`flip_costs` is [directions, pairs]. The scores of several directions are averaged."""
        grid = self._build_grid(sorted({*self.risks, STANDARD_RISK}))
        for divergence in self.divergences:
            results = [stability_score(costs, **grid, divergence=divergence) for costs in flip_costs]
            yield from _build_rows({"loss": "zero_one", "divergence": divergence}, grid, results, links)

    def sweep_hinge_loss(self, margins: np.ndarray, slopes: np.ndarray, links: Links) -> Iterator[Row]:
        """`margins` [directions, pairs] change by `slopes` [directions] per unit of distance."""
        grid = self._build_grid([HINGE_RISK])
        for divergence in self.divergences:
            results = [
                piecewise_linear_stability(
                    np.column_stack([0 * row, 1 - row]), [0, slope], **grid, divergence=divergence
                )
                for row, slope in zip(margins, slopes, strict=True)
            ]
            yield from _build_rows({"loss": "hinge", "divergence": divergence}, grid, results, links)

    def _build_grid(self, risks: Sequence[float]) -> dict[str, np.ndarray]:
        theta1, theta2 = (np.tile(prices, len(risks)) for prices in build_theta_sweep(self.theta_points))
        return {"theta1": theta1, "theta2": theta2, "r": np.repeat(risks, self.theta_points)}


def _build_rows(
    labels: Row, grid: dict[str, np.ndarray], results: Sequence[Stability], links: Links
) -> Iterator[Row]:
    score, low, high = np.mean([(result.score, *result.interval(links)) for result in results], axis=0)
    columns = grid | {"score": score, "ci_low": low, "ci_high": high}
    clean = {"clean_risk": float(np.mean([result.risk for result in results]))}
    for values in zip(*(column.tolist() for column in columns.values()), strict=True):
        yield labels | dict(zip(columns, values, strict=True)) | clean
