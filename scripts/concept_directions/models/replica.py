"""A private copy of a model's module tree, which shares the weights.

Backends add hooks to the replica and replace its methods, so the caller's model stays unchanged, also across threads.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from types import MethodType
from typing import Any

import torch
from torch import nn
from transformers import GenerationConfig, PretrainedConfig

from concept_directions.errors import UserError
from concept_directions.models.blocks import get_decoder_blocks


def replicate_model(model: Any) -> Any:
    """In evaluation mode and not compiled. It keeps the hooks that `model` has now."""
    replicas = {module: object.__new__(type(module)) for module in model.modules()}
    configs: dict[int, Any] = {}

    def copy_attribute(value: Any) -> Any:
        if isinstance(value, nn.Module):
            return replicas.get(_unwrap_compiled(value), value)
        if isinstance(value, dict | set):
            return value.copy()
        if isinstance(value, PretrainedConfig | GenerationConfig):
            return deepcopy(value, configs)
        # accelerate and peft store methods that are bound to a module among its attributes.
        value = _unwrap_compiled(value)
        if isinstance(value, MethodType) and isinstance(value.__self__, nn.Module):
            return MethodType(value.__func__, copy_attribute(value.__self__))
        if isinstance(value, partial):
            return partial(value.func, *map(copy_attribute, value.args), **value.keywords)
        return value

    for module, replica in replicas.items():
        state = {name: copy_attribute(value) for name, value in vars(module).copy().items()}
        state["_modules"] = {name: copy_attribute(child) for name, child in module._modules.items()}
        vars(replica).update(state, training=False, _compiled_call_impl=None)
    return copy_attribute(model)


def check_replica(replica: Any, model: Any) -> None:
    """A function that replaced the `forward` of a module around the blocks would call the original's blocks."""
    block, originals = (
        get_decoder_blocks(replica)[0],
        {id(vars(module).get("forward")) for module in model.modules()},
    )
    for module in replica.modules():
        forward = vars(module).get("forward")
        if forward and id(forward) in originals and module is not block and block in module.modules():
            raise UserError(
                f"The `forward` of the model's {type(module).__name__} was replaced. Restore it with `del`."
            )


@contextmanager
def run_inference() -> Iterator[None]:
    """Without gradients, and in the model's own dtype even if the caller has enabled autocast."""
    with torch.inference_mode(), torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
        yield


def _unwrap_compiled(value: Any) -> Any:
    """The module or function that `torch.compile` wrapped. A compiled graph would ignore new hooks."""
    if isinstance(value, nn.Module):
        return value._modules.get("_orig_mod", value)
    return getattr(value, "_torchdynamo_orig_callable", value) if callable(value) else value
