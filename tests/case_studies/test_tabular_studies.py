import csv

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

from concept_directions.case_studies.tabular.attack import build_pgd_adversary
from concept_directions.case_studies.tabular.encoding import encode_table
from concept_directions.case_studies.tabular.escaped_tables import load_escaped_table, save_escaped_table
from concept_directions.case_studies.tabular.group_accuracy import compare_accuracy
from concept_directions.case_studies.tabular.intervention import rank_features
from concept_directions.case_studies.tabular.methods import sweep_methods, train_mlps
from concept_directions.case_studies.tabular.network import Network, load_networks, save_networks
from concept_directions.case_studies.tabular.ranking import build_ranking, find_feature, find_least_stable
from concept_directions.case_studies.tabular.seeds import average_over_seeds
from concept_directions.case_studies.tabular.selection import select_strength
from concept_directions.case_studies.tabular.store import LabelledTable
from concept_directions.case_studies.tabular.training import Objective, train_network
from concept_directions.config import Settings
from concept_directions.errors import UserError
from concept_directions.reporting.figures.case_studies.registry import CASE_STUDY_FIGURES
from concept_directions.statistics.intervals import Estimate


def build_settings(**overrides):
    search = {"seeds": 2, "sizes": [[8]], "strengths": [0.1], "tilts": [2], "accuracy_slack": 0.05}
    criterion = {"risk": 0.3, "feature_thetas": [1, 10], "theta_points": 3, "scored_rows": 200}
    return Settings(seed=0, tabular=search | criterion | overrides)


@pytest.fixture(scope="module")
def data():
    """The label depends most on `fragile`, and red is the only colour that matters."""
    rng, rows = np.random.default_rng(0), 1500
    features = pd.DataFrame(rng.normal(size=(rows, 3)) * [1, 1000, 1], columns=["weak", "fragile", "noise"])
    features["colour"] = rng.choice(["blue", "green", "grey", "red"], rows, p=[0.3, 0.3, 0.3, 0.1])
    logits = features.weak + features.fragile / 250 + 5 * (features.colour == "red")
    labels = (logits + rng.logistic(size=rows) / 2 > 0).to_numpy(dtype=int)
    splits = np.resize(["train", "validation", "test"], rows)
    return encode_table(LabelledTable(features, labels, features.colour.to_numpy(), splits), seed=0)


@pytest.fixture(scope="module")
def networks(data):
    return train_mlps(data, build_settings(scored_rows=100))[0]


@pytest.fixture(scope="module")
def ranking(data, networks):
    return build_ranking(networks["ERM"], data, None, build_settings())


def collect_text(figure):
    return " ".join(text.get_text() for text in figure.findobj(Text))


def test_the_planted_feature_and_category_rank_first(ranking):
    first = ranking[ranking["rank"] == 1]
    assert list(zip(first.feature, first.category, strict=True)) == 2 * [("fragile", ""), ("colour", "red")]


def test_the_feature_is_chosen_without_the_test_split(data, ranking):
    swapped = ranking.feature.replace({"fragile": "noise", "noise": "fragile"})
    misleading = ranking.assign(feature=ranking.feature.mask(ranking.split == "test", swapped))[::-1]
    assert find_least_stable(misleading, data.features).name == "fragile"


def test_of_categories_with_equal_scores_the_one_that_flips_more_comes_first(data, networks):
    settings = build_settings(risk=0.1, feature_thetas=[1, 1000])
    table = build_ranking(networks["ERM"], data, "Colour", settings).query("split == 'test' and is_group")
    tied = table[np.isclose(table.score, table.score.min()) & (table.kind == "category")]
    assert len(tied) > 1
    assert tied.category.iloc[0] == "red"


def test_training_against_a_category_makes_it_more_stable(data, networks):
    settings = build_settings(intervene_on="Colour: RED", strengths=[0.5])
    table = rank_features(networks["ERM"], data, None, settings)["intervention_stability"].set_index("stage")
    assert table.score["after"] > 1.1 * table.score["before"]
    assert table[["category", "chosen_by"]].to_numpy().tolist() == 2 * [["red", "user"]]
    with pytest.raises(UserError, match="colour: red"):
        find_feature("red", data.features)


def test_a_strength_beyond_the_accuracy_slack_is_not_chosen(data, networks):
    scores = iter([1.0, 2.0, 3.0])
    _, candidates = select_strength(
        data,
        networks["ERM"][0],
        [0.05, 0.1, 5],
        lambda radius: Objective(build_pgd_adversary(radius)),
        lambda _: next(scores),
        build_settings(),
    )
    assert list(candidates.chosen) == [False, True, False]


def test_tilting_lowers_the_largest_losses(data, networks):
    erm, tilted = (networks[method][0].compute_margins(data.train).min() for method in ("ERM", "Tilted"))
    assert tilted > erm


def test_a_seed_gives_the_same_network_also_once_stored(data, networks, tmp_path):
    save_networks(networks, tmp_path / "networks")
    first, second = (
        network.compute_margins(data.test) for network in load_networks(tmp_path / "networks")["ERM"]
    )
    retrained = train_network(data, [8], Objective(), (0, 1)).compute_margins(data.test)
    assert np.array_equal(retrained, second)
    assert not np.allclose(retrained, first)


def test_failing_models_and_infinite_scores_are_shown_as_such(data, networks):
    good = networks["ERM"]
    inverted = [
        Network([network.weights[0], -network.weights[1]], [network.biases[0], -network.biases[1]])
        for network in good
    ]
    test = data.test
    easy = test.take_rows((good[0].compute_margins(test) > 0) & (good[1].compute_margins(test) > 0))
    table = sweep_methods({"Flawless": good, "Inverted": inverted}, easy, build_settings(scored_rows=100))
    zero_one = table[table.loss == "zero_one"]
    assert list(zero_one.seeds_infinite) == [0, 0, 2, 0, 0, 0]
    assert list(zero_one.seeds_already_worse) == [0, 0, 0, 2, 2, 2]
    text = collect_text(CASE_STUDY_FIGURES["mlp_stability"](table)[0])
    assert "already worse than r" in text
    assert "R = ∞" in text

    figure, caption = CASE_STUDY_FIGURES["feature_stability"](
        build_ranking(inverted, data, None, build_settings())
    )
    assert "already worse than r" in collect_text(figure)
    assert "every R is 0" in caption


def test_the_worst_group_may_change_and_is_never_a_tiny_one(ranking):
    groups = np.repeat(["a", "b", "tiny"], [100, 100, 2])
    indices = np.arange(202) % 100
    before, after = (
        np.tile(indices < np.repeat(correct_counts, [100, 100, 2]), (2, 1))
        for correct_counts in ([60, 80, 0], [90, 70, 0])
    )
    table = compare_accuracy(before, after, groups, min_group_rows=20)
    worst = table[table.scope == "worst_group"]
    assert list(worst.group) == ["a", "b", ""]
    assert list(worst.accuracy) == pytest.approx([0.6, 0.7, 0.1])
    assert worst.ci_low.iloc[-1] < 0.1 < worst.ci_high.iloc[-1]
    change = table[table.stage == "change"].set_index("group").loc["a"]
    assert (change.ci_low, change.ci_high) == pytest.approx((0.3 - 0.091, 0.3 + 0.091), abs=0.01)  # paired t

    figure, caption = CASE_STUDY_FIGURES["intervention"](table, ranking.head(2).assign(chosen_by="ranking"))
    assert "tiny" not in collect_text(figure)
    assert "1 with too few test rows" in caption


def test_intervals_add_the_spread_of_seeds_to_that_of_rows():
    values = np.array([1.0, 2.0, 3.0])
    margin = np.hypot(1, 4.3027 / np.sqrt(3))
    assert average_over_seeds(Estimate(values, values - 1, values + 1)) == pytest.approx(
        (2, 2 - margin, 2 + margin), abs=1e-3
    )


def test_names_round_trip_and_never_start_a_formula(tmp_path):
    names = ["=1+1", "+a", "-1", "@a", "'a", "a;=b", "a;'b", "007", "NA", "", "inf", "a-b"]
    save_escaped_table(pd.DataFrame({"group": names, "score": -1.0}), tmp_path / "table.csv")
    assert load_escaped_table(tmp_path / "table.csv").to_dict("list") == {"group": names, "score": [-1] * 12}
    cells = [row[0] for row in csv.reader((tmp_path / "table.csv").read_text().splitlines())]
    assert not any(part.startswith(tuple("=+-@")) for cell in cells for part in cell.split(";"))
