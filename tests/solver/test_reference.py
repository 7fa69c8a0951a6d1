"""Values of the finite program, from closed forms and from cvxpy."""

import json
from pathlib import Path

import numpy as np
import pytest

from concept_directions.solver.score import stability_score

pytestmark = pytest.mark.filterwarnings("error")

CASES = json.loads(Path(__file__).with_name("stability_cases.json").read_text())


def parse_setting(case):
    return {"divergence": case["divergence"]} | {key: float(case[key]) for key in ("r", "theta1", "theta2")}


def assert_matches_reference(result, case):
    assert result.score == pytest.approx(float(case["value"]), abs=1e-6)
    low, high = result.interval()
    assert 0 <= low <= result.score <= high
    if result.score < np.inf:
        worst_case = result.worst_case()
        assert worst_case.cost == pytest.approx(result.score, abs=1e-8)
        assert worst_case.risk == pytest.approx(max(case["r"], result.risk), abs=1e-9)


@pytest.mark.parametrize("case", CASES["zero_one"], ids=lambda case: case["name"])
def test_flip_costs_match_reference(case):
    assert_matches_reference(
        stability_score(np.array(case["flip_cost"], dtype=float), **parse_setting(case)), case
    )


@pytest.mark.parametrize("case", CASES["candidates"], ids=lambda case: case["name"])
def test_candidates_match_reference(case):
    assert_matches_reference(
        stability_score(np.array(case["costs"], dtype=float), case["losses"], **parse_setting(case)), case
    )
