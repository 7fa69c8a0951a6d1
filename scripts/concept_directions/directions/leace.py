"""LEACE (Belrose et al., 2023) for one binary concept: a projection with one constraint for each environment."""

import numpy as np

from concept_directions.directions.erasers import Eraser
from concept_directions.directions.standardized import StandardizedPairs, Vector


def fit_leace(pairs: StandardizedPairs) -> tuple[Vector, Vector]:
    """(read, write): `write` is the mean difference, and `read` is its product with the inverse covariance."""
    return _apply_inverse_covariance(pairs, pairs.mean_difference[None])[0], pairs.mean_difference


def fit_joint_leace(pairs: StandardizedPairs) -> Eraser:
    """In raw coordinates. It makes the class means equal within every environment."""
    differences = pairs.environment_differences
    solutions = _apply_inverse_covariance(pairs, differences)
    return build_oblique_eraser(differences * pairs.scale, solutions / pairs.scale, pairs.centre)


def build_oblique_eraser(differences: np.ndarray, solutions: np.ndarray, centre: np.ndarray) -> Eraser:
    """x − D(DᵀΣ⁻¹D)⁺DᵀΣ⁻¹(x − centre). The rows of `differences` are D, and those of `solutions` are Σ⁻¹D."""
    values, vectors = np.linalg.eigh(solutions.astype(float) @ differences.T)
    # A constraint that follows from the others becomes zero, so the rank is the same in every layer.
    is_kept = values > 1e-6 * values.max()
    read = (vectors * is_kept / np.where(is_kept, values, 1)).T @ solutions
    write = (vectors * is_kept).T @ differences
    return Eraser(*(array.astype(np.float32) for array in (read, write, read @ centre)))


def _apply_inverse_covariance(pairs: StandardizedPairs, rows: np.ndarray) -> np.ndarray:
    pair_count, hidden_size = pairs.oriented_differences.shape
    trace = float(pairs.gram.matrix.trace())
    # Optimal linear shrinkage towards a multiple of the identity (Bodnar et al.), as in concept-erasure.
    anisotropy = float(np.square(pairs.gram.matrix).sum(dtype=float)) - trace**2 / hidden_size
    shrinkage = trace**2 / pair_count / anisotropy if anisotropy > 0 else 1.0
    if shrinkage >= 1:  # too few pairs to estimate any covariance
        return rows
    return pairs.gram.solve(shrinkage / (1 - shrinkage) * trace / hidden_size, rows)
