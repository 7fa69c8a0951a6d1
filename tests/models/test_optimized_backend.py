"""The shortcuts are taken where they are valid, save work, and leave the caller's model unchanged."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
import transformers as hf

import oracles
import tiny_models
from concept_directions import read_activations, steer
from concept_directions.models.backend import Steering
from concept_directions.models.blocks import get_decoder_blocks
from concept_directions.models.optimized import capability_checks, fusions
from concept_directions.models.optimized.backend import OptimizedBackend
from oracles import assert_close, draw_sequences, encode_whole
from tiny_models import TEXTS

SEQUENCES = tiny_models.build_tokenizer()(TEXTS)["input_ids"]
requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def record_input_sizes(module):
    sizes = []
    module.register_forward_hook(lambda _module, inputs, _output: sizes.append(inputs[0].shape[:2].numel()))
    return sizes


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_exactly_the_models_that_allow_it_are_packed(create_optimized, model, architecture, dtype):
    backend = create_optimized(model.to(dtype))
    assert backend.passes_check(capability_checks.check_fusions)
    assert backend.can_pack([range(20)]) == (architecture in tiny_models.PACKABLE)


def test_packing_does_not_depend_on_the_size_of_the_attention_scores(create_optimized):
    for factor in np.geomspace(4, 8, 6):  # on both sides of `Kernel.max_score`
        model = tiny_models.build_language_model(seed=2)
        get_decoder_blocks(model)[0].self_attn.q_proj.weight.data *= factor
        assert create_optimized(model.bfloat16()).can_pack([range(20)])


def test_a_model_that_leaks_along_the_row_is_not_packed(create_optimized, llama):
    get_decoder_blocks(llama)[1].register_forward_hook(
        lambda _block, _inputs, hidden: hidden + 1e-3 * hidden.cumsum(1)
    )
    assert not create_optimized(llama.bfloat16()).can_pack([range(20)])


@pytest.mark.parametrize("capability", ["AVX2", "AVX512"])
def test_results_are_the_same_with_and_without_onednn(model, capability, monkeypatch, caplog):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    for weight in model.parameters():  # biases start at 0, which would hide their omission
        weight.data += 0.1 * (weight.ndim == 1)
    backend, expected = OptimizedBackend(model), oracles.read_activations(model, SEQUENCES)
    for _ in range(2):  # the weights are reordered on their second use
        assert_close(backend.read_activations(encode_whole(SEQUENCES), "last"), expected)
    assert "fused kernels" not in caplog.text


@pytest.mark.parametrize("architecture", ["gpt2"])
def test_a_wrong_fusion_is_detected_and_not_used(model, monkeypatch, caplog):
    monkeypatch.setattr(fusions, "gelu", lambda inputs, **_: inputs.relu())
    backend = OptimizedBackend(model)
    assert_close(
        backend.read_activations(encode_whole(SEQUENCES), "last"), oracles.read_activations(model, SEQUENCES)
    )
    assert "without fused kernels" in caplog.text
    assert backend.can_pack(SEQUENCES)


@pytest.mark.parametrize("name", ["mlp.gate_proj", "mlp.up_proj", "mlp.act_fn", "self_attn.q_proj"])
def test_a_hook_inside_a_fused_module_still_acts(create_optimized, llama, name, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    llama.model.layers[0].get_submodule(name).register_forward_hook(
        lambda _module, _inputs, output: 3 * output
    )
    backend = create_optimized(llama)
    assert backend.passes_check(capability_checks.check_fusions)
    assert_close(
        backend.read_activations(encode_whole(SEQUENCES), "last"), oracles.read_activations(llama, SEQUENCES)
    )


@pytest.mark.parametrize("architecture", ["llama", "recurrent"])
def test_the_log_says_once_when_a_model_is_not_packed(model, architecture, caplog):
    for _ in range(2):
        OptimizedBackend(model)
    assert caplog.text.count("texts share no work") == (architecture == "recurrent")


def test_a_shared_prefix_and_a_repeated_text_are_computed_once(create_optimized, llama):
    backend, sequences = create_optimized(llama), [[*SEQUENCES[1], 5 + index % 10] for index in range(100)]
    sizes, head_sizes = map(record_input_sizes, (backend.model.get_input_embeddings(), backend.model.lm_head))
    backend.read_activations(encode_whole(sequences), "last")
    assert sum(sizes) <= len(sequences[0]) + 10 + 16
    assert not head_sizes


def test_equal_texts_run_once_below_their_layer_and_finished_texts_not_at_all(llama):
    backend = OptimizedBackend(llama)
    third_token = backend.generate_tokens(SEQUENCES[:1], 3).tokens[0][0][2]
    below, above = (record_input_sizes(backend.model.model.layers[layer].mlp) for layer in (1, 2))
    steering = Steering([1] * 64, np.zeros((64, 1, 32), np.float32))
    backend.generate_tokens(SEQUENCES[:1], 20, steering, stop_tokens=[third_token])
    assert (below[1:], above[1:]) == ([8, 8], [64, 64])


def test_threads_read_the_right_values_and_leave_the_model_unchanged(device, tokenizer):
    model = tiny_models.build_language_model("gpt2")  # it has dropout
    expected = oracles.read_activations(model, SEQUENCES)

    def describe_modules():
        return [
            (module.training, set(vars(module)), len(module._forward_hooks), len(module._forward_pre_hooks))
            for module in model.modules()
        ], model.config._attn_implementation

    model.train().to(device)
    before = describe_modules()
    with ThreadPoolExecutor(4) as pool:
        for actual in pool.map(lambda _: read_activations(model, tokenizer, TEXTS), range(12)):
            assert_close(actual, expected)
    assert describe_modules() == before


@pytest.mark.parametrize("target", ["wrapper", "model", "forward", "block"])
def test_a_compiled_model_is_read_like_the_original(llama, tokenizer, target):
    expected = oracles.read_activations(llama, SEQUENCES)
    if target == "wrapper":
        llama = torch.compile(llama, backend="eager")
    elif target == "model":
        llama.model.compile(backend="eager")
    elif target == "forward":
        llama.model.forward = torch.compile(llama.model.forward, backend="eager")
    else:
        llama.model.layers[1] = torch.compile(llama.model.layers[1], backend="eager")
    assert_close(read_activations(llama, tokenizer, TEXTS), expected)


@requires_cuda
def test_exhausting_gpu_memory_shrinks_the_batch_and_changes_no_result():
    torch.manual_seed(0)
    sizes = {"hidden_size": 256, "intermediate_size": 8192, "head_dim": 64, "initializer_range": 0.05}
    model = hf.AutoModelForCausalLM.from_config(hf.LlamaConfig(**tiny_models.LLAMA | sizes)).cuda()
    backend, sequences = OptimizedBackend(model), draw_sequences(*[40] * 400)
    activations = backend.read_activations(encode_whole(sequences), "last")
    [tokens] = backend.generate_tokens(sequences, 6).tokens
    torch.cuda.empty_cache()
    failure_count = torch.cuda.memory_stats()["num_ooms"]
    torch.cuda.set_per_process_memory_fraction(
        (torch.cuda.memory_reserved() + 2**28) / torch.cuda.mem_get_info()[1]
    )
    try:
        assert_close(backend.read_activations(encode_whole(sequences), "last"), activations)
        assert (
            np.mean(
                np.array(backend.generate_tokens(sequences, 6).tokens[0], object) == np.array(tokens, object)
            )
            > 0.99
        )
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cuda.memory_stats()["num_ooms"] >= failure_count + 2


def test_an_intervention_does_not_fail_the_checks(llama, caplog):
    intervention = partial(steer, layer=0, vector=np.full(32, 9.0))
    OptimizedBackend(llama.bfloat16()).read_activations(encode_whole(SEQUENCES), "last", intervention)
    assert "shortcuts" not in caplog.text


def test_a_position_dependent_hook_that_is_added_later_is_detected(llama, tokenizer):
    read_activations(llama, tokenizer, TEXTS)
    is_late = torch.arange(512)[:, None] >= 2
    llama.model.layers[0].register_forward_hook(
        lambda _block, _inputs, hidden: hidden + is_late[: hidden.shape[1]]
    )
    assert_close(read_activations(llama, tokenizer, TEXTS), oracles.read_activations(llama, SEQUENCES))
