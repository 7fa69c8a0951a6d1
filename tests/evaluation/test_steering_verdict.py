"""The verdict on steering, through `run_study`, on a model whose concept is known."""

import numpy as np
import pandas as pd
import pytest
import torch

import planted_model
from concept_directions import run_study, steer


@pytest.fixture(scope="module")
def run_planted(tmp_path_factory):
    embedder, tokenizer = tmp_path_factory.mktemp("embedder"), planted_model.build_tokenizer()
    planted_model.build_model().save_pretrained(embedder)
    tokenizer.save_pretrained(embedder)

    def run_with_settings(model, pairs, **settings):
        defaults = {
            "methods": ["Gradient", "ClassMeans"],
            "layers": [0],
            "stability": {"costs": ["euclidean"]},
        }
        study = run_study(model, tokenizer, pairs, rewrites={"embedder": embedder}, **defaults | settings)
        return study, study.tables["recommendations"].set_index("use").loc["steering"]

    return run_with_settings


@pytest.fixture(scope="module")
def default_result(run_planted):
    return run_planted(planted_model.build_model(), planted_model.build_pairs(), steering={"tokens": 6})


def test_a_vector_that_changes_the_text_is_usable(default_result):
    study, verdict = default_result
    assert verdict["usable"] and verdict["scorer"] == "trained_judge" and verdict["judge_accuracy"] > 0.95
    assert verdict["effect"] > 0.5 and verdict["wrong_way_rate"] < 0.1
    model, tokenizer, best = (
        planted_model.build_model(),
        planted_model.build_tokenizer(),
        study.recommended("steering"),
    )
    for sign, words in ((1, planted_model.GOOD), (-1, planted_model.BAD)):
        with steer(model, best.layer, sign * best.vector):
            tokens = model.generate(**tokenizer("n1 n2", return_tensors="pt"), max_new_tokens=3)
        assert set(tokenizer.convert_ids_to_tokens(tokens[0, -3:])) <= set(words)


def test_every_method_meets_its_kl_budget_and_the_table_has_the_measured_kl(default_result):
    study, _ = default_result
    for name, budgets in (("steering", {0.05}), ("dose_response", {0.05, 0.2, 0.4})):
        table = study.tables[name]
        assert set(table["kl_budget"]) == budgets and set(table["method"]) == {
            "ClassMeans",
            "Gradient",
            "Random",
        }
        table = table.query("strength < 4")  # this model's final norm bounds the KL that Random can reach
        assert len(table) >= 6 and table["kl"].to_numpy() == pytest.approx(
            table["kl_budget"].to_numpy(), rel=0.1
        )
    model, tokenizer = planted_model.build_model(), planted_model.build_tokenizer()
    unsteered = study.texts["steering"].query("method == 'Unsteered' and split == 'probe' and sign == 1")
    tokens = tokenizer((unsteered["opening"] + unsteered["continuation"]).tolist(), return_tensors="pt")[
        "input_ids"
    ]
    for row in study.tables["dose_response"].query("method != 'Random' and split == 'probe'").itertuples():
        signs = np.resize([1, -1], (len(tokens), 1, 1))
        with torch.no_grad():
            expected = torch.distributions.Categorical(logits=model(tokens).logits[:, -7:-1])
            with steer(model, 0, signs * row.strength * np.array(study.directions[row.method][0].write)):
                steered = torch.distributions.Categorical(logits=model(tokens).logits[:, -7:-1])
        assert torch.distributions.kl_divergence(expected, steered).mean() == pytest.approx(row.kl, rel=0.03)


def test_the_recommendation_has_its_baseline_and_its_side_effects(default_result):
    study, verdict = default_result
    # A bigram model ignores whatever precedes the last word of its prompt.
    assert (
        verdict[["instruction_effect", "instruction_effect_low", "instruction_effect_high"]].tolist()
        == [0] * 3
    )
    assert study.tables["steering_capability"]["condition"].tolist() == ["none", "added", "subtracted"]


def test_a_vector_that_only_moves_likelihoods_is_not_usable(run_planted):
    arguments = planted_model.build_model(neutral_bias=2), planted_model.build_pairs()
    steering = {"tokens": 6, "strength": 0.15, "doses": []}
    study, diagnostic = run_planted(*arguments, steering=steering, judge="none")
    assert set(study.tables["steering"]["strength"]) == {0.15} and diagnostic["score"] == 1
    assert not diagnostic["usable"] and "could not be judged" in diagnostic["reason"]
    study, verdict = run_planted(*arguments, steering=steering)
    assert study.recommended("reading") and verdict["judge_accuracy"] > 0.95
    assert not verdict["usable"] and abs(verdict["effect"]) < 0.1


def test_shuffled_labels_are_not_usable(run_planted):
    _, verdict = run_planted(
        planted_model.build_model(), planted_model.build_pairs(shuffled=True), steering={"tokens": 6}
    )
    assert not verdict["usable"] and verdict["judge_accuracy_low"] < 0.5


@pytest.mark.parametrize(("strength", "is_usable"), [(0.3, True), (0.001, False)])
def test_closed_answers_must_flip(run_planted, strength, is_usable):
    pairs = planted_model.build_pairs()
    endings = pairs.map(lambda text: text.split(maxsplit=5)[-1]).assign(
        prompt=pairs["positive"].str.rsplit(n=3).str[0]
    )
    study, verdict = run_planted(
        planted_model.build_model(), endings, steering={"tokens": 2, "strength": strength, "doses": []}
    )
    assert (verdict["scorer"], verdict["score"], verdict["usable"]) == ("answers", 1, is_usable), verdict[
        "reason"
    ]
    assert "judge" not in study.provenance["models"]


def test_scrubbing_names_a_shift_on_which_the_concept_remains(run_planted):
    model, pairs = planted_model.build_model(), planted_model.build_pairs(400)
    # The shift's last words carry the concept in a coordinate that is noise in the training words.
    model.model.embed_tokens.weight.data[2:4, 2] = torch.tensor([9.0, -9.0])
    shifted = pairs[300:].assign(
        split="other", positive=pairs["positive"] + " n0", negative=pairs["negative"] + " n1"
    )
    table = pd.concat([pairs[:300].assign(split="train"), shifted])
    study, _ = run_planted(model, table, steering={"tokens": 2, "doses": []}, removal={"max_kl": 10})
    erasing = study.tables["recommendations"].iloc[-1]
    assert erasing["failure_count"] == 1 and "fails on `other`" in erasing["reason"]
