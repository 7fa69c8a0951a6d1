from contextlib import nullcontext

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import linear

import oracles
import tiny_models
from concept_directions import steer
from concept_directions.models.activations import build_batch_store
from concept_directions.models.optimized import backend as backend_module
from concept_directions.models.optimized import capability_checks, packing
from concept_directions.models.optimized.backend import OptimizedBackend
from concept_directions.models.optimized.centring import CentredLinear
from concept_directions.models.optimized.shared_suffix import find_suffix_length
from oracles import assert_close, draw_sequences, encode_whole


def read_last_tokens(backend, texts):
    return backend.read_activations(encode_whole(texts), "last")


@torch.inference_mode()
def read_in_two_passes(backend, texts):
    """In float32, where the two passes must equal a single one."""
    activations = np.empty((3, len(texts), 32), np.float32)
    backend._read_after_contexts(texts, build_batch_store(activations, torch.float32, int), nullcontext, 3)
    return activations


def compute_difference_error(actual, expected):
    return np.linalg.norm(np.diff(actual - expected, axis=1)) / np.linalg.norm(np.diff(expected, axis=1))


@pytest.mark.parametrize("architecture", sorted(tiny_models.PACKABLE))
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_every_packed_model_supports_mixed_precision(create_optimized, model, dtype):
    backend = create_optimized(model.to(dtype))
    assert backend.passes_check(capability_checks.check_suffix_reader)


@pytest.mark.parametrize(
    ("texts", "length"),
    [
        ([[1, 2, 8, 9], [3, 8, 9], [5, 5, 7, 8, 9]], 2),
        ([[1, 2], [1, 3]], 1),
        ([[8, 9], [7, 8, 9]], 1),  # each text keeps a context
        ([[9], [7, 8, 9]], 1),
        ([list(range(100))], 32),
    ],
)
def test_the_suffix_is_what_all_texts_end_with(texts, length):
    assert find_suffix_length(texts) == length


@pytest.mark.parametrize("length", [6, 150])
@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_bfloat16_keeps_small_differences_between_texts_that_end_alike(create_optimized, model, length):
    """The shared last token's embedding is so large that rounding its state would leave nothing else."""
    model.get_input_embeddings().weight.data[7] *= 2000
    texts = [[*tokens, 7] for tokens in np.random.default_rng(0).integers(8, 300, (11, length)).tolist()]
    actual, stock = (
        read_last_tokens(create_optimized(model.bfloat16()), texts),
        oracles.read_activations(model, texts),
    )
    expected = oracles.read_activations(model.float(), texts)
    assert compute_difference_error(actual, expected) < 0.05 < compute_difference_error(stock, expected) / 4


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_the_rounding_of_a_template_does_not_reach_the_token_that_is_read(
    create_optimized, model, monkeypatch
):
    texts = [[0, word, *range(100, 130)] for word in range(10, 50)]
    actual = read_last_tokens(create_optimized(model.bfloat16()), texts)
    monkeypatch.setattr(backend_module, "find_suffix_length", lambda _texts: 1)
    last_token_only = read_last_tokens(OptimizedBackend(model), texts)
    expected = oracles.read_activations(model.float(), texts)
    assert (
        compute_difference_error(actual, expected) < compute_difference_error(last_token_only, expected) / 1.5
    )


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    middles=st.lists(st.lists(st.integers(2, 4), min_size=1, max_size=30), min_size=1, max_size=20),
    suffix=st.lists(st.integers(2, 4), max_size=40),
    prefix_length=st.sampled_from([0, 300]),
)
def test_any_texts_with_any_suffix_equal_a_plain_pass(create_optimized, middles, suffix, prefix_length):
    model, texts = (
        tiny_models.build_language_model(),
        [[5] * prefix_length + middle + suffix for middle in middles],
    )
    assert_close(read_in_two_passes(create_optimized(model), texts), oracles.read_activations(model, texts))


def test_long_steered_texts_that_share_only_a_suffix_equal_a_plain_pass(create_optimized, llama):
    texts = [[*tokens, 7, 8, 9] for tokens in draw_sequences(140, 300, 200, 190)]
    backend = create_optimized(llama)
    with steer(llama, 1, np.ones(32)), steer(backend.model, 1, np.ones(32)):
        assert_close(read_in_two_passes(backend, texts), oracles.read_activations(llama, texts))


def test_a_batch_counts_its_suffixes_and_holds_a_repeated_text_once(llama, monkeypatch):
    backend, texts = (
        OptimizedBackend(llama.bfloat16()),
        [[0, word, *range(100, 120)] for word in range(10, 50)],
    )
    assert backend.passes_check(capability_checks.check_suffix_reader)
    sizes = []
    backend.model.get_input_embeddings().register_forward_hook(
        lambda _module, inputs, _output: sizes.append(inputs[0].numel())
    )
    read_last_tokens(backend, texts * 3)
    assert sum(sizes) < 1.2 * sum(map(len, texts))
    sizes.clear()
    monkeypatch.setattr(packing, "compute_token_budget", lambda _model: 100)
    read_last_tokens(backend, texts)
    assert max(sizes) <= 100


@torch.no_grad()
def compute_centring_error(centred_linear, layer, inputs):
    expected = linear(inputs, layer.weight.float(), layer.bias.float())
    return (centred_linear(layer, layer, inputs) - expected).norm() / expected.norm()


@pytest.fixture
def layers():
    torch.manual_seed(0)
    return [torch.nn.Linear(32, 32).bfloat16() for _ in range(2)]


def test_a_centre_from_unusual_texts_does_not_degrade_the_others(layers):
    centred_linear, usual = CentredLinear(2), torch.randn(1, 8, 32)
    assert compute_centring_error(centred_linear, layers[0], usual + 1000) < 1e-4
    assert compute_centring_error(centred_linear, layers[0], usual) < 0.01


def test_experts_may_see_any_subset_of_the_tokens(layers):
    centred_linear = CentredLinear(4)
    for chosen, token_count in [(layers[1:], 8), (layers, 8), (layers, 3), (layers[::-1], 12)]:
        inputs = torch.randn(token_count, 32) + 3 * torch.randn(32)
        assert all(compute_centring_error(centred_linear, layer, inputs) < 0.02 for layer in chosen)
