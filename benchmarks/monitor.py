"""`score_texts` in the middle layer, against transformers with sorted batches; and how it scales."""

from collections.abc import Iterator
from functools import partial
from itertools import batched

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


def compare_scores(config: BenchmarkConfig) -> Iterator[Comparison]:
    short_texts = config.sample_texts(config.scale_count(1024))
    long_texts = [" ".join(part) for part in batched(config.sample_texts(20 * config.scale_count(64)), 20)]
    for name, texts in (("short", short_texts), ("long", long_texts)):
        ours, baseline = (
            measure_in_subprocess(measure, config, texts) for measure in (_measure_ours, _measure_sorted)
        )
        correlation = np.corrcoef(ours.output, baseline.output)[0, 1]
        agreement = f"correlation {correlation:.4f}", correlation > 0.99
        stage = f"`score_texts`, {len(texts):,} {name} texts"
        yield Comparison(stage, "sorted, headless batches", ours, baseline, agreement)


def compare_scaling(config: BenchmarkConfig) -> Iterator[Comparison]:
    """In layer 0, where the work around the model counts most. The ratio should be at most 11."""
    rng, words = np.random.default_rng(0), " ".join(config.sample_texts(1000)).split()
    texts = [" ".join(row) for row in rng.choice(words, (10 * config.scale_count(8192), 12))]
    small, large = (
        measure_in_subprocess(_measure_ours, config, part, 0) for part in (texts[: len(texts) // 10], texts)
    )
    error = np.abs(small.output - large.output[: len(small.output)]).max() / small.output.std()
    agreement = f"within {error:.1e} standard deviations", error < 0.1
    yield Comparison(
        f"`score_texts`, {len(texts) // 10:,} texts", "ten times as many", small, large, agreement
    )


def _draw_vector(hidden_size: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(hidden_size, np.float32)


def _measure_ours(config: BenchmarkConfig, texts: list[str], layer: int | None = None) -> Measurement:
    from concept_directions import score_texts
    from concept_directions.directions.store import Direction, ReadSettings

    model, tokenizer = config.load_model()
    vector, settings = _draw_vector(model.config.hidden_size), ReadSettings("{text}", False, "last")
    layer = _get_middle_layer(model.config.num_hidden_layers) if layer is None else layer
    direction = Direction("Random", layer, vector, vector, 0.0, read_settings=settings)
    return time_call(score_texts, model, tokenizer, direction, texts)


def _measure_sorted(config: BenchmarkConfig, texts: list[str]) -> Measurement:
    model, tokenizer = config.load_model()
    vector, layer = _draw_vector(model.config.hidden_size), _get_middle_layer(model.config.num_hidden_layers)

    def score_texts(texts: list[str], batch_size: int) -> np.ndarray:
        sequences = tokenizer(texts)["input_ids"]
        order = np.argsort(list(map(len, sequences)))
        scores = [
            baselines.read_last_tokens(model.base_model, tokenizer, [sequences[row] for row in rows])[layer]
            @ vector
            for rows in batched(order, batch_size)
        ]
        return np.concatenate(scores)[np.argsort(order)]

    # The texts of median length, so that a trial has as little padding as the sorted whole.
    trial_texts = sorted(texts, key=len)[len(texts) * 3 // 8 : len(texts) * 5 // 8][:64]
    batch_sizes = [
        size for size in (1, 2, 4, 16, 32, 64) if len(trial_texts) // 4 <= size <= len(trial_texts)
    ]
    return time_at_best_batch_size(
        lambda size: len(score_texts(trial_texts, size)), partial(score_texts, texts), batch_sizes
    )


def _get_middle_layer(layer_count: int) -> int:
    return (layer_count - 1) // 2
