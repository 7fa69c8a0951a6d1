import numpy as np
import pandas as pd
import pytest
import torch

import planted
import tiny_models
from concept_directions import steer
from concept_directions.activations.layers import select_layers
from concept_directions.activations.study_model import StudyModel
from concept_directions.config import Settings
from concept_directions.directions.store import Direction, Directions, LayerScale
from concept_directions.errors import UserError
from concept_directions.evaluation.recommendation import build_recommendations, select_recommended_directions
from concept_directions.evaluation.removal.accuracy import build_removal_table
from concept_directions.evaluation.steering.confirmation import plan_confirmation
from concept_directions.evaluation.steering.fluency import compute_repetition
from concept_directions.evaluation.steering.prompts import choose_prompts
from concept_directions.evaluation.steering.scoring import score_by_likelihood
from concept_directions.evaluation.steering.tables import (
    build_steering_stability_table,
    build_steering_tables,
)
from concept_directions.evaluation.steering.trials import generate_trials
from concept_directions.evaluation.steering.vectors import (
    Condition,
    build_steering_vectors,
    get_layer_strength,
    list_conditions,
)
from concept_directions.models.factory import create_backend
from concept_directions.models.identity import identify_model

PLAN = {"template": "Rate: {text}", "chat": False}


def build_prompts(count):
    return choose_prompts(
        planted.build_pairs({"test": count}), [f"opening {n}" for n in range(count)], {"test": count}, 0
    )


def build_trials(method, up, down, loss=1.0):
    table = pd.DataFrame(
        {"score": [*up, *down], "sign": np.repeat([1, -1], len(up)), "prompt_id": [*range(len(up))] * 2}
    )
    constants = {
        "layer": 1,
        "split": "test",
        "strength": 0.1,
        "kl": 0.05,
        "kl_budget": 0.05,
        "tokens": 2,
        "repetition": 0.0,
        "scorer": "judge",
    }
    return table.assign(method=method, rank_score=table["score"], log_likelihood=-2 * loss, **constants)


def test_a_tie_counts_half_and_perplexity_is_against_unsteered():
    table = pd.concat(
        [
            build_trials("Unsteered", [0] * 4, [0] * 4),
            build_trials("PCA", [1, 1, 0, 0], [0, 0, 0, 1], loss=2.0),
        ]
    )
    steered, baselines = build_steering_tables(table, build_prompts(4))
    assert steered[["win_rate", "tie_rate", "effect"]].iloc[0].tolist() == [0.625, 0.25, 0.25]
    assert steered[["flip_rate", "wrong_way_rate"]].iloc[0].tolist() == [0.25, 0.25]
    assert steered[["perplexity", "perplexity_ratio"]].iloc[0].tolist() == pytest.approx([np.e**2, np.e])
    assert baselines["win_rate"].tolist() == [0.5]


def test_cancelling_the_effect_costs_the_kl_of_evening_the_odds():
    table = pd.concat(
        [build_trials("PCA", [1, 1, 1, 0], [0, 0, 0, 1]), build_trials("LogReg", [1] * 4, [0] * 4)]
    )
    scores = build_steering_stability_table(table, build_prompts(4))["score"].tolist()
    assert scores == pytest.approx([0.5 * np.log(0.5 / 0.75) + 0.5 * np.log(0.5 / 0.25), np.inf])


def test_repetition_catches_a_loop():
    assert (compute_repetition([1, 2, 3, 4, 5]), compute_repetition([1, 2] * 6), compute_repetition([1])) == (
        0,
        0.8,
        0,
    )


@pytest.mark.parametrize(
    ("source", "positive", "negative", "opening"),
    [
        ("first_clause", "I went home. It was warm, too.", "I left.", "I went home."),
        ("first_clause", "When I got home, it was warm.", "I left.", "When I got home,"),
        ("auto", "The city of Lyon is in France.", "The city of Lyon is in Peru.", "The city of Lyon is in"),
        ("auto", "Kindly close the door now.", "Shut it.", "Kindly close"),
    ],
)
def test_openings(source, positive, negative, opening):
    pairs = planted.build_pairs({"fit": 3, "test": 1})
    pairs.loc[3, ["positive", "negative"]] = positive, negative
    assert choose_prompts(pairs, source, {"test": 5}, 0)["opening"].tolist() == [opening]


def test_layers_are_spread_or_checked():
    assert (select_layers(30, Settings()), select_layers(2, Settings())) == ([5, 10, 15, 20, 25], [0, 1])
    with pytest.raises(UserError, match="layer 30, but this model has layers 0 to 29"):
        select_layers(30, Settings(layers=[30]))


def test_the_published_rule_adds_the_mean_standardized_difference(study):
    settings = Settings(steering={"rule": "published"})
    strength = get_layer_strength(study.directions, 1, settings)
    [vector] = build_steering_vectors(study.directions, Condition("ClassMeans", 1, strength), settings)
    differences = study.activations[1].compute_differences(study.rows["fit"])
    assert vector == pytest.approx(
        differences.mean(axis=0) / np.sqrt((differences**2).mean(axis=0)), abs=1e-4
    )


def test_trials_and_their_likelihood_scores_equal_plain_passes():
    model, tokenizer, prompts = (
        tiny_models.build_language_model(),
        tiny_models.build_tokenizer(),
        build_prompts(4),
    )
    draws = np.random.default_rng(0).normal(size=(2, 32)).astype(np.float32)
    entries = [Direction("Random", 1, draw, draw, 0.0) for draw in draws]
    directions = Directions(entries, [LayerScale(np.ones(32), 1, 1)] * 3, identify_model(model), {})
    reader, settings = StudyModel(create_backend(model), tokenizer, PLAN), Settings(steering={"tokens": 5})
    prompts = prompts.assign(split="probe")
    generated = generate_trials(reader, prompts, directions, [Condition("Random", 1, 2.0)], settings)
    scored = score_by_likelihood(generated, reader, prompts, directions, settings)
    assert len(scored) == 8

    @torch.no_grad()
    def compute_loss(tokens, skip=1):
        return model(
            tokens, labels=tokens.masked_fill(torch.arange(tokens.shape[1]) < skip, -100)
        ).loss.item()

    for trial in scored.itertuples():
        opening, pair = (
            tokenizer(trial.opening, return_tensors="pt")["input_ids"],
            prompts.iloc[trial.prompt_id],
        )
        with steer(model, 1, trial.sign * 2 * draws[trial.prompt_id % 2]):
            sequence = model.generate(opening, max_new_tokens=5, do_sample=False)
            losses = [
                compute_loss(tokenizer(pair[side], return_tensors="pt")["input_ids"])
                for side in ("positive", "negative")
            ]
        assert trial.opening + trial.continuation == tokenizer.decode(sequence[0], skip_special_tokens=True)
        assert -trial.log_likelihood / trial.tokens == pytest.approx(
            compute_loss(sequence, opening.shape[1]), rel=1e-4
        )
        assert trial.score == pytest.approx(losses[1] - losses[0], abs=1e-4)


def build_steering_table(*rows):
    columns = ["method", "layer", "strength", "probe", "test", "perplexity_ratio", "repetition_gain"]
    random = [("Random", 1, 0.15, 0.5, 0.5, 1, 0), ("Random", 1, 0.25, 0.5, 0.55, 1, 0)]
    table = pd.DataFrame([*rows, *random], columns=columns)
    table = table.melt(columns[:3] + columns[5:], var_name="split", value_name="win_rate")
    return planted.complete_steering_table(table)


STEERING = build_steering_table(
    ("PCA", 1, 0.15, 0.8, 1.0, 1.0, 0),  # the best on test only
    ("LogReg", 1, 0.15, 1.0, 1.0, 3.0, 0),  # not fluent
    ("K-Means", 1, 0.15, 1.0, 1.0, 0.9, 0.5),  # loops
    ("ClassMeans", 1, 0.15, 0.85, 0.7, 1.1, 0),
    ("ClassMeans", 1, 0.25, 0.9, 0.8, 1.2, 0),
)


def recommend_for(study, steering=STEERING, **tables):
    return build_recommendations(planted.build_verdict_tables(study, steering, **tables), Settings())


def test_choices_ignore_the_test_split_and_respect_fluency(study):
    table = recommend_for(study)
    assert table["usable"].all() and (table["layer"] == 1).all()
    assert table.set_index("use").loc["steering", ["method", "strength", "score"]].tolist() == [
        "ClassMeans",
        0.25,
        0.8,
    ]
    chosen = select_recommended_directions(study.directions, table).recommended("steering")
    assert chosen.vector == pytest.approx(0.25 * study.directions["ClassMeans"][1].write)


def test_a_vector_that_moves_the_score_but_cannot_read_the_concept_is_never_recommended(study):
    controls = planted.compute_controls(study)
    controls.loc[controls["method"] == "PCA", "ci_low"] = 0.45
    blind, seeing = ("PCA", 1, 0.15, 1.0, 1.0, 1.0, 0), ("ClassMeans", 1, 0.15, 0.8, 0.8, 1.0, 0)
    both, alone = (
        recommend_for(study, build_steering_table(*rows), controls=controls).iloc[1]
        for rows in ([blind, seeing], [blind])
    )
    assert both["usable"] and both["method"] == "ClassMeans"
    assert not alone["usable"] and "No direction in the steered layers reads" in alone["reason"]


@pytest.mark.parametrize(("left", "partial"), [(0.49, False), (0.55, True)])
def test_an_eraser_that_leaves_some_of_the_concept_says_so(study, left, partial):
    removal = build_removal_table(study, 0).assign(ci_low=left)
    reason = recommend_for(study, removal=removal)["stored_reason"].iloc[-1]
    assert reason.endswith("Part of the concept remains.") == partial


def test_random_is_the_baseline_at_every_dose(study):
    trials = [build_trials(method, [1, 1], [0, 0]) for method in ("Unsteered", "ClassMeans", "Random")]
    arguments = [pd.concat(trials).assign(split="probe")], build_prompts(2), planted.compute_controls(study)
    conditions = plan_confirmation(*arguments, Settings(steering={"doses": [0.05, 0.4]}))
    assert {(item.method, item.strength) for item in conditions if "test" in item.splits} == {
        (method, strength) for method in ("ClassMeans", "Random") for strength in (0.05, 0.1, 0.4)
    }
    assert recommend_for(study).set_index("use").loc["steering", "random"] == 0.55


@pytest.mark.parametrize("seed", range(12))
def test_labels_that_mean_nothing_give_no_usable_direction(seed):
    study = planted.build_study(signals=[0.0] * 6, size=40, seed=seed)
    table = recommend_for(study)
    assert not table["usable"].any()
    with pytest.raises(UserError, match="No usable direction for steering"):
        select_recommended_directions(study.directions, table).recommended("steering")


def test_a_direction_that_fails_the_controls_is_steered_only_in_its_most_accurate_layer(study):
    controls = planted.compute_controls(study).assign(
        ci_low=0.6, accuracy=lambda rows: 0.7 + rows["layer"] / 100
    )
    controls.loc[controls["method"] == "PCA", "ci_low"] = 0.45
    conditions = list_conditions(study.directions, controls, Settings(layers=[0, 1]))
    layers = {
        method: [item.layer for item in conditions if item.method == method] for method in study.directions
    }
    assert (layers["PCA"], layers["LogReg"], layers["Random"], layers["LEACE"]) == ([1], [0, 1], [0, 1], [])
