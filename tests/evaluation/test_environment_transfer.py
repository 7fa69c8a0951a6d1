from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import planted
from concept_directions import load_directions
from concept_directions.config import Settings
from concept_directions.data.controls import build_controls
from concept_directions.data.pairs import build_pairs
from concept_directions.directions.fitting import fit_methods
from concept_directions.directions.leace import build_oblique_eraser
from concept_directions.evaluation.classification import evaluate_classification
from concept_directions.evaluation.environments import evaluate_environment_transfer
from concept_directions.evaluation.fitted_study import FittedStudy
from concept_directions.evaluation.reading_verdict import recommend_reading
from concept_directions.evaluation.removal.accuracy import build_removal_table

SETTINGS = Settings(methods=["ClassMeans", "LogReg"])


def build_study(splits, environments):
    """Layer 0 has a strong concept along another axis in each environment, and layer 1 a weak one along axis 0."""
    rng, pairs = np.random.default_rng(0), planted.build_pairs(splits)
    codes = rng.choice(len(environments), len(pairs), p=list(environments.values()))
    if len(environments) > 1:
        pairs["environment"] = np.array(list(environments))[codes]
    shift = np.where(pairs["split"] == "negation", -1, 1)[:, None]
    signals = [2 * np.eye(12)[codes + 1] * shift, 0.8 * np.eye(12)[0] * shift]
    layers = [
        [(rng.normal(size=(len(pairs), 12)) + sign * signal).astype(np.float32) for sign in (1, -1)]
        for signal in signals
    ]
    activations = planted.build_activations(pairs, layers)
    return FittedStudy(pairs, activations, fit_methods(pairs, activations, None, SETTINGS))


def compute_reading_tables(study):
    tables = (evaluate_classification(study) | evaluate_environment_transfer(study, SETTINGS)).tables
    return (
        tables
        | recommend_reading(
            study, tables, build_controls(study.pairs), None, {"has_relative_labels": False}
        ).tables
    )


@pytest.fixture(scope="module")
def environment_study():
    return build_study(dict.fromkeys(["fit", "probe", "test"], 600), {"a": 0.7, "b": 0.2, "c": 0.1})


def test_class_means_weights_the_environments_equally(environment_study):
    differences = pd.DataFrame(
        environment_study.activations[0].compute_differences(environment_study.rows["fit"])
    )
    expected = differences.groupby(environment_study.pairs["environment"]).mean().mean().to_numpy()
    assert planted.compute_cosine(
        environment_study.directions["ClassMeans"][0].write, expected
    ) == pytest.approx(1, abs=1e-5)


def test_the_layer_is_chosen_by_leaving_an_environment_out(environment_study):
    tables = compute_reading_tables(environment_study)
    assert tables["classification"].query("split == 'probe'").sort_values("accuracy")["layer"].iloc[-1] == 0
    [verdict] = tables["reading_verdict"].to_dict("records")
    assert verdict["usable"] and verdict["layer"] == 1 and "`test/c` when it is left out" in verdict["reason"]
    transfer = tables["environment_transfer"].query("method == 'ClassMeans' and split == 'test/a'")
    assert transfer["auroc"].tolist() == pytest.approx([0.5, 0.86], abs=0.12)


def test_the_joint_eraser_equals_the_published_formula():
    rng = np.random.default_rng(0)
    samples, differences, centre = rng.normal(size=(50, 6)), rng.normal(size=(2, 6)), rng.normal(size=6)
    differences = np.vstack([differences, differences.sum(axis=0)])  # the third constraint is redundant
    precision = np.linalg.inv(np.cov(samples.T))
    projection = (
        differences.T
        @ np.linalg.pinv(differences @ precision @ differences.T, 1e-9)
        @ differences
        @ precision
    )
    actual = build_oblique_eraser(differences, differences @ precision, centre)(samples)
    assert actual == pytest.approx(samples - (samples - centre) @ projection.T, abs=1e-4)


def test_only_the_joint_eraser_hides_the_concept_in_every_environment(environment_study, tmp_path):
    environment_study.directions.save(tmp_path / "directions.safetensors")
    loaded = FittedStudy(
        environment_study.pairs,
        environment_study.activations,
        load_directions(tmp_path / "directions.safetensors"),
    )
    table = build_removal_table(loaded, 0).query("layer == 0 and split in ('test/a', 'test/b', 'test/c')")
    accuracy = table.groupby("method")["accuracy"]
    assert accuracy.max()["LEACE"] < 0.72 and accuracy.min()["ClassMeans"] > 0.9


def test_single_texts_are_scored_at_the_shipped_threshold_and_a_failing_shift_is_named():
    study = build_study({"fit": 200, "probe": 60, "test": 300, "negation": 100}, {"": 1.0})
    tables = compute_reading_tables(study)
    [verdict], table = (
        tables["reading_verdict"].to_dict("records"),
        tables["monitoring"].set_index(["reader", "split"]),
    )
    assert "holds on `test`" in verdict["reason"] and "fails on `negation`" in verdict["reason"]
    assert "Counting words does as well" in verdict["reason"]  # the planted texts name their side
    direction, row = study.directions[verdict["method"]][verdict["layer"]], table.loc["direction", "test"]
    probe, test = (
        np.array(study.activations[direction.layer].get_sides(study.rows[split])) @ np.array(direction.read)
        for split in ("probe", "test")
    )
    labels = np.repeat([True, False], 300)
    assert row["auroc"] == pytest.approx(roc_auc_score(labels, test.ravel()))
    assert row["accuracy"] == pytest.approx(np.mean((test.ravel() > direction.threshold) == labels))
    assert row["recall_5"] == pytest.approx(np.mean(test[0] > np.sort(probe[1])[-3]))
    assert np.isnan(row["recall_1"])  # 60 negatives cannot set that threshold


def test_texts_are_paired_within_their_environment_whatever_its_case(tmp_path):
    rows = [(f"{name.lower()} {index}", index % 2, name) for index in range(40) for name in ("News", "chat")]
    table = pd.DataFrame([*rows, ("news 99", 1, "NEWS")], columns=["text", "label", "Environment"])
    table.to_csv(tmp_path / "a.csv", index=False)
    options = {"columns": {}, "positive_label": None, "split": "linked", "max_pairs": None, "seed": 0}
    pairs, _ = build_pairs({"all": tmp_path / "a.csv"}, **options)
    assert set(pairs["environment"]) == {"News", "chat"}
    assert all(
        (pairs[side].str[:4] == pairs["environment"].str.lower()).all() for side in ("positive", "negative")
    )


def test_a_mistyped_environment_is_refused_and_relative_labels_are_found_before_sampling(tmp_path):
    table = pd.DataFrame(
        {
            "positive": [f"text {index}" for index in range(600)],
            "negative": [f"text {index + 1 + index % 2 * 1000}" for index in range(600)],
        }
    )
    options = {"columns": {}, "positive_label": None, "split": "linked", "max_pairs": 4, "seed": 0}
    table.to_csv(tmp_path / "a.csv", index=False)
    assert build_pairs({"all": tmp_path / "a.csv"}, **options)[1]["has_relative_labels"]
    table.assign(environment=["Nwes", *["News"] * 599]).to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(ValueError, match=r"row 2: the environment .Nwes. has 1 pairs"):
        build_pairs({"all": tmp_path / "a.csv"}, **options)


def test_small_arbitrary_environments_neither_fail_nor_weaken_the_fresh_classifier():
    whole = build_study(dict.fromkeys(["fit", "probe", "test"], 100), {"": 1.0})
    divided = replace(whole, pairs=whole.pairs.assign(environment=[f"e{index % 10}" for index in range(300)]))
    query = "method == 'NoErasure' and layer == 0 and trained_on == 'probe' and split == 'test'"
    assert build_removal_table(divided, 0).query(query)["accuracy"].item() > 0.95
    assert compute_reading_tables(divided)["reading_verdict"]["failure_count"].item() == 0
