"""Train a classifier on each erased copy of the data, without making the copies."""

from collections.abc import Sequence

import numpy as np

from concept_directions.directions.erasers import Eraser
from concept_directions.directions.gram import Gram
from concept_directions.directions.logistic import CURVATURE, PUBLISHED_C, minimize_logistic_loss
from concept_directions.directions.standardized import compute_coordinate_scale, normalize_vectors


def fit_erased_probes(
    differences: np.ndarray, erasers: Sequence[Eraser], weights: np.ndarray | None = None
) -> np.ndarray:
    """Read vectors [weightings, erasers, hidden] for raw, unerased differences.

    Each equals a logistic regression on the erased and again standardized `differences`, under one row of
    `weights` [weightings, pairs], or [weightings, erasers, pairs]. With the eraser x − a·(b·x), such a classifier
    is a vector v on the original data with v·a = 0, whose penalty is the minimum over t of ‖scale·(v + t·b)‖².
    """
    if joint := [index for index, eraser in enumerate(erasers) if np.ndim(eraser.read) > 1]:
        return _fit_with_joint_erasers(differences, erasers, weights, joint)
    scale = compute_coordinate_scale(differences)
    gram = Gram(differences / scale)
    weights = np.ones((1, len(differences))) if weights is None else weights
    shape = (len(weights), len(erasers), len(differences))
    write = np.array([eraser.write for eraser in erasers], np.float32) / scale
    read = (
        np.array([eraser.read for eraser in erasers], np.float32) * scale * write.any(axis=1, keepdims=True)
    )

    projections = read @ gram.data.T
    removed = write * (2 * projections @ gram.data - write * np.vecdot(projections, projections)[:, None])
    variance = (np.einsum("ij,ij->j", gram.data, gram.data) - removed) / len(differences)
    variance = np.where(variance > 1e-6, variance, 1)  # a fully erased coordinate is not rescaled
    unpenalized = np.sqrt(variance) * normalize_vectors(np.sqrt(variance) * read)

    shift, write = 1 / (CURVATURE * PUBLISHED_C), normalize_vectors(write)
    constraint = gram.solve(shift, write)
    constraint /= np.sqrt(np.vecdot(constraint, write).clip(1e-30))[:, None]
    variance, unpenalized, constraint, write = (
        np.tile(rows, (shape[0], 1)) for rows in (variance, unpenalized, constraint, write)
    )

    def compute_penalty_gradient(vectors: np.ndarray) -> np.ndarray:
        return (variance * vectors - unpenalized * np.vecdot(unpenalized, vectors)[:, None]) / PUBLISHED_C

    def apply_preconditioner(gradients: np.ndarray) -> np.ndarray:
        """Steps satisfy v·a = 0. The gradient is largest along a, so projecting first limits rounding error."""
        gradients = _project_out(write, gradients)
        steps = gram.solve(shift, gradients) - constraint * np.vecdot(constraint, gradients)[:, None]
        return _project_out(write, steps) / CURVATURE

    fit_weights = np.broadcast_to(weights.reshape(shape[0], -1, shape[2]), shape).reshape(-1, shape[2])
    vectors = minimize_logistic_loss(
        gram.data,
        len(fit_weights),
        compute_penalty_gradient,
        apply_preconditioner,
        fit_weights,
        tolerance=1e-6,
    )
    return vectors.reshape(*shape[:2], -1) / scale


def _fit_with_joint_erasers(
    differences: np.ndarray, erasers: Sequence[Eraser], weights: np.ndarray | None, joint: list[int]
) -> np.ndarray:
    """The `joint` erasers have several constraints, so each gets an erased copy of the data."""
    identity = build_identity_eraser(differences.shape[1])
    vectors = fit_erased_probes(
        differences, [identity if index in joint else item for index, item in enumerate(erasers)], weights
    )
    for index in joint:
        read, write = np.asarray(erasers[index].read), np.asarray(erasers[index].write)
        own_weights = (
            weights[:, [index]]
            if weights is not None and weights.ndim == 3 and weights.shape[1] > 1
            else weights
        )
        probes = fit_erased_probes(differences - differences @ read.T @ write, [identity], own_weights)[:, 0]
        vectors[:, index] = probes - probes @ write.T @ read
    return vectors


def _project_out(unit_vectors: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return vectors - unit_vectors * np.vecdot(unit_vectors, vectors)[:, None]


def compute_held_out_margins(
    differences: np.ndarray, erasers: Sequence[Eraser], folds: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """[weightings, erasers, pairs]: each pair's margin under the classifier trained without its fold."""
    weights = np.ones((1, 1, len(differences))) if weights is None else weights
    training = (weights * ~folds[:, None, None]).reshape(-1, *weights.shape[1:])
    probes = fit_erased_probes(differences, erasers, training).reshape(len(folds), -1, differences.shape[1])
    margins = np.empty((probes.shape[1], len(differences)))
    for fold, vectors in zip(folds, probes, strict=True):
        margins[:, fold] = vectors @ differences[fold].T
    return margins.reshape(len(weights), len(erasers), -1)


def build_identity_eraser(hidden_size: int) -> Eraser:
    return Eraser(np.zeros(hidden_size, np.float32), np.zeros(hidden_size, np.float32), 0.0)
