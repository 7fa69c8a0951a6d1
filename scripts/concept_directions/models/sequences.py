"""Small operations on sequences of tokens."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence

import numpy as np

type Tokens = Sequence[int]


def pad_sequences(sequences: Sequence[Tokens | np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Tokens [sequences, max_length], padded on the right with 0, and the mask of the real tokens."""
    lengths = get_lengths(sequences)
    mask = np.arange(lengths.max()) < lengths[:, None]
    tokens = np.zeros(mask.shape, np.int64)
    tokens[mask] = np.concatenate(sequences)
    return tokens, mask


def get_lengths(sequences: Sequence[Tokens | np.ndarray]) -> np.ndarray:
    return np.fromiter(map(len, sequences), int, len(sequences))


def deduplicate_items[Item](items: Iterable[Item]) -> tuple[list[Item], np.ndarray]:
    """The distinct items in order of first occurrence, and the index of each of `items` among them."""
    indices: dict[Item, int] = {}
    inverse = np.array([indices.setdefault(item, len(indices)) for item in items])
    return list(indices), inverse


def count_shared_prefix(first: Sequence[object], second: Sequence[object]) -> int:
    # A binary search over slices compares in C, not element by element in Python.
    lengths = range(1, min(len(first), len(second)) + 1)
    return bisect_left(lengths, True, key=lambda length: first[:length] != second[:length])


def round_up(count: int, step: int) -> int:
    return -(-count // step) * step
