import json
import os
import subprocess
import sys

import numpy as np
import pytest
import sentencepiece
import torch
import transformers as hf
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

import tiny_models
from concept_directions import read_activations, steer
from concept_directions.errors import UserError
from concept_directions.models.factory import create_backend
from concept_directions.models.hub import fetch_model
from concept_directions.models.identity import ModelVector, identify_model
from concept_directions.models.loading import Hardware, load_config, load_model, load_tokenizer

TOKENS = torch.arange(5, 45)[None]
WEIGHT = "model.layers.1.mlp.up_proj.weight"


@pytest.fixture
def directory(llama, tmp_path):
    return tiny_models.save_model(llama, tmp_path)


def load_directory(directory, dtype="float32"):
    return load_model(fetch_model(str(directory)), Hardware("cpu", dtype))


def update_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def update_weights(directory, changes):
    weights = load_file(directory / "model.safetensors") | changes
    weights = {key: value.clone() for key, value in weights.items() if value is not None}
    save_file(weights, directory / "model.safetensors", {"format": "pt"})


def test_logits_far_from_zero_keep_their_probabilities_in_bfloat16(tmp_path):
    model = tiny_models.build_language_model("gpt2")
    model.lm_head.weight.data[:, 0], model.transformer.ln_f.bias.data[0] = -8, 32
    model.bfloat16().float()
    loaded, _ = load_model(
        fetch_model(str(tiny_models.save_model(model, tmp_path))), Hardware("cpu", "bfloat16")
    )
    with torch.no_grad():
        expected = model(TOKENS).logits.log_softmax(-1)
        error, unmodified_error = (
            (half(TOKENS).logits.float().log_softmax(-1) - expected).abs().mean()
            for half in (loaded, model.bfloat16())
        )
    assert error < 0.05 < unmodified_error / 4
    assert torch.equal(loaded.get_input_embeddings().weight, model.get_input_embeddings().weight)


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "qwen", "gemma", "neox"])
@pytest.mark.parametrize("tokenizer_config", [None, {"eos_token": "</s>"}])
def test_missing_tokenizer_files_are_refused(model, tmp_path, tokenizer_config):
    model.save_pretrained(tmp_path)
    if tokenizer_config:
        (tmp_path / "tokenizer_config.json").write_text(json.dumps(tokenizer_config))
    with pytest.raises(UserError, match="tokenizer files"):
        load_tokenizer(fetch_model(str(tmp_path)))


def test_tokenizer_of_a_larger_vocabulary_is_refused(directory):
    update_json(directory / "config.json", vocab_size=100)
    with pytest.raises(UserError, match="vocab_size is 100"):
        load_tokenizer(fetch_model(str(directory)))


def test_sentencepiece_tokenizer_loads(llama, tmp_path):
    llama.save_pretrained(tmp_path)
    with (tmp_path / "tokenizer.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(tiny_models.TEXTS),
            model_writer=file,
            vocab_size=60,
            model_type="bpe",
            minloglevel=2,
        )
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "LlamaTokenizer"}')
    expected = sentencepiece.SentencePieceProcessor(str(tmp_path / "tokenizer.model")).encode("We ate.")
    assert load_directory(tmp_path)[1].encode("We ate.", add_special_tokens=False) == expected


@pytest.mark.parametrize(
    ("quantization", "message"),
    [
        ({"quant_method": "unknown_fp8"}, "quantization format .unknown_fp8"),
        ({"quant_algo": "FP8"}, "quantization format .FP8"),
        (None, "quantized to F8_E4M3"),
    ],
)
def test_unknown_quantization_is_refused_before_loading(directory, quantization, message):
    update_weights(
        directory, {WEIGHT: torch.ones(64, 32).to(torch.float8_e4m3fn), f"{WEIGHT}_scale": torch.ones(1)}
    )
    update_json(directory / "config.json", quantization_config=quantization)
    with pytest.raises(UserError, match=message):
        load_config(fetch_model(str(directory)))


def test_known_fp8_is_dequantized_and_needs_its_scales(llama, directory):
    quantized = {}
    for name, weight in llama.state_dict().items():
        if name.endswith("proj.weight"):
            quantized[name] = (weight * 64).to(torch.float8_e4m3fn)
            quantized[f"{name}_scale_inv"] = torch.full([size // 16 for size in weight.shape], 1 / 64)
    update_weights(directory, quantized)
    quantization = {"quant_method": "fp8", "weight_block_size": [16, 16]}
    update_json(directory / "config.json", quantization_config=quantization)
    model, _ = load_directory(directory)
    assert_close(model.state_dict()[WEIGHT], quantized[WEIGHT].float() / 64)
    assert model(TOKENS).logits.isfinite().all()
    update_weights(directory, {f"{WEIGHT}_scale_inv": None})
    with pytest.raises(UserError, match="up_proj"):
        load_directory(directory)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({WEIGHT: None}, f"no weights for {WEIGHT}"),
        ({WEIGHT: torch.ones(3, 3)}, rf"{WEIGHT} has shape \(3, 3\)"),
        ({f"{WEIGHT}_scale": torch.ones(1)}, f"does not use its tensor {WEIGHT}_scale"),
        ({"model.layers.0.self_attn.q_proj.bias": torch.ones(32)}, "does not use"),
        ({"model.layers.3.mlp.up_proj.weight": torch.ones(64, 32)}, "does not use"),
    ],
)
def test_incomplete_weights_are_refused(directory, changes, message):
    update_weights(directory, changes)
    with pytest.raises(UserError, match=message):
        load_directory(directory)


def test_other_heads_and_legacy_buffers_are_accepted(llama, directory):
    extra_keys = ["v_head.summary.weight", "model.layers.0.self_attn.masked_bias"]
    update_weights(directory, dict.fromkeys(extra_keys, torch.ones(1)))
    assert_close(load_directory(directory)[0](TOKENS).logits, llama(TOKENS).logits)


def test_missing_shard_is_refused_before_loading(llama, tmp_path):
    llama.save_pretrained(tmp_path, max_shard_size="50KB")
    next(tmp_path.glob("model-00002*")).unlink()
    with pytest.raises(UserError, match=r"model-00002.* is missing"):
        load_config(fetch_model(str(tmp_path)))


def test_encoder_is_refused_as_language_model(tmp_path):
    with pytest.raises(UserError, match="not a decoder-only"):
        load_config(fetch_model(str(tiny_models.save_model(tiny_models.build_classifier(), tmp_path))))


@pytest.mark.parametrize(("configured", "expected"), [(None, [1]), (7, [7, 1]), ([7, 1], [7, 1])])
def test_end_token_of_the_tokenizer_is_added(directory, configured, expected):
    update_json(directory / "generation_config.json", eos_token_id=configured, _from_model_config=False)
    assert load_directory(directory)[0].generation_config.eos_token_id == expected


@pytest.mark.parametrize("name", ["mistral3", "qwen3_vl", "mllama"])
def test_multimodal_wrapper_works_on_text(tmp_path, name):
    wrapper = tiny_models.build_multimodal_model(name)
    model, tokenizer = load_directory(tiny_models.save_model(wrapper, tmp_path))
    assert load_config(fetch_model(str(tmp_path))).get_text_config().num_hidden_layers == 3
    texts = tiny_models.TEXTS[:4]
    prompts = tokenizer(texts)["input_ids"]
    for candidate in (model, wrapper):
        activations = read_activations(candidate, tokenizer, texts)
        assert len(activations) == 3
        for row, prompt in enumerate(prompts):
            expected = wrapper(torch.tensor([prompt])).logits[0, -1]
            assert_close(
                wrapper.lm_head(wrapper.get_decoder().norm(activations[-1, row])), expected, atol=1e-4, rtol=0
            )
    expected = [wrapper.generate(torch.tensor([p]), max_new_tokens=4)[0, len(p) :].tolist() for p in prompts]
    assert create_backend(model).generate_tokens(prompts, 4).tokens[0] == expected
    with steer(wrapper, 1, ModelVector.from_values(np.ones(32), identify_model(model))):
        change = read_activations(wrapper, tokenizer, texts) - activations
    assert_close(change[1], torch.ones(4, 32), atol=1e-4, rtol=0)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_gpt_oss_runs_without_hub_kernels(tmp_path, monkeypatch, dtype):
    monkeypatch.delenv("USE_HUB_KERNELS", raising=False)
    config = hf.GptOssConfig(**tiny_models.LLAMA, num_local_experts=2, num_experts_per_tok=1)
    directory = tiny_models.save_model(hf.AutoModelForCausalLM.from_config(config), tmp_path)
    for key, weight in load_file(directory / "model.safetensors").items():
        if key.endswith(("experts.gate_up_proj", "experts.down_proj")):
            shape = (len(weight), weight.shape[2], weight.shape[1] // 32)
            blocks = torch.full((*shape, 16), 0x22, dtype=torch.uint8)  # two FP4 values of 1.0
            scales = torch.full(shape, 127 - 4, dtype=torch.uint8)
            update_weights(directory, {key: None, f"{key}_blocks": blocks, f"{key}_scales": scales})
    update_json(
        directory / "config.json",
        quantization_config={"quant_method": "mxfp4"},
        attn_implementation="kernels-community/vllm-flash-attn3",
    )
    model, _ = load_directory(directory, dtype)
    assert not model.use_kernels
    assert (model.model.layers[0].mlp.experts.down_proj == 2**-4).all()
    assert model(TOKENS).logits.isfinite().all()


@pytest.mark.parametrize(
    ("visible", "gpu_count", "expected"),
    [(None, 1, "0"), (None, 2, "0,1"), ("3,5,6", 1, "3"), ("3", 2, "3"), ("3,5", 0, ""), ("", 1, "")],
)
def test_job_sees_only_its_number_of_gpus(visible, gpu_count, expected):
    script = (
        f"import os, types; snakemake = types.SimpleNamespace(resources={{'gpu': {gpu_count}}})\n"
        "import concept_directions.workflow.job; print(os.environ['CUDA_VISIBLE_DEVICES'])"
    )
    variables = os.environ | {"CUDA_VISIBLE_DEVICES": visible, "PYTHONPATH": os.pathsep.join(sys.path)}
    variables = {name: value for name, value in variables.items() if value is not None}
    assert (
        subprocess.check_output([sys.executable, "-c", script], env=variables, text=True) == f"{expected}\n"
    )
