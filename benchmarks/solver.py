"""The stability score, against SciPy's bounded search on the dual and cvxpy on the primal."""

import warnings
from collections.abc import Callable, Iterator
from importlib.util import find_spec

import numpy as np
from scipy.optimize import minimize_scalar

from benchmarks.config import BenchmarkConfig
from benchmarks.timing import Comparison, Measurement, measure_in_subprocess, time_call
from concept_directions.solver.score import stability_score
from concept_directions.solver.sweep import build_theta_sweep

SAMPLE_COUNT = 4808
# The endpoints of the sweep are excluded, since the baselines need finite values of theta.
THETA1, THETA2 = (thetas[1:-1] for thetas in build_theta_sweep(12))
RISKS = np.linspace(0.3, 0.9, 7)[:, None]


def compare_solvers(_config: BenchmarkConfig) -> Iterator[Comparison]:
    """Each time is the mean of one call per direction of a layer, including the first call."""
    costs = np.random.default_rng(0).normal(0.7, 1, (17, SAMPLE_COUNT)).clip(0) ** 2
    ours = measure_in_subprocess(_measure_mean_time, _solve_ours, costs)
    solvers = [("SciPy's bounded search on the dual", _solve_dual, 17)]
    if find_spec("cvxpy"):  # it has no build for Python 3.15
        solvers.append(("cvxpy", _solve_primal, 1))
    for name, solve, row_count in solvers:
        baseline = measure_in_subprocess(_measure_mean_time, solve, costs[:row_count])
        error = np.abs(ours.output - baseline.output).max()
        yield Comparison(
            f"Stability, 7 × 10 grid, n = {SAMPLE_COUNT:,}, KL",
            name,
            ours,
            baseline,
            (f"within {error:.0e}", error < 1e-4),
        )


def _measure_mean_time(solve: Callable[[np.ndarray], np.ndarray], costs: np.ndarray) -> Measurement:
    if solve is _solve_primal:
        import cvxpy  # noqa: F401  (importing is not timed)
    measurement = time_call(lambda: [solve(row) for row in costs])
    return Measurement(measurement.seconds / len(costs), measurement.output[0])


def _solve_ours(costs: np.ndarray) -> np.ndarray:
    return stability_score(costs, r=RISKS, theta1=THETA1, theta2=THETA2).score


def _solve_dual(costs: np.ndarray) -> np.ndarray:
    def compute_score(r: float, theta1: float, theta2: float) -> float:
        def compute_negative_dual(h: float) -> float:
            return theta2 * np.log(np.exp(np.maximum(h - theta1 * costs, 0) / theta2).mean()) - h * r

        return -minimize_scalar(compute_negative_dual, bounds=(0, 100), method="bounded").fun

    return np.vectorize(compute_score)(RISKS, THETA1, THETA2)


def _solve_primal(costs: np.ndarray) -> np.ndarray:
    """Compiled once, with theta1, theta2 and r as parameters."""
    import cvxpy as cp

    warnings.filterwarnings("ignore", "Solution may be inaccurate")  # the outputs are compared anyway
    r, theta1, theta2 = (cp.Parameter(nonneg=True) for _ in range(3))
    kept, flipped = cp.Variable(len(costs), nonneg=True), cp.Variable(len(costs), nonneg=True)
    weights = kept + flipped
    objective = theta1 * (costs @ flipped) - theta2 * cp.sum(cp.entr(weights))
    problem = cp.Problem(cp.Minimize(objective), [cp.mean(weights) == 1, cp.mean(flipped) >= r])

    def compute_score(*values: float) -> float:
        r.value, theta1.value, theta2.value = values
        return problem.solve(solver="CLARABEL") / len(costs)

    return np.vectorize(compute_score, otypes=[float])(RISKS, THETA1, THETA2)
