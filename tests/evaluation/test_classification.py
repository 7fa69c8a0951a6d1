import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import planted
from concept_directions.data.links import compute_link_ids
from concept_directions.evaluation.classification import (
    build_classification_table,
    build_cosine_table,
    estimate_auroc,
)
from concept_directions.evaluation.fitted_study import build_links
from concept_directions.evaluation.transfer import build_transfer_table
from concept_directions.statistics.intervals import Links


def test_accuracy_and_auroc_match_a_direct_count(study):
    table = build_classification_table(study).set_index(["method", "layer", "split"])
    positive, negative = study.activations[1].get_sides(study.rows["test"])
    read, row = study.directions["LogReg"][1].read, table.loc["LogReg", 1, "test"]
    assert row["accuracy"] == np.mean((positive - negative) @ read > 0) > 0.85
    assert row["auroc"] == pytest.approx(
        roc_auc_score(np.repeat([1, 0], 300), np.vstack([positive, negative]) @ read), abs=1e-4
    )
    assert row["ci_low"] < row["accuracy"] < row["ci_high"]
    assert table.loc["LogReg", 0, "test"]["ci_low"] < 0.5


def test_auroc_counts_ties_half_and_its_interval_covers():
    rng, links = np.random.default_rng(0), Links.create_independent(200)
    positive, negative = rng.integers(1, 4, (1, 200)), rng.integers(0, 3, (1, 200))
    expected = roc_auc_score(np.repeat([1, 0], 200), np.hstack([positive, negative])[0])
    assert estimate_auroc(positive, negative, links).value == pytest.approx(expected)
    estimates = [
        estimate_auroc(rng.normal(1, 1, (1, 200)), rng.normal(size=(1, 200)), links) for _ in range(1000)
    ]
    assert 0.93 <= np.mean([low <= 0.76025 <= high for _, low, high in estimates]) <= 0.97


def test_cosines_are_taken_in_standardized_coordinates(study):
    table = build_cosine_table(study).set_index(["method", "other", "layer"])["cosine"]
    first, second = (
        study.directions[name][1].write / study.directions.scales[1].scale for name in ("PCA", "LogReg")
    )
    assert table["PCA", "LogReg", 1] == pytest.approx(planted.compute_cosine(first, second), abs=1e-5)
    assert table["Random", "Random", 1] == pytest.approx(1)


def test_equal_replies_to_different_prompts_are_not_linked():
    pairs = planted.build_pairs({"test": 20}).assign(positive="(A)", negative="(B)")
    assert build_links(compute_link_ids(pairs.assign(prompt=pairs["group"]))).effective_groups == 20
    assert build_links(compute_link_ids(pairs)).effective_groups == 1


def test_directions_transfer_only_where_the_concept_is_the_same(study):
    studies = {"one": study, "other": planted.build_study(seed=1)}
    table = build_transfer_table(
        studies, {name: build_classification_table(each) for name, each in studies.items()}
    )
    accuracy = table.query("method == 'LogReg'").set_index(["fitted_on", "tested_on"])["accuracy"]
    assert accuracy["one", "one"] > 0.85 > 0.75 > accuracy["one", "other"]
