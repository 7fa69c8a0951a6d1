"""How much of the concept comes back when the data shifts and the eraser stays as fitted?"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from concept_directions.directions.erasers import Eraser
from concept_directions.directions.folds import build_linked_folds
from concept_directions.evaluation.fitted_study import FittedStudy, Row, build_interval_columns, score_margins
from concept_directions.evaluation.removal.accuracy import list_erasers
from concept_directions.evaluation.removal.erased_probes import compute_held_out_margins, fit_erased_probes
from concept_directions.solver.budget import compute_worst_case_weights
from concept_directions.statistics.intervals import Estimate, Links, estimate_mean


def build_removal_shift_table(
    study: FittedStudy, layers: Sequence[int], budgets: Sequence[float], seed: int
) -> pd.DataFrame:
    """A fresh classifier is trained on one half of the shifted pairs and tested on the other, both ways round.

    The worst case is chosen with the labels, so it can plant a signal by itself. The null shows how much: it is
    the same procedure after each pair's label has been drawn at random.
    """
    splits = ["test", *study.shift_splits]
    halves = {split: build_linked_folds(study.pairs.iloc[study.rows[split]], 2, seed) for split in splits}
    labels = {
        "real": np.ones(len(study.pairs)),
        "shuffled": np.random.default_rng(seed).choice([-1.0, 1.0], len(study.pairs)),
    }

    def evaluate_layer(layer: int) -> Iterator[Row]:
        activations, (methods, erasers) = (
            study.activations[layer],
            list_erasers(study.directions, layer, draws=False),
        )
        for kind, signs in labels.items():
            data = {
                split: activations.compute_differences(study.rows[split])
                * signs[study.rows[split], None].astype(np.float32)
                for split in ("probe", *splits)
            }
            for split in splits:
                costs = [0.0, *budgets] if split == "test" else [0.0]
                weights = _compute_adversarial_weights(data["probe"], data[split], erasers, costs)
                correct = score_margins(
                    compute_held_out_margins(data[split], erasers, halves[split], weights)
                )
                for (step, index), _ in np.ndenumerate(correct[..., 0]):
                    accuracy = _estimate_weighted_proportion(
                        correct[step, index], weights[step, index], study.links[split]
                    )
                    yield {
                        "method": methods[index],
                        "layer": layer,
                        "split": split,
                        "kl_cost": costs[step],
                        "labels": kind,
                    } | build_interval_columns("accuracy", accuracy)

    return study.tabulate_layers("Removal under shift", evaluate_layer, layers)


def _compute_adversarial_weights(
    probe: np.ndarray, shifted: np.ndarray, erasers: Sequence[Eraser], costs: Sequence[float]
) -> np.ndarray:
    """[costs, erasers, pairs]: the reweightings that most favour what a classifier from `probe` still finds."""
    if not any(costs):
        return np.ones((len(costs), len(erasers), len(shifted)))
    margins = fit_erased_probes(probe, erasers)[0] @ shifted.T
    # Bounded, so that the budget is not spent on a few outliers.
    gains = np.tanh(margins / margins.std(axis=1, keepdims=True).clip(1e-12))
    return np.stack([compute_worst_case_weights(row, np.array(costs)) for row in gains], axis=1)


def _estimate_weighted_proportion(correct: np.ndarray, weights: np.ndarray, links: Links) -> Estimate:
    share = np.average(correct, weights=weights)
    return Estimate(*np.clip(estimate_mean(share + weights * (correct - share), links), 0, 1))
