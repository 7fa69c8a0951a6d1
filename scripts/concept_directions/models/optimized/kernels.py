"""The arithmetic of attention, on queries, keys and values [rows, heads, tokens, head_size]."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

_QUERY_BLOCK_SIZE = 96


@dataclass(frozen=True)
class Kernel:
    scale: float
    softcap: float | None = None
    # Above this score, bfloat16's rounding error exceeds 1/16, and torch's kernel is used instead.
    max_score: float = 32

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
        if self.softcap is not None:
            scores = torch.tanh(query @ key.mT * (self.scale / self.softcap)) * self.softcap
            scores = scores if bias is None else scores + bias
            return scores.softmax(-1, dtype=torch.float32).to(value.dtype) @ value
        if _is_cpu_bfloat16(query):
            scores = query.new_empty(*query.shape[:3], key.shape[2])
            scores.flatten(0, 1).baddbmm_(query.flatten(0, 1), key.flatten(0, 1).mT, beta=0, alpha=self.scale)
            if all(abs(bound) <= self.max_score for bound in map(float, scores.detach().aminmax())):
                return (scores if bias is None else scores.add_(bias)).softmax(-1) @ value
        return scaled_dot_product_attention(query, key, value, scale=self.scale, attn_mask=bias)

    def attend_causally(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Each token attends to those up to itself. There may be fewer key heads than query heads."""
        group_size, token_count = query.shape[1] // key.shape[1], query.shape[2]
        if self.softcap is None and not _is_cpu_bfloat16(query):
            key, value = (states.repeat_interleave(group_size, 1) for states in (key, value))
            return scaled_dot_product_attention(query, key, value, scale=self.scale, is_causal=True)
        size = min(_QUERY_BLOCK_SIZE, token_count)
        mask = query.new_full((size, token_count + size), -torch.inf).triu_(token_count + 1)
        output = torch.empty_like(query)
        for start in range(0, token_count, size):
            end = min(start + size, token_count)
            part = query[:, :, start:end]
            bias = mask[: end - start, token_count - start : token_count - start + end].repeat(group_size, 1)
            grouped = part.reshape(*key.shape[:2], -1, part.shape[-1])
            output[:, :, start:end] = self(grouped, key[:, :, :end], value[:, :, :end], bias).view(part.shape)
        return output


def _is_cpu_bfloat16(query: Tensor) -> bool:
    """There, explicit products are about three times as fast as torch's fused kernel."""
    return query.is_cpu and query.dtype == torch.bfloat16
