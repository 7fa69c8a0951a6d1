"""The first principal component and 2-means clustering, specialized for speed."""

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh

_RESTART_COUNT = 10
_MAX_ITERATION_COUNT = 300


def compute_first_component(data: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The axis of the largest second moment, by Lanczos iteration."""
    feature_count = data.shape[1]
    if not data.any():
        return np.zeros(feature_count, data.dtype)
    # Blocks that fit in the processor's cache are read from memory once for both products.
    blocks = np.array_split(data, 1 + data.size // 2**17)
    moment = LinearOperator(
        (feature_count, feature_count),
        lambda v: sum((block @ v) @ block for block in blocks),
        dtype=data.dtype,
    )
    initial_vector = rng.standard_normal(feature_count, np.float32)
    return eigsh(moment, k=1, v0=initial_vector, ncv=min(10, feature_count), tol=1e-4, rng=rng)[1][:, 0]


def compute_two_means(data: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The difference of the two cluster centres of centred `data`. Restarts of Lloyd's algorithm are batched."""
    row_count, squared_norms = len(data), np.einsum("ij,ij->i", data, data)
    if not squared_norms.any():
        return np.zeros(data.shape[1], data.dtype)
    # k-means++: the second centre is drawn by its squared distance from the first.
    first = data[rng.integers(row_count, size=_RESTART_COUNT)]
    distances = (squared_norms - 2 * first @ data.T + np.vecdot(first, first)[:, None]).clip(0)
    cumulative = distances.cumsum(axis=1, dtype=float)
    second = data[(cumulative < rng.random((_RESTART_COUNT, 1)) * cumulative[:, -1:]).sum(axis=1)]
    members, sums = np.zeros((_RESTART_COUNT, row_count), bool), np.zeros_like(first)
    active, tolerance = np.arange(_RESTART_COUNT), 1e-4 * squared_norms.mean() / data.shape[1]
    for _ in range(_MAX_ITERATION_COUNT):
        differences = first[active] - second[active]
        labels = differences @ data.T > np.vecdot(differences, first[active] + second[active])[:, None] / 2
        changed = np.flatnonzero((labels != members[active]).any(axis=0))
        sums[active] += (labels[:, changed].astype(np.float32) - members[active][:, changed]) @ data[changed]
        members[active] = labels
        sizes = members.sum(axis=1, keepdims=True).clip(1, row_count - 1).astype(np.float32)
        previous = np.hstack([first, second])
        first, second = sums / sizes, -sums / (row_count - sizes)  # the two sums add up to zero
        active = np.flatnonzero(((np.hstack([first, second]) - previous) ** 2).sum(axis=1) > tolerance)
        if not len(active):
            break
    # Minimum inertia is equivalent to maximum between-cluster variance.
    return (first - second)[np.argmax(np.vecdot(sums, first - second))]
