"""Steered generation, against a hook with `generate`; perplexity and judging, against padded batches."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit

from benchmarks import baselines
from benchmarks.agreement import compare_tokens
from benchmarks.baselines import Continuation
from benchmarks.config import RANDOM_MODELS, BenchmarkConfig
from benchmarks.timing import (
    Comparison,
    Measurement,
    measure_in_subprocess,
    run_in_subprocess,
    time_at_best_batch_size,
    time_call,
)

TOKEN_COUNT, VARIANT_COUNT, STRENGTH = 40, 16, 0.15


def compare_row_vectors(config: BenchmarkConfig) -> Iterator[Comparison]:
    """256 prompts and 128 tokens, with a different vector in each row."""
    prompts = config.sample_prompts(256)
    layer, vectors = run_in_subprocess(_draw_layer_vectors, config, prompts[0], (1, len(prompts)))
    yield (comparison := _compare_generation(config, prompts, layer, vectors, 128, call_count=2))
    yield replace(comparison, stage="The same, in a second call", ours=comparison.ours.output[2])


def compare_steering(config: BenchmarkConfig) -> Iterator[Comparison]:
    """One layer of a study: eight directions with both signs."""
    prompts = config.sample_prompts(config.scale_count(32))
    layer, directions = run_in_subprocess(_draw_layer_vectors, config, prompts[0], (VARIANT_COUNT // 2, 1))
    vectors = np.concatenate([directions, -directions]).repeat(len(prompts), axis=1)
    yield (comparison := _compare_generation(config, prompts, layer, vectors, TOKEN_COUNT))

    def measure_both(measure: Callable[..., Measurement]) -> list[Measurement]:
        continuations = comparison.ours.output[0]
        return [measure_in_subprocess(measure, config, continuations, is_ours) for is_ours in (True, False)]

    ours, baseline = measure_both(_measure_likelihoods)
    error = abs(ours.output.sum() / baseline.output.sum() - 1)
    agreement = f"log-likelihoods within {error:.1e}", error < 0.01
    yield Comparison("Perplexity of those texts", "padded batches", ours, baseline, agreement)
    if config.model not in RANDOM_MODELS:
        ours, baseline = measure_both(_measure_judging)
        error = np.abs(ours.output - baseline.output).mean()
        agreement = f"probabilities within {error:.1e}", error < 0.01
        yield Comparison("Judging those texts", "padded batches", ours, baseline, agreement)


def draw_vectors(activation: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Random vectors [*shape, hidden], whose norm is `STRENGTH` times that of `activation`."""
    vectors = np.random.default_rng(0).normal(size=(*shape, len(activation))).astype(np.float32)
    norm = round(activation.norm().item())
    return vectors * (STRENGTH * norm / np.linalg.norm(vectors, axis=-1, keepdims=True))


def _draw_layer_vectors(
    config: BenchmarkConfig, prompt: str, shape: tuple[int, int]
) -> tuple[int, np.ndarray]:
    from concept_directions import read_activations

    model, tokenizer = config.load_model()
    layer = model.config.num_hidden_layers * 2 // 3
    return layer, draw_vectors(read_activations(model, tokenizer, [prompt])[layer, 0], shape)


def _compare_generation(
    config: BenchmarkConfig,
    prompts: list[str],
    layer: int,
    vectors: np.ndarray,
    token_count: int,
    call_count: int = 1,
) -> Comparison:
    arguments = config, prompts, layer, vectors, token_count
    ours = measure_in_subprocess(_measure_our_generation, *arguments, call_count)
    baseline = measure_in_subprocess(_measure_baseline_generation, *arguments)
    continuations, is_float32, _ = ours.output
    agreement = compare_tokens([tokens for _, tokens in continuations], baseline.output, is_float32)
    stage = f"Steered generation, {len(continuations)} × {token_count} tokens"
    return Comparison(stage, "a hook with generate", ours, baseline, agreement)


def _measure_our_generation(
    config: BenchmarkConfig,
    prompts: list[str],
    layer: int,
    vectors: np.ndarray,
    token_count: int,
    call_count: int,
) -> Measurement:
    """Of the first call. The output is its continuations, whether they are float32, and the last call."""
    from concept_directions.models.backend import Steering
    from concept_directions.models.factory import create_backend

    (model, tokenizer), steering = config.load_model(), Steering([layer] * len(vectors), vectors)
    sequences = tokenizer(prompts)["input_ids"]
    calls = [
        time_call(lambda: create_backend(model).generate_tokens(sequences, token_count, steering).tokens)
        for _ in range(call_count)
    ]
    for call in calls:
        call.output = [tokens for variant in call.output for tokens in variant]
        call.note = f"{sum(map(len, call.output)) / call.seconds:,.0f} tokens/s"
    continuations = list(zip(sequences * len(vectors), calls[0].output, strict=True))
    return replace(calls[0], output=(continuations, model.dtype.itemsize == 4, calls[-1]))


def _measure_baseline_generation(
    config: BenchmarkConfig, prompts: list[str], layer: int, vectors: np.ndarray, token_count: int
) -> Measurement:
    (model, tokenizer), rows, row_vectors = (
        config.load_model(),
        prompts * len(vectors),
        np.concatenate(vectors),
    )

    def generate_rows(batch_size: int, row_count: int | None = None) -> list[list[int]]:
        return baselines.generate_with_hook(
            model, tokenizer, rows[:row_count], layer, row_vectors[:row_count], token_count, batch_size
        )

    batch_sizes = [size for size in (32, 64, 128, 256, 512) if size <= max(len(rows), 32)]
    return time_at_best_batch_size(lambda size: len(generate_rows(size, size)), generate_rows, batch_sizes)


def _measure_likelihoods(
    config: BenchmarkConfig, continuations: list[Continuation], is_ours: bool
) -> Measurement:
    from concept_directions.models.backend import append_continuations
    from concept_directions.models.factory import create_backend

    model, tokenizer = config.load_model()
    if not is_ours:
        return _measure_padded_batches(
            partial(baselines.compute_log_likelihoods, model, tokenizer), continuations
        )
    prompts, generated = zip(*continuations, strict=True)
    encoded = append_continuations(prompts, [generated])
    return time_call(lambda: create_backend(model).score_likelihoods(encoded)[0].total)


def _measure_judging(
    config: BenchmarkConfig, continuations: list[Continuation], is_ours: bool
) -> Measurement:
    from concept_directions.models.classifiers import TextModel

    sequences = [prompt + tokens for prompt, tokens in continuations]
    texts = config.load_model()[1].batch_decode(sequences, skip_special_tokens=True)
    model, tokenizer = config.load_judge()
    if not is_ours:
        return _measure_padded_batches(partial(baselines.judge_texts, model, tokenizer), texts)
    return time_call(lambda: expit(TextModel(model, tokenizer).compute_log_odds(texts, "positive")))


def _measure_padded_batches(score: Callable[[list, int], np.ndarray], items: list) -> Measurement:
    return time_at_best_batch_size(
        lambda size: len(score(items[:64], size)), partial(score, items), (4, 8, 16, 32, 64)
    )
