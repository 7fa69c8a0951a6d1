"""The exact score under 0/1 loss: the worst case flips every sample that costs less than a threshold.

With the costs sorted and the minimum subtracted (the `offsets`), the risk at each possible threshold follows
from cumulative sums. One binary search per setting then finds the number k of flipped samples, and the
threshold and the score have closed forms. The formulas avoid cancellation when θ1·cost/θ2 is small, and
overflow when it is large.
"""

from typing import NamedTuple

import numpy as np

from concept_directions.solver.reweighting import Divergence
from concept_directions.statistics.intervals import Floats, Indices

_BLOCK_SIZE, _MAX_CELL_COUNT = 32, 2**18


class Breakpoints(NamedTuple):
    """One entry for each number k of flipped samples that some setting may need."""

    n: int
    counts: Floats  # k
    offsets: Floats  # the cost offset of each sample k, followed by that of the next sample


def compute_flip_thresholds(
    sorted_costs: Floats, target: Floats, ratio: Floats, divergence: Divergence
) -> tuple[Floats, Floats]:
    """The threshold and the score per unit of θ1, both relative to a minimum cost of 0.

    `target` is r·n and `ratio` is θ1/θ2. Each target must be feasible and exceed the clean error count.
    """
    n = len(sorted_costs)
    # Reweighting only raises the risk, so no more than r·n samples flip.
    max_count = np.minimum(np.ceil(target), sorted_costs.searchsorted(np.inf)).astype(int)
    first, last = max(int(sorted_costs.searchsorted(0, "right")), 1), int(max_count.max())
    next_cost = sorted_costs[last] if last < n else np.inf
    offsets = np.append(sorted_costs[first - 1 : last], next_cost) - sorted_costs[0]
    table = Breakpoints(n, np.arange(first, last + 1.0), offsets)

    threshold, value = np.empty((2, len(target)))
    solve_reweighted = _solve_kl if divergence == "kl" else _solve_chi2
    # r = 1 and k = n divide by zero on purpose: the threshold is then infinite, or NaN and skipped by fmax.
    with np.errstate(divide="ignore", invalid="ignore"):
        for mask, solve in ((ratio == 0, _solve_moves_only), (ratio > 0, solve_reweighted)):
            if mask.any():
                max_index = max_count[mask] - first
                threshold[mask], value[mask] = solve(table, target[mask], ratio[mask], max_index)
    return threshold, value


def _solve_moves_only(table: Breakpoints, target: Floats, _: Floats, index: Indices) -> tuple[Floats, Floats]:
    n, counts, offsets = table
    threshold = offsets[index]
    return threshold, (offsets[: index.max() + 1].cumsum()[index] + threshold * (target - counts[index])) / n


def _solve_kl(table: Breakpoints, target: Floats, ratio: Floats, max_index: Indices) -> tuple[Floats, Floats]:
    """Weights are proportional to exp(−ratio·min(offsets, threshold))."""
    n, counts, offsets = table
    odds, ratios = target / (n - target), np.array(sorted(set(ratio.tolist())))
    row = ratios.searchsorted(ratio)
    index, weight_change = np.empty_like(max_index), np.empty(len(max_index))
    batch_size = max(_MAX_CELL_COUNT // len(offsets), 1)
    for start in range(0, len(ratios), batch_size):
        mask = row // batch_size == start // batch_size
        index[mask], weight_change[mask] = _find_kl_breakpoints(
            table, ratios[start : start + batch_size], row[mask] - start, odds[mask], max_index[mask]
        )

    k = counts[index]
    stationary = (np.log1p((target - k) * n / ((n - target) * k)) - np.log1p(weight_change / k)) / ratio
    threshold = _clip_threshold(stationary, offsets, index)
    log_mean_weight = np.log1p((weight_change + (n - k) * np.expm1(-ratio * threshold)) / n)
    unflipped = np.where(target < n, threshold * (n - target) / n, 0)
    return threshold, -log_mean_weight / ratio - unflipped


def _find_kl_breakpoints(
    table: Breakpoints, ratios: Floats, row: Indices, odds: Floats, max_index: Indices
) -> tuple[Indices, Floats]:
    """The first index, up to `max_index`, after which the error odds reach `odds`, and the weight change there.

    Cumulative sums are slow, so the search selects a block of breakpoints first, and then one within it.
    """
    n, counts, offsets = table
    padded = np.full(-(-len(counts) // _BLOCK_SIZE) * _BLOCK_SIZE + 1, np.inf)
    padded[: len(offsets)] = offsets
    excess = np.multiply.outer(-ratios, padded)
    np.expm1(excess, out=excess)
    current = excess[:, :-1].reshape(len(ratios), -1, _BLOCK_SIZE)
    following = excess[:, 1:].reshape(current.shape)
    k = np.arange(counts[0], counts[0] + len(padded) - 1).reshape(-1, _BLOCK_SIZE)

    def compute_next_odds(k: Floats, excess_sum: Floats, next_excess: Floats) -> Floats:
        return (k + excess_sum) / (np.maximum(n - k, 0) * (1 + next_excess))

    sums = np.zeros((len(ratios), len(k) + 1))
    np.einsum("ijk->ij", current).cumsum(axis=1, out=sums[:, 1:])
    is_below = compute_next_odds(k[:, -1], sums[:, 1:], following[:, :, -1])[row] < odds[:, None]
    block = np.minimum(is_below.sum(axis=1), max_index // _BLOCK_SIZE)
    excess_sum = sums[row, block, None] + current[row, block].cumsum(axis=1)
    is_below = compute_next_odds(k[block], excess_sum, following[row, block]) < odds[:, None]
    position = np.minimum(is_below.sum(axis=1), np.minimum(max_index - block * _BLOCK_SIZE, _BLOCK_SIZE - 1))
    return block * _BLOCK_SIZE + position, excess_sum[np.arange(len(row)), position]


def _solve_chi2(
    table: Breakpoints, target: Floats, ratio: Floats, max_index: Indices
) -> tuple[Floats, Floats]:
    """Weights are 1 + ratio/2·(mean g − g), with g = min(offsets, threshold)."""
    n, counts, offsets = table
    sums, sums_of_squares = offsets[:-1].cumsum(), np.square(offsets[:-1]).cumsum()
    # The mass that reweighting adds to the flipped samples, per unit of ratio, at the next breakpoint.
    added_mass = (n - counts) * (offsets[1:] * counts - sums) / (2 * n)
    index = np.empty_like(max_index)
    for unique_ratio in set(ratio.tolist()):
        mask = ratio == unique_ratio
        # After weights reach 0 the searched values may decrease, but they stay above n.
        index[mask] = (counts + unique_ratio * added_mass).searchsorted(target[mask])
    index = np.minimum(index, max_index)

    k, total = counts[index], sums[index]
    stationary = (2 * n * (target - k) / ((n - k) * ratio) + total) / k
    threshold = _clip_threshold(stationary, offsets, index)
    squared_error = sums_of_squares[index] - total**2 / k + k * (n - k) / n * (threshold - total / k) ** 2
    return threshold, (total + threshold * (target - k) - ratio * squared_error / 4) / n


def _clip_threshold(stationary: Floats, offsets: Floats, index: Indices) -> Floats:
    """If flipping k entire samples exceeds r, the threshold is the offset of sample k, which is split."""
    return np.minimum(np.fmax(stationary, offsets[index]), offsets[index + 1])
