"""Parallel map over layers."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from threadpoolctl import threadpool_limits

from concept_directions.progress import show_progress


def map_layers[Result](
    function: Callable[[int], Result], layers: Sequence[int], threads: int, label: str
) -> list[Result]:
    """One BLAS thread per layer is faster than a shared pool, and makes results independent of `threads`."""
    with threadpool_limits(1), ThreadPoolExecutor(threads) as pool:
        return list(show_progress(label, pool.map(function, layers), total=len(layers)))
