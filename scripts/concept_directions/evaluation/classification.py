"""Does the direction correlate with the concept?"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from concept_directions.evaluation.fitted_study import (
    FittedStudy,
    Row,
    build_interval_columns,
    estimate_accuracy,
    group_by_method,
)
from concept_directions.statistics.intervals import Estimate, Links, estimate_proportion
from concept_directions.storage.results import Results


def evaluate_classification(study: FittedStudy) -> Results:
    return Results({"classification": build_classification_table(study), "cosine": build_cosine_table(study)})


def build_classification_table(study: FittedStudy) -> pd.DataFrame:
    def evaluate_layer(layer: int) -> Iterator[Row]:
        positive, negative = study.activations[layer].compute_projections(study.get_read_vectors(layer))
        for method, mask in group_by_method(
            [entry.method for entry in study.directions.get_layer_entries(layer)]
        ):
            for split, rows in study.rows.items():
                high, low, links = positive[mask][:, rows], negative[mask][:, rows], study.links[split]
                yield (
                    {"method": method, "layer": layer, "split": split}
                    | estimate_accuracy(high - low, links)
                    | build_interval_columns("auroc", estimate_auroc(high, low, links), "auroc")
                    | {"pairs": len(rows)}
                )

    return study.tabulate_layers("Classification", evaluate_layer)


def estimate_auroc(positive: np.ndarray, negative: np.ndarray, links: Links) -> Estimate:
    """Of single texts, averaged over directions [directions, pairs], with DeLong's variance."""
    placements = np.mean(
        [
            compute_placements(low, high) + 1 - compute_placements(high, low)
            for high, low in zip(positive, negative, strict=True)
        ],
        axis=0,
    )
    # A pair's influence is the sum of its two texts' placements, which is twice that of their mean.
    value, low, high = estimate_proportion(placements / 2, links)
    return Estimate(value, max(2 * low - value, 0), min(2 * high - value, 1))


def compute_placements(others: np.ndarray, values: np.ndarray) -> np.ndarray:
    ordered, order = np.sort(others), np.argsort(values)
    below = np.empty(len(values))
    below[order] = sum(np.searchsorted(ordered, values[order], side) for side in ("left", "right"))
    return below / (2 * len(others))


def build_cosine_table(study: FittedStudy) -> pd.DataFrame:
    """In standardized coordinates. Random is the mean over its draws."""

    def evaluate_layer(layer: int) -> Iterator[Row]:
        vectors = study.get_read_vectors(layer) * study.directions.scales[layer].scale
        methods = list(group_by_method([entry.method for entry in study.directions.get_layer_entries(layer)]))
        for method, mask in methods:
            for other, others in methods:
                cosines = vectors[mask] @ vectors[others].T
                cosine = cosines.diagonal().mean() if method == other else cosines.mean()
                yield {"method": method, "other": other, "layer": layer, "cosine": float(cosine)}

    return study.tabulate_layers("Cosines", evaluate_layer)
