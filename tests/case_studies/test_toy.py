import numpy as np
import pytest

from concept_directions.case_studies.toy import solve_toy
from concept_directions.reporting.figures.case_studies.registry import CASE_STUDY_FIGURES


def test_the_drawn_points_reach_r_at_the_reported_cost():
    scores, points = solve_toy(seed=0)
    assert len(points) == 5 * 200
    for row in scores.itertuples():
        case = points[points.theta1 == row.theta1]
        logits = row.slope_x * case.x + row.slope_y * case.y + row.intercept
        is_misclassified = (logits > 0) != case.label
        assert np.allclose(row.slope_x * case.moved_x + row.slope_y * case.moved_y, -row.intercept)
        assert np.mean(case.weight * (is_misclassified + case.moved_share)) == pytest.approx(0.3)

        squared = (case.x - case.moved_x) ** 2 + (case.y - case.moved_y) ** 2
        costs = [
            np.mean(case.weight * case.moved_share * squared),
            np.mean(case.weight * np.log(case.weight)),
        ]
        thetas = np.array([row.theta1, row.theta2])
        assert np.where(np.isinf(thetas), 0, thetas) @ costs == pytest.approx(row.score)
        assert np.allclose(np.array(costs)[np.isinf(thetas)], 0)


def test_a_sample_without_errors_cannot_be_reweighted_to_r():
    scores, points = next(tables for tables in map(solve_toy, range(200)) if tables[0].clean_risk[0] == 0)
    figure, _ = CASE_STUDY_FIGURES["worst_cases"](scores, points)
    assert "R = ∞" in figure.axes[-1].get_title()
    assert "R = ∞" not in figure.axes[-2].get_title()
