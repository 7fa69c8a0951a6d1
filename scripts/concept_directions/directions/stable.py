"""Stable: the point on logistic regression's regularization path with the highest stability score."""

import numpy as np

from concept_directions.directions.logistic import fit_logistic
from concept_directions.directions.standardized import StandardizedPairs, Vector, normalize_vectors
from concept_directions.solver.score import stability_score

# Penalties per pair, from almost unregularized to the limit where the fit equals ClassMeans.
PENALTIES = np.logspace(-2, 2, 9)
INTERPOLATION_STEP_COUNT = 6
TARGET_RISK = 0.4
ACCURACY_TOLERANCE = 0.015


def fit_stable(pairs: StandardizedPairs) -> Vector:
    """The most stable point within ACCURACY_TOLERANCE of the best, by cross-validation on `fit` alone."""
    paths = _fit_paths(pairs)
    margins = np.hstack(
        [paths[:, index] @ pairs.oriented_differences[fold].T for index, fold in enumerate(pairs.folds)]
    )
    error_rates = (margins <= 0).mean(axis=1)
    candidates = np.flatnonzero(error_rates <= error_rates.min() + ACCURACY_TOLERANCE)
    # If every error rate is near TARGET_RISK or above it, all scores would be 0.
    risk = min(max(TARGET_RISK, error_rates.min() + 0.05), 1.0)
    scores = [
        stability_score(margins[point].clip(0) ** 2, r=risk, theta1=1, theta2=np.inf).score
        for point in candidates
    ]
    return paths[candidates[np.argmax(scores)], -1]


def _fit_paths(pairs: StandardizedPairs) -> np.ndarray:
    """Unit vectors [points, folds + 1, hidden]: the path without each fold, and last on all the pairs."""
    pair_count = len(pairs.oriented_differences)
    masks = np.vstack([~pairs.folds, np.ones(pair_count, bool)])
    weights = np.tile(masks / masks.mean(axis=1, keepdims=True), (len(PENALTIES), 1))
    c_values = np.repeat(1 / (PENALTIES * pair_count), len(masks))
    fitted = normalize_vectors(fit_logistic(pairs.gram, c_values, weights))
    fitted = fitted.reshape(len(PENALTIES), len(masks), -1)
    # The path is smooth, so intermediate points are interpolated.
    interpolated = np.linspace(fitted[:-1], fitted[1:], INTERPOLATION_STEP_COUNT, endpoint=False, axis=1)
    return normalize_vectors(np.concatenate([*interpolated, fitted[-1:]]))
