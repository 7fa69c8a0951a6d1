"""`fit_directions`, against steering-vectors and repeng; Gradient and scrubbing, against plain hooks."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from itertools import batched
from typing import Any

import numpy as np

from benchmarks import baselines
from benchmarks.config import BenchmarkConfig
from benchmarks.timing import (
    Comparison,
    Measurement,
    measure_in_subprocess,
    time_at_best_batch_size,
    time_call,
)
from concept_directions.directions.erasers import Eraser
from concept_directions.directions.gram import Gram
from concept_directions.directions.leace import build_oblique_eraser
from concept_directions.directions.standardized import normalize_vectors

PAIR_COUNT, GRADIENT_PAIR_COUNT, SCRUBBED_PAIR_COUNT = 200, 64, 64
BATCH_SIZES, TRIAL_PAIR_COUNT = (4, 8, 16, 32), 16
type Pairs = list[tuple[str, str]]


def compare_fitting(config: BenchmarkConfig) -> Iterator[Comparison]:
    pairs = _sample_pairs(config, PAIR_COUNT)
    ours = measure_in_subprocess(_measure_our_fit, config, pairs)
    stage = f"`fit_directions` with ClassMeans, {len(pairs)} pairs"
    baseline = measure_in_subprocess(_measure_library_fit, config, "steering-vectors", pairs)
    cosine = np.vecdot(normalize_vectors(ours.output), normalize_vectors(baseline.output)).min()
    yield Comparison(
        stage, "steering-vectors", ours, baseline, (f"cosine at least {cosine:.4f}", cosine > 0.95)
    )
    baseline = measure_in_subprocess(_measure_library_fit, config, "repeng", pairs)
    yield Comparison(stage, "repeng", ours, baseline, ("not compared, since it uses PCA", True))


def compare_hooks(config: BenchmarkConfig) -> Iterator[Comparison]:
    for stage, measure, count in (
        ("Gradient", _measure_gradients, GRADIENT_PAIR_COUNT),
        ("Fitting the erasers of scrubbing", _measure_scrubbing, SCRUBBED_PAIR_COUNT),
    ):
        texts = [text for pair in _sample_pairs(config, count) for text in pair]
        ours, baseline = (measure_in_subprocess(measure, config, texts, is_ours) for is_ours in (True, False))
        cosine = np.median(np.vecdot(normalize_vectors(ours.output), normalize_vectors(baseline.output)))
        agreement = f"median cosine {cosine:.4f}", cosine > 0.95
        yield Comparison(f"{stage}, {len(texts) // 2} pairs", "plain hooks", ours, baseline, agreement)


def _sample_pairs(config: BenchmarkConfig, count: int) -> Pairs:
    pairs = config.load_pairs().sample(frac=1, random_state=0).head(count)
    return list(zip(pairs["positive"], pairs["negative"], strict=True))


def _measure_our_fit(config: BenchmarkConfig, pairs: Pairs) -> Measurement:
    from concept_directions import fit_directions

    fit = partial(fit_directions, *config.load_model(), methods=["ClassMeans"], use_all_pairs=True)
    measurement = time_call(fit, pairs)
    measurement.output = np.array(
        [direction.write for direction in measurement.output["ClassMeans"].values()]
    )
    return measurement


def _measure_library_fit(config: BenchmarkConfig, name: str, pairs: Pairs) -> Measurement:
    vars(np)["float_"] = np.float64  # repeng predates NumPy 2
    from repeng import ControlVector, DatasetEntry
    from steering_vectors import train_steering_vector

    model, tokenizer = config.load_model()

    def fit_pairs(pairs: Pairs, batch_size: int) -> Any:
        if name == "repeng":
            entries = [DatasetEntry(*pair) for pair in pairs]
            return ControlVector.train(model, tokenizer, entries, batch_size=batch_size).directions
        vectors = train_steering_vector(model, tokenizer, pairs, batch_size=batch_size).layer_activations
        return np.array([vector.float().cpu().numpy() for vector in vectors.values()])

    def run_trial(batch_size: int) -> int:
        fit_pairs(pairs[:TRIAL_PAIR_COUNT], batch_size)
        return TRIAL_PAIR_COUNT

    return time_at_best_batch_size(run_trial, partial(fit_pairs, pairs), BATCH_SIZES)


def _measure_gradients(config: BenchmarkConfig, texts: list[str], is_ours: bool) -> Measurement:
    from concept_directions.models.encoding import Encoder
    from concept_directions.models.factory import create_backend

    model, tokenizer = config.load_model()
    encoded = Encoder(tokenizer).encode_texts(texts)
    if is_ours:
        return time_call(
            lambda: create_backend(model).compute_gradients(encoded, np.arange(len(texts)).reshape(-1, 2))
        )
    sequences = [item.tokens for item in encoded]

    def compute_gradients(batch_size: int, count: int | None = None) -> np.ndarray:
        batches = batched(sequences[:count], batch_size)
        gradients = np.concatenate(
            [baselines.compute_gradients(model, tokenizer, rows) for rows in batches], 1
        )
        return gradients[:, ::2] - gradients[:, 1::2]

    return time_at_best_batch_size(
        lambda size: compute_gradients(size, 2 * TRIAL_PAIR_COUNT).shape[1], compute_gradients, BATCH_SIZES
    )


def _measure_scrubbing(config: BenchmarkConfig, texts: list[str], is_ours: bool) -> Measurement:
    """Both fit and apply all erasers in one pass, with the same arithmetic. The output is their read vectors."""
    import torch

    from concept_directions.models.blocks import get_decoder_blocks
    from concept_directions.models.encoding import Encoder
    from concept_directions.models.factory import create_backend

    model, tokenizer = config.load_model()
    encoded, blocks = (
        Encoder(tokenizer, config.dataset["template"]).encode_texts(texts),
        get_decoder_blocks(model),
    )
    layers, erasers = range(len(blocks) // 3, len(blocks)), list[Eraser]()

    def fit_eraser(_layer: int, tokens: np.ndarray, last_tokens: np.ndarray) -> Eraser:
        difference = (last_tokens[::2] - last_tokens[1::2]).mean(axis=0, keepdims=True)
        solution = Gram(tokens - tokens.mean(axis=0)).solve(len(tokens), difference)
        erasers.append(build_oblique_eraser(difference, solution, tokens.mean(axis=0)))
        return erasers[-1]

    @torch.inference_mode()
    def scrub_with_hooks() -> None:
        batch = baselines.pad_on_right(model, tokenizer, [item.tokens for item in encoded])
        mask, last = batch["attention_mask"].bool(), batch["attention_mask"].sum(1) - 1

        def scrub_output(_block: Any, _inputs: Any, hidden: Any) -> None:
            rows = hidden[:, 1:][mask[:, 1:]], hidden[torch.arange(len(last)), last]
            eraser = fit_eraser(0, *(values.float().cpu().numpy() for values in rows))
            read, write, offset = (
                torch.tensor(np.array(values, np.float32, ndmin=2), device=hidden.device)
                for values in (eraser.read, eraser.write, eraser.offset)
            )
            hidden[:, 1:] -= (hidden[:, 1:].float() @ read.T - offset) @ write

        with ExitStack() as hooks:
            for layer in layers:
                hooks.enter_context(blocks[layer].register_forward_hook(scrub_output))
            model.base_model(**batch, use_cache=False)

    measurement = time_call(
        (lambda: create_backend(model).scrub_layers(encoded, "last", layers, fit_eraser))
        if is_ours
        else scrub_with_hooks
    )
    measurement.output = np.array([np.ravel(eraser.read) for eraser in erasers])
    return measurement
