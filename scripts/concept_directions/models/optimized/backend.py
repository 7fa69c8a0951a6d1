"""The optimized backend. Where the model fails a shortcut's check, that part runs as in the reference backend."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial

import numpy as np
from torch import Tensor
from transformers import PreTrainedModel

from concept_directions.models.activations import StoreBatch, build_batch_store
from concept_directions.models.backend import GenerationOutput, Intervention
from concept_directions.models.batches import Batch, ProcessBatch
from concept_directions.models.blocks import get_decoder_blocks
from concept_directions.models.encoding import EncodedText, Position
from concept_directions.models.generation import GenerationRequest, generate_in_batches
from concept_directions.models.optimized import capability_checks as checks
from concept_directions.models.optimized.branching import generate_branching
from concept_directions.models.optimized.fusions import fuse_modules
from concept_directions.models.optimized.mixed_precision import SuffixReader
from concept_directions.models.optimized.onednn import mark_decoding
from concept_directions.models.optimized.packing import (
    PackedBatch,
    build_packed_batch,
    get_max_packed_length,
    process_packed_batches,
)
from concept_directions.models.optimized.pair_gradients import compute_pair_gradients, count_pair_nodes
from concept_directions.models.optimized.partial_forward import (
    restrict_feed_forward,
    run_until_block,
    skip_blocks,
)
from concept_directions.models.optimized.shared_suffix import find_suffix_length
from concept_directions.models.reference import ReferenceBackend
from concept_directions.models.replica import replicate_model, run_inference
from concept_directions.models.sequences import Tokens


class OptimizedBackend(ReferenceBackend):
    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__(model)
        fuse_modules(self.model)
        if not self.passes_check(checks.check_fusions):
            self.model = replicate_model(model)
        self._max_packed_length = get_max_packed_length(self.model) * self.passes_check(checks.check_packing)

    def passes_check(self, check: checks.Check) -> bool:
        return checks.run_check(check, self._stock_model, self.model)

    def can_pack(self, sequences: Sequence[Tokens], extra_tokens: int = 0) -> bool:
        return bool(sequences) and max(map(len, sequences)) + extra_tokens <= self._max_packed_length

    @run_inference()
    def read_later_layers(
        self,
        encoded: Sequence[EncodedText],
        position: Position,
        interventions: Sequence[Intervention],
        layer: int,
    ) -> np.ndarray:
        if self.model.dtype.itemsize == 2:  # half precision has its own, more exact way of reading
            return super().read_later_layers(encoded, position, interventions, layer)
        spans, layer_count = (
            np.array([item.get_span(position) for item in encoded]),
            len(get_decoder_blocks(self.model)),
        )
        shape = (
            len(interventions),
            layer_count - layer,
            len(encoded),
            self.config.get_text_config().hidden_size,
        )
        activations = np.empty(shape, np.float32)

        def read_batch(indices: np.ndarray, batch: Batch) -> None:
            with self._share_lower_blocks(batch, layer, len(interventions)):
                for values, intervention in zip(activations, interventions, strict=True):
                    with intervention(self.model):
                        layers = super(OptimizedBackend, self)._read_batch(batch, spans[indices], layer_count)
                    build_batch_store(values, self.model.dtype, int)(indices, layers[layer:])

        self._process_batches([item.tokens for item in encoded], spans[:, 1], read_batch)
        return activations

    def _process_batches(self, sequences: Sequence[Tokens], ends: np.ndarray, process: ProcessBatch) -> None:
        if self.can_pack(sequences):
            process_packed_batches(self.model, _truncate_sequences(sequences, ends), process)
        else:
            super()._process_batches(sequences, ends, process)

    def _build_batch(self, sequences: Sequence[Tokens]) -> Batch:
        return (
            build_packed_batch(self.model, sequences)
            if self.can_pack(sequences)
            else super()._build_batch(sequences)
        )

    def _read_spans(
        self,
        sequences: Sequence[Tokens],
        spans: np.ndarray,
        store: StoreBatch,
        intervention: Intervention,
        layer_count: int,
    ) -> None:
        if (
            self.model.dtype.itemsize > 2
            or not self.can_pack(sequences)
            # A mean covers a text's own tokens, which differ by far more than the rounding error.
            or (np.diff(spans) > 1).any()
            or not self.passes_check(checks.check_suffix_reader)
        ):
            return super()._read_spans(sequences, spans, store, intervention, layer_count)
        return self._read_after_contexts(
            _truncate_sequences(sequences, spans[:, 1]), store, intervention, layer_count
        )

    def _read_batch(self, batch: Batch, spans: np.ndarray, layer_count: int) -> list[Tensor]:
        if (np.diff(spans) > 1).any():
            return super()._read_batch(batch, spans, layer_count)
        slots = np.unique(batch.slots[np.arange(len(spans)), spans[:, 0]])
        with restrict_feed_forward(get_decoder_blocks(self.model)[layer_count - 1], slots):
            return super()._read_batch(batch, spans, layer_count)

    def _read_after_contexts(
        self, sequences: Sequence[Tokens], store: StoreBatch, intervention: Intervention, layer_count: int
    ) -> None:
        length = find_suffix_length(sequences)
        reader = SuffixReader(self.model, length, layer_count)
        # The first token always stays, since a batch cannot hold an empty sequence.
        contexts = [tokens[: max(len(tokens) - length, 1)] for tokens in sequences]

        def read_batch(indices: np.ndarray, batch: PackedBatch) -> None:
            store(indices, reader.read_last_tokens(batch, [sequences[index] for index in indices]))

        with intervention(self.model):
            process_packed_batches(self.model, contexts, read_batch, reserved_tokens=length)

    def _differentiate_pairs(
        self, replica: PreTrainedModel, encoded: Sequence[EncodedText], pairs: np.ndarray
    ) -> np.ndarray:
        sequences = [item.tokens for item in encoded]
        # Where a text is in several pairs, it is cheaper to differentiate each text once.
        if self.can_pack(sequences) and count_pair_nodes(encoded, pairs).sum() < sum(map(len, sequences)):
            return compute_pair_gradients(replica, encoded, pairs)
        return super()._differentiate_pairs(replica, encoded, pairs)

    def _compute_logits(
        self, batch: Batch, slots: Tensor, interventions: Sequence[Intervention], layer: int
    ) -> Iterator[Tensor]:
        with self._share_lower_blocks(batch, layer, len(interventions)):
            yield from super()._compute_logits(batch, slots, interventions, layer)

    def _share_lower_blocks(self, batch: Batch, layer: int, pass_count: int) -> AbstractContextManager:
        """The blocks up to `layer` run now, and are skipped in all passes over `batch` within the context."""
        blocks, output = [], None
        if pass_count > 1 and self.passes_check(checks.check_partial_forward):
            blocks = list(get_decoder_blocks(self.model))[: layer + 1]
            output = run_until_block(blocks[-1], partial(batch.run_forward, self.model.get_decoder()))
        return skip_blocks(blocks, output)

    def _generate_request(
        self, request: GenerationRequest, label: str, intervention: Intervention
    ) -> GenerationOutput:
        if not self.can_pack(request.prompts, request.token_count):
            return super()._generate_request(request, label, intervention)
        can_resume = self.passes_check(checks.check_partial_forward)
        generate_batch = partial(generate_branching, self.model, can_resume=can_resume)
        with intervention(self.model), mark_decoding():
            return generate_in_batches(self.model, request, generate_batch, mix_lengths=True, label=label)


def _truncate_sequences(sequences: Sequence[Tokens], ends: np.ndarray) -> list[Tokens]:
    return [tokens[:end] for tokens, end in zip(sequences, ends.tolist(), strict=True)]
