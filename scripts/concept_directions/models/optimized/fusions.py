"""Replace the `forward` of a replica's modules by equivalents that make fewer passes over memory."""

from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.nn.functional import gelu, silu
from transformers.activations import NewGELUActivation, SiLUActivation

from concept_directions.models.optimized.onednn import OneDNNLinear, build_onednn_layers

_LLAMA_MLPS = ("LlamaMLP", "MistralMLP", "Qwen2MLP", "Qwen3MLP")  # these compute the same function


def fuse_modules(replica: nn.Module) -> None:
    """Modules whose `forward` another library has replaced are skipped."""
    modules: list[Any] = [module for module in replica.modules() if "forward" not in vars(module)]
    layers = build_onednn_layers(modules)
    for module in modules:
        if type(module) is NewGELUActivation:
            module.forward = partial(gelu, approximate="tanh")
        elif module in layers:
            module.forward = layers[module]
        elif _can_fuse_mlp(module) and {module.gate_proj, module.up_proj} <= layers.keys():
            module.forward = partial(_apply_mlp, module, layers[module.gate_proj], layers[module.up_proj])


def _can_fuse_mlp(module: Any) -> bool:
    return (
        type(module).__module__.startswith("transformers.models.")
        and type(module).__name__ in _LLAMA_MLPS
        and type(module.act_fn) in (SiLUActivation, nn.SiLU)
        and not any(child._forward_hooks or child._forward_pre_hooks for child in module.children())
    )


def _apply_mlp(module: Any, gate: OneDNNLinear, up: OneDNNLinear, inputs: Tensor) -> Tensor:
    if inputs.dtype != module.gate_proj.weight.dtype:  # `SuffixReader` passes float32 to its own `forward`s
        return module.down_proj(silu(module.gate_proj(inputs), inplace=True).mul_(module.up_proj(inputs)))
    return module.down_proj(up.multiply_output(gate(inputs, apply_silu=True), inputs))
