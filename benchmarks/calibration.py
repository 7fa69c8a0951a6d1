"""KL calibration, against the same search with a plain hook."""

from collections.abc import Iterator

import numpy as np

from benchmarks import baselines
from benchmarks.config import BenchmarkConfig
from benchmarks.steering import draw_vectors
from benchmarks.timing import Comparison, Measurement, measure_in_subprocess, time_call

PROMPT_COUNT, TOKEN_COUNT, KL_BUDGET = 24, 24, 0.05


def compare_calibration(config: BenchmarkConfig) -> Iterator[Comparison]:
    ours, baseline = (
        measure_in_subprocess(_measure_calibration, config, is_ours) for is_ours in (True, False)
    )
    error = np.abs(ours.output / baseline.output - 1).max()
    agreement = f"strengths within {error:.0%}", error < 0.15
    yield Comparison(f"KL calibration, {len(ours.output)} vectors", "a plain hook", ours, baseline, agreement)


def _measure_calibration(config: BenchmarkConfig, is_ours: bool) -> Measurement:
    """Of random vectors in the middle layer. The output is their strengths."""
    from concept_directions import read_activations
    from concept_directions.evaluation.steering.calibration import KL_TOLERANCE, calibrate_strengths
    from concept_directions.models.backend import Steering, append_continuations
    from concept_directions.models.factory import create_backend

    (model, tokenizer), prompts = config.load_model(), config.sample_prompts(PROMPT_COUNT)
    layer, count, backend = model.config.num_hidden_layers // 2, config.scale_count(16), create_backend(model)
    vectors = draw_vectors(read_activations(model, tokenizer, prompts[:1])[layer, 0], (count,))
    sequences = tokenizer(prompts)["input_ids"]
    texts = append_continuations(sequences, backend.generate_tokens(sequences, TOKEN_COUNT).tokens)
    if not is_ours:
        continuations = [(item.tokens[: item.start], item.tokens[item.start :]) for item in texts]
        arguments = continuations, layer, vectors, KL_BUDGET, KL_TOLERANCE
        return time_call(baselines.calibrate_strengths, model, tokenizer, *arguments)
    steering = Steering([layer] * count, vectors[:, None].repeat(len(texts), axis=1))
    return time_call(
        lambda: calibrate_strengths(backend, texts, steering, np.ones(count), np.full(count, KL_BUDGET))[0]
    )
