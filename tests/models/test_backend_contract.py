"""Both backends, on every available device, against the stock model in float32 on the CPU."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
import transformers as hf
from accelerate import dispatch_model
from hypothesis import given, settings
from hypothesis import strategies as st

import oracles
import tiny_models
from concept_directions import steer
from concept_directions.errors import UserError
from concept_directions.models import generation
from concept_directions.models.backend import Steering
from concept_directions.models.blocks import get_decoder_blocks
from concept_directions.models.encoding import EncodedText
from concept_directions.models.optimized import branching
from concept_directions.models.optimized.backend import OptimizedBackend
from concept_directions.models.reference import ReferenceBackend
from oracles import assert_close, draw_sequences, encode_whole
from tiny_models import LLAMA, TEXTS, compute_plain_activations

SEQUENCES = tiny_models.build_tokenizer()(TEXTS)["input_ids"]
ROPE = {"rope_theta": 10_000.0, "original_max_position_embeddings": 12}
UNUSUAL_CONFIGS = {
    "llama4": lambda: hf.Llama4TextConfig(
        **LLAMA,
        no_rope_layers=[1, 0, 1],
        floor_scale=24,
        attn_scale=2.0,
        moe_layers=[],
        intermediate_size_mlp=64,
    ),
    "longrope": lambda: hf.LlamaConfig(
        **LLAMA,
        rope_parameters=ROPE | {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4},
    ),
    "olmo": lambda: hf.OlmoConfig(**LLAMA),
    "gemma4": lambda: hf.Gemma4TextConfig(
        **LLAMA,
        layer_types=["sliding_attention", "sliding_attention", "full_attention"],
        hidden_size_per_layer_input=0,
        global_head_dim=16,
        attention_k_eq_v=True,
        num_global_key_value_heads=1,
    ),
    "shared_keys": lambda: tiny_models.build_shared_key_model(hf.Gemma4TextConfig, global_head_dim=8).config,
    "experts": lambda: hf.MixtralConfig(**LLAMA, num_local_experts=3),
}


def build_model(name):
    if name in tiny_models.CONFIGS:
        return tiny_models.build_language_model(name)
    torch.manual_seed(0)
    return hf.AutoModelForCausalLM.from_config(UNUSUAL_CONFIGS[name]()).eval()


@pytest.fixture(params=[*tiny_models.CONFIGS, *UNUSUAL_CONFIGS])
def model(request):
    """Norms start at 1 and biases at 0, which would hide their omission."""
    model = build_model(request.param)
    for weight in model.parameters():
        if weight.ndim == 1:
            weight.data += torch.linspace(-0.3, 0.3, len(weight))
    return model


def draw_vectors(*shape):
    return np.random.default_rng(0).normal(size=(*shape, 32)).astype(np.float32)


def assert_generates_like_transformers(backend, model, prompts, layers, vectors, count, scored=True):
    output = backend.generate_tokens(prompts, count, Steering(layers, vectors), scored=scored)
    for variant, index in np.ndindex(vectors.shape[:2]):
        with steer(model, layers[variant], vectors[variant, index]):
            expected = oracles.generate_greedily(model, prompts[index], count)
        assert output.tokens[variant][index] == expected
        if scored:
            total = oracles.compute_log_likelihood(model, prompts[index] + expected, len(prompts[index]))
            assert output.log_likelihoods[variant, index] == pytest.approx(total, rel=1e-3, abs=1e-3)
    return output.tokens


def test_activations_equal_a_plain_pass_at_every_position(create_backend, model):
    backend = create_backend(model)
    # 12 tokens is the last length before LongRoPE switches, and the batch exceeds Llama 4's `floor_scale`.
    for sequences in (SEQUENCES, draw_sequences(12, 13, 5), draw_sequences(*[6] * 8)):
        encoded = [EncodedText(tokens, 1, len(tokens)) for tokens in sequences]
        assert_close(backend.read_activations(encoded, "last"), oracles.read_activations(model, sequences))
        assert_close(backend.read_activations(encoded, -1), oracles.read_activations(model, sequences, -2))
        means = oracles.read_activations(model, sequences[:1], slice(1, None)).mean(2)
        assert_close(backend.read_activations(encoded, "mean")[:, :1], means)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(sequences=st.lists(st.lists(st.integers(2, 4), min_size=2, max_size=70), min_size=1, max_size=12))
def test_any_tree_of_prefixes_equals_a_plain_pass(create_optimized, sequences):
    model = tiny_models.build_language_model()
    encoded = [EncodedText(tokens, 1, len(tokens)) for tokens in sequences]
    expected = torch.stack(
        [compute_plain_activations(model, tokens)[:, 1:].mean(1) for tokens in sequences], 1
    )
    assert_close(create_optimized(model).read_activations(encoded, "mean"), expected)


@pytest.mark.parametrize("prefix_length", [0, 300])
def test_long_texts_equal_a_plain_pass(create_backend, llama, prefix_length):
    [prefix] = draw_sequences(prefix_length, seed=1)
    sequences = [prefix + tokens for tokens in draw_sequences(140, 150, 200, 190)]
    actual = create_backend(llama).read_activations(encode_whole(sequences), "last")
    assert_close(actual, oracles.read_activations(llama, sequences))


def test_the_last_layer_is_read_before_the_final_norm(create_backend, llama):
    actual = torch.from_numpy(
        create_backend(llama).read_activations(encode_whole(SEQUENCES[:1]), "last")[-1, 0]
    )
    normed = llama.model(torch.tensor(SEQUENCES[:1])).last_hidden_state[0, -1]
    torch.testing.assert_close(llama.model.norm(actual), normed, rtol=1e-4, atol=1e-4)
    assert not torch.allclose(actual, normed, atol=0.1)


def test_bfloat16_stays_close_to_float32(create_backend, model):
    backend, expected = create_backend(model.bfloat16()), oracles.read_activations(model.float(), SEQUENCES)
    errors = np.linalg.norm(backend.read_activations(encode_whole(SEQUENCES), "last") - expected, axis=-1)
    assert np.median(errors / np.linalg.norm(expected, axis=-1)) < 0.05
    # Near ties can round either way, so each generated token is checked by its likelihood in float32.
    output = backend.generate_tokens(SEQUENCES[1:4], 5, scored=True)
    totals = [
        oracles.compute_log_likelihood(model, prompt + tokens, len(prompt))
        for prompt, tokens in zip(SEQUENCES[1:4], output.tokens[0], strict=True)
    ]
    assert output.log_likelihoods.sum() == pytest.approx(sum(totals), rel=0.05, abs=0.1)


def test_a_model_with_several_residual_streams_is_refused(create_backend):
    model = tiny_models.build_shared_key_model(hf.Gemma3nTextConfig, activation_sparsity_pattern=[0.0] * 3)
    with pytest.raises(UserError, match="several residual streams"):
        create_backend(model).read_activations(encode_whole(SEQUENCES), "last")


def test_a_non_finite_value_names_its_layer(create_backend, llama):
    get_decoder_blocks(llama)[1].mlp.down_proj.weight.data *= 1e5
    with pytest.raises(UserError, match="Layer 1 gave NaN or infinity"):
        create_backend(llama.half()).read_activations(encode_whole(SEQUENCES), "last")


def test_bfloat16_activations_may_exceed_the_range_of_float16(create_backend, llama):
    get_decoder_blocks(llama)[1].mlp.down_proj.weight.data *= 1e5
    actual = create_backend(llama.bfloat16()).read_activations(encode_whole(SEQUENCES), "last")
    assert np.abs(actual).max() == pytest.approx(
        np.abs(oracles.read_activations(llama, SEQUENCES)).max(), rel=0.05
    )


@pytest.mark.parametrize("name", ["llama", "alibi"])
def test_running_out_of_memory_shrinks_the_batch(create_backend, name):
    model, sequences, failures, limit = build_model(name), draw_sequences(*range(3, 30)), [], [64]
    expected = oracles.read_activations(model, sequences)

    def limit_memory(_block, inputs, _output):
        if inputs[0].shape[:2].numel() > limit[0]:
            failures.append(True)
            raise torch.OutOfMemoryError("CUDA out of memory")

    get_decoder_blocks(model)[1].register_forward_hook(limit_memory)
    backend = create_backend(model)
    assert_close(backend.read_activations(encode_whole(sequences), "last"), expected)
    assert failures
    limit[0] = 0
    with pytest.raises(UserError, match="too little memory"):
        backend.read_activations(encode_whole(sequences), "last")


@pytest.mark.parametrize("backend_class", [ReferenceBackend, OptimizedBackend])
@pytest.mark.parametrize("offloaded", ["model.embed_tokens", "model.layers.1"])
def test_offloaded_weights_change_no_result(backend_class, device, llama, offloaded, tmp_path):
    names = ["model.embed_tokens", "model.norm", "model.rotary_emb", "lm_head"]
    names += [f"model.layers.{layer}" for layer in range(3)]
    device_map = dict.fromkeys(names, 0 if device == "cuda" else "cpu") | {offloaded: "disk"}
    backend = backend_class(dispatch_model(copy.deepcopy(llama), device_map, offload_dir=tmp_path))
    assert_close(
        backend.read_activations(encode_whole(SEQUENCES), "last"), oracles.read_activations(llama, SEQUENCES)
    )
    assert_generates_like_transformers(backend, llama, SEQUENCES[2:4], [1], draw_vectors(1, 2), 4)


def test_steered_texts_equal_generate_on_one_prompt_at_a_time(create_backend, model):
    tokens = assert_generates_like_transformers(
        create_backend(model), model, SEQUENCES[1:4], [0, 1, 1, 2], draw_vectors(4, 3), 6
    )
    assert tokens[1] != tokens[2]


@pytest.mark.parametrize("name", ["llama", "gpt2", "shared_keys", "recurrent"])
@pytest.mark.parametrize(("row_count", "dynamic_rows"), [(256, False), (2, True)])
def test_steered_texts_do_not_depend_on_the_batching(monkeypatch, name, row_count, dynamic_rows):
    monkeypatch.setattr(generation, "_CPU_ROW_COUNT", row_count)
    monkeypatch.setattr(branching, "_has_dynamic_rows", lambda _model: dynamic_rows)
    model = build_model(name)
    assert_generates_like_transformers(
        OptimizedBackend(model), model, SEQUENCES[1:4], [0, 1, 1, 2], draw_vectors(4, 3), 6
    )


@pytest.mark.parametrize("seed", range(8))
def test_texts_that_diverge_and_end_at_any_token_equal_generate(create_optimized, llama, seed):
    rng = np.random.default_rng(seed)
    llama.generation_config.eos_token_id = list(range(1, 25))
    prompts = [rng.integers(25, 300, rng.integers(1, 31)).tolist() for _ in range(2)]
    # Weak vectors leave a text unchanged for some tokens.
    vectors = (rng.normal(size=(6, 2, 32)) * rng.choice([0, 0.1, 0.3, 1], (6, 1, 1))).astype(np.float32)
    layers = sorted(rng.integers(3, size=6).tolist())
    assert_generates_like_transformers(
        create_optimized(llama), llama, prompts, layers, vectors, 20, seed % 2 == 1
    )


def test_unsteered_texts_equal_generate_and_stop_at_the_end_token(create_backend, model):
    model.generation_config.eos_token_id = oracles.generate_greedily(model, SEQUENCES[0], 3)[-1]
    [actual] = create_backend(model).generate_tokens(SEQUENCES[:4], 6).tokens
    assert actual == [oracles.generate_greedily(model, prompt, 6) for prompt in SEQUENCES[:4]]
    assert len(actual[0]) <= 3


def test_long_generations_equal_generate(create_backend, llama):
    llama.generation_config.eos_token_id, prompts = None, draw_sequences(3, 5)
    expected = [oracles.generate_greedily(llama, prompt, 70) for prompt in prompts]
    assert create_backend(llama).generate_tokens(prompts, 70).tokens[0] == expected


def test_sampling_gives_all_variants_the_same_draws(create_backend, llama):
    generate = partial(create_backend(llama).generate_tokens, SEQUENCES, 8)
    first, second = generate(Steering([0, 1], 0 * draw_vectors(2, len(SEQUENCES))), seed=1).tokens
    assert first == second == generate(seed=1).tokens[0]
    assert first != generate(seed=2).tokens[0]


def test_sampling_applies_the_repetition_penalty_and_greedy_decoding_does_not(create_backend, llama):
    unpenalised = [oracles.generate_greedily(llama, prompt, 30) for prompt in SEQUENCES[1:4]]
    llama.generation_config.repetition_penalty = 5.0
    penalised = [oracles.generate_greedily(llama, prompt, 30) for prompt in SEQUENCES[1:4]]
    llama.generation_config.update(do_sample=True, top_k=1)
    generate = partial(create_backend(llama).generate_tokens, SEQUENCES[1:4], 30)
    assert generate(seed=0).tokens[0] == penalised != unpenalised == generate().tokens[0]


def test_likelihoods_count_only_the_texts_own_tokens(create_backend, model):
    sequences = [*SEQUENCES, *draw_sequences(12, 13)]
    encoded = [EncodedText(tokens, min(3, len(tokens)), len(tokens)) for tokens in sequences]
    [actual] = create_backend(model).score_likelihoods(encoded)
    expected = [oracles.compute_log_likelihood(model, item.tokens, item.start) for item in encoded]
    assert actual.total == pytest.approx(expected, rel=1e-4)
    assert actual.tokens.tolist() == [item.end - item.start for item in encoded]


def test_interventions_equal_a_plain_pass_under_each(create_backend, model):
    backend, sequences = create_backend(model), SEQUENCES[2:5]
    for layer in range(3):
        interventions = [partial(steer, layer=layer, vector=vector) for vector in draw_vectors(2)]
        likelihoods = backend.score_likelihoods(encode_whole(sequences), interventions, layer)
        for intervention, actual in zip(interventions, likelihoods, strict=True):
            with intervention(model):
                expected = [oracles.compute_log_likelihood(model, tokens, 1) for tokens in sequences]
                activations = oracles.read_activations(model, sequences)
            assert actual.total == pytest.approx(expected, rel=1e-4)
        assert_close(backend.read_activations(encode_whole(sequences), "last", intervention), activations)


def test_the_callers_autocast_changes_no_result(create_backend, device, llama):
    expected, backend = oracles.read_activations(llama, SEQUENCES), create_backend(llama)
    with torch.autocast(device):
        assert_close(backend.read_activations(encode_whole(SEQUENCES), "last"), expected)


def test_a_forward_that_is_bound_to_the_original_model_is_refused(llama):
    llama.forward = torch.no_grad()(llama.forward)
    with pytest.raises(UserError, match="`forward` of the model's LlamaForCausalLM was replaced"):
        ReferenceBackend(llama)


@pytest.mark.parametrize("value", [np.nan, 1e5])
def test_a_vector_outside_the_dtypes_range_is_refused(create_backend, llama, value):
    with pytest.raises(UserError, match=r"overflows torch\.float16"):
        create_backend(llama.half()).generate_tokens(
            SEQUENCES[:1], 2, Steering([1], np.full((1, 1, 32), value))
        )


def test_a_token_with_zero_probability_leaves_the_likelihoods_finite(create_backend, llama):
    llama.lm_head.bias = torch.nn.Parameter(
        torch.zeros(tiny_models.VOCABULARY_SIZE).index_fill(0, torch.tensor(0), -torch.inf)
    )
    [actual] = create_backend(llama).score_likelihoods(encode_whole(SEQUENCES[:1]))
    assert actual.total[0] == pytest.approx(oracles.compute_log_likelihood(llama, SEQUENCES[0], 1), rel=1e-4)


def test_divergences_equal_those_of_plain_passes(create_backend, model):
    sequences = draw_sequences(9, 5, 7)
    sequences, vectors = [*sequences, sequences[0]], draw_vectors(3, 4)  # equal texts get different vectors
    steering, expected = Steering([0, 1, 1], vectors), np.zeros((3, 4))
    for (variant, index), _ in np.ndenumerate(expected):
        tokens = torch.tensor([sequences[index]])
        with torch.no_grad():
            unsteered = torch.distributions.Categorical(logits=model(tokens).logits[0, 2:-1])
            with steer(model, steering.layers[variant], vectors[variant, index]):
                steered = torch.distributions.Categorical(logits=model(tokens).logits[0, 2:-1])
        expected[variant, index] = torch.distributions.kl_divergence(unsteered, steered).sum()
    encoded = [EncodedText(tokens, 3, len(tokens)) for tokens in sequences]
    for layer, variants in ((0, [0]), (1, [1, 2])):

        def list_interventions(indices, layer=layer, variants=variants):
            return [
                partial(steer, layer=layer, vector=vectors[variant, indices, None]) for variant in variants
            ]

        assert_close(
            create_backend(model).measure_divergences(encoded, list_interventions, layer), expected[variants]
        )


def test_stopping_at_a_layer_changes_no_activation(create_backend, model):
    backend, vector = create_backend(model), draw_vectors()
    encoded = [EncodedText(tokens, 1, len(tokens) - 1) for tokens in SEQUENCES]
    assert_close(
        backend.read_activations(encoded, "last", layer_count=2),
        oracles.read_activations(model, SEQUENCES)[:2],
    )
    for tokens, actual in zip(SEQUENCES, backend.project_tokens(encoded, 1, vector), strict=True):
        np.testing.assert_allclose(
            actual, compute_plain_activations(model, tokens)[1, 1:-1].numpy() @ vector, atol=2e-3
        )


@pytest.mark.parametrize("pairs", [[(0, 1), (3, 2), (4, 5)], [(0, 1), (1, 2), (2, 3), (4, 0), (5, 1)]])
def test_gradients_equal_those_of_one_text_and_layer_at_a_time(create_backend, model, pairs):
    stem, *endings = draw_sequences(6, 3, 1, 4, 2, 5)
    sequences = [stem + ending for ending in [*endings, []]]  # the last is a prefix of its partner
    encoded = [EncodedText(tokens, 3, len(tokens)) for tokens in sequences]
    actual = create_backend(model).compute_gradients(encoded, np.array(pairs))

    def compute_log_likelihood(index):
        tokens = torch.tensor([sequences[index]])
        return model(tokens).logits[0, 2:-1].log_softmax(-1).gather(1, tokens[0, 3:, None]).sum()

    for layer in range(3):
        (positive, negative), vector = pairs[layer], torch.zeros(32, requires_grad=True)
        with steer(model, layer, vector):
            ratio = compute_log_likelihood(positive) - compute_log_likelihood(negative)
        np.testing.assert_allclose(
            actual[layer, layer], torch.autograd.grad(ratio, vector)[0], rtol=1e-3, atol=2e-3
        )


def test_gradients_of_pairs_in_bfloat16_point_as_in_float32(create_backend, llama):
    stem, *endings = draw_sequences(6, 3, 4)
    encoded, pairs = (
        [EncodedText(stem + ending, 1, len(stem + ending)) for ending in endings],
        np.array([[0, 1]]),
    )
    expected = create_backend(llama).compute_gradients(encoded, pairs)
    actual = create_backend(llama.bfloat16()).compute_gradients(encoded, pairs)
    assert np.linalg.norm(actual - expected) < 0.2 * np.linalg.norm(expected)


@pytest.mark.parametrize("position", ["last", "mean"])
def test_later_layers_under_several_interventions_equal_plain_passes(create_backend, model, position):
    vectors = np.random.default_rng(0).normal(size=(2, 32))
    interventions = [partial(steer, layer=1, vector=vector) for vector in vectors]
    actual = create_backend(model).read_later_layers(encode_whole(SEQUENCES), position, interventions, 1)
    for values, intervention in zip(actual, interventions, strict=True):
        with intervention(model):
            states = [compute_plain_activations(model, tokens)[1:] for tokens in SEQUENCES]
        expected = [state[:, -1] if position == "last" else state[:, 1:].mean(1) for state in states]
        assert_close(values, torch.stack(expected, 1).numpy())
