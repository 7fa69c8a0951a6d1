"""Gradients of pairs, with the prefix that a pair's two texts share computed once."""

from collections.abc import Sequence

import numpy as np
from transformers import PreTrainedModel

from concept_directions.models.batches import run_in_batches
from concept_directions.models.encoding import EncodedText
from concept_directions.models.gradients import (
    allocate_gradients,
    compute_gradient_budget,
    differentiate_batch,
)
from concept_directions.models.optimized.packing import build_packed_batch
from concept_directions.models.sequences import count_shared_prefix
from concept_directions.progress import show_progress


def count_pair_nodes(encoded: Sequence[EncodedText], pairs: np.ndarray) -> np.ndarray:
    sides = [(encoded[positive].tokens, encoded[negative].tokens) for positive, negative in pairs]
    return np.array(
        [len(first) + len(second) - count_shared_prefix(first, second) for first, second in sides]
    )


def compute_pair_gradients(
    replica: PreTrainedModel, encoded: Sequence[EncodedText], pairs: np.ndarray
) -> np.ndarray:
    """See `Backend.compute_gradients`."""
    gradients = allocate_gradients(replica, len(pairs))
    offsets = np.cumsum([0, *count_pair_nodes(encoded, pairs)])

    def find_end(start: int, budget: int) -> int:
        return int(np.searchsorted(offsets, offsets[start] + budget, side="right")) - 1

    def run_slice(part: slice) -> None:
        texts = [encoded[index] for index in pairs[part].ravel()]
        is_second = np.arange(1, len(texts)) % 2 == 1
        batch = build_packed_batch(replica, [item.tokens for item in texts], share=is_second)
        gradients[:, part] = differentiate_batch(replica, batch, texts, [1, -1])
        bar.update(len(texts) // 2)

    with show_progress("Gradients", total=len(pairs)) as bar:
        run_in_batches(len(pairs), compute_gradient_budget(replica), find_end, run_slice)
    return gradients
