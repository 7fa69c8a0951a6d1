from contextlib import ExitStack

import numpy as np
import pandas as pd
import pytest
import torch

import planted
import tiny_models
from concept_directions import apply_erasers, load_erasers, read_activations
from concept_directions.activations.study_model import StudyModel
from concept_directions.config import Settings
from concept_directions.directions.erasers import Eraser
from concept_directions.directions.scrubbing import fit_scrubbing
from concept_directions.evaluation.removal.verdict import decide_scrubbing_verdict
from concept_directions.models.blocks import get_decoder_blocks, hook_block_output
from concept_directions.models.optimized.backend import OptimizedBackend
from concept_directions.models.reference import ReferenceBackend
from workflow_runs import ROOT

PLAN = {"template": "{text}", "chat": False, "position": "last", "layers": 3}


def draw_erasers():
    rng = np.random.default_rng(0)
    bases = {layer: np.linalg.qr(rng.normal(size=(32, 12)))[0].T.astype(np.float32) for layer in (0, 2)}
    return {layer: Eraser(basis, basis, rng.normal(size=12)) for layer, basis in bases.items()}


@torch.no_grad()
def generate_without_cache(model, erasers, tokens, count):
    def build_transform(eraser):
        return lambda hidden: torch.cat(
            [hidden[:, :1], torch.tensor(eraser(hidden[:, 1:].numpy())).float()], 1
        )

    with ExitStack() as hooks:
        for layer, eraser in erasers.items():
            hooks.enter_context(hook_block_output(get_decoder_blocks(model)[layer], build_transform(eraser)))
        for _ in range(count):
            tokens = [*tokens, int(model(torch.tensor([tokens])).logits[0, -1].argmax())]
    return tokens[-count:]


@pytest.mark.parametrize("architecture", tiny_models.CONFIGS)
def test_generation_equals_uncached_passes_that_skip_the_first_token(architecture):
    model, erasers, prompts = (
        tiny_models.build_language_model(architecture),
        draw_erasers(),
        [[5, 9, 7, 30], [8, 6]],
    )
    model.generation_config.eos_token_id = None
    expected = [generate_without_cache(model, erasers, tokens, 5) for tokens in prompts]
    assert expected != [generate_without_cache(model, {}, tokens, 5) for tokens in prompts]
    padded = torch.tensor([prompts[0], [0, 0, *prompts[1]]])[
        : 2 if architecture in tiny_models.PACKABLE else 1
    ]
    with apply_erasers(model, erasers):
        actual = model.generate(padded, attention_mask=(padded > 0).long(), max_new_tokens=5, do_sample=False)
    assert actual[:, 4:].tolist() == expected[: len(padded)]
    for backend in (ReferenceBackend(model), OptimizedBackend(model)):
        output = backend.generate_tokens(
            prompts, 5, intervention=lambda replica: apply_erasers(replica, erasers)
        )
        assert output.tokens == [expected]


@pytest.mark.parametrize("backend_class", [ReferenceBackend, OptimizedBackend])
def test_the_running_model_has_equal_class_means_in_every_scrubbed_layer_and_environment(
    backend_class, tmp_path
):
    model, tokenizer = tiny_models.build_language_model(), tiny_models.build_tokenizer()
    pairs = planted.build_pairs({"fit": 40}).assign(environment=["a", "b"] * 20)
    fitted = fit_scrubbing(
        StudyModel(backend_class(model), tokenizer, PLAN),
        pairs,
        ROOT / "resources/open_questions.csv",
        Settings(),
    )
    fitted["Scrubbing"].save(tmp_path / "erasers.safetensors")
    erasers = load_erasers(tmp_path / "erasers.safetensors")
    assert list(erasers) == [1, 2] and erasers[1].read.shape == fitted["Random"][1].read.shape == (2, 32)

    def measure_gaps(applied):
        with apply_erasers(model, applied):
            positive, negative = (
                read_activations(model, tokenizer, pairs[side]) for side in ("positive", "negative")
            )
        return (positive - negative).unflatten(1, (20, 2)).mean(1).norm(dim=-1)[1:]

    assert (measure_gaps(erasers) < 1e-3 * measure_gaps({})).all()
    assert (measure_gaps(fitted["Random"]) > 0.3 * measure_gaps({})).all()
    with (
        pytest.raises(ValueError, match="other weights"),
        apply_erasers(tiny_models.build_language_model(seed=1), erasers),
    ):
        pass


@pytest.mark.parametrize(
    ("aurocs", "effects", "is_usable", "reason"),
    [
        ([0.5, 0.52], {}, True, "not reliably changed"),
        ([0.5, 0.52], {"behaviour": 0.55, "behaviour_change_high": -0.1}, True, "also shows less"),
        ([0.8, 0.5], {}, False, "still finds much of the concept in layer 1"),
        ([0.5, 0.52], {"kl": 0.5}, False, "above `removal.max_kl`"),
        ([0.5, 0.52], {"capability_change": -0.3}, False, "unrelated questions"),
    ],
)
def test_the_verdict_rests_on_the_worst_layer_and_the_side_effects(aurocs, effects, is_usable, reason):
    methods = ["NoErasure", "Scrubbing", "Random"]
    layers = pd.DataFrame(
        {"method": np.repeat(methods, 2), "layer": [1, 2] * 3, "auroc": [0.9, 0.9, *aurocs, 0.9, 0.9]}
    )
    layers = layers.assign(
        split="test", pairs=100, ci_low=layers["auroc"] - 0.05, ci_high=layers["auroc"] + 0.05
    )
    defaults = {
        "behaviour": 0.8,
        "behaviour_low": 0.7,
        "behaviour_high": 0.9,
        "behaviour_change_high": 0.05,
        "kl": 0.01,
    }
    defaults |= dict.fromkeys(["capability_change", "capability_change_low", "capability_change_high"], 0)
    verdict = decide_scrubbing_verdict(
        layers, pd.DataFrame([defaults, defaults | effects, defaults]).assign(method=methods), 0.2
    )
    assert verdict["usable"] == is_usable and reason in verdict["reason"]
