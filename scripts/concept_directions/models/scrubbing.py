"""Apply one eraser in each of several layers of the running model."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from threading import local
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import Cache, PreTrainedModel

from concept_directions.errors import UserError
from concept_directions.models.activations import build_span_reader
from concept_directions.models.backend import FitEraser
from concept_directions.models.batches import Batch
from concept_directions.models.blocks import Transform, get_block, hook_block_output
from concept_directions.models.interventions import LinearEraser, build_erasure, suspend_compilation

_log = logging.getLogger(__name__)


@contextmanager
def apply_erasers(model: PreTrainedModel, erasers: Mapping[int, LinearEraser]) -> Iterator[None]:
    """Apply `erasers[layer]` to each of those layers' outputs, at every position but a text's first.

    The first token's activation is far larger than all others, and changing it would damage the model.
    """
    if not isinstance(erasers, Mapping):
        raise UserError(f"`erasers` must be the result of `load_erasers`, not {type(erasers).__name__}.")
    erasures = [(build_erasure(model, eraser), get_block(model, layer)) for layer, eraser in erasers.items()]
    if not getattr(erasers, "usable", True):
        _log.warning("The study did not recommend these erasers. %s", getattr(erasers, "reason", ""))
    current = local()  # several threads may run the model

    def record_first_tokens(_decoder: nn.Module, inputs: tuple, options: dict[str, Any]) -> None:
        is_first = _find_first_tokens(inputs, options)
        current.is_first = is_first if is_first.any() else None

    def erase_later_tokens(erase: Transform, hidden: Tensor) -> Tensor | None:
        erased = erase(hidden)
        return erased if current.is_first is None else _restore_tokens(current.is_first, hidden, erased)

    with suspend_compilation(), ExitStack() as hooks:
        hooks.enter_context(
            model.get_decoder().register_forward_pre_hook(record_first_tokens, with_kwargs=True)
        )
        for erase, block in erasures:
            hooks.enter_context(hook_block_output(block, partial(erase_later_tokens, erase), first=True))
        yield


def scrub_batch(
    replica: PreTrainedModel,
    batch: Batch,
    lengths: np.ndarray,
    spans: np.ndarray,
    layers: Sequence[int],
    fit_eraser: FitEraser,
) -> None:
    """See `Backend.scrub_layers`. `lengths` and `spans` describe the texts of `batch`."""
    positions, read_spans = np.arange(batch.slots.shape[1]), build_span_reader(batch, spans)
    slots = torch.from_numpy(batch.slots[(positions > 0) & (positions < lengths[:, None])])
    is_first = _find_first_tokens((), batch.inputs)

    def scrub_output(layer: int, hidden: Tensor) -> Tensor:
        tokens = hidden.flatten(0, 1).cpu().float()[slots]
        eraser = fit_eraser(layer, tokens.numpy(), read_spans(hidden).float().cpu().numpy())
        return _restore_tokens(is_first, hidden, build_erasure(replica, eraser)(hidden))

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(
                hook_block_output(get_block(replica, layer), partial(scrub_output, layer), first=True)
            )
        batch.run_forward(replica.get_decoder())


def _restore_tokens(mask: Tensor, original: Tensor, changed: Any) -> Tensor:
    """`changed`, with the hidden states of `original` where `mask` [rows, tokens] is true."""
    return torch.where(mask[..., None].to(original.device), original, changed)


def _find_first_tokens(inputs: tuple, options: dict[str, Any]) -> Tensor:
    """[rows or 1, tokens], from whichever of the decoder's arguments gives the positions."""
    candidates = (*inputs[:1], options.get("input_ids"), options.get("inputs_embeds"))
    token_count = next(value for value in candidates if value is not None).shape[1]
    if (positions := options.get("position_ids")) is not None:
        return (positions[0] if positions.ndim == 3 else positions) == 0
    mask = options.get("attention_mask")
    if isinstance(mask, Tensor) and mask.ndim == 2:
        return (mask.cumsum(-1) == 1)[:, -token_count:]
    caches = [value for value in options.values() if isinstance(value, Cache)]
    has_past = (
        any(cache.get_seq_length() > 0 for cache in caches) or options.get("state") is not None
    )  # RWKV's cache
    return (torch.arange(token_count) == 0)[None] & (not has_past)
