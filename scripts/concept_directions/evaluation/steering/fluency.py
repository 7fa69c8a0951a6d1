"""Measures of the fluency of generated text."""

from collections.abc import Sequence

import numpy as np

from concept_directions.statistics.intervals import Estimate, Links, estimate_mean


def compute_repetition(tokens: Sequence[int]) -> float:
    """The fraction of token trigrams that occurred before. Loops have low perplexity, and this catches them."""
    trigrams = list(zip(tokens, tokens[1:], tokens[2:], strict=False))
    return 1 - len(set(trigrams)) / len(trigrams) if trigrams else 0.0


def estimate_perplexity(log_likelihood: np.ndarray, tokens: np.ndarray, links: Links) -> Estimate:
    """Over all the tokens of all the samples, by the delta method for a ratio."""
    if not tokens.any():
        return Estimate(np.nan, np.nan, np.nan)
    loss = -log_likelihood.sum() / tokens.sum()
    influence = (-log_likelihood - loss * tokens) / tokens.mean()
    return Estimate(*np.exp(np.minimum(estimate_mean(loss + influence, links), 700)))
