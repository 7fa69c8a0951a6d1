"""Stop a forward pass after a block, and resume it from there any number of times."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from concept_directions.models.blocks import StopForward

# Each maps one tensor to one tensor, token by token.
_TOKEN_WISE_MLPS = {
    f"{family}MLP"
    for family in ("Llama", "Mistral", "Qwen2", "Qwen3", "GPT2", "GPTNeoX", "Gemma2", "Gemma3", "Phi3")
}


def run_until_block(block: nn.Module, run_forward: Callable[[], Any]) -> Any:
    """The output of `block` during `run_forward`, before any hook changes it."""

    def stop_forward(_block: Any, _inputs: Any, output: Any) -> None:
        raise StopForward(output)

    try:
        with block.register_forward_hook(stop_forward, prepend=True):
            run_forward()
    except StopForward as stop:
        return stop.args[0]
    raise RuntimeError("`run_forward` did not call `block`.")


@contextmanager
def skip_blocks(blocks: Iterable[nn.Module], output: Any) -> Iterator[None]:
    """`blocks`, the first ones of a replica, return `output` without computing anything."""
    with ExitStack() as stack:
        for block in blocks:
            stack.enter_context(override_forward(block, lambda *_inputs, **_options: output))
        yield


@contextmanager
def override_forward(module: nn.Module, forward: Callable[..., Any]) -> Iterator[None]:
    previous, module.forward = module.forward, forward
    try:
        yield
    finally:
        module.forward = previous


@contextmanager
def restrict_feed_forward(block: Any, slots: np.ndarray) -> Iterator[None]:
    """The feed-forward module of `block` runs only on `slots`, so the block's other outputs are invalid."""
    if type(getattr(block, "mlp", None)).__name__ not in _TOKEN_WISE_MLPS:
        yield
        return
    forward = block.mlp.forward

    def run_on_slots(hidden: Tensor) -> Tensor:
        rows, indices = hidden.flatten(0, 1), torch.from_numpy(slots).to(hidden.device)
        output = forward(rows[None, indices])[0]
        return output.new_zeros(rows.shape).index_copy_(0, indices, output).view(hidden.shape)

    with override_forward(block.mlp, run_on_slots):
        yield
