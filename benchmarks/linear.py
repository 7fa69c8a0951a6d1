"""Fitting and removal, against scikit-learn."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks import baselines
from benchmarks.config import BenchmarkConfig
from benchmarks.timing import Comparison, Measurement, measure_in_subprocess, run_in_subprocess, time_call
from concept_directions.config import Settings
from concept_directions.directions.erasers import Eraser
from concept_directions.directions.leace import fit_leace
from concept_directions.directions.methods import METHODS
from concept_directions.directions.standardized import StandardizedPairs, normalize_vectors
from concept_directions.evaluation.fitted_study import score_margins
from concept_directions.evaluation.removal.erased_probes import build_identity_eraser, fit_erased_probes

FITTED_METHODS = ("PCA", "PCA_diffs", "K-Means", "ClassMeans", "LogReg", "Random")
WIDE_HIDDEN_SIZE = 4096
type Splits = dict[str, tuple[np.ndarray, np.ndarray]]  # the positive and the negative activations


def compare_linear_methods(config: BenchmarkConfig) -> Iterator[Comparison]:
    """On one layer's activations, and on a random nonlinear projection of them to `WIDE_HIDDEN_SIZE`."""
    activations = run_in_subprocess(_read_layer, config)
    for splits in (activations, _widen_splits(activations)):
        yield _compare_fitting(splits)
        yield _compare_removal(splits)


def _compare_fitting(splits: Splits) -> Comparison:
    (pair_count, hidden_size), test = splits["fit"][0].shape, np.subtract(*splits["test"])
    ours = measure_in_subprocess(time_call, _fit_ours, *splits["fit"])
    baseline = measure_in_subprocess(_measure_baseline_fit, *splits["fit"])
    error = max(
        abs(
            score_margins(test @ ours.output[name]).mean()
            - score_margins(test @ baseline.output[name]).mean()
        )
        for name in FITTED_METHODS[:-1]
    )
    agreement = f"accuracies within {error:.3f}", error < 0.01 + 2 / np.sqrt(pair_count)
    stage = f"Fitting the post's methods, {pair_count:,} × {hidden_size:,}"
    return Comparison(stage, "scikit-learn", ours, baseline, agreement)


def _compare_removal(splits: Splits) -> Comparison:
    erasers, probe, test = (
        _build_erasers(*splits["fit"]),
        np.subtract(*splits["probe"]),
        np.subtract(*splits["test"]),
    )
    ours, baseline = (
        measure_in_subprocess(time_call, score, probe, test, erasers)
        for score in (_score_our_probes, _score_baseline_probes)
    )
    error = np.abs(ours.output - baseline.output).max()
    agreement = f"accuracies within {error:.4f}", error <= max(0.003, 3 / len(test))
    stage = f"Removal, {len(erasers)} erasers, {len(probe):,} × {probe.shape[1]:,}"
    return Comparison(stage, "one scikit-learn fit each", ours, baseline, agreement)


def _read_layer(config: BenchmarkConfig) -> Splits:
    from concept_directions import read_activations
    from concept_directions.models.blocks import get_decoder_blocks

    model, tokenizer = config.load_model()
    pairs = config.load_pairs().query("split in ('fit', 'probe', 'test')")
    layer = model.config.num_hidden_layers * 2 // 3
    del get_decoder_blocks(model)[layer + 1 :]
    model.config.num_hidden_layers = layer + 1
    texts = [*pairs["positive"], *pairs["negative"]]
    activations = read_activations(model, tokenizer, texts, template=config.dataset["template"])
    positive, negative = np.split(activations[layer].numpy(), 2)
    return {split: (positive[rows], negative[rows]) for split, rows in pairs.groupby("split").indices.items()}


def _widen_splits(splits: Splits) -> Splits:
    fit = np.vstack(splits["fit"])
    projection = np.random.default_rng(0).standard_normal((fit.shape[1], WIDE_HIDDEN_SIZE), np.float32)
    projection /= np.float32(fit.shape[1] ** 0.5)

    def widen_rows(rows: np.ndarray) -> np.ndarray:
        return np.maximum((rows - fit.mean(axis=0)) / fit.std(axis=0) @ projection, 0)

    return {
        split: (widen_rows(positive), widen_rows(negative)) for split, (positive, negative) in splits.items()
    }


def _fit_ours(positive: np.ndarray, negative: np.ndarray) -> dict[str, np.ndarray]:
    pairs = StandardizedPairs(positive, negative, np.empty(0), Settings())
    return {name: METHODS[name](pairs) / pairs.scale for name in FITTED_METHODS}


def _measure_baseline_fit(positive: np.ndarray, negative: np.ndarray) -> Measurement:
    measurement = time_call(baselines.fit_methods, positive, negative)
    directions, scaler = measurement.output
    measurement.output = {name: vector / scaler.scale_ for name, vector in directions.items()}
    return measurement


def _build_erasers(positive: np.ndarray, negative: np.ndarray) -> list[Eraser]:
    pairs = StandardizedPairs(positive, negative, np.empty(0), Settings())
    vectors = [
        (vector, vector)
        for name in FITTED_METHODS
        for vector in np.atleast_2d(normalize_vectors(METHODS[name](pairs)))
    ]
    erasers = [
        Eraser(read / pairs.scale, write * pairs.scale / (read @ write), 0.0)
        for read, write in [*vectors, fit_leace(pairs)]
    ]
    return [*erasers, build_identity_eraser(len(pairs.scale))]


def _score_our_probes(probe: np.ndarray, test: np.ndarray, erasers: list[Eraser]) -> np.ndarray:
    return score_margins(fit_erased_probes(probe, erasers)[0] @ test.T).mean(axis=1)


def _score_baseline_probes(probe: np.ndarray, test: np.ndarray, erasers: list[Any]) -> np.ndarray:
    return np.array([baselines.compute_probe_accuracy(erase(probe), erase(test)) for erase in erasers])
