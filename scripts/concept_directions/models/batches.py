"""Batches of token sequences, sized to fit in memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from concept_directions.errors import UserError
from concept_directions.models.sequences import Tokens, get_lengths, pad_sequences

# Enough rows for full-speed matrix products. On a CPU they also stay in its cache.
_CPU_TOKEN_COUNT, _MAX_GPU_TOKEN_COUNT = 2048, 16_384


@dataclass(frozen=True)
class Batch:
    """Token j of sequence i is at `slots[i, j]` of the model's output, flattened over rows and positions."""

    inputs: dict[str, Any]
    slots: np.ndarray

    def run_forward(self, module: Callable[..., Any]) -> Any:
        """`module` is the whole model, or its decoder without the output head."""
        return module(**self.inputs)


# Takes the indices of a batch's sequences, in the order of its `slots`.
type ProcessBatch = Callable[[np.ndarray, Batch], None]


def build_padded_batch(
    model: PreTrainedModel, sequences: Sequence[Tokens], *, use_cache: bool = True
) -> Batch:
    """One row per sequence. A causal model cannot see padding on the right, so there is no mask.

    `use_cache` is on by default because some layers read other layers' keys from the cache.
    """
    tokens, _ = pad_sequences(sequences)
    slots = np.arange(tokens.size).reshape(tokens.shape)
    return Batch({"input_ids": copy_to_device(model, tokens), "use_cache": use_cache}, slots)


def get_device(model: PreTrainedModel) -> torch.device:
    """The device for inputs. `model.device` is `meta` if accelerate has offloaded the embedding."""
    return next((weight.device for weight in model.parameters() if not weight.is_meta), torch.device("cpu"))


def copy_to_device(model: PreTrainedModel, array: np.ndarray) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(array)).to(get_device(model))


def find_config_values(model: PreTrainedModel, *names: str) -> list[int]:
    """The positive integers under these keys, at any depth of the decoder's configuration."""

    def search_mapping(mapping: dict[str, Any]) -> Iterator[int]:
        for key, value in mapping.items():
            if isinstance(value, dict):
                yield from search_mapping(value)
            elif key in names and isinstance(value, int) and value > 0:
                yield value

    return list(search_mapping(model.config.get_text_config().to_dict()))


def get_free_gpu_bytes(model: PreTrainedModel) -> int | None:
    """The least free memory among the GPUs that hold a part of the model, or None if none does."""
    devices = {weight.device for weight in model.parameters() if weight.is_cuda}
    return min(
        (
            torch.cuda.mem_get_info(device)[0]
            + torch.cuda.memory_reserved(device)
            - torch.cuda.memory_allocated(device)
            for device in devices
        ),
        default=None,
    )


def compute_token_budget(model: PreTrainedModel) -> int:
    free_bytes = get_free_gpu_bytes(model)
    if free_bytes is None:
        return _CPU_TOKEN_COUNT
    config = model.config.get_text_config()
    bytes_per_token = 4 * (config.hidden_size * (24 + config.num_hidden_layers) + config.vocab_size)
    return max(1, min(free_bytes // 2 // bytes_per_token, _MAX_GPU_TOKEN_COUNT))


def run_in_batches(
    count: int, budget: int, find_end: Callable[[int, int], int | np.integer], run: Callable[[slice], None]
) -> None:
    """Run `count` items in slices that end at `find_end(start, budget)`. Out of memory, halve `budget` and retry."""
    start = 0
    while start < count:
        end = min(max(int(find_end(start, budget)), start + 1), count)
        try:
            run(slice(start, end))
            start = end
        except (MemoryError, RuntimeError) as error:
            message = str(error).lower()
            if not (
                isinstance(error, MemoryError) or "out of memory" in message or "allocate memory" in message
            ):
                raise
            if end - start == 1:
                raise UserError(
                    "There is too little memory for even one text. Use a smaller model, shorter texts or a "
                    "larger device."
                ) from error
            budget //= 2


def process_padded_batches(
    model: PreTrainedModel, sequences: Sequence[Tokens], token_budget: int, process: ProcessBatch
) -> None:
    """The sequences are sorted by length, and each has a row of its own."""
    lengths = get_lengths(sequences)
    order = np.argsort(-lengths, kind="stable")
    # LongRoPE rescales a whole batch if one sequence exceeds this length, so no batch spans it.
    switches = sorted(find_config_values(model, "original_max_position_embeddings"))
    regimes = np.searchsorted(switches, lengths[order])

    def find_end(start: int, budget: int) -> int:
        return start + min(budget // lengths[order[start]], np.sum(regimes[start:] == regimes[start]))

    def run_slice(part: slice) -> None:
        process(order[part], build_padded_batch(model, [sequences[index] for index in order[part]]))

    run_in_batches(len(sequences), token_budget, find_end, run_slice)
