"""Read activations more exactly than a plain bfloat16 pass does, at nearly its speed.

Texts that end alike, as under a template, differ by a small part of the activation, which rounding would hide.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from concept_directions.models.batches import copy_to_device
from concept_directions.models.blocks import StopForward, get_decoder_blocks, record_block_outputs
from concept_directions.models.optimized.attention import Attention, KeysAndValues, use_attention
from concept_directions.models.optimized.centring import CentredLinear
from concept_directions.models.optimized.kernels import Kernel
from concept_directions.models.optimized.packing import PackedBatch
from concept_directions.models.optimized.partial_forward import override_forward
from concept_directions.models.optimized.shared_suffix import SuffixLayout
from concept_directions.models.sequences import Tokens


def _use_float32_embeddings(model: PreTrainedModel) -> AbstractContextManager:
    return model.get_input_embeddings().register_forward_hook(lambda _module, _inputs, output: output.float())


class SuffixReader:
    """Runs the contexts first, and then the last `length` tokens with float32 between the layers.

    The products of that second pass stay in half precision, but are centred (see `CentredLinear`).
    """

    def __init__(self, model: PreTrainedModel, length: int, layer_count: int | None = None) -> None:
        blocks, modules = get_decoder_blocks(model)[:layer_count], dict(model.get_decoder().named_modules())
        self._model, self._blocks, self._length = model, blocks, length
        self._linear_layers = [layer for layer in modules.values() if type(layer) in (nn.Linear, Conv1D)]
        self._centred_linear = CentredLinear(length)
        self._sublayers = [part for block in blocks for part in block.children() if _has_matrices(part)]
        norms = {part for block in blocks for part in block.children()} - set(self._sublayers)
        self._float32_norms = {
            f"{path}.{name}": weight.float()
            for path, module in modules.items()
            if module in norms or isinstance(module, nn.LayerNorm)
            for name, weight in module.named_parameters()
        }

    def read_last_tokens(self, contexts: PackedBatch, texts: Sequence[Tokens]) -> list[Tensor]:
        """Each block's output [texts, hidden]. `contexts` holds the `texts` without their suffixes."""
        model, states = self._model, iter(self._compute_keys_and_values(contexts))
        layout = SuffixLayout(texts, self._length, contexts.slots)
        last_slots = cache(torch.from_numpy(layout.last_slots).to)
        with (
            _use_float32_embeddings(model),
            use_attention(model, lambda *arguments: layout.attend_after(next(states), *arguments)),
            record_block_outputs(
                model, lambda hidden: hidden[0].index_select(0, last_slots(hidden.device)), len(self._blocks)
            ) as outputs,
            ExitStack() as stack,
        ):
            for layer in self._linear_layers:
                stack.enter_context(
                    override_forward(layer, partial(self._centred_linear, layer, layer.forward))
                )
            self._run_decoder(
                input_ids=copy_to_device(model, layout.tokens.reshape(1, -1)),
                position_ids=copy_to_device(model, layout.positions.reshape(1, -1)),
                use_cache=False,
            )
        return outputs

    def _compute_keys_and_values(self, contexts: PackedBatch) -> list[KeysAndValues]:
        """From a pass that sums the residual stream in float32."""
        states: list[KeysAndValues] = []

        def record_states(
            attention: Attention, query: Tensor, key: Tensor, value: Tensor, kernel: Kernel
        ) -> Tensor:
            states.append((key, value))
            if len(states) == len(self._blocks):
                raise StopForward
            return attention(query, key, value, kernel)

        with ExitStack() as hooks, suppress(StopForward):
            hooks.enter_context(_cast_hidden_states(self._blocks[0], torch.float32))
            for part in self._sublayers:
                hooks.enter_context(_cast_hidden_states(part, self._model.dtype))
            contexts.wrap_attention(record_states).run_forward(self._run_decoder)
        return states

    def _run_decoder(self, **inputs: Any) -> None:
        torch.func.functional_call(
            self._model.get_decoder(), self._float32_norms, (), inputs, tie_weights=False
        )


def _has_matrices(module: nn.Module) -> bool:
    return any(weight.ndim > 1 for weight in module.parameters())


def _cast_hidden_states(module: nn.Module, dtype: torch.dtype) -> AbstractContextManager:
    def cast_input(_module: nn.Module, inputs: tuple, options: dict) -> tuple[tuple, dict]:
        if inputs:
            return (inputs[0].to(dtype), *inputs[1:]), options
        return inputs, options | {"hidden_states": options["hidden_states"].to(dtype)}

    return module.register_forward_pre_hook(cast_input, with_kwargs=True)
