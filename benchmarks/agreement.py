"""Check that two implementations give the same output."""

from collections.abc import Sequence

import numpy as np

from benchmarks.timing import Agreement


def compare_vectors(actual: np.ndarray, expected: np.ndarray, is_float32: bool) -> Agreement:
    """The relative error of each vector, so that a few very large activations cannot dominate."""
    errors = np.linalg.norm(actual - expected, axis=-1) / np.linalg.norm(expected, axis=-1)
    if is_float32:
        return f"relative error at most {errors.max():.1e}", errors.max() < 1e-4
    return f"median relative error {np.median(errors):.1e}", np.median(errors) < 0.05


def compare_tokens(actual: Sequence[list[int]], expected: Sequence[list[int]], is_float32: bool) -> Agreement:
    """`expected` may be padded. In half precision texts diverge at near-ties, also between two batch sizes."""
    pairs = list(zip(actual, expected, strict=True))
    text_fraction = np.mean([first == second[: len(first)] for first, second in pairs])
    token_fraction = np.mean([first[0] == second[0] for first, second in pairs])
    return (
        f"{text_fraction:.0%} of texts and {token_fraction:.0%} of first tokens equal",
        text_fraction > 0.99 if is_float32 else token_fraction > 0.85,
    )
