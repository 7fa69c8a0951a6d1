"""Identify a model by samples of its weights, so that a vector is never applied to another model."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from concept_directions.errors import UserError

_SAMPLE_SIZE, _MATRIX_SAMPLE_SIZE, _STRIDE = 64, 8, 97
# Twice bfloat16's maximum relative rounding error: a change of dtype passes, and ordinary fine-tuning does not.
_TOLERANCE = 2**-7


@dataclass(frozen=True)
class ModelIdentity:
    name: str
    model_type: str
    layers: int
    hidden: int
    embedding_sample: list[float]
    block_sample: list[float]
    # Of every matrix in the blocks, since an adapter may change any one alone. Empty in version 1 files.
    matrix_samples: dict[str, list[float]] = field(default_factory=dict)
    adapter_scale: float = 0.0  # the largest change that an adapter makes to a sampled weight


class ModelVector(np.ndarray):
    """An array with the identity of the model that it was fitted on. Arithmetic preserves the identity."""

    model: ModelIdentity | None

    @classmethod
    def from_values(cls, values: np.ndarray, model: ModelIdentity) -> "ModelVector":
        vector = values.view(cls)
        vector.model = model
        return vector

    def __array_finalize__(self, source: Any) -> None:
        self.model = getattr(source, "model", None)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else super().__array_wrap__(array, context, False)


def identify_model(model: Any, name: str = "") -> ModelIdentity:
    """An adapter counts through its merged weights, so it does not matter how it was loaded."""
    # Imported here, so that loading stored directions does not import torch.
    from concept_directions.models.blocks import get_decoder_blocks

    blocks, config = get_decoder_blocks(model), model.config.get_text_config()
    embeddings = list(_sample_matrices(model.get_input_embeddings(), "embedding"))
    block_matrices = [list(_sample_matrices(block, str(index))) for index, block in enumerate(blocks)]
    matrices = [matrix for block in block_matrices for matrix in block]
    return ModelIdentity(
        name or model.name_or_path,
        config.model_type,
        len(blocks),
        config.hidden_size,
        embeddings[0].values if embeddings else [],
        max(block_matrices[len(blocks) // 2], key=lambda matrix: matrix.size, default=_MatrixSample()).values,
        {matrix.name: matrix.values[:_MATRIX_SAMPLE_SIZE] for matrix in matrices},
        max(
            getattr(model, "merged_adapter_scale", 0.0),
            0.0,
            *(matrix.adapter_scale for matrix in embeddings + matrices),
        ),
    )


@dataclass(frozen=True)
class _MatrixSample:
    name: str = ""
    size: int = 0
    values: list[float] = field(default_factory=list)  # empty if quantized or offloaded
    adapter_scale: float = 0.0


def _sample_matrices(module: Any, name: str) -> Iterator[_MatrixSample]:
    """Names and values are those of the plain model, without the wrappers of torch.compile and peft."""
    if (inner := _get_wrapped_module(module)) is not None:
        yield from _sample_matrices(inner, name)
    elif hasattr(type(module), "get_base_layer"):
        unmerged = list(_sample_matrices(module.get_base_layer(), name))
        if module.disable_adapters or not all(matrix.values for matrix in unmerged):
            yield from unmerged
            return
        for before, after in zip(unmerged, _sample_matrices(_merge_copy(module), name), strict=True):
            yield replace(after, adapter_scale=float(np.abs(np.subtract(after.values, before.values)).max()))
    else:
        for key, weight in module.named_parameters(recurse=False):
            if weight.ndim > 1:
                is_readable = weight.is_floating_point() and weight.element_size() > 1 and not weight.is_meta
                # Leading values only, since adding tokens to a vocabulary leaves those unchanged.
                values = (
                    weight.detach().flatten()[: _STRIDE * _SAMPLE_SIZE : _STRIDE].tolist()
                    if is_readable
                    else []
                )
                yield _MatrixSample(f"{name}.{key}", weight.numel(), values)
        for key, child in module.named_children():
            yield from _sample_matrices(child, f"{name}.{key}")


def _get_wrapped_module(module: Any) -> Any:
    children = dict(module.named_children())
    if "modules_to_save" in children:
        active = [name for name in module.active_adapters if name in module.modules_to_save]
        return (
            module.modules_to_save[active[0]]
            if active and not module.disable_adapters
            else module.original_module
        )
    return children.get("_orig_mod", children.get("token_adapter"))


def _merge_copy(layer: Any) -> Any:
    """The base layer of a peft layer, with the active adapters merged. `layer` itself is not modified."""
    layer = deepcopy(layer)
    while hasattr(type(layer), "get_base_layer"):  # adapters on several parameters of one module are nested
        if names := [name for name in layer.active_adapters if name not in layer.merged_adapters]:
            try:
                layer.merge(adapter_names=names)
            except NotImplementedError as error:
                raise UserError(
                    f"The model's adapter cannot be merged, so its weights cannot be compared ({error}). Pass "
                    "numpy.array(vector) to skip the comparison."
                ) from error
        layer = layer.base_layer
    return layer


def check_same_model(expected: ModelIdentity | None, model: Any) -> None:
    if expected is None:
        return
    actual = identify_model(model)
    has_same_shape = all(
        getattr(actual, key) == getattr(expected, key) for key in ("model_type", "layers", "hidden")
    )
    samples = [
        (actual.embedding_sample, expected.embedding_sample),
        (actual.block_sample, expected.block_sample),
        *((actual.matrix_samples.get(key, []), values) for key, values in expected.matrix_samples.items()),
    ]
    adapter_scale = max(actual.adapter_scale, expected.adapter_scale)
    if not (has_same_shape and all(_is_within_tolerance(*pair, adapter_scale) for pair in samples)):
        difference = (
            "other weights or another adapter"
            if has_same_shape
            else "other dimensions or another architecture"
        )
        raise UserError(
            f"This vector was found in {expected.name}, and {actual.name or 'this model'} has {difference}. Run the "
            "workflow on this model, or pass numpy.array(vector) to use its values anyway."
        )


def _is_within_tolerance(first: list[float], second: list[float], adapter_scale: float) -> bool:
    if not (first and second):
        return True
    # Merging rounds a second time, and relative to the summands, which may cancel.
    rtol = 2 * _TOLERANCE if adapter_scale else _TOLERANCE
    return len(first) == len(second) and np.allclose(
        first, second, rtol=rtol, atol=1e-7 + rtol * adapter_scale
    )
