"""Give every environment the same weight in a fit."""

import numpy as np
import pandas as pd

_MAX_GROWTH = 4  # of the number of rows


def get_environments(pairs: pd.DataFrame) -> np.ndarray:
    """Each pair's environment, which is "" for data without any."""
    return pairs["environment"].to_numpy() if "environment" in pairs else np.full(len(pairs), "", object)


def balance_environments(pairs: pd.DataFrame, seed: int) -> np.ndarray:
    """Positions in `pairs`, equally many of each environment. The pairs of a smaller one are repeated."""
    codes, names = pd.factorize(get_environments(pairs))
    if len(names) < 2:
        return np.arange(len(pairs))
    size, rng = (
        min(np.bincount(codes).max(), _MAX_GROWTH * len(pairs) // len(names)),
        np.random.default_rng(seed),
    )
    return np.concatenate(
        [np.resize(rng.permutation(np.flatnonzero(codes == code)), size) for code in range(len(names))]
    )


def build_environment_weights(pairs: pd.DataFrame, positions: np.ndarray) -> np.ndarray:
    """[environments, positions]: each row averages the distinct pairs of one environment."""
    codes = pd.factorize(get_environments(pairs))[0][positions]
    weights = (codes == np.unique(codes)[:, None]) / np.bincount(positions)[positions]
    return weights / weights.sum(axis=1, keepdims=True)
