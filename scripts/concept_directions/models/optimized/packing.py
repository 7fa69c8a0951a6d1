"""Batches that hold each shared prefix once, in a single row."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from torch import Tensor
from transformers import PreTrainedModel

from concept_directions.models.batches import (
    Batch,
    build_padded_batch,
    compute_token_budget,
    copy_to_device,
    find_config_values,
    run_in_batches,
)
from concept_directions.models.optimized.attention import (
    Attention,
    TreeAttention,
    attend_causally,
    use_attention,
)
from concept_directions.models.optimized.prefix_tree import PrefixTree
from concept_directions.models.sequences import Tokens, count_shared_prefix, get_lengths

# Past these lengths some layers stop seeing the whole text, or positions are rescaled.
_WINDOW_KEYS = (
    "sliding_window",
    "attention_chunk_size",
    "window_size",
    "index_topk",
    "original_max_position_embeddings",
)
_MAX_PACKED_LENGTH = 4096  # the masks grow with the square of a text's length


@dataclass(frozen=True)
class PackedBatch(Batch):
    """It runs with our attention function in place of the model's."""

    model: PreTrainedModel
    attention: Attention

    def wrap_attention(self, wrapper: Callable[..., Tensor]) -> "PackedBatch":
        """Each attention call goes to `wrapper`, with the batch's own attention as the first argument."""
        return replace(self, attention=partial(wrapper, self.attention))

    def run_forward(self, module: Callable[..., Any]) -> Any:
        with use_attention(self.model, self.attention):
            return module(**self.inputs)


def get_max_packed_length(model: PreTrainedModel) -> int:
    return min([_MAX_PACKED_LENGTH, *find_config_values(model, *_WINDOW_KEYS)])


def build_tree_inputs(model: PreTrainedModel, tree: PrefixTree, attention: TreeAttention) -> dict[str, Any]:
    return {
        "input_ids": copy_to_device(model, tree.tokens[None, attention.nodes]),
        "position_ids": copy_to_device(model, tree.depth[None, attention.nodes]),
        "use_cache": False,
    }


def build_packed_batch(
    model: PreTrainedModel, sequences: Sequence[Tokens], *, share: bool | np.ndarray = True
) -> PackedBatch:
    tree = PrefixTree.from_sequences(sequences, share=share)
    attention = TreeAttention(tree)
    return PackedBatch(build_tree_inputs(model, tree, attention), tree.paths, model, attention)


def process_packed_batches(
    model: PreTrainedModel,
    sequences: Sequence[Tokens],
    process: Callable[[np.ndarray, PackedBatch], None],
    reserved_tokens: int = 0,
) -> None:
    """Call `process` with the indices and the batch of some sequences, leaving `reserved_tokens` for each."""
    lengths = get_lengths(sequences) + reserved_tokens
    order = np.array(sorted(range(len(sequences)), key=sequences.__getitem__))  # type: ignore[arg-type]
    shared = [0, *(count_shared_prefix(sequences[left], sequences[right]) for left, right in pairwise(order))]
    node_counts = np.cumsum(lengths[order] - shared)
    # Long texts that share little are faster in a row each.
    use_tree = lengths.mean() < 128 or node_counts[-1] < 0.8 * lengths.sum()
    if not use_tree:
        order = order[np.argsort(-lengths[order], kind="stable")]

    def find_end(start: int, budget: int) -> int:
        if not use_tree:
            return start + budget // lengths[order[start]]
        # Each batch recomputes its first text's prefix, so a long prefix needs a larger batch.
        capacity = budget * (1 + shared[start] // 256) - lengths[order[start]]
        return int(np.searchsorted(node_counts, node_counts[start] + capacity, side="right"))

    def run_slice(part: slice) -> None:
        members = [sequences[index] for index in order[part]]
        if use_tree:
            process(order[part], build_packed_batch(model, members))
        else:
            padded = build_padded_batch(model, members, use_cache=False)
            process(order[part], PackedBatch(padded.inputs, padded.slots, model, attend_causally))

    run_in_batches(len(sequences), compute_token_budget(model), find_end, run_slice)
