"""Each shortcut of the optimized backend, against the same backend with only that shortcut disabled."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks.agreement import compare_tokens, compare_vectors
from benchmarks.config import RANDOM_MODELS, BenchmarkConfig
from benchmarks.steering import draw_vectors
from benchmarks.timing import Agreement, Comparison, Measurement, time_call

REPEAT_COUNT, TOKEN_COUNT, VECTORS_PER_LAYER = 3, 16, 4
type Patches = dict[str, Any]  # replacements, by their dotted name under `concept_directions.models`


@dataclass(frozen=True)
class Workload:
    name: str
    prepare: Callable[[], Callable[[], Any]]  # creates a backend, and returns the call to time
    compare: Callable[[Any, Any, bool], Agreement] = compare_vectors


def compare_shortcuts(config: BenchmarkConfig) -> Iterator[Comparison]:
    from concept_directions.models.optimized.branching import generate_branching
    from concept_directions.models.reference import ReferenceBackend

    model, tokenizer = config.load_model()
    compare = partial(_compare_with_patches, is_float32=model.dtype.itemsize == 4)
    activations = _build_activation_workload(config, model, tokenizer)
    generation, likelihoods = _build_steering_workloads(config, model, tokenizer)

    yield compare(
        "prefix packing", activations, {"optimized.backend.OptimizedBackend.can_pack": lambda *_: False}
    )
    no_branching = {
        "optimized.backend.generate_branching": lambda *inputs, **_: generate_branching(
            *inputs, can_resume=False
        ),
        "optimized.branching._has_dynamic_rows": lambda _: False,
    }
    yield compare("branching", generation, no_branching)
    no_onednn: Patches = {"optimized.fusions.build_onednn_layers": lambda _: {}}
    no_products = {"optimized.kernels._is_cpu_bfloat16": lambda _: False}
    for workload in (activations, generation):
        yield compare("oneDNN, which the fused feed-forward also needs", workload, no_onednn)
        yield compare("explicit attention products", workload, no_products)
    no_mlp = {"optimized.fusions._can_fuse_mlp": lambda *_: False}
    yield compare("the fused feed-forward", activations, no_mlp)
    # Llama has no GELU, so this one runs on GPT-2's architecture.
    gpt2 = config.build_random_model(
        model_type="gpt2", vocab_size=len(tokenizer), bos_token_id=0, eos_token_id=0
    )
    gpt2_activations = _build_activation_workload(config, gpt2, tokenizer)
    yield compare(
        "the GELU replacement, in GPT-2", gpt2_activations, {"optimized.fusions.NewGELUActivation": None}
    )
    yield compare(
        "the blockwise argmax", generation, {"decoding._compute_argmax": lambda logits: logits.argmax(-1)}
    )
    full_forward = {"optimized.backend.OptimizedBackend._compute_logits": ReferenceBackend._compute_logits}
    yield compare("the partial forward pass", likelihoods, full_forward)
    if config.model not in RANDOM_MODELS:
        all_tokens = {"optimized.text_models.FIRST_TOKEN_CLASSIFIERS": ()}
        yield compare("the first-token classifier", _build_judging_workload(config), all_tokens)


def _compare_with_patches(
    shortcut: str, workload: Workload, patches: Patches, *, is_float32: bool
) -> Comparison:
    """The two variants alternate, and the minimum time of each excludes warm-up and most noise."""
    run_enabled = workload.prepare()
    with _apply_patches(patches):
        run_disabled = workload.prepare()
    enabled: list[Measurement] = []
    disabled: list[Measurement] = []
    for _ in range(REPEAT_COUNT):
        enabled.append(time_call(run_enabled))
        with _apply_patches(patches):
            disabled.append(time_call(run_disabled))
    ours, baseline = (min(calls, key=lambda call: call.seconds) for calls in (enabled, disabled))
    agreement = workload.compare(ours.output, baseline.output, is_float32)
    return Comparison(workload.name, f"ours without {shortcut}", ours, baseline, agreement)


@contextmanager
def _apply_patches(patches: Patches) -> Iterator[None]:
    with ExitStack() as stack:
        for name, replacement in patches.items():
            stack.enter_context(patch(f"concept_directions.models.{name}", replacement))
        yield


def _build_activation_workload(config: BenchmarkConfig, model: Any, tokenizer: Any) -> Workload:
    from concept_directions.models.encoding import Encoder
    from concept_directions.models.factory import create_backend

    pairs = config.load_pairs().sample(frac=1, random_state=0).head(config.scale_count(16, minimum=1))
    encoded = Encoder(tokenizer, config.dataset["template"]).encode_texts(
        [*pairs["positive"], *pairs["negative"]]
    )
    return Workload(
        f"Activations, {len(encoded)} texts",
        lambda: partial(create_backend(model).read_activations, encoded, "last"),
    )


def _build_steering_workloads(
    config: BenchmarkConfig, model: Any, tokenizer: Any
) -> tuple[Workload, Workload]:
    """Scored generation under vectors in three layers, and likelihoods under those of the middle layer."""
    from concept_directions import read_activations, steer
    from concept_directions.models.backend import Steering
    from concept_directions.models.encoding import Encoder
    from concept_directions.models.factory import create_backend

    texts = config.sample_prompts(config.scale_count(4, minimum=1))
    prompts, activations = tokenizer(texts)["input_ids"], read_activations(model, tokenizer, texts[:1])[:, 0]
    layers = [len(activations) * quarter // 4 for quarter in (1, 2, 3)]
    vectors = [draw_vectors(activations[layer], (VECTORS_PER_LAYER, 1)) for layer in layers]
    steering = Steering(
        np.repeat(layers, VECTORS_PER_LAYER).tolist(), np.concatenate(vectors).repeat(len(prompts), axis=1)
    )
    encoded = Encoder(tokenizer).encode_texts(config.sample_texts(config.scale_count(12, minimum=1)))
    interventions = [partial(steer, layer=layers[1], vector=vector) for vector in vectors[1][:, 0]]

    def prepare_scoring() -> Callable[[], np.ndarray]:
        score = partial(create_backend(model).score_likelihoods, encoded, interventions, layers[1])
        return lambda: np.array([likelihoods.total for likelihoods in score()])

    return (
        Workload(
            f"Scored generation, {len(steering.layers) * len(prompts)} × {TOKEN_COUNT} tokens",
            lambda: partial(
                create_backend(model).generate_tokens, prompts, TOKEN_COUNT, steering, scored=True
            ),
            _compare_generations,
        ),
        Workload(f"Likelihoods, {len(encoded)} texts × {len(interventions)} interventions", prepare_scoring),
    )


def _compare_generations(actual: Any, expected: Any, is_float32: bool) -> Agreement:
    """The tokens of all texts, and the log-likelihoods of the equal ones."""
    actual_texts, expected_texts = (list(chain(*output.tokens)) for output in (actual, expected))
    is_equal = [first == second for first, second in zip(actual_texts, expected_texts, strict=True)]
    descriptions, checks = zip(
        compare_tokens(actual_texts, expected_texts, is_float32),
        compare_vectors(
            actual.log_likelihoods.ravel()[is_equal], expected.log_likelihoods.ravel()[is_equal], is_float32
        ),
        strict=True,
    )
    return ", ".join(map(str, descriptions)), all(checks)


def _build_judging_workload(config: BenchmarkConfig) -> Workload:
    from concept_directions.models.classifiers import TextModel

    judge, texts = TextModel(*config.load_judge()), config.sample_texts(config.scale_count(96))
    return Workload(
        f"Judging, {len(texts)} texts", lambda: partial(judge.compute_log_odds, texts, "positive")
    )
