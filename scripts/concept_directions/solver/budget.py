"""The inverse of the score: the reweighting with the largest risk within a KL budget."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq

from concept_directions.solver.inputs import validate_array
from concept_directions.solver.reweighting import optimize_weights
from concept_directions.statistics.intervals import Floats

_LOG_TILT_BOUNDS = (-60.0, 200.0)  # from uniform weights to all weight on the largest loss


def compute_worst_case_weights(losses: ArrayLike, budget: ArrayLike) -> Floats:
    """Weights [..., n] with mean 1 that maximize the mean of `losses` [n] at a KL cost of `budget` [...].

    If all weight on the largest losses costs less than `budget`, those weights are returned.
    """
    loss = validate_array("losses", losses, ("samples",))
    budgets = validate_array("budget", budget, signed=False, finite=False)
    scaled = (loss - loss.max()) / (np.ptp(loss) or 1.0)
    weights = [_tilt_weights(scaled, float(limit)) for limit in budgets.flat]
    return np.reshape(weights, (*budgets.shape, len(loss)))


def _tilt_weights(losses: Floats, budget: float) -> Floats:
    """Weights proportional to exp(tilt·loss), whose cost rises with the tilt."""

    def apply_tilt(log_tilt: float) -> tuple[Floats, float]:
        return optimize_weights(np.exp(log_tilt) * losses, 1.0, "kl")

    def compute_overrun(log_tilt: float) -> float:
        return apply_tilt(log_tilt)[1] - budget

    lower, upper = _LOG_TILT_BOUNDS
    if budget == 0 or compute_overrun(lower) >= 0:
        return np.ones(len(losses))
    return 1 + apply_tilt(upper if compute_overrun(upper) <= 0 else brentq(compute_overrun, lower, upper))[0]
