"""Linear layers through oneDNN, which is up to twice as fast as torch's default BLAS."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, silu
from transformers.pytorch_utils import Conv1D

# Reordering copies the weights, so larger models skip it.
_MAX_REORDERED_BYTES = 4 * 2**30
_MAX_AVX2_ROW_COUNT = 160
_is_decoding = ContextVar("is_decoding", default=False)


@contextmanager
def mark_decoding() -> Iterator[None]:
    """In float32 with AVX2, oneDNN is faster only on few rows, and only decoding repays the copy of the weights."""
    token = _is_decoding.set(True)
    try:
        yield
    finally:
        _is_decoding.reset(token)


class OneDNNLinear:
    def __init__(self, layer: Any, *, reorder: bool) -> None:
        self._plain_weight = self._weight = layer.weight if isinstance(layer, nn.Linear) else layer.weight.T
        self._bias, self._reorder, self._call_count = layer.bias, reorder, 0
        self._is_avx2 = (
            self._weight.dtype == torch.float32 and torch.backends.cpu.get_cpu_capability() == "AVX2"
        )

    def __call__(self, inputs: Tensor, *, apply_silu: bool = False) -> Tensor:
        if (weight := self._select_weight(inputs)) is None:
            output = linear(inputs, self._plain_weight, self._bias)
            return silu(output, inplace=True) if apply_silu else output
        activation = "swish" if apply_silu else "none"
        return torch.ops.mkldnn._linear_pointwise(inputs, weight, self._bias, activation, [], "")

    def multiply_output(self, factor: Tensor, inputs: Tensor) -> Tensor:
        if (weight := self._select_weight(inputs)) is None:
            return linear(inputs, self._plain_weight, self._bias).mul_(factor)
        return torch.ops.mkldnn._linear_pointwise.binary(inputs, factor, weight, self._bias, "mul")

    def _select_weight(self, inputs: Tensor) -> Tensor | None:
        """None if the default BLAS is faster. oneDNN reorders a plain weight on each call, so a copy is kept."""
        if self._is_avx2 and not (
            self._reorder and _is_decoding.get() and inputs.shape[:-1].numel() <= _MAX_AVX2_ROW_COUNT
        ):
            return None
        self._call_count += 1
        if self._reorder and self._call_count == (1 if self._is_avx2 else 2):
            self._weight = torch.ops.mkldnn._reorder_linear_weight(self._weight.contiguous(), 256)
        return self._weight


def build_onednn_layers(modules: Iterable[Any]) -> dict[nn.Module, OneDNNLinear]:
    layers = [
        layer for layer in modules if type(layer) in (nn.Linear, Conv1D) and _is_supported(layer.weight)
    ]
    reorder = sum(layer.weight.nbytes for layer in layers) <= _MAX_REORDERED_BYTES
    return {layer: OneDNNLinear(layer, reorder=reorder) for layer in layers}


def _is_supported(weight: Tensor) -> bool:
    if not (type(weight) is nn.Parameter and weight.is_cpu and torch.backends.mkldnn.is_available()):
        return False
    return weight.dtype == torch.float32 or (
        weight.dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )
