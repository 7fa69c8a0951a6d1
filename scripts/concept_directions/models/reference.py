"""The backend in plain transformers: padded batches, forward hooks and `generate`. It runs any causal model."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor
from transformers import PreTrainedModel

from concept_directions.models.activations import StoreBatch, build_batch_store, build_span_reader
from concept_directions.models.backend import (
    FitEraser,
    GenerationOutput,
    Intervention,
    Likelihoods,
    ListInterventions,
    Steering,
    append_continuations,
)
from concept_directions.models.batches import (
    Batch,
    ProcessBatch,
    build_padded_batch,
    compute_token_budget,
    copy_to_device,
    get_device,
    process_padded_batches,
)
from concept_directions.models.blocks import get_decoder_blocks, record_block_outputs
from concept_directions.models.decoding import build_sampler
from concept_directions.models.encoding import EncodedText, Position
from concept_directions.models.generation import GenerationRequest, build_request, generate_in_batches
from concept_directions.models.gradients import compute_text_gradients
from concept_directions.models.identity import identify_model
from concept_directions.models.interventions import steer
from concept_directions.models.logits import (
    compute_divergences,
    compute_logits,
    gather_log_probabilities,
    list_scored_tokens,
)
from concept_directions.models.replica import check_replica, replicate_model, run_inference
from concept_directions.models.scrubbing import scrub_batch
from concept_directions.models.sequences import Tokens, get_lengths
from concept_directions.progress import show_progress


class ReferenceBackend:
    """`Backend` documents the public methods. The optimized backend overrides the private ones."""

    def __init__(self, model: PreTrainedModel) -> None:
        self._stock_model, self.model = model, replicate_model(model)
        self.config = self.model.config
        check_replica(self.model, model)

    def describe_model(self) -> dict[str, Any]:
        device = get_device(self.model)
        name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
        runtime = {
            "device": f"CPU ({torch.backends.cpu.get_cpu_capability()})" if name == "cpu" else name,
            "dtype": str(self.model.dtype).removeprefix("torch."),
            "torch": str(torch.__version__),
            "transformers": transformers.__version__,
        }
        return {"model": asdict(identify_model(self.model)), "runtime": runtime}

    @run_inference()
    def read_activations(
        self,
        encoded: Sequence[EncodedText],
        position: Position,
        intervention: Intervention = nullcontext,
        on_progress: Callable[[int], object] = int,
        layer_count: int | None = None,
    ) -> np.ndarray:
        layer_count = layer_count or len(get_decoder_blocks(self.model))
        shape = layer_count, len(encoded), self.config.get_text_config().hidden_size
        activations = np.empty(shape, np.float32)
        if encoded:
            spans = np.array([item.get_span(position) for item in encoded])
            store = build_batch_store(activations, self.model.dtype, on_progress)
            self._read_spans([item.tokens for item in encoded], spans, store, intervention, layer_count)
        return activations

    def read_later_layers(
        self,
        encoded: Sequence[EncodedText],
        position: Position,
        interventions: Sequence[Intervention],
        layer: int,
    ) -> np.ndarray:
        return np.array([self.read_activations(encoded, position, item)[layer:] for item in interventions])

    @run_inference()
    def project_tokens(
        self, encoded: Sequence[EncodedText], layer: int, vector: np.ndarray
    ) -> list[np.ndarray]:
        projections = [np.zeros(0)] * len(encoded)

        def project_batch(indices: np.ndarray, batch: Batch) -> None:
            with record_block_outputs(self.model, lambda hidden: hidden, layer + 1) as outputs:
                batch.run_forward(self.model.get_decoder())
            values = (
                (outputs[-1].flatten(0, 1).float() @ torch.tensor(vector, device=outputs[-1].device).float())
                .cpu()
                .numpy()
            )
            for slots, index in zip(batch.slots, indices, strict=True):
                projections[index] = values[slots[encoded[index].start : encoded[index].end]].astype(float)

        self._process_batches(
            [item.tokens for item in encoded], np.array([item.end for item in encoded]), project_batch
        )
        return projections

    @run_inference()
    def scrub_layers(
        self, encoded: Sequence[EncodedText], position: Position, layers: Sequence[int], fit_eraser: FitEraser
    ) -> None:
        spans = np.array([item.get_span(position) for item in encoded])
        sequences = [item.tokens for item in encoded]
        scrub_batch(
            self.model, self._build_batch(sequences), get_lengths(sequences), spans, layers, fit_eraser
        )

    @run_inference()
    def score_likelihoods(
        self,
        encoded: Sequence[EncodedText],
        interventions: Sequence[Intervention] = (nullcontext,),
        layer: int = 0,
        *,
        label: str = "Scoring",
    ) -> list[Likelihoods]:
        counts = get_lengths([item.scored_positions for item in encoded])
        totals = np.zeros((len(interventions), len(encoded)))

        def score_batch(indices: np.ndarray, batch: Batch) -> None:
            rows, slots, targets = list_scored_tokens(batch, [encoded[index] for index in indices])
            if len(rows):
                slots, inverse = np.unique(slots, return_inverse=True)
                logits = self._compute_logits(batch, copy_to_device(self.model, slots), interventions, layer)
                for total, values in zip(totals, logits, strict=True):
                    scores = gather_log_probabilities(values, inverse, targets)
                    total[indices] = np.bincount(rows, scores.cpu().numpy(), len(indices))
            bar.update(len(indices))

        with show_progress(label, total=len(encoded)) as bar:
            ends = np.array([max(item.end - 1, 1) for item in encoded])
            self._process_batches([item.tokens for item in encoded], ends, score_batch)
        return [Likelihoods(total, counts) for total in totals]

    @run_inference()
    def measure_divergences(
        self, encoded: Sequence[EncodedText], list_interventions: ListInterventions, layer: int
    ) -> np.ndarray:
        totals = np.zeros((len(list_interventions(np.arange(len(encoded)))), len(encoded)))

        def measure_batch(indices: np.ndarray, batch: Batch) -> None:
            rows, slots, _ = list_scored_tokens(batch, [encoded[index] for index in indices])
            interventions: list[Intervention] = [nullcontext, *list_interventions(indices)]
            passes = self._compute_logits(batch, copy_to_device(self.model, slots), interventions, layer)
            reference = next(passes).log_softmax(-1, dtype=torch.float32)
            for total, logits in zip(totals, passes, strict=True):
                total[indices] = np.bincount(
                    rows, compute_divergences(reference, logits).cpu().numpy(), len(indices)
                )

        # Two sets of logits are held at once.
        budget = max(1, compute_token_budget(self.model) // 2)
        process_padded_batches(self.model, [item.tokens for item in encoded], budget, measure_batch)
        return totals

    @torch.inference_mode(False)
    @torch.enable_grad()
    def compute_gradients(self, encoded: Sequence[EncodedText], pairs: np.ndarray) -> np.ndarray:
        return self._differentiate_pairs(replicate_model(self._stock_model), encoded, pairs)

    @run_inference()
    def generate_tokens(
        self,
        prompts: Sequence[Tokens],
        token_count: int,
        steering: Steering | None = None,
        *,
        seed: int | None = None,
        scored: bool = False,
        stop_tokens: Collection[int] = (),
        label: str = "Generating",
        intervention: Intervention = nullcontext,
    ) -> GenerationOutput:
        request = build_request(self.model, prompts, token_count, steering, seed, scored, stop_tokens)
        return self._generate_request(request, label, intervention)

    def _process_batches(self, sequences: Sequence[Tokens], ends: np.ndarray, process: ProcessBatch) -> None:
        """Call `process` with the indices and the batch of some sequences. It reads no position from `ends` on."""
        process_padded_batches(self.model, sequences, compute_token_budget(self.model), process)

    def _build_batch(self, sequences: Sequence[Tokens]) -> Batch:
        return build_padded_batch(self.model, sequences)

    def _read_spans(
        self,
        sequences: Sequence[Tokens],
        spans: np.ndarray,
        store: StoreBatch,
        intervention: Intervention,
        layer_count: int,
    ) -> None:
        def read_batch(indices: np.ndarray, batch: Batch) -> None:
            store(indices, self._read_batch(batch, spans[indices], layer_count))

        with intervention(self.model):
            self._process_batches(sequences, spans[:, 1], read_batch)

    def _read_batch(self, batch: Batch, spans: np.ndarray, layer_count: int) -> list[Tensor]:
        with record_block_outputs(self.model, build_span_reader(batch, spans), layer_count) as layers:
            batch.run_forward(self.model.get_decoder())
        return layers

    def _differentiate_pairs(
        self, replica: PreTrainedModel, encoded: Sequence[EncodedText], pairs: np.ndarray
    ) -> np.ndarray:
        gradients = compute_text_gradients(replica, encoded)
        return gradients[:, pairs[:, 0]] - gradients[:, pairs[:, 1]]

    def _compute_logits(
        self, batch: Batch, slots: Tensor, interventions: Sequence[Intervention], layer: int
    ) -> Iterator[Tensor]:
        for intervention in interventions:
            with intervention(self.model):
                logits = compute_logits(self.model, slots, partial(batch.run_forward, self.model))
            yield logits

    def _generate_request(
        self, request: GenerationRequest, label: str, intervention: Intervention
    ) -> GenerationOutput:
        # The prompts of a batch have one length, so that no padding reaches a recurrent state.
        with intervention(self.model):
            output = generate_in_batches(
                self.model, request, self._generate_batch, mix_lengths=False, label=label
            )
        if not request.scored:
            return output
        [likelihoods] = self.score_likelihoods(append_continuations(request.prompts, output.tokens))
        return GenerationOutput(output.tokens, likelihoods.total.reshape(len(output.tokens), -1))

    def _generate_batch(self, request: GenerationRequest) -> tuple[Tensor, Tensor]:
        repeats, sample = (len(request.layers), 1), build_sampler(self.model)
        inputs = copy_to_device(self.model, np.tile(request.prompts, repeats))
        draws = None if request.draws is None else copy_to_device(self.model, np.tile(request.draws, repeats))

        def force_token(history: Tensor, logits: Tensor) -> Tensor:
            step = history.shape[1] - inputs.shape[1]
            tokens = sample(logits, None if draws is None else draws[:, step], history)
            return torch.full_like(logits, -torch.inf).scatter(1, tokens[:, None], 0.0)

        with ExitStack() as hooks:
            for layer in np.unique(request.layers).tolist():
                vectors = request.vectors * (request.layers == layer)[:, None, None]
                hooks.enter_context(steer(self.model, layer, vectors.reshape(len(inputs), 1, -1)))
            # `sample` applies the model's sampling settings, so `generate` must not apply them again.
            settings, self.model.generation_config = (
                self.model.generation_config,
                transformers.GenerationConfig(),
            )
            hooks.callback(setattr, self.model, "generation_config", settings)
            tokens = self.model.generate(
                input_ids=inputs,
                attention_mask=torch.ones_like(inputs),
                logits_processor=[force_token],
                max_new_tokens=request.token_count,
                do_sample=False,
                eos_token_id=None,
                pad_token_id=0,
            )[:, inputs.shape[1] :]
        return tokens.contiguous(), torch.zeros(tokens.shape)
