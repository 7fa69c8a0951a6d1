"""Each shortcut is compared with the model as transformers runs it, once per loaded model, before it is used."""

import logging
from collections.abc import Callable
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from concept_directions.models.batches import Batch, build_padded_batch, find_config_values, get_device
from concept_directions.models.blocks import get_decoder_blocks, hook_block_output, record_block_outputs
from concept_directions.models.optimized.attention import Attention
from concept_directions.models.optimized.kernels import Kernel
from concept_directions.models.optimized.mixed_precision import SuffixReader
from concept_directions.models.optimized.packing import build_packed_batch
from concept_directions.models.optimized.partial_forward import run_until_block, skip_blocks
from concept_directions.models.replica import replicate_model, run_inference

# Takes the optimized replica, sample sequences, and the last block's stock output [sequences, tokens, hidden].
type Check = Callable[[PreTrainedModel, list[list[int]], Tensor], bool]

_log = logging.getLogger(__name__)
_results: WeakKeyDictionary[PreTrainedModel, dict] = WeakKeyDictionary()


@run_inference()
def run_check(check: Check, stock_model: PreTrainedModel, replica: PreTrainedModel) -> bool:
    """The result is cached until the dtype, the device or the hooks change.

    A failure is logged with the docstring of `check`, which states the consequence.
    """
    hook_ids = [[*module._forward_pre_hooks, *module._forward_hooks] for module in stock_model.modules()]
    state, results = (replica.dtype, get_device(replica), hook_ids), _results.setdefault(stock_model, {})
    if check not in results or results[check][0] != state:
        vocabulary_size = replica.config.get_text_config().vocab_size
        sequences = (
            np.random.default_rng(0).integers(vocabulary_size // 4, vocabulary_size // 2, (3, 4)).tolist()
        )
        try:
            stock = replicate_model(stock_model)
            passes = check(replica, sequences, _read_last_block(stock, build_padded_batch(stock, sequences)))
        except Exception:  # each architecture that does not support a shortcut raises its own error
            _log.debug("%s raised an error.", check.__name__, exc_info=True)
            passes = False
        results[check] = state, passes
        if not passes:
            _log.warning("%s does not allow one of our shortcuts: %s", type(replica).__name__, check.__doc__)
    return results[check][1]


def check_fusions(model: PreTrainedModel, sequences: list[list[int]], expected: Tensor) -> bool:
    """its modules run without fused kernels, which is slower."""
    return is_within_rounding(model, _read_last_block(model, build_padded_batch(model, sequences)), expected)


def check_packing(model: PreTrainedModel, sequences: list[list[int]], expected: Tensor) -> bool:
    """texts share no work, which is slower."""
    if find_config_values(model, "attn_temperature_tuning"):
        return False  # Llama 4 scales queries by their index in the row, which only long rows would reveal
    blocks, (text, *others), calls = get_decoder_blocks(model), sequences, []

    def count_call(attention: Attention, query: Tensor, key: Tensor, value: Tensor, kernel: Kernel) -> Tensor:
        calls.append(True)
        # Always torch's kernel, or a large score in another text could change the rounding of this one.
        return attention(query, key, value, replace(kernel, max_score=0))

    def read_after(other: list[int]) -> Tensor:
        batch = build_packed_batch(model, [text[:1] + other * 3, text]).wrap_attention(count_call)
        # Steered generation repeats the row part of the way up, so the model must support that too.
        with hook_block_output(blocks[0], lambda hidden: hidden.repeat(2, 1, 1)):
            return _read_last_block(model, batch)[-1, 1 : len(text)]

    first, second = map(read_after, others)
    return (
        len(calls) == len(others) * len(blocks)
        and is_within_rounding(model, first, expected[0, 1:])
        and bool((first - second).norm() <= 1e-5 * first.norm())
    )


def check_partial_forward(model: PreTrainedModel, sequences: list[list[int]], expected: Tensor) -> bool:
    """its lower blocks run again for each intervention, which is slower."""
    batch, blocks = (
        build_padded_batch(model, sequences, use_cache=False),
        list(get_decoder_blocks(model))[:-1],
    )
    with skip_blocks(blocks, run_until_block(blocks[-1], lambda: batch.run_forward(model.get_decoder()))):
        return is_within_rounding(model, _read_last_block(model, batch), expected)


def check_suffix_reader(model: PreTrainedModel, sequences: list[list[int]], expected: Tensor) -> bool:
    """its activations are rounded as in a plain pass, which `dtype=float32` avoids."""
    contexts = build_packed_batch(model, [tokens[:-2] for tokens in sequences])
    return is_within_rounding(
        model, SuffixReader(model, 2).read_last_tokens(contexts, sequences)[-1], expected[:, -1]
    )


def _read_last_block(model: PreTrainedModel, batch: Batch) -> Tensor:
    with record_block_outputs(model, lambda hidden: hidden) as outputs:
        batch.run_forward(model.get_decoder())
    return outputs[-1].flatten(0, 1)[batch.slots].float()


def is_within_rounding(model: PreTrainedModel, actual: Tensor, expected: Tensor) -> bool:
    """Token by token, since the first token's norm can exceed all the others together."""
    tolerance = max(1e-4, 12 * torch.finfo(model.dtype).eps)
    errors = (actual.float() - expected).norm(dim=-1) / expected.norm(dim=-1)
    return bool(errors.mean() <= tolerance)
