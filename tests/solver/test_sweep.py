import numpy as np
import pytest

from concept_directions.errors import UserError
from concept_directions.solver.sweep import build_theta_sweep


def test_sweep_runs_from_moving_to_reweighting_through_the_midpoint():
    theta1, theta2 = build_theta_sweep(7, constant=5)
    np.testing.assert_allclose(1 / theta1 + 1 / theta2, 5)
    assert theta1[::3].tolist() == [0.2, 0.4, np.inf]
    assert theta2[::3].tolist() == [np.inf, 0.4, 0.2]


@pytest.mark.parametrize(
    ("arguments", "name"), [((1,), "point_count"), ((5, 0), "constant"), ((5, np.nan), "constant")]
)
def test_invalid_sweep_arguments_raise(arguments, name):
    with pytest.raises(UserError, match=name):
        build_theta_sweep(*arguments)
