"""Many logistic regressions on the same pair differences, solved together.

A pair may be shown in either order, so the data is symmetric and needs no intercept: each fit minimises
Σ weight·log(1 + exp(−sign·x·v)) + ‖v‖²/(2C). Solving them as a batch turns the work into matrix products,
and one Cholesky factor preconditions them all.
"""

from collections.abc import Callable

import numpy as np

from concept_directions.directions.gram import Gram

PUBLISHED_C = 0.01
CURVATURE = 0.18  # a typical p(1 − p); it affects the convergence rate, not the optimum
_MAX_ITERATION_COUNT = 500
LinearMap = Callable[[np.ndarray], np.ndarray]


def fit_logistic(gram: Gram, c_values: np.ndarray, weights: np.ndarray | float = 1.0) -> np.ndarray:
    """Coefficients [fits, features], for the values of C in `c_values` [fits] and `weights` [fits, samples]."""
    penalty = (1 / c_values[:, None]).astype(np.float32)

    def apply_preconditioner(gradients: np.ndarray) -> np.ndarray:
        steps = np.empty_like(gradients)
        for c_value in np.unique(c_values):
            mask = c_values == c_value
            steps[mask] = gram.solve(1 / (CURVATURE * c_value), gradients[mask])
        return steps / CURVATURE

    return minimize_logistic_loss(
        gram.data, len(c_values), lambda vectors: penalty * vectors, apply_preconditioner, weights
    )


def minimize_logistic_loss(
    data: np.ndarray,
    fit_count: int,
    penalty_gradient: LinearMap,
    precondition: LinearMap,
    weights: np.ndarray | float = 1.0,
    *,
    tolerance: float = 1e-7,
) -> np.ndarray:
    """Preconditioned conjugate gradients. A negative weight means that the sample's label is reversed."""
    vectors = np.zeros((fit_count, data.shape[1]), np.float32)
    margins = np.zeros((fit_count, len(data)), np.float32)
    half_weights = np.broadcast_to(np.asarray(weights, np.float32) / 2, margins.shape)
    magnitudes = np.abs(half_weights)
    # A fit has converged when its gain is below `tolerance` times its first gain, or below the rounding floor.
    floor, target_gain = 1e-10 * magnitudes.sum(axis=1), None
    tanh_margins = np.zeros_like(margins)  # tanh(margin / 2), which gives both derivatives of the loss
    direction, previous_gradient = np.zeros_like(vectors), np.zeros_like(vectors)
    previous_gain = np.ones(fit_count, np.float32)
    for _ in range(_MAX_ITERATION_COUNT):
        penalty_term = penalty_gradient(vectors)
        gradient = penalty_term + (magnitudes * tanh_margins - half_weights) @ data
        descent = precondition(gradient)
        gain = np.vecdot(gradient, descent)
        target_gain = np.maximum(tolerance * gain, floor) if target_gain is None else target_gain
        if not (active := gain > target_gain).any():
            break
        momentum = _divide_rows(np.maximum(gain - np.vecdot(previous_gradient, descent), 0), previous_gain)
        direction = (momentum * direction - descent) * active[:, None]
        margin_change = direction @ data.T
        penalty_curvature = np.vecdot(direction, penalty_gradient(direction))
        # Newton's step along the line. Where the loss is nearly flat that overshoots, so it is capped.
        squares = magnitudes * margin_change * margin_change
        curvature = np.vecdot(squares, 1 - tanh_margins * tanh_margins) / 2 + penalty_curvature
        step = _divide_rows(-np.vecdot(gradient, direction), np.maximum(curvature, squares.sum(axis=1) / 50))
        vectors += step * direction
        margins += step * margin_change
        tanh_margins, previous_gradient, previous_gain = np.tanh(margins / 2), gradient, gain
    return vectors


def _divide_rows(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return np.divide(numerator, denominator, out=np.zeros_like(numerator), where=denominator > 0)[:, None]
