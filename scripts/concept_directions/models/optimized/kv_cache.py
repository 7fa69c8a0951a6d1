"""The keys and values of texts that are being generated, in rows that can branch and end."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor

from concept_directions.models.optimized.attention import Attention, KeysAndValues
from concept_directions.models.optimized.kernels import Kernel
from concept_directions.models.optimized.prefix_tree import KEY_BLOCK_SIZE, PrefixTree
from concept_directions.models.sequences import round_up

# oneDNN compiles its products for each row count, so that count changes in steps.
_ROW_STEP = 8


class KVCache:
    def __init__(
        self,
        states: Sequence[KeysAndValues],
        tree: PrefixTree,
        lengths: np.ndarray,
        rows: np.ndarray,
        max_row_count: int,
        token_count: int,
    ) -> None:
        """`states` are those of some blocks on `tree`, and each of `rows` is variant × prompt count + prompt.

        It starts with capacity for `token_count` generated tokens.
        """
        variants, prompts = np.divmod(rows, len(lengths))
        self._prompt_length, self._max_row_count = tree.paths.shape[1], round_up(max_row_count, _ROW_STEP)
        self._capacity = round_up(self._prompt_length + token_count, KEY_BLOCK_SIZE)
        # Prompts are right-aligned, so that every row writes to the same slot.
        self._set_starts(self._prompt_length - lengths[prompts])
        positions = (np.arange(self._prompt_length) - self._starts[:, None]).clip(0)
        nodes = cache(torch.from_numpy(np.take_along_axis(tree.paths[prompts], positions, axis=1)).to)

        @cache
        def find_variants(count: int, device: torch.device) -> Tensor:
            """A variant that has not yet branched off equals the first."""
            return torch.from_numpy(np.where(variants < count, variants, 0)[:, None]).to(device)

        self._buffers = [
            self._allocate_buffer(
                part[find_variants(len(part), part.device), nodes(part.device)].transpose(1, 2)
            )
            for block in states
            for part in block
        ]

    @property
    def row_count(self) -> int:
        return len(self._starts)

    def branch_rows(self, parents: np.ndarray) -> np.ndarray:
        """Replace the rows by one copy of each of `parents`, plus padding rows. Returns the index of each copy."""
        count = len(parents)
        first_children = np.unique(parents, return_index=True)[1]
        is_moved = np.ones(count, bool)
        is_moved[first_children[parents[first_children] < count]] = False
        indices = parents.copy()
        indices[is_moved] = np.setdiff1d(np.arange(count), parents[~is_moved])
        origins = np.arange(round_up(count, _ROW_STEP))
        origins[self.row_count :] = 0
        origins[indices] = parents
        targets = np.flatnonzero(origins != np.arange(len(origins)))
        if len(targets):
            moves = cache(torch.from_numpy(np.stack([origins[targets], targets])).to)
            for buffer in self._buffers:
                source, target = moves(buffer.device)
                buffer.index_copy_(0, target, buffer.index_select(0, source))
        self._set_starts(self._starts[origins])
        return indices

    def reserve_tokens(self, token_count: int) -> None:
        """The capacity grows in small steps, since attention covers the empty slots too."""
        if self._prompt_length + token_count > self._capacity:
            self._capacity += round_up(1 + self._capacity // 8, KEY_BLOCK_SIZE)
            for index, buffer in enumerate(self._buffers):
                self._buffers[index] = self._allocate_buffer(buffer[: self.row_count])

    def build_attention(self, step: int) -> Attention:
        """For one pass of the blocks over each row's generated token number `step`."""
        slot, buffers = self._prompt_length + step, iter(self._buffers)

        @cache
        def build_bias(device: torch.device, dtype: torch.dtype) -> Tensor:
            slots = torch.arange(self._capacity, device=device)
            is_masked = (slots < self._get_starts(device)[:, None, None, None]) | (slots > slot)
            return torch.zeros_like(is_masked, dtype=dtype).masked_fill_(is_masked, -torch.inf)

        def attend_to_cache(query: Tensor, key: Tensor, value: Tensor, kernel: Kernel) -> Tensor:
            """Over all slots, with the empty ones masked, since a slice would have to be copied."""
            keys, values = next(buffers)[: self.row_count], next(buffers)[: self.row_count]
            keys[:, :, slot], values[:, :, slot] = key[0], value[0]
            grouped = query.reshape(*keys.shape[:2], -1, query.shape[-1])
            return kernel(grouped, keys, values, build_bias(key.device, key.dtype)).reshape(
                *query.shape[:3], -1
            )

        return attend_to_cache

    def _set_starts(self, starts: np.ndarray) -> None:
        self._starts, self._get_starts = starts, cache(torch.from_numpy(starts).to)

    def _allocate_buffer(self, content: Tensor) -> Tensor:
        row_count, head_count, slot_count, head_size = content.shape
        buffer = content.new_empty(self._max_row_count, head_count, self._capacity, head_size)
        buffer[:row_count, :, :slot_count], buffer[:row_count, :, slot_count:] = content, 0
        return buffer
