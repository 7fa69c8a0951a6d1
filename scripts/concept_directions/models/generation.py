"""Divide the generation of many prompts under many steering vectors into batches."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from concept_directions.errors import UserError
from concept_directions.models.backend import GenerationOutput, Steering
from concept_directions.models.batches import get_free_gpu_bytes, run_in_batches
from concept_directions.models.blocks import get_decoder_blocks
from concept_directions.models.sequences import Tokens, get_lengths
from concept_directions.progress import show_progress

_CPU_ROW_COUNT, _CPU_CACHE_BYTES, _MAX_GPU_ROW_COUNT = 256, 2**31, 4096


@dataclass(frozen=True)
class GenerationRequest:
    """A row is one variant of one prompt, and its index is variant × prompt count + prompt."""

    prompts: Sequence[Tokens]
    token_count: int
    layers: np.ndarray  # [variants], ascending
    vectors: np.ndarray  # [variants, prompts, hidden]
    draws: np.ndarray | None  # [prompts, token_count], uniform; None is greedy
    end_tokens: list[int]
    scored: bool

    def select_rows(self, variants: slice, prompts: np.ndarray) -> "GenerationRequest":
        return GenerationRequest(
            [self.prompts[index] for index in prompts],
            self.token_count,
            self.layers[variants],
            self.vectors[variants, prompts],
            None if self.draws is None else self.draws[prompts],
            self.end_tokens,
            self.scored,
        )


def build_request(
    model: PreTrainedModel,
    prompts: Sequence[Tokens],
    token_count: int,
    steering: Steering | None,
    seed: int | None,
    scored: bool,
    stop_tokens: Collection[int],
) -> GenerationRequest:
    config, end_tokens = model.config.get_text_config(), model.generation_config.eos_token_id
    steering = steering or Steering(
        [len(get_decoder_blocks(model)) - 1], np.zeros((1, len(prompts), config.hidden_size), np.float32)
    )
    if not np.abs(steering.vectors).max() <= torch.finfo(model.dtype).max:
        raise UserError(
            f"A steering vector is NaN or overflows {model.dtype}. Use a lower strength or another `dtype`."
        )
    # Every variant of a prompt gets the same draws, so that only the steering differs.
    draws = (
        None if seed is None else np.random.default_rng(seed).random((len(prompts), token_count), np.float32)
    )
    end_tokens = [*stop_tokens, *np.ravel([] if end_tokens is None else end_tokens).tolist()]
    return GenerationRequest(
        prompts, token_count, np.array(steering.layers), steering.vectors, draws, end_tokens, scored
    )


def generate_in_batches(
    model: PreTrainedModel,
    request: GenerationRequest,
    generate_batch: Callable[[GenerationRequest], tuple[Tensor, Tensor]],
    *,
    mix_lengths: bool,
    label: str,
) -> GenerationOutput:
    """`generate_batch` returns tokens and their log-probabilities, each [rows, token_count].

    A batch holds all variants of some prompts or, where memory is short, some variants of one prompt.
    """
    variant_count, lengths = len(request.layers), get_lengths(request.prompts)
    order = np.argsort(-lengths, kind="stable")
    row_lengths = lengths[order].repeat(variant_count)
    tokens = np.empty((variant_count, len(lengths), request.token_count), np.int64)
    scores = np.empty(tokens.shape, np.float32)

    def find_end(start: int, budget: int) -> int:
        if start % variant_count or budget < variant_count:
            return min(start + budget, start - start % variant_count + variant_count)
        available = int(np.sum((row_lengths[start:] == row_lengths[start]) | mix_lengths))
        batch_count = -(-available // (budget // variant_count * variant_count))
        return start + -(-available // variant_count // batch_count) * variant_count

    def run_rows(rows: slice) -> None:
        prompts = order[rows.start // variant_count : -(-rows.stop // variant_count)]
        variants = slice(rows.start % variant_count, (rows.stop - 1) % variant_count + 1)
        tokens[variants, prompts], scores[variants, prompts] = (
            part.cpu().view(-1, len(prompts), request.token_count)
            for part in generate_batch(request.select_rows(variants, prompts))
        )
        bar.update(rows.stop - rows.start)

    budget = _compute_row_budget(model, int(lengths.max()) + request.token_count, 1 + request.scored)
    with show_progress(label, total=len(row_lengths)) as bar:
        run_in_batches(len(row_lengths), budget, find_end, run_rows)
    is_end = np.isin(tokens, request.end_tokens)
    is_kept = is_end.cumsum(-1) - is_end == 0
    texts = [
        [row[mask].tolist() for row, mask in zip(*variant, strict=True)]
        for variant in zip(tokens, is_kept, strict=True)
    ]
    return GenerationOutput(texts, np.where(is_kept, scores, 0).sum(-1, dtype=float))


def _compute_row_budget(model: PreTrainedModel, max_length: int, copy_count: int) -> int:
    config = model.config.get_text_config()
    # From the modules, since head counts and head sizes can differ between layers.
    key_width = sum(
        getattr(module, "out_features", 0)
        for name, module in model.named_modules()
        if name.endswith("k_proj")
    )
    token_width = 2 * (key_width or config.hidden_size * config.num_hidden_layers) + 16 * config.hidden_size
    row_bytes = copy_count * (max_length * token_width * model.dtype.itemsize + 16 * config.vocab_size)
    if (free_bytes := get_free_gpu_bytes(model)) is not None:
        return max(1, min(free_bytes // 2 // row_bytes, _MAX_GPU_ROW_COUNT))
    # Each step reads all the weights, so a larger model needs batches that are as large.
    factor = model.dtype.itemsize // 2  # float32 products reach their full rate only at twice the rows
    cache_bytes = max(factor * _CPU_CACHE_BYTES, 2 * model.num_parameters())
    return max(1, min(cache_bytes // row_bytes, factor * _CPU_ROW_COUNT))
