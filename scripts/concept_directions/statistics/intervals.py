"""Confidence intervals for means and proportions of samples that may be dependent."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse, special

from concept_directions.errors import UserError

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]


class Estimate(NamedTuple):
    """A value and its interval: floats for values [n], arrays [...] for values [..., n]."""

    value: Any
    low: Any
    high: Any


@dataclass(frozen=True, eq=False)
class Links:
    """Which samples depend on each other: those that share a group, a prompt or a text.

    The n × n matrix of links is never formed. It equals diag(diagonal) + cellsᵀ·diag(signs)·cells, where
    a cell holds the samples that have some labels in common and the signs are those of inclusion-exclusion.
    """

    diagonal: Floats  # [n]
    cells: sparse.csr_array  # [cells, n], only those with two samples or more
    signs: Floats  # [cells]
    effective_groups: float  # the number of equal, separate groups that would have as many links

    @classmethod
    def create_independent(cls, n: int) -> Links:
        if n < 1:
            raise UserError(f"An interval needs at least one sample, but `n` is {n}.")
        return cls(np.ones(n), sparse.csr_array((0, n)), np.zeros(0), float(n))

    @classmethod
    def from_labels(
        cls,
        groups: ArrayLike,
        first: ArrayLike | None = None,
        second: ArrayLike | None = None,
        prompts: ArrayLike | None = None,
    ) -> Links:
        """Link samples with the same group or prompt, and pairs with a text in common in either column."""
        partitions = [_factorize_labels(labels)[0] for labels in (groups, prompts) if labels is not None]
        n = len(partitions[0])
        texts = _factorize_labels(*(column for column in (first, second) if column is not None))
        for column in (*texts, *partitions):
            if len(column) != n:
                raise UserError(f"There are {n} group labels but {len(column)} texts.")

        blocks, block_signs = [], []
        for sign, samples, keys in _expand_union(partitions, texts):
            cell, size = _group_keys(keys)
            is_shared = size > 1
            cell_ids, row = np.unique(cell[is_shared], return_inverse=True)
            entries = np.ones(len(row)), (row, samples[is_shared])
            blocks.append(sparse.csr_array(entries, shape=(len(cell_ids), n)))
            block_signs.append(np.full(len(cell_ids), sign))
        cells, signs = sparse.vstack(blocks, format="csr"), np.concatenate(block_signs)
        diagonal = 1 - cells.T @ signs
        link_count = diagonal.sum() + signs @ cells.sum(axis=1) ** 2
        return cls(diagonal, cells, signs, float(n**2 / link_count))

    def __len__(self) -> int:
        return len(self.diagonal)

    def compute_variance(self, values: ArrayLike) -> Floats:
        """Σ x_i·x_j / n² over linked i and j, with x the centred `values` [..., n]. Negative in some overlaps."""
        return self._compute_variances(values)[0]

    def compute_standard_error(self, values: ArrayLike) -> Floats:
        """Standard error of the mean of `values` [..., n], corrected for few groups; ∞ for one group."""
        linked, independent = self._compute_variances(values)
        degrees_of_freedom = self.effective_groups - 1
        if degrees_of_freedom <= 0:
            return linked + np.inf
        # Covariances can cancel by chance, so the variance is bounded below by its sampling error.
        floor = independent * min(1.0, (2 / degrees_of_freedom) ** 0.5)
        return np.sqrt(np.maximum(linked, floor) * self.effective_groups / degrees_of_freedom)

    def compute_critical_value(self, confidence: float) -> float:
        """The two-sided critical value of Student's t at `confidence`."""
        if not 0 < confidence < 1:
            raise UserError(f"`confidence` must lie between 0 and 1, not {confidence}.")
        return float(special.stdtrit(max(self.effective_groups - 1, 1), (1 + confidence) / 2))

    def _compute_variances(self, values: ArrayLike) -> tuple[Floats, Floats]:
        """The variance of the mean with the links, and under independence."""
        values, n = np.asarray(values, dtype=float), len(self)
        if values.shape[-1:] != (n,):
            raise UserError(f"The links describe {n} samples, but the values have shape {values.shape}.")
        centred = values - values.mean(axis=-1, keepdims=True)
        squares = centred * centred
        linked = squares @ self.diagonal
        if len(self.signs):
            totals = self.cells @ centred.reshape(-1, n).T
            linked = linked + (self.signs @ totals**2).reshape(values.shape[:-1])
        return linked / n**2, squares.sum(axis=-1) / n**2


def estimate_mean(values: ArrayLike, links: Links, *, confidence: float = 0.95) -> Estimate:
    """The mean of values [..., n] with its t interval."""
    samples = np.asarray(values, dtype=float)
    if not np.isfinite(samples).all():
        raise UserError("The `values` of a mean must be finite, but some are NaN or infinite.")
    margin = links.compute_critical_value(confidence) * links.compute_standard_error(samples)
    mean = samples.mean(axis=-1)
    return Estimate(mean, mean - margin, mean + margin)


def estimate_proportion(outcomes: ArrayLike, links: Links, *, confidence: float = 0.95) -> Estimate:
    """The mean of outcomes [..., n] in [0, 1], with Wilson's interval at an effective sample size."""
    samples = np.asarray(outcomes, dtype=float)
    if not ((samples >= 0) & (samples <= 1)).all():
        raise UserError("The `outcomes` of a proportion must lie between 0 and 1.")
    variance = links.compute_standard_error(samples) ** 2
    proportion = samples.mean(axis=-1)
    # Few errors cannot show how errors cluster, so one pseudo-error is added that covers an entire
    # group. At a proportion of 0 or 1 the effective size is then the number of groups.
    pseudo_error = 1 / len(links)
    size = (proportion * (1 - proportion) + pseudo_error) / (variance + pseudo_error / links.effective_groups)
    quantile = links.compute_critical_value(confidence)
    low, high = (_compute_lower_bound(p, size, quantile, confidence) for p in (proportion, 1 - proportion))
    return Estimate(proportion, low, 1 - high)


def _compute_lower_bound(proportion: Floats, size: Floats, quantile: float, confidence: float) -> Floats:
    count = proportion * size
    # The smaller root of Wilson's quadratic, in the form that is exactly 0 at a count of 0.
    spread = quantile * np.sqrt(count * (1 - proportion) + quantile**2 / 4)
    wilson = count * proportion / (count + quantile**2 / 2 + spread)
    # Wilson's bound is too high for small counts (coverage falls to 84%), where the exact one-sided
    # bound is used (Brown, Cai and DasGupta, 2001). The latter is NaN at a count of 0, which fmin skips.
    return np.fmin(wilson, special.betaincinv(count, size - count + 1, 1 - confidence))


def _factorize_labels(*columns: ArrayLike) -> list[Indices]:
    """Encode the labels as integers, with one mapping for all `columns`."""
    label_codes: dict[object, int] = {}
    code_arrays = []
    for column in columns:
        labels = np.asarray(column, dtype=object)
        if labels.ndim != 1 or labels.size == 0:
            raise UserError(f"Groups and texts need one label per sample, but have shape {labels.shape}.")
        code_arrays.append(np.array([label_codes.setdefault(label, len(label_codes)) for label in labels]))
    if any(label is None or (isinstance(label, float) and np.isnan(label)) for label in label_codes):
        raise UserError("Some samples have a missing group or text.")
    if len({len(codes) for codes in code_arrays}) > 1:
        raise UserError("The texts in `first` and `second` differ in number.")
    return code_arrays


def _expand_union(partitions: list[Indices], texts: list[Indices]) -> list[tuple[float, Indices, Indices]]:
    """The terms of inclusion-exclusion, as (sign, samples, keys): samples with equal keys form a cell."""
    indices = np.arange(len(partitions[0]))
    terms = []
    if texts:
        lower, upper = np.minimum(texts[0], texts[-1]), np.maximum(texts[0], texts[-1])
        distinct = indices[lower != upper]
        terms.append((1.0, np.concatenate([indices, distinct]), np.concatenate([lower, upper[distinct]])))
        terms.append((-1.0, distinct, (lower * (upper.max() + 1) + upper)[distinct]))
    for group in partitions:
        previous_terms, terms = terms, [(1.0, indices, group)]
        for sign, samples, keys in previous_terms:
            cell, size = _group_keys(keys)
            cell_in_group, size_in_group = _group_keys(cell * len(group) + group[samples])
            crosses_groups = size_in_group < size  # otherwise the two terms cancel
            terms.append((sign, samples[crosses_groups], cell[crosses_groups]))
            terms.append((-sign, samples[crosses_groups], cell_in_group[crosses_groups]))
    return terms


def _group_keys(keys: Indices) -> tuple[Indices, Indices]:
    """For each key, the index of its cell and the size of that cell."""
    _, cell, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    return cell, sizes[cell]
