"""Summaries over training seeds, whose intervals cover the variance of both seeds and rows."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from concept_directions.solver.score import Stability
from concept_directions.statistics.intervals import Estimate, Links


def average_over_seeds(estimates: Estimate, *, confidence: float = 0.95) -> Estimate:
    """The mean of estimates [seeds]. All seeds share the rows, so their sampling error does not average out."""
    values, low, high = (np.asarray(part, dtype=float) for part in estimates)
    if np.isinf(values).any():
        return Estimate(np.inf, low.min(), np.inf)
    seeds, mean = Links.create_independent(len(values)), values.mean()
    seed_margin = seeds.compute_critical_value(confidence) * seeds.compute_standard_error(values)
    return Estimate(
        mean,
        mean - np.hypot(mean - low.mean(), seed_margin),
        mean + np.hypot(high.mean() - mean, seed_margin),
    )


def summarize_stability(per_seed: Sequence[Stability], **columns: object) -> pd.DataFrame:
    """A row per (θ1, θ2), starting with `columns`, with the counts of seeds whose R is 0 or ∞."""
    scores = np.array([np.atleast_1d(stability.score) for stability in per_seed])
    bounds = np.array([np.reshape(stability.interval(), (2, -1)) for stability in per_seed])
    means = [average_over_seeds(Estimate(scores[:, i], *bounds[:, :, i].T)) for i in range(scores.shape[1])]
    score, low, high = np.transpose(means)
    return pd.DataFrame(
        columns
        | {
            "clean_risk": np.mean([stability.risk for stability in per_seed]),
            "score": score,
            "ci_low": np.maximum(low, 0),
            "ci_high": high,
            "seeds": len(per_seed),
            "seeds_already_worse": np.sum(scores == 0, axis=0),
            "seeds_infinite": np.isinf(scores).sum(axis=0),
        }
    )
