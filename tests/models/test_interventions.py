from contextlib import ExitStack
from itertools import permutations
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import tiny_models
from concept_directions import ablate, load_directions, read_activations, steer
from concept_directions.errors import UserError
from concept_directions.models.blocks import get_decoder_blocks, hook_block_output
from concept_directions.models.identity import ModelVector, identify_model
from tiny_models import TEXTS

VECTOR = np.linspace(-1, 1, 32, dtype=np.float32)
ERASER = SimpleNamespace(read=VECTOR, write=VECTOR / (VECTOR @ VECTOR), offset=0.5)
TOKENS = torch.arange(5, 15)[None]


def test_steering_moves_its_layer_by_the_vector_and_no_earlier_one(model, tokenizer):
    before = read_activations(model, tokenizer, TEXTS)
    with steer(model, 1, VECTOR):
        change = read_activations(model, tokenizer, TEXTS) - before
    assert not change[0].any()
    assert_close(change[1], torch.from_numpy(VECTOR).expand_as(change[1]), atol=1e-4, rtol=0)


def test_ablation_sets_the_projection_to_the_offset(model, tokenizer):
    with ablate(model, 1, ERASER):
        projections = read_activations(model, tokenizer, TEXTS)[1].numpy() @ VECTOR
    assert projections == pytest.approx(0.5, abs=1e-3)


def test_an_error_removes_the_hook(model):
    with pytest.raises(KeyError), steer(model, 0, VECTOR):
        raise KeyError
    assert not any(module._forward_hooks for module in model.modules())


def test_the_vector_follows_the_blocks_device_and_dtype(llama):
    block = get_decoder_blocks(llama)[1]
    block.forward = lambda hidden: hidden
    with steer(llama, 1, VECTOR.astype(np.float64)):
        for device, dtype in [("meta", torch.bfloat16), ("cpu", torch.float16)]:
            output = block(torch.zeros(1, 2, 32, device=device, dtype=dtype))
            assert (output.device.type, output.dtype) == (device, dtype)


@pytest.mark.parametrize(
    ("layer", "vector", "message"),
    [
        (3, VECTOR, "layers 0 to 2"),
        (-1, VECTOR, "no layer -1"),
        (0, VECTOR[:5], "width is 32"),
        (0, VECTOR * np.nan, "NaN"),
        (1.0, VECTOR, "`layer` must be an integer"),
        (True, VECTOR, "`layer` must be an integer"),
        (0, None, "`vector` must hold real numbers"),
        (0, ["1"] * 32, "`vector` must hold real numbers"),
        (0, VECTOR * 1j, "`vector` must hold real numbers"),
        (0, np.ones((3, 32)), "must be one vector"),
    ],
)
def test_bad_arguments_are_refused(llama, layer, vector, message):
    with pytest.raises(UserError, match=message), steer(llama, layer, vector):
        pass


def test_a_vector_is_refused_by_another_model_of_the_same_shape(llama):
    vector = -2 * ModelVector.from_values(VECTOR, identify_model(llama, "the first"))
    with steer(llama.to(torch.bfloat16), 0, vector):
        pass
    other = tiny_models.build_language_model(seed=1)
    with pytest.raises(UserError, match="found in the first"), steer(other, 0, vector):
        pass
    with steer(other, 0, np.array(vector)):
        pass


def test_wrong_model_and_eraser_types_are_refused(llama):
    with pytest.raises(UserError, match="`model` must be"), steer("gpt2", 0, VECTOR):
        pass
    with pytest.raises(UserError, match="`eraser` must be"), ablate(llama, 0, VECTOR):
        pass


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_nested_interventions_apply_in_the_order_of_entry(llama, tokenizer, order):
    other_vector = VECTOR**3
    contexts = [steer(llama, 1, VECTOR), ablate(llama, 1, ERASER), steer(llama, 1, other_vector)]
    functions = [
        lambda x: x + VECTOR,
        lambda x: x - (x @ ERASER.read - ERASER.offset)[:, None] * ERASER.write,
        lambda x: x + other_vector,
    ]
    expected = read_activations(llama, tokenizer, TEXTS)[1].numpy()
    with ExitStack() as stack:
        for index in order:
            stack.enter_context(contexts[index])
            expected = functions[index](expected)
        assert read_activations(llama, tokenizer, TEXTS)[1].numpy() == pytest.approx(expected, abs=1e-3)


def test_an_intervention_precedes_hooks_that_were_registered_earlier(llama):
    outputs = []
    get_decoder_blocks(llama)[1].register_forward_hook(lambda _block, _inputs, output: outputs.append(output))
    llama(TOKENS)
    with steer(llama, 1, VECTOR):
        llama(TOKENS)
    assert_close(outputs[1], outputs[0] + torch.from_numpy(VECTOR))


def test_compilation_is_suspended_until_the_last_intervention_exits(llama):
    compiled_calls = []
    negate = torch.compile(
        lambda x: -x, backend=lambda graph, _: lambda x: compiled_calls.append(1) or graph(x)
    )
    with hook_block_output(get_decoder_blocks(llama)[0], lambda hidden: None):
        negate(TOKENS)
    assert len(compiled_calls) == 1
    with ExitStack() as first, ExitStack() as second:
        first.enter_context(steer(llama, 0, VECTOR))
        second.enter_context(ablate(llama, 1, ERASER))
        first.close()  # not in reverse order, as with two threads
        negate(TOKENS)
    assert len(compiled_calls) == 1
    negate(TOKENS)
    assert len(compiled_calls) == 2


@pytest.mark.parametrize("target", ["wrapper", "in_place", "forward", "blocks", "wrapped_blocks"])
def test_interventions_take_effect_on_a_compiled_model_that_has_run(llama, target):
    torch.compiler.reset()
    compiled_calls = []

    def count_calls(graph, _inputs):
        return lambda *inputs: compiled_calls.append(1) or graph(*inputs)

    vector = ModelVector.from_values(VECTOR, identify_model(llama))
    with steer(llama, 1, vector), ablate(llama, 2, ERASER):
        expected = llama(TOKENS).logits
    options, blocks = {"backend": count_calls, "fullgraph": True}, get_decoder_blocks(llama)
    if target == "wrapper":
        llama = torch.compile(llama, **options)
    elif target == "in_place":
        llama.compile(**options)
    elif target == "forward":
        llama.forward = torch.compile(llama.forward, **options)
    for index, block in enumerate(blocks):
        if target == "blocks":
            block.compile(**options)
        elif target == "wrapped_blocks":
            blocks[index] = torch.compile(block, **options)
    unsteered = llama(TOKENS, use_cache=False).logits
    with steer(llama, 1, vector), ablate(llama, 2, ERASER):
        assert_close(llama(TOKENS, use_cache=False).logits, expected)
    compiled_calls.clear()
    assert_close(llama(TOKENS, use_cache=False).logits, unsteered)
    assert compiled_calls


def test_float16_overflow_names_the_dtype(llama):
    llama.half()
    with pytest.raises(UserError, match="float16"), steer(llama, 1, VECTOR * 1e5):
        pass
    with (
        steer(llama, 1, VECTOR * 4e4),
        steer(llama, 1, VECTOR * 4e4),
        pytest.raises(UserError, match="float16"),
    ):
        llama(TOKENS)
    eraser = SimpleNamespace(read=VECTOR, write=VECTOR, offset=1e6)
    with ablate(llama, 1, eraser), pytest.raises(UserError, match="float16"):
        llama(TOKENS)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"GGUF\3\0\0\0" + bytes(16), "is a GGUF file"),
        (b"PK\3\4" + bytes(16), "ZIP archive"),
        (b"layer,value\n1,2\n", "not in the safetensors format"),
    ],
)
def test_load_directions_names_a_foreign_format(tmp_path, content, message):
    (tmp_path / "vector").write_bytes(content)
    with pytest.raises(UserError, match=message):
        load_directions(tmp_path / "vector")
    with pytest.raises(UserError, match="`path` must be"):
        load_directions(content)
