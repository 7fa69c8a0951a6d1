import numpy as np
import pytest
from scipy.special import xlogy

from concept_directions.errors import UserError
from concept_directions.solver.budget import compute_worst_case_weights

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_kl_divergence_equals_the_budget(scale):
    budgets = [0, 1e-6, 0.1, 3]
    weights = compute_worst_case_weights(scale * np.random.default_rng(0).normal(size=100), budgets)
    np.testing.assert_allclose(weights.mean(axis=1), 1)
    np.testing.assert_allclose(xlogy(weights, weights).mean(axis=1), budgets, rtol=1e-6)


def test_unbounded_budget_puts_all_weight_on_the_maximum_losses():
    np.testing.assert_allclose(compute_worst_case_weights([1, 0, 1, 0.5], np.inf), [2, 0, 2, 0])
    np.testing.assert_allclose(compute_worst_case_weights([3, 3], 1), [1, 1])


def test_negative_budget_raises():
    with pytest.raises(UserError, match="negative"):
        compute_worst_case_weights([0, 1], -1)
