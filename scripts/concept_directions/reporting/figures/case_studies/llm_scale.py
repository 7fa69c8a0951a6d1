"""A logarithmic scale for R, with a strip at each end for the values 0 and ∞."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike


@dataclass(frozen=True)
class ScoreScale:
    """Positions are log10(R). R = 0 maps to the strip below `lowest`, and ∞ to the strip above `highest`."""

    lowest: int
    highest: int

    @classmethod
    def from_scores(cls, scores: pd.Series) -> "ScoreScale":
        exponents = np.log10(scores[(scores > 0) & (scores < np.inf)])
        if exponents.empty:
            return cls(-2, 0)
        return cls(int(np.ceil(exponents.min())) - 1, int(np.floor(exponents.max())) + 1)

    @property
    def strip_width(self) -> float:
        return 0.2 * (self.highest - self.lowest)

    def compute_positions(self, scores: ArrayLike, offset: float = 0.0) -> np.ndarray:
        """Map `scores` to axis positions. `offset`, in [−1, 1], separates the models within a strip."""
        values = np.asarray(scores, dtype=float)
        log_scores = np.log10(values.clip(10.0**self.lowest, 10.0**self.highest))
        strip_positions = [
            self.lowest - self.strip_width * (0.5 + 0.3 * offset),
            self.highest + self.strip_width * (0.5 - 0.3 * offset),
        ]
        return np.select([values == 0, values == np.inf], strip_positions, log_scores)

    def compute_error_bars(self, rows: pd.DataFrame, offset: float) -> np.ndarray:
        """Distances from each score to its lower and upper bound. Returns shape [2, row_count]."""
        low, score, high = (
            self.compute_positions(rows[name], offset) for name in ("ci_low", "score", "ci_high")
        )
        return np.maximum([score - low, high - score], 0)

    def configure_axis(self, axes: Axes, axis_name: Literal["x", "y"]) -> None:
        start, end = self.lowest - self.strip_width, self.highest + self.strip_width
        span = axes.axvspan if axis_name == "x" else axes.axhspan
        for strip in ((start, self.lowest), (self.highest, end)):
            span(*strip, color="#eeeeee", linewidth=0, zorder=0.6)
        exponents = np.arange(self.lowest, self.highest + 1)
        # With more than 3 ticks, the lowest label would overlap the strip's label.
        labels = [f"{10.0**exponent:g}" for exponent in exponents]
        if len(labels) > 3:
            labels[0] = ""
        ticks = [*self.compute_positions([0]), *exponents, *self.compute_positions([np.inf])]
        getattr(axes, f"set_{axis_name}ticks")(ticks, ["already\nworse", *labels, "∞"])
        getattr(axes, f"set_{axis_name}lim")(start, end)
