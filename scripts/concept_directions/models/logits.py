"""Logits and log-probabilities at selected positions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from concept_directions.models.batches import Batch
from concept_directions.models.encoding import EncodedText


def compute_logits(model: PreTrainedModel, slots: Tensor, run_forward: Callable[[], Any]) -> Tensor:
    """The logits [slots, vocabulary] of `run_forward`, a pass of the whole model. The head runs only on `slots`."""
    head_calls = []

    def select_slots(states: Tensor) -> Tensor:
        return states.flatten(0, 1)[slots.to(states.device)]

    def reduce_input(_head: torch.nn.Module, inputs: tuple) -> tuple:
        head_calls.append(True)
        return select_slots(inputs[0])[None], *inputs[1:]

    with model.get_output_embeddings().register_forward_pre_hook(reduce_input):
        logits = run_forward().logits
    return logits[0] if head_calls else select_slots(logits)  # some models use the head's weights directly


def gather_log_probabilities(
    logits: Tensor, rows: Tensor | np.ndarray, tokens: Tensor | np.ndarray
) -> Tensor:
    """The log-probability of each of `tokens`, under its row of `logits` [rows, vocabulary]."""
    # On a CPU, a few rows at a time keep the float32 copy in the cache.
    normalisers = [
        part.amax(-1).float() - part.log_softmax(-1, dtype=torch.float32).amax(-1)
        for part in logits.split(8 if logits.is_cpu else 2048)
    ]
    return logits[rows, tokens].float() - torch.cat(normalisers)[rows]


def list_scored_tokens(batch: Batch, encoded: Sequence[EncodedText]) -> np.ndarray:
    """[3, tokens]: the index in `encoded` of each scored token, the slot that predicts it, and the token."""
    entries = [
        (row, batch.slots[row, position - 1], item.tokens[position])
        for row, item in enumerate(encoded)
        for position in item.scored_positions
    ]
    return np.array(entries, np.int64).reshape(-1, 3).T.copy()


def compute_divergences(reference: Tensor, logits: Tensor) -> Tensor:
    """KL(reference ‖ softmax(logits)) of each row. `reference` holds log-probabilities."""
    part_size = 8 if logits.is_cpu else 2048
    return torch.cat(
        [
            (expected.exp() * (expected - part.log_softmax(-1, dtype=torch.float32))).nansum(-1)
            for expected, part in zip(reference.split(part_size), logits.split(part_size), strict=True)
        ]
    )
