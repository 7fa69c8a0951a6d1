import numpy as np
import pandas as pd
import pytest
from scipy import stats

import planted
from concept_directions.directions.store import Direction
from concept_directions.evaluation.stability import validation
from concept_directions.evaluation.stability.activation_cost import build_stability_table
from concept_directions.evaluation.stability.diagnosis import (
    build_feature_table,
    find_flipping_rewrites,
    find_worst_case_pairs,
)
from concept_directions.evaluation.stability.sweeps import Sweep
from concept_directions.evaluation.stability.text_cost import RewrittenPairs

SWEEP = Sweep(["kl", "chi2"], [0.5], 3)


def compute_standardized_margins(study, split, method="LogReg"):
    scale = study.directions.scales[1].scale
    direction = study.directions[method][1].write / scale
    return (
        study.activations[1].compute_differences(study.rows[split])
        / scale
        @ direction
        / np.linalg.norm(direction)
    )


def test_moving_only_costs_the_cheapest_flips(study):
    table = build_stability_table(study, ["euclidean", "mahalanobis"], SWEEP)
    rows = table.query("method == 'LogReg' and layer == 1 and split == 'test' and theta2 == inf and r == 0.4")
    scores = rows.set_index(["cost", "divergence"])["score"]
    expected = np.sort(compute_standardized_margins(study, "test").clip(0) ** 2)[:120].sum() / 300
    assert scores["euclidean"].to_numpy() == pytest.approx(expected, rel=1e-3)
    variance = np.mean(compute_standardized_margins(study, "fit") ** 2)
    assert scores["mahalanobis", "kl"] == pytest.approx(expected / variance, rel=1e-3)
    assert ((table["ci_low"] <= table["score"]) & (table["score"] <= table["ci_high"])).all()
    hinge = table.query("method == 'LogReg' and split == 'test' and loss == 'hinge'").groupby("layer")[
        "score"
    ]
    assert hinge.max()[0] < hinge.min()[1]


def test_the_text_cost_is_that_of_the_cheapest_rewrite_that_flips(study):
    concept, rows = study.directions["ClassMeans"][1].write, study.rows["test"]
    rewrites = pd.DataFrame(
        [
            *[(0, "original", 0.0, 1), (0, "typo", 0.1, 1), (0, "word", 0.3, -1), (0, "case", 0.5, -1)],
            *[(1, "original", 0.0, -1), (1, "typo", 0.2, -1), (2, "original", 0.0, 1), (2, "typo", 0.2, 1)],
        ],
        columns=["pair", "kind", "cost", "sign"],
    ).assign(pair=lambda table: rows[table["pair"]], side="positive", text=list("abcdefgh"))
    positive = np.outer(rewrites.pop("sign"), concept).astype(np.float32)
    activations = planted.build_activations(planted.build_pairs({"test": 8}), [(positive, 0 * positive)] * 2)
    rewritten, leading = RewrittenPairs(study, rewrites, activations), [study.directions["ClassMeans"][1]]
    assert rewritten.compute_flip_costs(rewritten.compute_margins(1, leading)).tolist() == [[0.3, 0, np.inf]]
    scores = rewritten.build_stability_table(SWEEP).query(
        "method == 'ClassMeans' and layer == 1 and theta2 == inf and r == 0.5"
    )
    assert scores["score"].to_numpy() == pytest.approx(0.3 * (0.5 - 1 / 3))
    accuracy = (
        rewritten.build_accuracy_table()
        .query("method == 'ClassMeans' and layer == 1")
        .set_index("kind")["accuracy"]
    )
    assert accuracy["all"] == pytest.approx((1 / 3 + 0 + 1) / 3)
    assert find_flipping_rewrites(rewritten, leading)["rewrite"].tolist() == ["c"]


def test_the_worst_case_leans_on_the_worst_pairs(study):
    table = find_worst_case_pairs(study, [study.directions["LogReg"][1]])
    worst = study.rows["test"][np.argsort(compute_standardized_margins(study, "test"))[:10]]
    assert table["positive"].tolist() == study.pairs["positive"][worst].tolist()
    assert table["weight"].is_monotonic_decreasing and table["weight"].min() > 1


def test_a_direction_that_depends_on_one_coordinate_is_detected(study):
    read = np.array(study.directions["LogReg"][1].read)
    read[5] *= (
        10
        / abs(read[5] * study.directions.scales[1].scale[5])
        * np.abs(read * study.directions.scales[1].scale).max()
    )
    table = build_feature_table(study, [Direction("Planted", 1, read, read, 0.0)])
    assert table["coordinate"][0] == 5 and table["effective_coordinates"][0] < 1.5
    step = read[5] * study.directions.scales[1].scale[5]
    flips = (study.activations[1].compute_differences(study.rows["test"]) @ read / step * np.sign(step)).clip(
        0
    ) ** 2
    assert table["score"][0] == pytest.approx(np.sort(flips)[:120].sum() / 300, rel=1e-3)


def draw_points(weight, seed):
    rng = np.random.default_rng(seed)
    clean, extra, noise = rng.normal(size=(3, 180))
    columns = {
        "score": np.exp(clean + extra),
        "probe_accuracy": clean,
        "accuracy": clean + weight * extra + noise,
    }
    return pd.DataFrame(columns).assign(layer=np.arange(180) // 6, measure="euclidean", shift="hard")


def test_the_partial_correlation_matches_the_textbook_formula():
    table = draw_points(1.0, 0)
    rho = stats.spearmanr(table[["score", "accuracy", "probe_accuracy"]]).statistic
    expected = (rho[0, 1] - rho[0, 2] * rho[1, 2]) / np.sqrt((1 - rho[0, 2] ** 2) * (1 - rho[1, 2] ** 2))
    assert validation.compute_partial_rank_correlation(table) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("weight", "verdict"), [(1, "predicts"), (0, "no evidence"), (-1, "predicts the reverse")]
)
def test_validation_credits_only_what_accuracy_does_not_already_say(weight, verdict):
    verdicts = [
        validation.build_validation_table(draw_points(weight, seed))["verdict"][0] for seed in range(20)
    ]
    assert verdicts.count(verdict) >= 17
