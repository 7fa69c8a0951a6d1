"""How much must the texts be rewritten before the direction fails?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from concept_directions.activations.store import Activations
from concept_directions.directions.store import Direction
from concept_directions.evaluation.fitted_study import (
    FittedStudy,
    Row,
    build_interval_columns,
    build_links,
    group_by_method,
    score_margins,
)
from concept_directions.evaluation.stability.sweeps import Sweep
from concept_directions.statistics.intervals import estimate_proportion


@dataclass(frozen=True)
class RewrittenPairs:
    """Each row of `rewrites` is a test pair with one side rewritten, or with neither at cost 0."""

    study: FittedStudy
    rewrites: pd.DataFrame
    activations: Activations

    @cached_property
    def sample(self) -> tuple[np.ndarray, np.ndarray]:
        """The pairs that were rewritten, and each row's index among them."""
        return np.unique(self.rewrites["pair"], return_inverse=True)

    def compute_margins(self, layer: int, entries: Sequence[Direction] | None = None) -> np.ndarray:
        positive, negative = self.activations[layer].compute_projections(
            self.study.get_read_vectors(layer, entries)
        )
        return positive - negative

    def compute_flip_costs(self, margins: np.ndarray) -> np.ndarray:
        """[directions, pairs]: the cheapest rewrite that makes the pair wrong."""
        pairs, inverse = self.sample
        cheapest = np.full((len(pairs), len(margins)), np.inf)
        np.minimum.at(cheapest, inverse, np.where(margins <= 0, self.rewrites["cost"].to_numpy(), np.inf).T)
        return cheapest.T

    def build_stability_table(self, sweep: Sweep) -> pd.DataFrame:
        links = build_links(self.study.link_ids.iloc[self.sample[0]])

        def evaluate_layer(layer: int) -> Iterator[Row]:
            costs = self.compute_flip_costs(self.compute_margins(layer))
            for method, mask in group_by_method(
                [entry.method for entry in self.study.directions.get_layer_entries(layer)]
            ):
                labels = {"method": method, "layer": layer, "split": "test", "cost": "text"}
                yield from (labels | row for row in sweep.sweep_zero_one_loss(costs[mask], links))

        return self.study.tabulate_layers("Stability under rewrites", evaluate_layer)

    def build_accuracy_table(self) -> pd.DataFrame:
        """By kind of rewrite. `all` is every kind but `original`. Each pair counts once."""
        kinds = {kind: self.rewrites["kind"] == kind for kind in self.rewrites["kind"].unique()}
        kinds["all"] = ~kinds["original"]
        groups = {}
        for kind, mask in kinds.items():
            if mask.any():
                pairs, inverse = np.unique(self.rewrites["pair"][mask], return_inverse=True)
                groups[kind] = (mask.to_numpy(), inverse, build_links(self.study.link_ids.iloc[pairs]))

        def evaluate_layer(layer: int) -> Iterator[Row]:
            correct = score_margins(self.compute_margins(layer))
            for method, mask in group_by_method(
                [entry.method for entry in self.study.directions.get_layer_entries(layer)]
            ):
                for kind, (is_kind, inverse, links) in groups.items():
                    per_pair = np.bincount(inverse, correct[mask].mean(axis=0)[is_kind]) / np.bincount(
                        inverse
                    )
                    accuracy = build_interval_columns("accuracy", estimate_proportion(per_pair, links))
                    yield {"method": method, "layer": layer, "kind": kind} | accuracy | {"pairs": len(links)}

        return self.study.tabulate_layers("Accuracy under rewrites", evaluate_layer)
