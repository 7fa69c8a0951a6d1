"""Half-precision products that preserve the small differences between similar inputs."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.linalg import vector_norm

_SAMPLED_TEXT_COUNT = 7


class CentredLinear:
    """Computes W·x as W·(x − centre) in half precision, plus W·centre, which is computed once in float32.

    Inputs hold the last `suffix_length` tokens of each text in turn. Each of those positions has its own centre.
    """

    def __init__(self, suffix_length: int) -> None:
        self._suffix_length = suffix_length
        self._centres: dict[tuple[nn.Module, int], Tensor] = {}
        self._offsets: dict[tuple[nn.Module, int], Tensor] = {}
        self._latest: _CentredInputs | None = None

    def __call__(self, layer: Any, forward: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        # An expert of a mixture sees only some of the tokens.
        position_count = 1 if inputs.shape[:-1].numel() % self._suffix_length else self._suffix_length
        key, weight, centred = (layer, position_count), layer.weight, self._latest
        centre = self._centres.get(key)
        # Queries, keys and values are products of one input, as are the two halves of a gate.
        if centred is None or not centred.is_computed_from(inputs, centre):
            centred = self._latest = _CentredInputs(inputs, position_count, centre, weight.dtype)
        if centre is None:
            matrix = weight.T if isinstance(layer, nn.Linear) else weight
            self._centres[key] = centred.centre
            self._offsets[key] = centred.centre.to(weight.device) @ matrix.float()
        output = forward(centred.values).float()
        output.addcmul_(centred.is_centred.to(output.device), self._offsets[key])
        return output.view(*inputs.shape[:-1], -1)


class _CentredInputs:
    def __init__(
        self, inputs: Tensor, position_count: int, centre: Tensor | None, dtype: torch.dtype
    ) -> None:
        rows = inputs.float().reshape(-1, position_count, inputs.shape[-1])
        self._inputs = inputs
        self.centre = rows[:_SAMPLED_TEXT_COUNT].median(0).values if centre is None else centre
        # A row with a far smaller norm than the centre rounds better without centring.
        norms, centre_norms = (vector_norm(part, dim=-1, keepdim=True) for part in (rows, self.centre))
        self.is_centred = (norms > centre_norms / 2).float()
        self.values = rows.addcmul(self.is_centred, self.centre, value=-1).to(dtype)

    def is_computed_from(self, inputs: Tensor, centre: Tensor | None) -> bool:
        return inputs is self._inputs and (centre is None or centre is self.centre)
