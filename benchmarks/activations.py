"""Activations, against steering-vectors, repeng and transformers with sorted batches."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from benchmarks import baselines
from benchmarks.agreement import compare_vectors
from benchmarks.config import BenchmarkConfig
from benchmarks.timing import (
    Comparison,
    Measurement,
    measure_in_subprocess,
    time_at_best_batch_size,
    time_call,
)
from concept_directions.models.sequences import count_shared_prefix

BATCH_SIZES = (4, 8, 16, 32, 64, 128, 256, 512)
COMPARED_TEXT_COUNT, RUN_LENGTH = 16, 128


def compare_dataset_activations(config: BenchmarkConfig) -> Iterator[Comparison]:
    """The baselines read a sample, and their time is extrapolated. So is ours, if `config.scale` is below 1."""
    pairs = config.load_pairs()
    texts = pairs[["positive", "negative"]].to_numpy().ravel().tolist()
    sample = np.random.default_rng(0).permutation(texts)[: config.scale_count(384) // 2 * 2].tolist()
    # `read_activations` strips its texts, so only its `template` argument preserves a trailing space.
    distinct = sorted(set(texts))
    # Evenly spaced runs of the sorted texts, which share almost as many prefixes as the whole does.
    runs = np.array_split(distinct, -(-len(distinct) // RUN_LENGTH))
    indices = np.linspace(0, len(runs), config.scale_count(32, 1) + 2).astype(int)[1:-1]
    timed = (
        distinct if config.scale >= 1 else np.concatenate([runs[index] for index in set(indices)]).tolist()
    )
    ours = measure_in_subprocess(_measure_ours, config, timed, sample, config.dataset["template"])
    ours.seconds *= len(distinct) / len(timed)
    texts, sample = config.apply_template(texts), config.apply_template(sample)
    stage = f"Activations, {config.dataset_name} ({len(pairs):,} pairs)"
    yield _compare_with_libraries(stage, config, ours, sample, len(texts) / len(sample))
    baseline = measure_in_subprocess(_measure_sorted_batches, config, texts, sample)
    yield _build_comparison(stage, "sorted, deduplicated, headless batches", ours, baseline)


def compare_unshared_activations(config: BenchmarkConfig) -> Iterator[Comparison]:
    """Texts of random words, which share no prefixes."""
    words = sorted(
        {word for text in config.sample_texts(5000) for word in text.lower().split() if word.isalpha()}
    )
    for name, count, min_length, max_length in [("short", 768, 5, 25), ("long", 32, 200, 400)]:
        rng, count = np.random.default_rng(0), config.scale_count(count) // 2 * 2
        texts = [" ".join(rng.choice(words, rng.integers(min_length, max_length))) for _ in range(count)]
        ours = measure_in_subprocess(_measure_ours, config, texts, texts, "{text}")
        yield _compare_with_libraries(f"Activations, {count} unshared {name} texts", config, ours, texts, 1)


def _compare_with_libraries(
    stage: str, config: BenchmarkConfig, ours: Measurement, sample: list[str], time_factor: float
) -> Comparison:
    measurements = {
        name: measure_in_subprocess(_measure_library, config, name, sample)
        for name in ("steering-vectors", "repeng")
    }
    name, fastest = min(measurements.items(), key=lambda item: item[1].seconds)
    fastest.seconds *= time_factor
    return _build_comparison(stage, f"{name}, the faster library", ours, fastest)


def _build_comparison(stage: str, baseline_name: str, ours: Measurement, baseline: Measurement) -> Comparison:
    activations, is_float32 = ours.output
    # repeng reads the last layer after the final norm.
    agreement = compare_vectors(activations[:-1], baseline.output[:-1], is_float32)
    return Comparison(stage, baseline_name, ours, baseline, agreement)


def _measure_ours(config: BenchmarkConfig, texts: list[str], sample: list[str], template: str) -> Measurement:
    from concept_directions import read_activations
    from concept_directions.models.blocks import get_decoder_blocks

    model, tokenizer = config.load_model()
    measurement = time_call(lambda: read_activations(model, tokenizer, texts, template=template))
    compared = read_activations(model, tokenizer, sample[:COMPARED_TEXT_COUNT], template=template)
    measurement.output = compared.numpy(), model.dtype.itemsize == 4
    # The necessary work is one product of each distinct prefix with each block's matrices.
    sequences = sorted(tokenizer([template.replace("{text}", text) for text in set(texts)])["input_ids"])
    prefix_count = sum(map(len, sequences)) - sum(map(count_shared_prefix, sequences, sequences[1:]))
    weight_count = sum(
        weight.numel() for weight in get_decoder_blocks(model).parameters() if weight.ndim == 2
    )
    flops, peak_flops = 2 * prefix_count * weight_count / measurement.seconds, _measure_peak_flops(model)
    measurement.note = f"{flops / peak_flops:.0%} of {peak_flops / 1e9:.0f} GFLOP/s on necessary work"
    return measurement


def _measure_peak_flops(model: Any) -> float:
    """Of a large matrix product on the model's device, in its dtype."""
    import torch

    from concept_directions.models.optimized.onednn import build_onednn_layers

    size = 2048 if model.device.type == "cpu" else 8192
    layer = torch.nn.Linear(size, size, bias=False, device=model.device, dtype=model.dtype)
    with torch.inference_mode():
        inputs, forward = torch.randn_like(layer.weight), build_onednn_layers([layer]).get(layer, layer)
        return 2 * size**3 / min(time_call(lambda: forward(inputs)[0, 0].item()).seconds for _ in range(20))


def _measure_library(config: BenchmarkConfig, name: str, texts: list[str]) -> Measurement:
    import torch

    vars(np)["float_"] = np.float64  # repeng predates NumPy 2
    from repeng.extract import batched_get_hiddens
    from steering_vectors import extract_activations

    model, tokenizer = config.load_model()
    layers = list(range(model.config.num_hidden_layers))

    @torch.no_grad()
    def read_texts(texts: list[str], batch_size: int) -> np.ndarray:
        if name == "repeng":
            return np.array(list(batched_get_hiddens(model, tokenizer, texts, layers, batch_size).values()))
        pairs = list(zip(texts[::2], texts[1::2], strict=True))
        sides = extract_activations(model, tokenizer, pairs, move_to_cpu=True, batch_size=batch_size)
        stacked = [
            torch.stack([torch.cat(side[layer]) for side in sides], 1).flatten(0, 1) for layer in layers
        ]
        return torch.stack(stacked).float().numpy()

    trial_texts = texts[: max(8, len(texts) // 12 * 2)]
    batch_sizes = (1, 2, *BATCH_SIZES) if len(trial_texts) < 32 else BATCH_SIZES
    measurement = time_at_best_batch_size(
        lambda batch_size: read_texts(trial_texts, batch_size).shape[1],
        partial(read_texts, texts),
        [size for size in batch_sizes if size <= len(trial_texts)],
    )
    measurement.output = measurement.output[:, :COMPARED_TEXT_COUNT]
    return measurement


def _measure_sorted_batches(config: BenchmarkConfig, texts: list[str], sample: list[str]) -> Measurement:
    """Timed on evenly spaced batches of the sorted data set, which have as much padding as the whole."""
    model, tokenizer = config.load_model()
    sequences = sorted(tokenizer(list(dict.fromkeys(texts)))["input_ids"], key=len)
    read_batch = partial(baselines.read_last_tokens, model.base_model, tokenizer)

    def read_spaced_batches(text_count: int, batch_size: int) -> int:
        batch_count = max(1, min(config.scale_count(text_count), len(sequences)) // batch_size)
        centres = (np.arange(batch_count) + 0.5) / batch_count * len(sequences)
        starts = (centres - batch_size / 2).astype(int).clip(0)
        return sum(read_batch(sequences[start : start + batch_size]).shape[1] for start in starts)

    measurement = time_at_best_batch_size(
        partial(read_spaced_batches, 128), partial(read_spaced_batches, 1024), BATCH_SIZES[1:]
    )
    measurement.seconds *= len(sequences) / measurement.output
    measurement.output = read_batch(tokenizer(sample[:COMPARED_TEXT_COUNT])["input_ids"])
    return measurement
