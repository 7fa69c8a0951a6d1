"""The input of every evaluation: the pairs, their activations and the directions."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from concept_directions.activations.store import Activations, load_activations
from concept_directions.data.links import compute_link_ids
from concept_directions.data.store import load_pairs
from concept_directions.directions.environments import get_environments
from concept_directions.directions.standardized import normalize_vectors
from concept_directions.directions.store import Direction, Directions, load_directions
from concept_directions.parallel import map_layers
from concept_directions.statistics.intervals import Links, estimate_proportion

Row = dict[str, Any]


@dataclass(frozen=True)
class FittedStudy:
    pairs: pd.DataFrame
    activations: Activations
    directions: Directions
    thread_count: int = 1

    @cached_property
    def rows(self) -> dict[str, np.ndarray]:
        """The pairs of each split, in the order fit, probe, test, shifts."""
        names = self.pairs["split"].dropna().unique()
        return {name: np.flatnonzero(self.pairs["split"] == name) for name in names}

    @cached_property
    def link_ids(self) -> pd.DataFrame:
        return compute_link_ids(self.pairs)

    @cached_property
    def links(self) -> dict[str, Links]:
        return {name: build_links(self.link_ids.iloc[rows]) for name, rows in self.rows.items()}

    @property
    def shift_splits(self) -> list[str]:
        return [name for name in self.rows if name not in ("fit", "probe", "test")]

    def split_by_environment(self, test_rows: np.ndarray) -> dict[str, np.ndarray]:
        """`test_rows` under the names `test/ENVIRONMENT`; nothing unless they have several environments."""
        environments = get_environments(self.pairs)[test_rows]
        groups = {f"test/{name}": test_rows[environments == name] for name in sorted(set(environments))}
        return groups if len(groups) > 1 else {}

    def get_read_vectors(self, layer: int, entries: Sequence[Direction] | None = None) -> np.ndarray:
        """Read vectors [directions, hidden], scaled to measure distance in standardized coordinates."""
        scale = self.directions.scales[layer].scale
        return (
            normalize_vectors(
                np.array([entry.read for entry in entries or self.directions.get_layer_entries(layer)])
                * scale
            )
            / scale
        )

    def compute_margins(self, layer: int, entries: Sequence[Direction] | None = None) -> np.ndarray:
        """[directions, pairs]: how far each pair lies on the right side of each direction's boundary."""
        positive, negative = self.activations[layer].compute_projections(
            self.get_read_vectors(layer, entries)
        )
        return (positive - negative).astype(float)

    def tabulate_layers(
        self, label: str, evaluate_layer: Callable[[int], Iterable[Row]], layers: Sequence[int] | None = None
    ) -> pd.DataFrame:
        tables = map_layers(
            lambda layer: list(evaluate_layer(layer)),
            layers or self.activations.layers,
            self.thread_count,
            label,
        )
        return pd.DataFrame([row for rows in tables for row in rows])


def load_fitted_study(paths: Any, thread_count: int = 1) -> FittedStudy:
    """`paths` has the attributes `pairs`, `activations` and `directions`."""
    activations, directions = load_activations(paths.activations), load_directions(paths.directions)
    return FittedStudy(load_pairs(paths.pairs), activations, directions, thread_count)


def build_links(link_ids: pd.DataFrame) -> Links:
    return Links.from_labels(
        link_ids["group"], link_ids["positive"], link_ids["negative"], link_ids["prompt"]
    )


def group_by_method(methods: Sequence[str]) -> Iterator[tuple[str, np.ndarray]]:
    """Each method with the mask of its directions: one, or Random's several."""
    for method in dict.fromkeys(methods):
        yield method, np.array(methods) == method


def score_margins(margins: np.ndarray) -> np.ndarray:
    """1 for right, 0 for wrong, and a half for a tie."""
    return (np.sign(margins) + 1) / 2


def build_interval_columns(name: str, estimate: Sequence[Any], prefix: str = "ci") -> Row:
    return dict(zip((name, f"{prefix}_low", f"{prefix}_high"), map(float, estimate), strict=True))


def estimate_accuracy(margins: np.ndarray, links: Links) -> Row:
    """The columns accuracy, ci_low and ci_high, averaged over any leading axis of `margins` [..., pairs]."""
    return build_interval_columns(
        "accuracy", estimate_proportion(np.atleast_2d(score_margins(margins)).mean(axis=0), links)
    )
