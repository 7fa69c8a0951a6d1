"""Find and hook decoder blocks. Layer L is the output of block L, counted from 0, before any final norm."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle
from transformers import PreTrainedModel

from concept_directions.errors import UserError

type Transform = Callable[[Tensor], Tensor | None]


def get_decoder_blocks(model: PreTrainedModel) -> nn.ModuleList:
    """The blocks that run on text: Llama 3.2 Vision skips its cross-attention blocks without an image."""
    if not (issubclass(type(model), nn.Module) and hasattr(model, "get_decoder")):
        raise UserError(f"`model` must be a transformers language model, not {type(model).__name__}.")
    config = model.config.get_text_config()
    layer_count = config.num_hidden_layers
    stacks = [
        module
        for module in model.get_decoder().modules()
        if isinstance(module, nn.ModuleList) and len(module) == layer_count
    ]
    if not stacks:
        raise UserError(f"{type(model).__name__} has no list of {layer_count} decoder blocks to read from.")
    blocks = max(stacks, key=lambda stack: sum(weight.numel() for weight in stack.parameters()))
    if skipped_indices := getattr(config, "cross_attention_layers", None):
        return nn.ModuleList(block for index, block in enumerate(blocks) if index not in skipped_indices)
    return blocks


@dataclass(eq=False)
class _OutputHook:
    transform: Transform
    is_first: bool

    def __call__(self, _block: nn.Module, _inputs: Any, output: Any) -> Any:
        is_tensor = isinstance(output, Tensor)
        hidden = output if is_tensor else output[0]
        if hidden.ndim != 3:
            raise UserError("This model has several residual streams, so a layer has no single output.")
        transformed = self.transform(hidden)
        return transformed if is_tensor or transformed is None else (transformed, *output[1:])


def hook_block_output(block: nn.Module, transform: Transform, *, first: bool = False) -> RemovableHandle:
    """Call `transform` with the block's hidden states. Its result, unless None, replaces them.

    Hooks with `first` run in the order of registration, before all others, such as the one with which transformers
    records `hidden_states`. The handle is a context manager that removes the hook.
    """
    handle = block.register_forward_hook(_OutputHook(transform, first))
    if first:
        for hook_id, hook in list(block._forward_hooks.items()):
            if not (isinstance(hook, _OutputHook) and hook.is_first):
                block._forward_hooks.move_to_end(hook_id)  # type: ignore[attr-defined]
    return handle


class StopForward(Exception):
    """Ends a forward pass whose remaining outputs are not needed."""


@contextmanager
def record_block_outputs(
    model: PreTrainedModel, read: Callable[[Tensor], Tensor], layer_count: int | None = None
) -> Iterator[list[Tensor]]:
    """Yield a list to which each block appends `read(hidden_states)`. The body ends after `layer_count` blocks."""
    outputs: list[Tensor] = []

    def record_output(hidden: Tensor) -> None:
        outputs.append(read(hidden))
        if len(outputs) == layer_count:
            raise StopForward

    with ExitStack() as hooks, suppress(StopForward):
        for block in get_decoder_blocks(model):
            hooks.enter_context(hook_block_output(block, record_output))
        yield outputs


def get_block(model: PreTrainedModel, layer: int) -> nn.Module:
    blocks = get_decoder_blocks(model)
    if not isinstance(layer, Integral) or isinstance(layer, bool):
        raise UserError(f"`layer` must be an integer, not {type(layer).__name__}.")
    if not 0 <= layer < len(blocks):
        raise UserError(f"There is no layer {layer}: this model has layers 0 to {len(blocks) - 1}.")
    return blocks[layer]
