"""The gradient of a text's log-likelihood with respect to a steering vector, in every layer at once."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from concept_directions.models.batches import (
    Batch,
    compute_token_budget,
    copy_to_device,
    process_padded_batches,
)
from concept_directions.models.blocks import get_decoder_blocks, hook_block_output
from concept_directions.models.encoding import EncodedText
from concept_directions.models.logits import compute_logits, list_scored_tokens
from concept_directions.progress import show_progress

_MEMORY_FACTOR = 4  # a backward pass keeps the intermediate values of all blocks


def compute_gradient_budget(model: PreTrainedModel) -> int:
    return max(1, compute_token_budget(model) // _MEMORY_FACTOR)


def compute_text_gradients(replica: PreTrainedModel, encoded: Sequence[EncodedText]) -> np.ndarray:
    """Float32 [layers, texts, hidden]."""
    gradients = allocate_gradients(replica, len(encoded))

    def process_batch(indices: np.ndarray, batch: Batch) -> None:
        texts = [encoded[index] for index in indices]
        gradients[:, indices] = differentiate_batch(replica, batch, texts, [1])
        bar.update(len(indices))

    with show_progress("Gradients", total=len(encoded)) as bar:
        sequences = [item.tokens for item in encoded]
        process_padded_batches(replica, sequences, compute_gradient_budget(replica), process_batch)
    return gradients


def allocate_gradients(model: PreTrainedModel, count: int) -> np.ndarray:
    return np.zeros(
        (len(get_decoder_blocks(model)), count, model.config.get_text_config().hidden_size), np.float32
    )


def differentiate_batch(
    replica: PreTrainedModel, batch: Batch, encoded: Sequence[EncodedText], signs: Sequence[int]
) -> np.ndarray:
    """[layers, groups, hidden]. Each group of `len(signs)` texts has one vector, and shares no slot with another.

    Its log-likelihoods are summed with `signs`. The weights of the model receive no gradient.
    """
    gradients = allocate_gradients(replica, len(encoded) // len(signs))
    rows, *slots_and_targets = list_scored_tokens(batch, encoded)
    predictions, inverse = np.unique(slots_and_targets, axis=1, return_inverse=True)
    weights = np.bincount(inverse, np.take(signs, rows, mode="wrap"))
    if not weights.any():
        return gradients
    slots, targets = (copy_to_device(replica, values[weights != 0]) for values in predictions)
    groups = np.zeros(batch.inputs["input_ids"].numel(), np.int64)
    for row, item in enumerate(encoded):
        groups[batch.slots[row, : len(item.tokens)]] = row // len(signs)
    vectors, get_groups = torch.tensor(gradients, requires_grad=True), cache(torch.from_numpy(groups).to)

    def add_vectors(layer_vectors: Tensor, hidden: Tensor) -> Tensor:
        added = layer_vectors.to(hidden.device).index_select(0, get_groups(hidden.device))
        return hidden + added.view(hidden.shape).to(hidden.dtype)

    with ExitStack() as hooks:
        for block, layer_vectors in zip(get_decoder_blocks(replica), vectors, strict=True):
            hooks.enter_context(hook_block_output(block, partial(add_vectors, layer_vectors), first=True))
        logits = compute_logits(replica, slots, partial(batch.run_forward, replica))
    losses = torch.nn.functional.cross_entropy(logits.float(), targets.to(logits.device), reduction="none")
    return torch.autograd.grad(losses, vectors, torch.from_numpy(-weights[weights != 0]).to(losses))[
        0
    ].numpy()
