import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

import planted
from concept_directions import stability_score
from concept_directions.directions import methods
from concept_directions.directions.folds import build_linked_folds
from concept_directions.directions.leace import fit_leace
from concept_directions.directions.logistic import fit_logistic
from concept_directions.directions.standardized import normalize_vectors
from concept_directions.errors import UserError
from planted import compute_cosine

LEARNED_METHODS = [name for name in methods.METHODS if name not in ("OnePrompt", "Gradient", "Random")]
SHAPES = [(400, 24), (30, 80)]


def stack_both_orders(differences):
    return np.vstack([differences, -differences]).astype(float), np.repeat([1, 0], len(differences))


@pytest.fixture(params=SHAPES, ids=["tall", "wide"])
def pairs(request):
    return planted.standardize_sides(*planted.draw_sides(*request.param, signal=2.0)[:2])


def test_the_scale_is_that_of_a_standard_scaler_on_both_orders(pairs):
    assert pairs.scale == pytest.approx(
        StandardScaler().fit(stack_both_orders(pairs.positive - pairs.negative)[0]).scale_, rel=1e-4
    )


def test_pca_matches_scikit_learn(pairs):
    single_texts = np.vstack([pairs.positive, pairs.negative]).astype(float) / pairs.scale
    assert abs(compute_cosine(methods.fit_pca(pairs), PCA(1).fit(single_texts).components_[0])) > 0.9999
    differences, _ = stack_both_orders(pairs.oriented_differences)
    assert (
        abs(compute_cosine(methods.fit_pca_of_differences(pairs), PCA(1).fit(differences).components_[0]))
        > 0.9999
    )


def test_k_means_matches_scikit_learn():
    pairs = planted.standardize_sides(*planted.draw_sides(signal=2.0)[:2])
    centres = KMeans(2, n_init=10, random_state=0).fit(pairs.single_texts).cluster_centers_
    assert abs(compute_cosine(methods.fit_k_means(pairs), centres[0] - centres[1])) > 0.999


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.sampled_from(SHAPES), st.floats(0, 6), st.floats(-4, 0), st.integers(0, 99))
def test_logistic_regression_matches_scikit_learn(shape, signal, log_c, seed):
    pairs, c_value = planted.standardize_sides(*planted.draw_sides(*shape, signal, seed)[:2]), 10**log_c
    oracle = LogisticRegression(alpha=2 / c_value, tol=1e-10, max_iter=5000).fit(
        *stack_both_orders(pairs.oriented_differences)
    )
    [actual] = fit_logistic(pairs.gram, np.array([c_value]))
    assert np.linalg.norm(actual - oracle.coef_[0]) < 0.03 * np.linalg.norm(oracle.coef_)


def test_leace_matches_concept_erasure(pairs, monkeypatch):
    # concept-erasure 0.2.4 applies this decorator, which torch 2.16 removed.
    monkeypatch.setattr(torch.jit, "script", lambda function: function, raising=False)
    from concept_erasure import LeaceEraser

    data, labels = stack_both_orders(pairs.oriented_differences)
    # One order of each pair, so that the library's shrinkage sees the true number of samples.
    pair_count = len(data) // 2
    rows = np.arange(pair_count) + pair_count * (np.arange(pair_count) % 2)
    oracle = LeaceEraser.fit(torch.tensor(data[rows]), torch.tensor(labels[rows]).double())
    read, write = fit_leace(pairs)
    assert abs(compute_cosine(write, oracle.proj_left[:, 0].numpy())) > 0.999
    assert abs(compute_cosine(read, oracle.proj_right[0].numpy())) > 0.98
    assert abs(compute_cosine(write, oracle.proj_right[0].numpy())) < abs(
        compute_cosine(read, oracle.proj_right[0].numpy())
    )


@pytest.mark.parametrize("name", LEARNED_METHODS)
def test_a_planted_direction_is_recovered_and_swapping_the_labels_negates_it(name):
    positive, negative, concept = planted.draw_sides(signal=4.0)
    pairs, method = planted.standardize_sides(positive, negative), methods.METHODS[name]
    actual = method(pairs)
    assert compute_cosine(actual, concept / pairs.scale) > 0.9
    assert compute_cosine(actual, method(planted.standardize_sides(negative, positive))) < -0.999


def test_one_prompt_is_the_difference_of_its_words_and_needs_them():
    positive, negative, _ = planted.draw_sides()
    pairs = planted.standardize_sides(positive, negative, words=np.array([positive[0], negative[0]]))
    assert methods.fit_one_prompt(pairs) * pairs.scale == pytest.approx(positive[0] - negative[0], rel=1e-5)
    with pytest.raises(methods.NotApplicable):
        methods.fit_one_prompt(planted.standardize_sides(positive, negative))


def test_stable_is_at_least_as_stable_on_new_pairs_as_either_end_of_its_path():
    rng = np.random.default_rng(0)
    # High-variance noise overlaps the concept, and many low-variance coordinates allow overfitting.
    noise_axes = rng.normal(size=(6, 200))
    concept = normalize_vectors(noise_axes[0]) + normalize_vectors(rng.normal(size=200))
    differences = (
        rng.normal(size=(6000, 6)) @ noise_axes / 3 + rng.normal(size=(6000, 200)) / 2 + concept
    ).astype(np.float32)
    pairs = planted.standardize_sides(differences[:600], 0 * differences[:600])

    def compute_stability(method):
        margins = differences[600:] / pairs.scale @ normalize_vectors(method(pairs))
        return stability_score(margins.clip(0) ** 2, r=0.4, theta1=1, theta2=np.inf).score

    assert compute_stability(methods.fit_stable) > 1.5 * compute_stability(methods.fit_class_means)
    assert compute_stability(methods.fit_stable) >= 0.98 * compute_stability(methods.fit_logistic_regression)


@pytest.mark.parametrize("constant", [slice(0, 5), slice(None)], ids=["some", "all"])
@pytest.mark.parametrize("shape", [(4, 50), (60, 10)])
def test_constant_features_and_few_pairs_stay_finite(shape, constant):
    positive, negative, _ = planted.draw_sides(*shape)
    positive[:, constant] = negative[:, constant] = 7
    pairs = planted.standardize_sides(positive, negative)
    with np.errstate(all="raise", under="ignore"):
        assert all(np.isfinite(methods.METHODS[name](pairs)).all() for name in LEARNED_METHODS)
        assert np.isfinite(fit_leace(pairs)).all()


def test_folds_keep_linked_pairs_together_and_split_only_oversized_components():
    pairs = planted.build_pairs({"fit": 60})
    pairs.loc[1::2, "positive"] = pairs["negative"][::2].to_numpy()
    pairs.loc[:5, "group"] = "one"
    fold = build_linked_folds(pairs, 3, 0).argmax(axis=0)
    assert (fold[::2] == fold[1::2]).all() and len(set(fold[:6])) == 1
    assert np.bincount(fold).tolist() == [20, 20, 20]
    connected_pairs = pairs.assign(negative="always the same")
    assert build_linked_folds(connected_pairs, 3, 0).sum(axis=1).tolist() == [20, 20, 20]


def test_random_is_always_selected_and_an_unknown_method_raises():
    assert methods.select_methods(["LogReg"]) == ["LogReg", "Random"]
    with pytest.raises(UserError, match="no method `Logreg`"):
        methods.select_methods(["Logreg"])
