"""Measure how far a vector changes the model's predictions, and scale it to a KL budget."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from concept_directions.models.backend import Backend, Intervention, Steering
from concept_directions.models.encoding import EncodedText
from concept_directions.models.interventions import steer
from concept_directions.progress import show_progress

KL_TOLERANCE = 0.1  # relative
_MAX_STEP_COUNT = 6
_PILOT_TEXT_COUNT, _MAX_ESTIMATED_FACTOR = 4, 1.6
_MIN_STRENGTH, _MAX_STRENGTH = 1e-4, 4.0


def calibrate_strengths(
    backend: Backend,
    texts: Sequence[EncodedText],
    steering: Steering,
    strengths: np.ndarray,
    budgets: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The factor for each variant of `steering` at which its KL per token meets its budget, and that KL.

    `strengths` are the initial factors. A variant whose budget is NaN keeps its factor.
    """
    strengths, layers = strengths.astype(float), np.array(steering.layers)
    token_counts = np.array([len(text.scored_positions) for text in texts])

    def measure_totals(variants: np.ndarray, text_count: int) -> np.ndarray:
        """The KL [variants, texts] of the first `text_count` texts."""
        totals = [np.zeros((0, len(texts[:text_count])))]
        for layer in np.unique(layers[variants]).tolist():
            members = variants[layers[variants] == layer]
            vectors = steering.vectors[members] * strengths[members, None, None].astype(np.float32)
            totals.append(
                backend.measure_divergences(texts[:text_count], partial(_steer_rows, layer, vectors), layer)
            )
        return np.concatenate(totals).clip(1e-12)

    def measure_kl(variants: np.ndarray) -> np.ndarray:
        """After a small correction, the pilot texts show by what factor the KL of all the texts has changed."""
        is_close = np.abs(np.log(full_divergences[variants] / budgets[variants])) < np.log(
            _MAX_ESTIMATED_FACTOR
        )
        estimated, remeasured = variants[is_close], variants[~is_close]
        totals = measure_totals(remeasured, len(texts))
        full_divergences[remeasured] = totals.sum(axis=1) / token_counts.sum()
        pilot_totals[remeasured] = totals[:, :_PILOT_TEXT_COUNT].sum(axis=1)
        measured = full_divergences[variants]
        measured[is_close] *= (
            measure_totals(estimated, _PILOT_TEXT_COUNT).sum(axis=1) / pilot_totals[estimated]
        )
        return measured

    def rescale_strengths(variants: np.ndarray, measured: np.ndarray) -> None:
        factors = (budgets[variants] / measured) ** (1 / exponents[variants])
        scaled = (strengths[variants] * factors.clip(0.1, 10)).clip(_MIN_STRENGTH, _MAX_STRENGTH)
        strengths[variants] = [
            float(f"{value:.3g}") for value in scaled
        ]  # so that rounding errors change none

    # KL grows with the square of a small strength. Later steps use the exponent that was observed.
    exponents, measured_strengths = np.full(len(strengths), 2.0), np.full(len(strengths), np.nan)
    divergences, pending = np.full(len(strengths), np.nan), np.arange(len(strengths))
    full_divergences, pilot_totals = np.full((2, len(strengths)), np.nan)  # at the latest pass over all texts
    with show_progress("Calibration", total=len(strengths)) as bar:
        if len(calibrated := np.flatnonzero(np.isfinite(budgets))):
            totals = measure_totals(calibrated, _PILOT_TEXT_COUNT)
            rescale_strengths(calibrated, totals.sum(axis=1) / token_counts[:_PILOT_TEXT_COUNT].sum())
        for step in range(_MAX_STEP_COUNT):
            measured = measure_kl(pending)
            if step:
                change = np.log(strengths[pending] / measured_strengths[pending])
                exponents[pending] = (np.log(measured / divergences[pending]) / change).clip(0.5, 8)
            divergences[pending], measured_strengths[pending] = measured, strengths[pending]
            unconverged = pending[np.abs(measured / budgets[pending] - 1) > KL_TOLERANCE]
            rescale_strengths(unconverged, divergences[unconverged])
            pending = unconverged[strengths[unconverged] != measured_strengths[unconverged]]
            bar.update(len(measured) - len(pending))
            if not len(pending):
                break
    return measured_strengths, divergences


def _steer_rows(layer: int, vectors: np.ndarray, indices: np.ndarray) -> list[Intervention]:
    return [partial(steer, layer=layer, vector=variant[indices, None]) for variant in vectors]
