"""Generate one batch under all its steering vectors, and compute what its texts have in common once."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from concept_directions.models.batches import copy_to_device, get_device
from concept_directions.models.blocks import get_decoder_blocks, hook_block_output
from concept_directions.models.decoding import build_sampler
from concept_directions.models.generation import GenerationRequest
from concept_directions.models.logits import compute_logits, gather_log_probabilities
from concept_directions.models.optimized.attention import KeysAndValues, TreeAttention, use_attention
from concept_directions.models.optimized.kernels import Kernel
from concept_directions.models.optimized.kv_cache import KVCache
from concept_directions.models.optimized.lineage import Lineage
from concept_directions.models.optimized.packing import build_tree_inputs
from concept_directions.models.optimized.partial_forward import run_until_block, skip_blocks
from concept_directions.models.optimized.prefix_tree import PrefixTree
from concept_directions.models.sequences import get_lengths

_STEPS_PER_END_CHECK = 16


def generate_branching(
    model: PreTrainedModel, request: GenerationRequest, *, can_resume: bool
) -> tuple[Tensor, Tensor]:
    """Tokens, and their unsteered log-probabilities if `request.scored`, each [rows, token_count]."""
    decoder, sample = _Decoder(model, request, can_resume), build_sampler(model)
    draws = None if request.draws is None else copy_to_device(model, request.draws)
    end_tokens = copy_to_device(model, np.array(request.end_tokens, np.int64))
    tokens = decoder.sequences[:, -request.token_count :]
    scores = torch.zeros_like(tokens, dtype=torch.float32)
    logits = decoder.run_prompts()
    for step in range(request.token_count):
        texts, count = decoder.texts, len(decoder.texts)
        if draws is None:
            chosen = sample(logits[:count], None, None)
        else:
            history = decoder.sequences[texts, : step - request.token_count]
            chosen = sample(logits[:count], draws[texts % len(draws), step], history)
        tokens[texts, step] = chosen.to(tokens.device)
        if request.scored:
            scores[texts, step] = gather_log_probabilities(logits[count:], decoder.history, chosen)
        if step + 1 == request.token_count:
            break
        if _has_dynamic_rows(model):
            kept = np.flatnonzero(~np.isin(chosen.numpy(), request.end_tokens))
            if not len(kept):
                break
            decoder.regroup_rows(kept, chosen.numpy())
        elif step == 0:
            decoder.regroup_rows(np.arange(count), np.arange(count))
        elif step % _STEPS_PER_END_CHECK == 0 and torch.isin(tokens[:, :step], end_tokens).any(1).all():
            break
        logits = decoder.run_step(step)
    return tokens.contiguous(), scores


def _has_dynamic_rows(model: PreTrainedModel) -> bool:
    """Reading the tokens would stall a GPU, so there every text keeps its own row until the batch ends."""
    return get_device(model).type == "cpu"


@dataclass
class _Segment:
    """The blocks between two steered layers. `regroup_rows` fills its tensors, with one entry per cache row."""

    cache: KVCache
    cache_rows: np.ndarray  # for each row of the lineage
    texts: Tensor = field(init=False)
    positions: Tensor = field(init=False)
    sources: Tensor = field(init=False)  # cache rows of the previous segment
    vectors: dict[int, Tensor] = field(
        init=False
    )  # by layer, the index of the vector that is added to each row
    outputs: Tensor = field(init=False)  # the cache rows in the lineage's order


class _Decoder:
    """Logits have one row per unfinished text, followed by one per history if the request is scored."""

    def __init__(self, model: PreTrainedModel, request: GenerationRequest, can_resume: bool) -> None:
        self._model, self._request, self._blocks = model, request, list(get_decoder_blocks(model))
        self._lengths = get_lengths(request.prompts)
        self._steered_layers = np.unique(request.layers).tolist()
        # Each segment but the last ends with one of these blocks.
        self._boundaries = self._steered_layers if can_resume else []
        self._layers = request.layers.repeat(len(request.prompts))
        vectors = torch.from_numpy(request.vectors).flatten(0, 1)
        self._get_vectors = cache(torch.cat([vectors, torch.zeros_like(vectors[:1])]).to)  # index -1 is zero
        texts, first_segment = (
            np.arange(len(vectors)),
            np.searchsorted(self._boundaries, self._layers, "right"),
        )
        self._set_lineage(Lineage(texts, texts % len(request.prompts), first_segment, request.scored))
        self._segments: list[_Segment] = []
        # Each prompt is left-padded with its first token, and followed by space for the generated tokens.
        prompts = [
            np.pad(np.pad(tokens, (self._lengths.max() - len(tokens), 0), "edge"), (0, request.token_count))
            for tokens in request.prompts
        ]
        self.sequences = copy_to_device(model, np.tile(prompts, (len(request.layers), 1)))

    def run_prompts(self) -> Tensor:
        """The prompts run as one unsteered row, to which each steered layer adds its variants."""
        model, request, lengths, lineage = self._model, self._request, self._lengths, self._lineage
        tree = PrefixTree.from_sequences(request.prompts, share=not request.vectors.any())
        attention, states = TreeAttention(tree), list[KeysAndValues]()

        def record_states(query: Tensor, key: Tensor, value: Tensor, kernel: Kernel) -> Tensor:
            states.append((key, value))
            return attention(query, key, value, kernel)

        def add_variants(layer: int, hidden: Tensor) -> Tensor:
            start, end = (1 + np.searchsorted(request.layers, [layer, layer + 1])).tolist()
            count = end if self._boundaries else 1 + len(request.layers)
            hidden = torch.cat([hidden, hidden[:1].expand(count - len(hidden), -1, -1)])
            vectors = torch.from_numpy(request.vectors[start - 1 : end - 1]).to(hidden)
            hidden[start:end] += vectors[:, tree.owner[attention.nodes]]
            return hidden

        # The histories are last in the lineage, and first in this pass.
        pass_rows = np.roll(np.arange(len(lineage.texts) + len(lengths)), -len(lengths))
        variants, prompts = np.divmod(pass_rows[lineage.list_rows(len(self._boundaries))], len(lengths))
        slots = copy_to_device(
            model, variants * len(attention.nodes) + tree.paths[prompts, lengths[prompts] - 1]
        )
        with use_attention(model, record_states), ExitStack() as hooks:
            for layer in {0, *self._steered_layers}:
                hooks.enter_context(
                    hook_block_output(self._blocks[layer], partial(add_variants, layer), first=True)
                )
            logits = compute_logits(model, slots, partial(model, **build_tree_inputs(model, tree, attention)))
        token_count = 1 if _has_dynamic_rows(model) else request.token_count
        for index, (start, end) in enumerate(pairwise([-1, *self._boundaries, len(self._blocks)])):
            rows, cache_rows = lineage.list_rows(index), np.empty_like(pass_rows)
            cache_rows[rows] = np.arange(len(rows))
            max_row_count = len(lineage.texts) + request.scored * int(np.sum(lineage.first_segment <= index))
            kv_cache = KVCache(
                states[start + 1 : end + 1], tree, lengths, pass_rows[rows], max_row_count, token_count
            )
            self._segments.append(_Segment(kv_cache, cache_rows))
        return logits

    def regroup_rows(self, kept: np.ndarray, tokens: np.ndarray) -> None:
        """Continue with the `kept` texts, and separate those whose latest `tokens` differ."""
        lineage, parents = self._lineage.append_tokens(kept, tokens)
        self._set_lineage(lineage)
        to_device = partial(copy_to_device, self._model)
        for index, segment in enumerate(self._segments):
            rows, cache_rows = lineage.list_rows(index), np.empty_like(parents)
            cache_rows[rows] = segment.cache.branch_rows(segment.cache_rows[parents[rows]])
            segment.cache_rows, segment.outputs = cache_rows, to_device(cache_rows[rows])
            rows = np.resize(rows[np.argsort(cache_rows[rows])], segment.cache.row_count)
            texts = lineage.find_texts(rows)
            segment.texts, segment.positions = (
                to_device(texts),
                to_device(self._lengths[texts % len(self._lengths)]),
            )
            if index:
                segment.sources = to_device(
                    self._segments[index - 1].cache_rows[lineage.find_sources(rows, index)]
                )
            segment.vectors = {
                layer: to_device(np.where((rows < len(kept)) & (self._layers[texts] == layer), texts, -1))
                for layer in (self._boundaries[:index][-1:] if self._boundaries else self._steered_layers)
            }

    def run_step(self, step: int) -> Tensor:
        """Feed each text's generated token number `step`."""
        tokens, output = self.sequences[:, step - self._request.token_count], None
        for index, segment in enumerate(self._segments):
            segment.cache.reserve_tokens(step + 1)
            run_forward = partial(
                self._model,
                input_ids=tokens[segment.texts][None],
                position_ids=segment.positions[None] + step,
                use_cache=False,
            )
            with use_attention(self._model, segment.cache.build_attention(step)), ExitStack() as stack:
                if index:
                    stack.enter_context(skip_blocks(self._blocks[: self._boundaries[index - 1] + 1], output))
                for layer, vectors in segment.vectors.items():
                    change = partial(self._add_vectors, segment.sources if index else None, vectors)
                    stack.enter_context(hook_block_output(self._blocks[layer], change, first=True))
                if index < len(self._boundaries):
                    output = run_until_block(self._blocks[self._boundaries[index]], run_forward)
                else:
                    logits = compute_logits(self._model, segment.outputs, run_forward)
        return logits

    def _add_vectors(self, sources: Tensor | None, vectors: Tensor, hidden: Tensor) -> Tensor:
        if sources is not None:
            hidden = hidden[:, sources.to(hidden.device)]
        return hidden + self._get_vectors(hidden.device, hidden.dtype)[vectors.to(hidden.device)]

    def _set_lineage(self, lineage: Lineage) -> None:
        self._lineage = lineage
        self.texts, self.history = (
            copy_to_device(self._model, rows) for rows in (lineage.texts, lineage.history)
        )
