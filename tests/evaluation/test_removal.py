import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

import planted
from concept_directions.directions.erasers import Eraser
from concept_directions.evaluation.fitted_study import FittedStudy
from concept_directions.evaluation.removal.accuracy import build_removal_table, list_erasers
from concept_directions.evaluation.removal.erased_probes import build_identity_eraser, fit_erased_probes
from concept_directions.evaluation.removal.shift import build_removal_shift_table


def compute_reference_margins(eraser, train, test, weights):
    """The published procedure: erase, standardize again, fit."""
    train, test = (eraser(data.astype(float)) - eraser(0.0 * data) for data in (train, test))
    both_orders = np.vstack([train, -train])
    scaler = StandardScaler().fit(both_orders)
    classifier = LogisticRegression(alpha=200, solver="newton-cholesky", tol=1e-8)
    classifier.fit(
        scaler.transform(both_orders), np.repeat([1, 0], len(train)), sample_weight=np.tile(weights, 2)
    )
    return classifier.decision_function(scaler.transform(test))


@pytest.mark.parametrize("pair_count", [300, 15], ids=["tall", "wide"])
def test_every_erased_probe_matches_scikit_learn(study, pair_count):
    train, test = (
        study.activations[1].compute_differences(study.rows[split][:pair_count])
        for split in ("probe", "test")
    )
    _, erasers = list_erasers(study.directions, 1)
    weights = np.vstack([np.ones(pair_count), np.random.default_rng(0).exponential(size=pair_count)])
    for row, probes in zip(weights, fit_erased_probes(train, erasers, weights), strict=True):
        for eraser, probe in zip(erasers, probes, strict=True):
            expected = compute_reference_margins(eraser, train, test, row)
            assert test @ probe == pytest.approx(expected, abs=0.01 * expected.std())


def test_erasing_a_single_coordinate_or_constant_data_stays_finite():
    differences = np.subtract(*planted.draw_sides(50, 6)[:2])
    axis = np.eye(6, dtype=np.float32)[0]
    [[probe]] = fit_erased_probes(differences, [Eraser(axis, axis, 0.0)])
    assert np.isfinite(probe).all() and probe[0] == 0 and probe[1:].all()
    assert not fit_erased_probes(0 * differences, [build_identity_eraser(6)]).any()


def test_the_control_drops_to_chance_only_after_class_means_and_leace(study):
    table = (
        build_removal_table(study, seed=0)
        .query("layer == 1")
        .set_index(["trained_on", "split", "method"])["accuracy"]
    )
    for split in ("fit", "test"):
        assert table["fit", split, "ClassMeans"] == table["fit", split, "LEACE"] == 0.5
        assert min(table["fit", split, "NoErasure"], table["fit", split, "Random"]) > 0.85
    assert table["probe", "test", "ClassMeans"] < 0.62 < 0.85 < table["probe", "test", "NoErasure"]
    assert table["probe", "probe_cv", "ClassMeans"] < table["probe", "probe", "ClassMeans"]


def test_erasure_fails_when_a_shift_changes_the_concept_direction(study, tmp_path):
    positive, negative = study.activations[1].get_sides(np.arange(len(study.pairs)))
    shifted = study.rows["shifted"]
    positive[shifted], negative[shifted], _ = planted.draw_sides(len(shifted), signal=2.0, seed=7)
    activations = planted.build_activations(study.pairs, [(positive, negative)] * 2)
    table = build_removal_shift_table(
        FittedStudy(study.pairs, activations, study.directions), [1], [1.0], seed=0
    )
    accuracy = table.query("method == 'LEACE'").set_index(["labels", "split", "kl_cost"])["accuracy"]
    assert accuracy["real", "shifted", 0] > 0.8
    assert accuracy["real", "test", 0] < 0.62 and accuracy["shuffled", "shifted", 0] < 0.58
    # The null shows that a worst case chosen with the labels introduces a signal even with shuffled labels.
    assert accuracy["shuffled", "test", 1] > 0.7
