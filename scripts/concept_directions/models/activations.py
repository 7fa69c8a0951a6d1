"""From the block outputs of batches to one array of activations in host memory."""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor

from concept_directions.errors import UserError
from concept_directions.models.batches import Batch

# Takes the indices of a batch's texts, and each block's output [texts, hidden] for them.
type StoreBatch = Callable[[np.ndarray, list[Tensor]], None]


def build_span_reader(batch: Batch, spans: np.ndarray) -> Callable[[Tensor], Tensor]:
    """A function from a block's output to its mean [texts, hidden] over each text's (start, end) in `spans`."""
    starts, ends = spans.T
    if (ends - starts == 1).all():
        slots = cache(torch.from_numpy(batch.slots[np.arange(len(spans)), starts]).to)
        return lambda hidden: hidden.flatten(0, 1).index_select(0, slots(hidden.device))
    positions = np.arange(batch.slots.shape[1])
    span_slots = batch.slots[(starts[:, None] <= positions) & (positions < ends[:, None])]
    slots, offsets = (
        cache(torch.from_numpy(array).to)
        for array in (span_slots, np.cumsum(ends - starts) - (ends - starts))
    )
    return lambda hidden: torch.nn.functional.embedding_bag(
        slots(hidden.device), hidden.flatten(0, 1).float(), offsets(hidden.device), mode="mean"
    )


def build_batch_store(
    activations: np.ndarray, dtype: torch.dtype, on_progress: Callable[[int], object]
) -> StoreBatch:
    """A function that fills `activations` [layers, texts, hidden]."""

    def store_batch(indices: np.ndarray, layers: list[Tensor]) -> None:
        values = torch.stack([layer.to(layers[-1].device) for layer in layers]).float().cpu()
        is_finite = values.sum((1, 2)).isfinite()
        if not is_finite.all():
            raise UserError(
                f"Layer {int(is_finite.int().argmin())} gave NaN or infinity in {dtype}. "
                "Run the model in bfloat16 or float32 (the `dtype` setting)."
            )
        torch.from_numpy(activations).index_copy_(1, torch.from_numpy(indices), values)
        on_progress(len(indices))

    return store_batch
