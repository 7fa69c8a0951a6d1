"""Our attention function inside the stock model, for tokens in any layout."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AttentionInterface, PreTrainedModel

from concept_directions.models.optimized.kernels import Kernel
from concept_directions.models.optimized.prefix_tree import PrefixTree

# Takes queries, keys and values [rows, tokens, heads, head_size], and returns a tensor shaped like the queries.
type Attention = Callable[[Tensor, Tensor, Tensor, Kernel], Tensor]
type KeysAndValues = tuple[Tensor, Tensor]  # of one block

_NAME = "concept_directions"
_active_attention: ContextVar[Attention | None] = ContextVar(_NAME, default=None)


@contextmanager
def use_attention(replica: PreTrainedModel, attention: Attention) -> Iterator[None]:
    config = replica.config.get_text_config()
    previous, token = config._attn_implementation, _active_attention.set(attention)
    config._attn_implementation = _NAME
    try:
        yield
    finally:
        config._attn_implementation = previous
        _active_attention.reset(token)


def _dispatch_attention(
    _module: nn.Module, query: Tensor, key: Tensor, value: Tensor, *_mask: Any, **options: Any
) -> tuple[Tensor, None]:
    attention = _active_attention.get()
    if attention is None or any(
        options.get(name) is not None for name in ("s_aux", "position_bias", "alibi")
    ):
        raise NotImplementedError("Attention sinks and position biases are not supported.")
    kernel = Kernel(options.get("scaling") or query.shape[-1] ** -0.5, options.get("softcap"))
    return attention(query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2), kernel), None


AttentionInterface.register(_NAME, _dispatch_attention)


def attend_causally(query: Tensor, key: Tensor, value: Tensor, kernel: Kernel) -> Tensor:
    """Each row is one text."""
    return kernel.attend_causally(*(states.transpose(1, 2) for states in (query, key, value))).transpose(1, 2)


class ChunkedAttention:
    """Each chunk of queries attends to its own `keys` [chunks, keys], where `visible` [chunks, size, keys]."""

    def __init__(self, keys: np.ndarray, visible: np.ndarray) -> None:
        self._keys = cache(torch.from_numpy(np.ascontiguousarray(keys)).to)

        @cache
        def build_bias(device: torch.device, dtype: torch.dtype, group_size: int) -> Tensor:
            bias = torch.where(torch.from_numpy(visible).to(device), 0, -torch.inf).to(dtype)
            return bias.repeat_interleave(group_size, 1)[None]

        self._build_bias = build_bias

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, kernel: Kernel) -> Tensor:
        keys = self._keys(query.device)
        (row_count, token_count, head_count, head_size), key_head_count = query.shape, key.shape[2]
        group_size = head_count // key_head_count
        key, value = (
            states.transpose(1, 2)
            .contiguous()
            .flatten(0, 1)
            .index_select(1, keys.ravel())
            .unflatten(1, keys.shape)
            for states in (key, value)
        )
        # Heads that share keys become extra queries, which avoids copying the keys.
        query = query.unflatten(2, (key_head_count, group_size)).transpose(1, 2)
        bias = self._build_bias(query.device, query.dtype, group_size)
        output = kernel(query.reshape(*key.shape[:2], -1, head_size), key, value, bias)
        output = output.reshape(row_count, key_head_count, token_count, -1).transpose(1, 2)
        return output.reshape(row_count, token_count, head_count, -1)


def choose_chunk_size(max_length: int) -> int:
    """Each chunk gathers its own keys, so longer texts need more queries per chunk."""
    return int(np.clip(max_length // 128 * 32, 16, 256))


class TreeAttention(ChunkedAttention):
    """Each node attends to its ancestors."""

    def __init__(self, tree: PrefixTree) -> None:
        nodes, keys, visible = tree.split_into_chunks(choose_chunk_size(tree.paths.shape[1]))
        super().__init__(keys, visible)
        self.nodes = nodes.ravel()
