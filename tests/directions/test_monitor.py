import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tiny_models
from concept_directions import fit_directions, load_directions, read_activations, score_texts, score_tokens
from concept_directions.directions import monitor
from concept_directions.directions.store import Direction, ReadSettings

PAIRS = [(f"We ate {index} times.", f"It rained for {index} days.") for index in range(30)]
TEXTS = ["We ate.", "It rained all day.", "Café ☕ time", "We ate.", "A day."]


@pytest.fixture
def model_and_tokenizer():
    return tiny_models.build_language_model(), tiny_models.build_tokenizer()


def fit_direction(model_and_tokenizer, **settings):
    return fit_directions(*model_and_tokenizer, PAIRS, methods=["ClassMeans"], **settings)["ClassMeans"][1]


@pytest.mark.parametrize(
    "settings",
    [{}, {"template": "Rate: {text} So", "position": -1}, {"chat_template": True, "position": "mean"}],
)
@pytest.mark.parametrize("prompts", [None, ["Why?"] * 5])
def test_a_stored_direction_reads_as_its_study_did(
    model_and_tokenizer, settings, prompts, tmp_path, monkeypatch
):
    monkeypatch.setattr(monitor, "_TEXTS_PER_PART", 2)
    fit_directions(*model_and_tokenizer, PAIRS, methods=["ClassMeans"], **settings).save(
        tmp_path / "directions.safetensors"
    )
    direction = load_directions(tmp_path / "directions.safetensors")["ClassMeans"][1]
    expected = read_activations(*model_and_tokenizer, TEXTS, prompts=prompts, **settings)[
        1
    ].numpy() @ np.array(direction.read)
    assert score_texts(*model_and_tokenizer, direction, TEXTS, prompts) == pytest.approx(
        expected - direction.threshold, abs=1e-4
    )


def test_tokens_spell_their_text_and_equal_a_plain_pass(model_and_tokenizer):
    direction, (model, tokenizer) = fit_direction(model_and_tokenizer), model_and_tokenizer
    table = score_tokens(*model_and_tokenizer, direction, TEXTS)
    assert table.groupby("text_index")["token"].sum().tolist() == TEXTS
    plain = tiny_models.compute_plain_activations(model, tokenizer(TEXTS[1])["input_ids"])[1, 1:].numpy()
    expected = plain @ np.array(direction.read) - direction.threshold
    assert table.query("text_index == 1")["score"].to_numpy() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("score", [score_texts, score_tokens])
def test_no_block_after_the_directions_layer_runs(model_and_tokenizer, score):
    direction, calls = fit_direction(model_and_tokenizer), []
    model_and_tokenizer[0].model.layers[2].register_forward_pre_hook(lambda *_: calls.append(True))
    score(*model_and_tokenizer, direction, TEXTS)  # the shortcuts are checked once, on the whole model
    calls.clear()
    assert len(score(*model_and_tokenizer, direction, TEXTS)) and not len(
        score(*model_and_tokenizer, direction, [])
    )
    assert not calls


def test_mistakes_get_clear_errors(model_and_tokenizer):
    direction = fit_direction(model_and_tokenizer)
    for model, item, texts, message in [
        (tiny_models.build_language_model(seed=1), direction, TEXTS, "other weights"),
        (
            model_and_tokenizer[0],
            direction,
            ["We ate.", "day " * 5000],
            r"`texts\[1\]`.*over this model's limit",
        ),
        (model_and_tokenizer[0], direction, ["We ate.", " "], r"`texts\[1\]` is empty"),
        (model_and_tokenizer[0], direction.read, TEXTS, "must be one direction"),
        (
            model_and_tokenizer[0],
            replace(direction, read_settings=None),
            TEXTS,
            "Pass `template`, `chat_template` and `position`",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            score_texts(model, model_and_tokenizer[1], item, texts)
    given = {"template": "{text}", "chat_template": False, "position": "last"}
    actual = score_texts(*model_and_tokenizer, replace(direction, read_settings=None), TEXTS, **given)
    assert np.array_equal(actual, score_texts(*model_and_tokenizer, direction, TEXTS))


def test_version_1_recovers_its_read_settings_from_the_provenance_beside_it(tmp_path):
    path = shutil.copy(Path(__file__).parents[1] / "formats/v1/recommended.safetensors", tmp_path)
    assert load_directions(path).recommended("reading").read_settings is None
    settings = {"template": "Rate: {text}", "chat_template": False, "position": "mean", "seed": 0}
    (tmp_path / "provenance.json").write_text(
        json.dumps({"settings": settings, "shape": {"layers": 3, "hidden": 32}})
    )
    assert load_directions(path).recommended("reading").read_settings == ReadSettings(
        "Rate: {text}", False, "mean"
    )


@pytest.mark.parametrize("fitted_on_replies", [False, True])
@pytest.mark.parametrize("prompts", [None, [""], ["Why?"]])
def test_only_another_kind_of_text_than_the_studys_gets_a_warning(caplog, fitted_on_replies, prompts):
    vector, settings = np.ones(32, np.float32), ReadSettings("{text}", False, "last", fitted_on_replies)
    direction = Direction("Random", 1, vector, vector, 0.0, read_settings=settings)
    score_texts(
        tiny_models.build_language_model(), tiny_models.build_tokenizer(), direction, ["We ate."], prompts
    )
    assert ("does not cover" in caplog.text) == (fitted_on_replies != (prompts == ["Why?"]))
