"""Solve (XᵀX + shift·I)·v = g, through whichever Gram matrix of X is smaller."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.linalg import cho_factor, cho_solve


@dataclass
class Gram:
    data: np.ndarray  # [samples, features]
    _factors: dict[float, tuple] = field(default_factory=dict)

    @property
    def is_wide(self) -> bool:
        return len(self.data) < self.data.shape[1]

    @cached_property
    def matrix(self) -> np.ndarray:
        return self.data @ self.data.T if self.is_wide else self.data.T @ self.data

    def solve(self, shift: float, rows: np.ndarray) -> np.ndarray:
        """One solution for each of `rows` [k, features]. Each shift is factorised once."""
        if shift not in self._factors:
            # Single precision is twice as fast, and sufficient unless `shift` is small relative to the trace.
            dtype = np.float32 if shift > 1e-5 * self.matrix.trace() else np.float64
            shifted: np.ndarray = self.matrix.astype(dtype)
            shifted[np.diag_indices_from(shifted)] += shift
            self._factors[shift] = cho_factor(shifted.T, lower=True, overwrite_a=True, check_finite=False)
        factor = self._factors[shift]

        def apply_inverse(columns: np.ndarray) -> np.ndarray:
            return cho_solve(factor, columns.astype(factor[0].dtype), check_finite=False).T.astype(rows.dtype)

        if not self.is_wide:
            return apply_inverse(rows.T)
        return (rows - apply_inverse(self.data @ rows.T) @ self.data) / shift  # Woodbury's identity
