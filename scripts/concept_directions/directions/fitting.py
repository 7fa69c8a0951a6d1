"""Fit every method in every layer, and map the results to raw activation space."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from concept_directions.activations.store import Activations
from concept_directions.directions.environments import balance_environments, build_environment_weights
from concept_directions.directions.folds import build_linked_folds
from concept_directions.directions.leace import fit_joint_leace, fit_leace
from concept_directions.directions.methods import METHODS, NotApplicable, select_methods
from concept_directions.directions.standardized import StandardizedPairs, Vector, normalize_vectors
from concept_directions.directions.store import Direction, Directions, LayerScale, ReadSettings
from concept_directions.models.identity import ModelIdentity, ModelVector
from concept_directions.parallel import map_layers

if TYPE_CHECKING:
    from concept_directions.config import Settings

FOLD_COUNT = 4


def fit_methods(
    pairs: pd.DataFrame,
    activations: Activations,
    words: np.ndarray | None,
    settings: "Settings",
    thread_count: int = 1,
    gradients: np.ndarray | str = StandardizedPairs.gradient,
    read_settings: ReadSettings | None = None,
) -> Directions:
    """On the split `fit`. `words` is [layers, 2, hidden], and `gradients` [layers, hidden] or the reason for none."""
    rows, methods = np.flatnonzero(pairs["split"] == "fit"), select_methods(settings.methods)
    folds, skip_reasons = build_linked_folds(pairs.iloc[rows], FOLD_COUNT, settings.seed), {}
    read_settings = read_settings and replace(read_settings, has_prompts=bool((pairs["prompt"] != "").any()))
    positions = balance_environments(pairs.iloc[rows], settings.seed)
    weights = build_environment_weights(pairs.iloc[rows], positions)
    rows, folds = rows[positions], folds[:, positions]
    model = ModelIdentity(**activations.provenance["model"])

    def fit_layer(layer: int) -> tuple[list[Direction], LayerScale]:
        positive, negative = activations[layer].get_sides(rows)
        layer_words = None if words is None else words[layer]
        gradient = gradients if isinstance(gradients, str) else gradients[layer]
        standardized = StandardizedPairs(
            positive,
            negative,
            folds,
            settings,
            (settings.seed, layer),
            layer_words,
            gradient,
            weights if len(weights) > 1 else None,
        )
        norm = float(np.median(np.sqrt([np.vecdot(side, side) for side in (positive, negative)])))

        def build_direction(method: str, read: Vector, write: Vector) -> Direction:
            read = normalize_vectors(read / standardized.scale).astype(np.float32)
            write = norm * normalize_vectors(write * standardized.scale).astype(np.float32)
            threshold = float(read @ standardized.centre)
            return Direction(
                method,
                layer,
                ModelVector.from_values(read, model),
                ModelVector.from_values(write, model),
                threshold,
                read_settings=read_settings,
            )

        directions = []
        for method in methods:
            try:
                directions += [
                    build_direction(method, row, row) for row in np.atleast_2d(METHODS[method](standardized))
                ]
            except NotApplicable as reason:
                skip_reasons[method] = str(reason)
        leace = build_direction("LEACE", *fit_leace(standardized))
        if len(weights) > 1:
            leace = replace(leace, joint_eraser=fit_joint_leace(standardized).bind_model(model))
        directions.append(leace)
        return directions, LayerScale(
            standardized.scale, norm, float(np.linalg.norm(standardized.mean_difference))
        )

    layers = map_layers(fit_layer, activations.layers, thread_count, "Directions")
    entries = [entry for directions, _ in layers for entry in directions if entry.method not in skip_reasons]
    return Directions(
        entries, [scale for _, scale in layers], model, {"left_out": dict(sorted(skip_reasons.items()))}
    )
