"""The worst-case distribution for a linear classifier of two Gaussian classes, in two dimensions."""

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from concept_directions.solver.score import stability_score
from concept_directions.solver.sweep import build_theta_sweep

CLASS_MEANS = [(-1.0, -1.0), (2.0, 2.0)]
POINTS_PER_CLASS = 100
RISK = 0.3
THETAS = build_theta_sweep(5, constant=5)


def solve_toy(seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A row per (θ1, θ2), and a row per point of each worst case. A setting with R = ∞ has no points."""
    labels = np.repeat([0, 1], POINTS_PER_CLASS)
    points = np.random.default_rng(seed).normal(np.array(CLASS_MEANS)[labels])
    model = LogisticRegression().fit(points, labels)
    normal, logits = model.coef_[0], model.decision_function(points)
    costs = np.maximum((2 * labels - 1) * logits, 0) ** 2 / (normal @ normal)
    projections = points - np.outer(logits, normal) / (normal @ normal)  # onto the decision boundary

    stability = stability_score(costs, r=RISK, theta1=THETAS[0], theta2=THETAS[1])
    low, high = stability.interval()
    scores = pd.DataFrame({"theta1": THETAS[0], "theta2": THETAS[1], "r": RISK, "clean_risk": stability.risk})
    scores = scores.assign(score=stability.score, ci_low=low, ci_high=high)
    scores = scores.assign(slope_x=normal[0], slope_y=normal[1], intercept=model.intercept_[0])

    sample = pd.DataFrame(np.hstack([points, projections]), columns=["x", "y", "moved_x", "moved_y"])
    sample = sample.assign(label=labels, flip_cost=costs)
    cases = []
    for index in np.flatnonzero(np.isfinite(stability.score)):
        case, theta1, theta2 = stability.worst_case(int(index)), THETAS[0][index], THETAS[1][index]
        cases.append(sample.assign(theta1=theta1, theta2=theta2, weight=case.weights, moved_share=case.moved))
    return scores, pd.concat(cases, ignore_index=True)
