"""Context managers that modify a layer's output during the forward pass."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from concept_directions.errors import UserError
from concept_directions.models.blocks import get_block, hook_block_output
from concept_directions.models.identity import ModelVector, check_same_model

# torch's compiler stance is process-wide, and contexts in several threads may exit in any order.
_stance_lock, _eager_stance, _open_context_count = Lock(), ExitStack(), 0


class LinearEraser(Protocol):
    """x becomes x − (x·read − offset)·write, for one constraint or for each row of `read` and `write`."""

    @property
    def read(self) -> np.ndarray: ...
    @property
    def write(self) -> np.ndarray: ...
    @property
    def offset(self) -> Any: ...


@contextmanager
def steer(model: PreTrainedModel, layer: int, vector: Any) -> Iterator[None]:
    """Add `vector`, [hidden] or [rows, 1, hidden], to the output of block `layer`, at every position.

    Nested `steer` and `ablate` contexts on one layer apply in the order in which they were entered.
    """
    block = get_block(model, layer)
    cast_vector = _prepare_vector(
        model, vector, "vector", has_row_shape=lambda shape: len(shape) in (2, 3) and shape[-2] == 1
    )
    cast_vector(torch.device("cpu"), model.dtype)  # an overflow raises on entry

    def add_vector(hidden: Tensor) -> Tensor:
        return _check_overflow(hidden, hidden + cast_vector(hidden.device, hidden.dtype), "vector")

    with suspend_compilation(), hook_block_output(block, add_vector, first=True):
        yield


@contextmanager
def ablate(model: PreTrainedModel, layer: int, eraser: LinearEraser) -> Iterator[None]:
    """Remove the eraser's direction from the output of block `layer`, at every position."""
    block = get_block(model, layer)
    erase = build_erasure(model, eraser)
    with suspend_compilation(), hook_block_output(block, erase, first=True):
        yield


def build_erasure(model: PreTrainedModel, eraser: LinearEraser) -> Callable[[Tensor], Tensor]:
    """Validate `eraser`, and return it as a function of hidden states."""
    if not all(hasattr(eraser, name) for name in ("read", "write", "offset")):
        raise UserError(
            f"`eraser` must be an eraser, such as `direction.eraser`, not {type(eraser).__name__}."
        )
    cast_read, cast_write = (
        _prepare_vector(
            model, getattr(eraser, name), f"eraser.{name}", has_row_shape=lambda shape: len(shape) == 2
        )
        for name in ("read", "write")
    )
    offset = _convert_to_tensor(eraser.offset, "eraser.offset").flatten()
    if len(offset) != (len(eraser.read) if np.ndim(eraser.read) > 1 else 1):
        raise UserError(
            f"`eraser.offset` must be one number for each vector in `eraser.read`, but has {len(offset)}."
        )
    cast_offset = cache(offset.to)

    def erase_directions(hidden: Tensor) -> Tensor:
        # The projection is a small difference of large terms, so it needs float32, also under autocast.
        upcast = hidden.to(torch.promote_types(hidden.dtype, torch.float32))
        read, write = (
            torch.atleast_2d(cast(upcast.device, upcast.dtype)) for cast in (cast_read, cast_write)
        )
        with torch.autocast(upcast.device.type, enabled=False):
            erased = upcast - (upcast @ read.T - cast_offset(upcast.device, upcast.dtype)) @ write
        return _check_overflow(hidden, erased.to(hidden.dtype), "eraser")

    return erase_directions


@contextmanager
def suspend_compilation() -> Iterator[None]:
    """Compiled code ignores hooks that were registered after compilation, so the model must run eagerly."""
    global _open_context_count
    with _stance_lock:
        if not _open_context_count:
            _eager_stance.enter_context(torch.compiler.set_stance("force_eager"))
        _open_context_count += 1
    try:
        yield
    finally:
        with _stance_lock:
            _open_context_count -= 1
            if not _open_context_count:
                _eager_stance.close()


def _prepare_vector(
    model: PreTrainedModel, vector: Any, argument_name: str, *, has_row_shape: Callable[[torch.Size], bool]
) -> Callable[[torch.device, torch.dtype], Tensor]:
    """Validate `vector`. Return a function that copies it once to each device and dtype."""
    if isinstance(vector, ModelVector):
        check_same_model(vector.model, model)
    values = _convert_to_tensor(vector, argument_name)
    hidden_size = model.config.get_text_config().hidden_size
    has_rows = has_row_shape(values.shape) and values.shape[-1] == hidden_size
    if values.shape != (hidden_size,) and not has_rows:
        raise UserError(
            f"`{argument_name}` has shape {tuple(values.shape)}, but must be one vector: "
            f"this model's width is {hidden_size}."
        )

    @cache
    def cast_values(device: torch.device, dtype: torch.dtype) -> Tensor:
        converted = values.to(dtype)
        if not converted.isfinite().all():
            raise _build_overflow_error(argument_name, dtype)
        return converted.to(device)

    return cast_values


def _convert_to_tensor(value: Any, argument_name: str) -> Tensor:
    try:
        tensor = (
            value
            if isinstance(value, Tensor)
            else torch.tensor(np.asarray(value).astype(float, "C", "same_kind"))
        )
    except (TypeError, ValueError) as error:
        hint = " Pass `direction.vector`." if hasattr(value, "vector") else ""
        raise UserError(
            f"`{argument_name}` must hold real numbers, but is a {type(value).__name__}.{hint}"
        ) from error
    if tensor.is_complex() or not tensor.isfinite().all():
        raise UserError(f"`{argument_name}` holds NaN, infinity or complex numbers.")
    return tensor


def _check_overflow(before: Tensor, after: Tensor, argument_name: str) -> Tensor:
    """Only in float16, whose range activations can reach: the check synchronizes the device."""
    if after.dtype == torch.float16 and not after.is_meta and (before.isfinite() & ~after.isfinite()).any():
        raise _build_overflow_error(argument_name, after.dtype)
    return after


def _build_overflow_error(argument_name: str, dtype: torch.dtype) -> UserError:
    return UserError(
        f"`{argument_name}` overflows {str(dtype).removeprefix('torch.')}, whose maximum is "
        f"{torch.finfo(dtype).max:g}. Use a shorter vector, or load the model in a dtype with a larger range."
    )
