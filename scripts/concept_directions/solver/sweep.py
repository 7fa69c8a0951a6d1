"""Prices that trade moving samples against reweighting them."""

import numpy as np

from concept_directions.errors import UserError
from concept_directions.statistics.intervals import Floats


def build_theta_sweep(point_count: int, constant: float = 1.0) -> tuple[Floats, Floats]:
    """(θ1, θ2) with 1/θ1 + 1/θ2 = constant, in even steps from moving only to reweighting only."""
    if point_count < 2:
        raise UserError(f"A sweep's `point_count` must be at least 2, not {point_count}.")
    if not 0 < constant < np.inf:
        raise UserError(f"A sweep's `constant` must be finite and above 0, not {constant}.")
    steps = point_count - 1
    theta2 = np.append(np.inf, steps / np.arange(1, point_count) / constant)
    return theta2[::-1].copy(), theta2
