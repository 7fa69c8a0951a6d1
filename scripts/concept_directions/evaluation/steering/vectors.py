"""From a method, a layer and a strength to the vectors that are added."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from concept_directions.activations.layers import select_layers
from concept_directions.directions.standardized import normalize_vectors
from concept_directions.directions.store import DEFAULT_STRENGTH, Directions
from concept_directions.evaluation.selection import select_controlled_readers

if TYPE_CHECKING:
    from concept_directions.config import Settings

BASELINES = ["Unsteered", "TestSet", "Instruction"]
SPLITS = ("probe", "test")


@dataclass(frozen=True)
class Condition:
    method: str
    layer: int
    strength: float  # the vector's norm, as a fraction of the layer's median activation norm
    kl_budget: float | None = None  # if set, `strength` is only the first guess of the calibration
    kl: float | None = None  # as measured; once it is set, the strength is final
    splits: Sequence[str] = SPLITS  # of the prompts


def list_conditions(
    directions: Directions,
    controls: pd.DataFrame,
    settings: "Settings",
    job_index: int = 0,
    job_count: int = 1,
) -> list[Condition]:
    """Those of one job's layers that the selection compares.

    A direction that fails the controls cannot be recommended, so it runs only in its method's most accurate layer.
    """
    layers, test_all = select_layers(directions.model.layers, settings), settings.steering.test_all
    most_accurate = controls[controls["layer"].isin(layers)].query(
        "split == 'probe' and control == 'surface'"
    )
    most_accurate = most_accurate.sort_values("accuracy", ascending=False, kind="stable").drop_duplicates(
        "method"
    )
    candidates = pd.concat([select_controlled_readers(controls), most_accurate])
    keys = set(zip(candidates["method"], candidates["layer"], strict=True))
    return [
        Condition(
            method,
            layer,
            get_layer_strength(directions, layer, settings),
            get_kl_budget(settings),
            splits=SPLITS if test_all else ["probe"],
        )
        for layer in layers[job_index::job_count]
        for method in directions
        if method != "LEACE" and (test_all or method in ("Gradient", "Random") or (method, layer) in keys)
    ]


def get_kl_budget(settings: "Settings") -> float | None:
    """None if the settings fix the strength."""
    is_fixed = settings.steering.strength or settings.steering.rule == "published"
    return None if is_fixed else settings.steering.kl_budget


def get_layer_strength(directions: Directions, layer: int, settings: "Settings") -> float:
    scale = directions.scales[layer]
    if settings.steering.rule == "published":
        return scale.class_means_norm / scale.median_norm
    return settings.steering.strength or DEFAULT_STRENGTH


def build_steering_vectors(directions: Directions, condition: Condition, settings: "Settings") -> np.ndarray:
    """[draws, hidden]. Prompt i takes draw i modulo their number, which distributes Random's over the prompts."""
    scale = directions.scales[condition.layer]
    vectors = np.array(
        [
            entry.write
            for entry in directions.get_layer_entries(condition.layer)
            if entry.method == condition.method
        ]
    )
    if settings.steering.rule == "published":  # the post adds the standardized vector to the raw activations
        vectors = normalize_vectors(vectors / scale.scale) * scale.median_norm
    return condition.strength * vectors
