import json
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

import tiny_models
from concept_directions import load_directions, read_activations, steer
from concept_directions.errors import UserError
from concept_directions.models import hub
from concept_directions.models.hub import ModelFiles, fetch_model
from concept_directions.models.identity import ModelVector, identify_model
from concept_directions.models.loading import Hardware, load_config, load_model

TOKENS = torch.arange(5, 45)[None]


@pytest.fixture
def base_directory(tmp_path):
    return tiny_models.save_model(tiny_models.build_language_model(), tmp_path / "base")


def load_pretrained(directory, dtype=torch.float32):
    return hf.AutoModelForCausalLM.from_pretrained(directory, dtype=dtype, use_kernels=False)


def save_adapter(base, directory, **options):
    torch.manual_seed(1)
    config = peft.LoraConfig(**{"r": 2, "target_modules": ["q_proj"], "task_type": "CAUSAL_LM"} | options)
    adapted = peft.get_peft_model(base, config).eval()
    for weight in adapted.parameters():
        if weight.requires_grad:
            weight.data += 0.05 * torch.randn_like(weight)
    adapted.save_pretrained(directory)
    return adapted


def load_directory(directory, dtype="float32"):
    return load_model(fetch_model(str(directory)), Hardware("cpu", dtype))[0]


@pytest.mark.parametrize("is_beside_base", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"layers_to_transform": [0]},
        {"target_modules": "all-linear"},
        {"modules_to_save": ["embed_tokens", "up_proj"]},
    ],
    ids=str,
)
def test_vector_of_an_adapter_steers_it_however_it_is_loaded(
    base_directory, tmp_path, is_beside_base, options
):
    base = load_pretrained(base_directory)
    directory = base_directory if is_beside_base else tmp_path / "adapter"
    adapted = save_adapter(load_pretrained(base_directory), directory, **options)
    model = load_directory(directory)
    assert_close(model(TOKENS).logits, adapted(TOKENS).logits, atol=1e-4, rtol=0)
    vector = ModelVector.from_values(np.linspace(-1, 1, 32), identify_model(model))
    bfloat16_vector = ModelVector.from_values(
        np.ones(32), identify_model(load_directory(directory, "bfloat16"))
    )
    with steer(model, 1, vector):
        expected = model(TOKENS).logits
    with adapted.disable_adapter():
        for other in (base, adapted):
            with pytest.raises(UserError, match="another adapter"), steer(other, 1, vector):
                pass
    with (
        pytest.raises(UserError, match="another adapter"),
        steer(adapted, 1, ModelVector.from_values(vector, identify_model(base))),
    ):
        pass
    for load in (lambda: adapted, lambda: load_pretrained(directory), adapted.merge_and_unload):
        candidate = load()
        with steer(candidate, 1, vector), steer(candidate, 1, 0 * bfloat16_vector):
            assert_close(candidate(TOKENS).logits, expected, atol=1e-4, rtol=0)
    with steer(load_pretrained(directory, torch.bfloat16), 1, vector):
        pass


@pytest.mark.parametrize("use_dora", [False, True])
def test_peft_model_reads_like_the_merged_model(base_directory, tmp_path, tokenizer, use_dora):
    directory = tmp_path / "adapter"
    adapted = save_adapter(
        load_pretrained(base_directory), directory, target_modules="all-linear", use_dora=use_dora
    )
    model = load_directory(directory)
    assert identify_model(adapted, "name") == identify_model(model, "name")
    expected = read_activations(model, tokenizer, tiny_models.TEXTS)
    assert_close(read_activations(adapted, tokenizer, tiny_models.TEXTS), expected, atol=1e-3, rtol=0)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("target", ["wte", "lm_head"])
def test_adapter_on_tied_and_resized_embeddings(tmp_path, target):
    base = load_pretrained(
        tiny_models.save_model(tiny_models.build_language_model("gpt2"), tmp_path / "base")
    )
    base.resize_token_embeddings(330, mean_resizing=False)
    adapted = save_adapter(base, tmp_path / "adapter", target_modules=[target])
    assert_close(
        load_directory(tmp_path / "adapter")(TOKENS).logits, adapted(TOKENS).logits, atol=1e-4, rtol=0
    )


def test_base_model_on_the_hub_is_fetched_and_pinned(base_directory, tmp_path, monkeypatch):
    adapted = save_adapter(load_pretrained(base_directory), tmp_path / "adapter")
    path = tmp_path / "adapter/adapter_config.json"
    path.write_text(
        json.dumps(json.loads(path.read_text()) | {"base_model_name_or_path": "lab/base", "revision": "v2"})
    )
    snapshots = {("lab/base", "v2"): base_directory.rename(tmp_path / "abc123")}
    monkeypatch.setattr(hub, "snapshot_download", lambda name, revision, **_: snapshots[name, revision])
    fetch_model(str(tmp_path / "adapter")).save(tmp_path / "files.json")
    snapshots.clear()
    files = ModelFiles.load(tmp_path / "files.json")
    assert (files.base.name, files.base.revision) == ("lab/base", "abc123")
    model, _ = load_model(files, Hardware("cpu", "float32"))
    assert_close(model(TOKENS).logits, adapted(TOKENS).logits, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["adapter_model.safetensors", "model.safetensors"])
def test_missing_weight_is_refused_beside_an_adapter(base_directory, name):
    save_adapter(load_pretrained(base_directory), base_directory)
    weights = load_file(base_directory / name)
    kept = {key: weight.clone() for key, weight in weights.items() if "1.self_attn.q_proj" not in key}
    save_file(kept, base_directory / name, {"format": "pt"})
    with pytest.raises(UserError, match=r"1\.self_attn\.q_proj"):
        load_directory(base_directory)


def test_prompt_tuning_is_refused_before_loading(base_directory, tmp_path):
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    peft.get_peft_model(load_pretrained(base_directory), config).save_pretrained(tmp_path / "adapter")
    with pytest.raises(UserError, match="PROMPT_TUNING adapter cannot be merged"):
        load_config(fetch_model(str(tmp_path / "adapter")))


def test_version_2_file_keeps_its_adapter_identity():
    identity = load_directions(Path(__file__).parents[1] / "formats/v2/adapter_directions.safetensors").model
    assert identity.adapter_scale > 0
    assert len(identity.matrix_samples["0.self_attn.q_proj.weight"]) == 8
