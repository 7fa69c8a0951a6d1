"""Cross-validation folds that keep linked pairs together."""

import numpy as np
import pandas as pd

from concept_directions.data.links import compute_link_ids, find_connected_components


def build_linked_folds(pairs: pd.DataFrame, fold_count: int, seed: int) -> np.ndarray:
    """A mask [fold_count, pairs] of each fold's pairs. Linked pairs share a fold.

    A connected component too large for one fold is split into its groups or, if still too large, into pairs.
    """
    pair_count = len(pairs)
    group_ids = pd.factorize(pairs["group"])[0]
    unit_ids = find_connected_components(compute_link_ids(pairs))
    for finer_ids in (group_ids, np.arange(pair_count)):
        too_large = np.bincount(unit_ids)[unit_ids] > pair_count * max(0.5, 1.2 / fold_count)
        unit_ids = np.where(too_large, unit_ids.max() + 1 + finer_ids, unit_ids)
    unit_sizes = np.bincount(unit_ids)
    shuffled = np.random.default_rng(seed).permutation(len(unit_sizes))
    unit_folds, fold_sizes = np.empty(len(unit_sizes), int), np.zeros(fold_count, int)
    for unit in shuffled[np.argsort(-unit_sizes[shuffled], kind="stable")][: np.count_nonzero(unit_sizes)]:
        unit_folds[unit] = fold_sizes.argmin()
        fold_sizes[unit_folds[unit]] += unit_sizes[unit]
    return unit_folds[unit_ids] == np.arange(fold_count)[:, None]
