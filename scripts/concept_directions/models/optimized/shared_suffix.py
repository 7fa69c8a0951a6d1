"""The tokens that all texts end with, laid out for a forward pass that follows the pass over their contexts."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from concept_directions.models.optimized.attention import ChunkedAttention, KeysAndValues, choose_chunk_size
from concept_directions.models.optimized.kernels import Kernel
from concept_directions.models.sequences import (
    Tokens,
    count_shared_prefix,
    deduplicate_items,
    get_lengths,
    pad_sequences,
    round_up,
)

_MAX_SUFFIX_LENGTH = 32
# Texts attend in this many groups of similar length, so that few keys are padding.
_GROUP_COUNT = 3


def find_suffix_length(texts: Sequence[Tokens]) -> int:
    """At least 1, even where the texts share no suffix."""
    reversed_texts = [text[1:][: -_MAX_SUFFIX_LENGTH - 1 : -1] for text in texts]
    return max(1, count_shared_prefix(min(reversed_texts), max(reversed_texts)))  # type: ignore[type-var]


class SuffixLayout:
    """One row that holds the last `length` tokens of each distinct text. `slots` are those of their contexts."""

    def __init__(self, texts: Sequence[Tokens], length: int, slots: np.ndarray) -> None:
        lengths = get_lengths(texts)
        order = np.argsort(lengths, kind="stable")
        distinct, inverse = deduplicate_items(tuple(texts[index]) for index in order)
        first = order[np.unique(inverse, return_index=True)[1]]
        texts_per_chunk = int(np.clip(choose_chunk_size(int(lengths.max())) // length, 1, len(distinct)))
        rows = np.arange(round_up(len(distinct), texts_per_chunk)).clip(max=len(distinct) - 1)
        self.tokens = np.array([text[-length:] for text in distinct])[rows]
        self.positions = lengths[first[rows], None] + np.arange(-length, 0)
        self.last_slots = (inverse[np.argsort(order)] + 1) * length - 1
        keys = _list_visible_keys(slots[first[rows]], self.positions)
        chunks = keys.reshape(-1, texts_per_chunk * length, keys.shape[-1])
        groups = np.array_split(chunks, min(_GROUP_COUNT, len(chunks)))
        self._attentions = [_build_attention(group) for group in groups]
        self._sizes = [len(group) * texts_per_chunk * length for group in groups]

    def attend_after(
        self, context: KeysAndValues, query: Tensor, key: Tensor, value: Tensor, kernel: Kernel
    ) -> Tensor:
        # Each head's keys are contiguous, which is the layout that they are gathered from.
        keys, values = (
            torch.cat([suffix[0].transpose(0, 1), before.flatten(0, 1).transpose(0, 1).float()], 1).transpose(
                0, 1
            )[None]
            for suffix, before in zip((key, value), context, strict=True)
        )
        parts = zip(self._attentions, query.split(self._sizes, 1), strict=True)
        return torch.cat([attention(part, keys, values, kernel) for attention, part in parts], 1)


def _list_visible_keys(slots: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """[texts, suffix, keys], with repeats. The suffixes' own keys are numbered first, then the slots."""
    suffix_keys = np.arange(positions.size).reshape(positions.shape)
    context = np.where(
        np.arange(slots.shape[1]) < positions[:, :1], slots + positions.size, suffix_keys[:, :1]
    )
    return np.dstack(
        [
            np.minimum(suffix_keys[:, :, None], suffix_keys[:, None]),
            context[:, None].repeat(suffix_keys.shape[1], 1),
        ]
    )


def _build_attention(chunks: np.ndarray) -> ChunkedAttention:
    needed = [np.unique(chunk) for chunk in chunks]
    keys, _ = pad_sequences(needed)
    visible = np.zeros((*chunks.shape[:2], keys.shape[1]), bool)
    for chunk, chunk_keys, chunk_visible in zip(chunks, needed, visible, strict=True):
        np.put_along_axis(chunk_visible, chunk_keys.searchsorted(chunk), True, axis=1)
    return ChunkedAttention(keys, visible)
