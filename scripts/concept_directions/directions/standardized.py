"""One layer's `fit` pairs, in the coordinates that every method works in."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from concept_directions.directions.gram import Gram

if TYPE_CHECKING:
    from concept_directions.config import Settings


Vector = np.ndarray


@dataclass
class StandardizedPairs:
    """Each coordinate is divided by the root mean square of its differences.

    That is the deviation that swapping each pair's order at random gives on average, without the randomness.
    """

    positive: np.ndarray  # [pairs, hidden], raw
    negative: np.ndarray
    folds: np.ndarray  # [folds, pairs], for methods that cross-validate
    settings: "Settings"
    seed: tuple[int, ...] = (0,)
    words: np.ndarray | None = None  # [2, hidden], raw: the positive and the negative word
    gradient: np.ndarray | str = "It needs the model."  # [hidden], raw; or the reason why there is none
    environment_weights: np.ndarray | None = None  # [environments, pairs], if there are several

    def __post_init__(self) -> None:
        self.oriented_differences = self.positive - self.negative
        self.scale = compute_coordinate_scale(self.oriented_differences)
        self.oriented_differences /= self.scale
        self.centre = (self.positive.mean(axis=0, dtype=float) + self.negative.mean(axis=0, dtype=float)) / 2
        if self.environment_weights is not None:
            self.centre = self.environment_weights.mean(axis=0) @ (self.positive + self.negative) / 2

    @cached_property
    def single_texts(self) -> np.ndarray:
        texts = np.concatenate([self.positive, self.negative])
        texts -= self.centre.astype(np.float32)
        texts /= self.scale
        return texts

    @cached_property
    def environment_differences(self) -> np.ndarray:
        """The mean difference [environments, hidden] of each environment."""
        if self.environment_weights is None:
            return self.oriented_differences.mean(axis=0, dtype=float, keepdims=True).astype(np.float32)
        return (self.environment_weights @ self.oriented_differences).astype(np.float32)

    @cached_property
    def mean_difference(self) -> Vector:
        return self.environment_differences.mean(axis=0)

    @cached_property
    def gram(self) -> Gram:
        return Gram(self.oriented_differences)

    def orient_vectors(self, vectors: Vector) -> Vector:
        """Pointing from negative to positive. A one-dimensional logistic fit has the sign of the mean."""
        return vectors * np.where(vectors @ self.mean_difference < 0, -1, 1)[..., None]

    def create_rng(self) -> np.random.Generator:
        """A new generator for each method, so that omitting one method changes no other."""
        return np.random.default_rng(self.seed)


def compute_coordinate_scale(differences: np.ndarray) -> Vector:
    scale = np.sqrt(np.einsum("ij,ij->j", differences, differences) / len(differences))
    # A coordinate that never differs gets the median scale, so that it neither vanishes nor dominates.
    return np.where(scale > 0, scale, np.median(scale[scale > 0]) if scale.any() else 1).astype(np.float32)


def normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    """A zero vector stays zero."""
    norms = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / np.where(norms > 0, norms, 1)
