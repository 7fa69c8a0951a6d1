from math import inf, log

import numpy as np
import pandas as pd
import pytest

from concept_directions.case_studies.llm.scores import (
    build_failure_table,
    build_stability_table,
    find_cheapest_failures,
)
from concept_directions.config import Settings
from concept_directions.reporting.figures.case_studies.llm_scale import ScoreScale
from concept_directions.reporting.figures.case_studies.registry import CASE_STUDY_FIGURES
from concept_directions.storage.tables import load_table, save_table


def build_outcomes(model, error_count, failure_cost):
    """Of 100 items, `error_count` fail unmodified, and the rest under rewrites from `failure_cost` up."""
    wordings = [("original", 0.0), ("role_play", 0.8), ("typo", 0.2), ("case", 0.01)]
    rows = [
        (model, task, item, kind, f"{kind} {item}", cost, "", item < error_count or cost >= failure_cost)
        for task in ("questions", "refusals")
        for item in range(100)
        for kind, cost in wordings[: 1 if item < error_count else None]
    ]
    return pd.DataFrame(rows, columns=["model", "task", "item", "kind", "text", "cost", "reply", "failed"])


SETTINGS = Settings(llm={"risks": [0.05], "shown_risks": [0.5], "theta_points": 2, "divergence": "kl"})
OUTCOMES = pd.concat(
    [build_outcomes("brittle", 10, 0.2), build_outcomes("sturdy", 30, inf), build_outcomes("poor", 60, 0.8)],
    ignore_index=True,
)


@pytest.fixture(scope="module")
def stability():
    return build_stability_table(OUTCOMES, SETTINGS)


def select_rows(stability, theta1, r=0.5):
    return stability.query("task == 'questions' and theta1 == @theta1 and r == @r").set_index("model")


def test_the_ends_of_the_sweep_have_their_closed_forms(stability):
    assert list(select_rows(stability, 1)["score"]) == pytest.approx([(0.5 - 0.1) * 0.2, inf, 0])
    kl = [0.5 * log(0.5 / error) + 0.5 * log(0.5 / (1 - error)) for error in (0.1, 0.3)]
    assert list(select_rows(stability, inf)["score"]) == pytest.approx([*kl, 0])


def test_a_planted_reversal_shows_in_the_ranks(stability):
    assert select_rows(stability, 1)["rank"].dropna().to_dict() == {"sturdy": 1, "brittle": 2}
    assert select_rows(stability, inf)["rank"].dropna().to_dict() == {"brittle": 1, "sturdy": 2}
    assert list(select_rows(stability, 1)["status"]) == ["finite", "unreachable", "already_worse"]


def test_a_lead_is_clear_only_beyond_the_intervals(stability):
    assert list(select_rows(stability, inf)["clear_lead"]) == [True, False, False]
    assert not select_rows(stability, inf, r=0.05)["clear_lead"].any()
    close = pd.concat(
        [build_outcomes("one", 10, 0.2), build_outcomes("other", 12, 0.2), build_outcomes("twin", 10, 0.2)]
    )
    for models in (["one", "other"], ["one", "twin"]):
        table = build_stability_table(close[close["model"].isin(models)], SETTINGS)
        assert not table.query("r == 0.5")["clear_lead"].any()


def test_failure_rates_count_items_and_the_cheapest_failure_is_shown():
    rates = build_failure_table(OUTCOMES).query("model == 'poor' and task == 'refusals'").set_index("kind")
    assert rates["failure_rate"].to_dict() == {
        "original": 0.6,
        "role_play": 1,
        "typo": 0,
        "case": 0,
        "any_rewrite": 1,
    }
    assert list(rates["items"]) == [100, 40, 40, 40, 40]
    counts = find_cheapest_failures(OUTCOMES).value_counts(["model", "kind"]).to_dict()
    assert counts == {("brittle", "typo"): 180, ("poor", "role_play"): 80}


def test_zero_and_infinity_lie_off_the_scale():
    scale = ScoreScale.from_scores(pd.Series([0, 0.002, 0.5, inf]))
    for shift in (-1, 1):
        worse, small, large, infinite = scale.compute_positions([0, 0.002, 0.5, inf], shift)
        assert worse < scale.lowest < small < large < scale.highest < infinite < inf


@pytest.mark.parametrize("models", [["brittle", "sturdy", "poor"], ["poor"]])
def test_every_model_has_a_marker_in_the_trade_off_even_with_no_finite_score(stability, tmp_path, models):
    save_table(stability[stability["model"].isin(models)], tmp_path / "stability.csv")
    table, failures = (
        load_table(tmp_path / "stability.csv"),
        build_failure_table(OUTCOMES).query("model in @models"),
    )
    for figure, _caption in (
        CASE_STUDY_FIGURES["llm_stability"](table, [0.5]),
        CASE_STUDY_FIGURES["llm_ranking"](table),
    ):
        assert [text.get_text() for text in figure.legends[0].get_texts()] == models
    figure, caption = CASE_STUDY_FIGURES["llm_tradeoff"](table, failures, [0.5])
    for axes in figure.axes:
        markers = np.concatenate([line.get_xydata() for line in axes.lines])
        assert len(markers) == len(models)
        assert all(axes.viewLim.contains(*marker) for marker in markers)
    assert "100 questions and 100 requests" in caption
