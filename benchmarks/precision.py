"""Test accuracy in half precision, against float32."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from benchmarks.config import BenchmarkConfig
from benchmarks.timing import Comparison, Measurement, measure_in_subprocess, time_call
from concept_directions.config import Settings
from concept_directions.directions.methods import METHODS
from concept_directions.directions.standardized import StandardizedPairs
from concept_directions.evaluation.fitted_study import score_margins

COMPARED_METHODS = ("ClassMeans", "LogReg")


def compare_precisions(config: BenchmarkConfig) -> Iterator[Comparison]:
    if config.dtype == "float32":
        return
    ours = measure_in_subprocess(_measure_accuracies, config)
    baseline = measure_in_subprocess(_measure_accuracies, replace(config, dtype="float32"))
    (actual, pair_count), (expected, _) = ours.output, baseline.output
    errors = np.abs(actual - expected).max(axis=0)
    description = ", ".join(
        f"{name} within {100 * error:.2f}" for name, error in zip(COMPARED_METHODS, errors, strict=True)
    )
    # Half a point on ETHICS, and proportional to the standard error on a smaller split.
    tolerance = 0.005 * max(1, np.sqrt(4808 / pair_count))
    agreement = f"{description} points in every layer", errors.max() <= tolerance
    stage = f"Activations and accuracy, {pair_count:,} test pairs"
    yield Comparison(stage, "ours in float32", ours, baseline, agreement)


def _measure_accuracies(config: BenchmarkConfig) -> Measurement:
    """The output is the accuracies [layers, methods], and the number of test pairs."""
    from concept_directions import read_activations

    (model, tokenizer), pairs = config.load_model(), config.load_pairs().query("split in ('fit', 'test')")
    texts, template = [*pairs["positive"], *pairs["negative"]], config.dataset["template"]
    measurement = time_call(lambda: read_activations(model, tokenizer, texts, template=template).numpy())
    is_fit, accuracies = (pairs["split"] == "fit").to_numpy(), []
    for layer in measurement.output:
        positive, negative = np.split(layer, 2)
        fit_pairs = StandardizedPairs(positive[is_fit], negative[is_fit], np.empty(0), Settings())
        test = (positive - negative)[~is_fit] / fit_pairs.scale
        accuracies.append(
            [score_margins(test @ METHODS[name](fit_pairs)).mean() for name in COMPARED_METHODS]
        )
    measurement.output = np.array(accuracies), int(np.sum(~is_fit))
    return measurement
