"""The accuracy of a fresh classifier after each eraser."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from concept_directions.directions.environments import get_environments
from concept_directions.directions.erasers import Eraser
from concept_directions.directions.folds import build_linked_folds
from concept_directions.directions.store import Directions
from concept_directions.evaluation.fitted_study import (
    FittedStudy,
    Row,
    build_links,
    estimate_accuracy,
    group_by_method,
)
from concept_directions.evaluation.removal.erased_probes import build_identity_eraser, fit_erased_probes
from concept_directions.storage.results import Results

if TYPE_CHECKING:
    from concept_directions.config import Settings


FOLD_COUNT = 3
_MIN_ENVIRONMENT_SIZE = 8


def evaluate_removal(study: FittedStudy, settings: "Settings") -> Results:
    return Results({"removal": build_removal_table(study, settings.seed)})


def list_erasers(directions: Directions, layer: int, *, draws: bool = True) -> tuple[list[str], list[Eraser]]:
    """Every method's eraser, LEACE and none. Without `draws`, Random is its first draw alone."""
    entries = (
        directions.get_layer_entries(layer, leace=True)
        if draws
        else [by_layer[layer] for by_layer in directions.values()]
    )
    names, erasers = [entry.method for entry in entries], [entry.eraser for entry in entries]
    return [*names, "NoErasure"], [*erasers, build_identity_eraser(directions.model.hidden)]


def fit_fresh_classifiers(
    study: FittedStudy, differences: np.ndarray, erasers: Sequence[Eraser], folds: np.ndarray
) -> tuple[list[tuple[np.ndarray, np.ndarray]], np.ndarray]:
    """Each environment's mask and read vectors [erasers, hidden], and cross-validated margins [erasers, probe].

    A classifier on all of `probe` misses a concept that points another way in each environment. So an environment
    gets one of its own wherever that is the more accurate.
    """
    probe, environments = study.rows["probe"], get_environments(study.pairs)

    def fit_on_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        training, held_out = differences[probe[rows]], folds[:, rows]
        vectors, *without_fold = fit_erased_probes(training, erasers, np.vstack([held_out.any(0), ~held_out]))
        return vectors, np.sum(
            [fold * (item @ training.T) for fold, item in zip(held_out, without_fold, strict=True)], axis=0
        )

    pooled, margins = fit_on_rows(np.ones(len(probe), bool))
    classifiers = []
    for name in pd.unique(environments):
        vectors, rows = pooled, environments[probe] == name
        if _MIN_ENVIRONMENT_SIZE <= rows.sum() < len(probe):
            own, own_margins = fit_on_rows(rows)
            is_better = (np.sign(own_margins).sum(axis=1) > np.sign(margins[:, rows]).sum(axis=1))[:, None]
            vectors, margins[:, rows] = (
                np.where(is_better, own, pooled),
                np.where(is_better, own_margins, margins[:, rows]),
            )
        classifiers.append((environments == name, vectors))
    return classifiers, margins


def build_removal_table(study: FittedStudy, seed: int) -> pd.DataFrame:
    """The split `probe_cv` is cross-validated within `probe`, where `probe` itself is a training accuracy."""
    probe = study.rows["probe"]
    folds = build_linked_folds(study.pairs.iloc[probe], FOLD_COUNT, seed)
    by_environment = study.split_by_environment(study.rows["test"])
    rows = study.rows | by_environment | {"probe_cv": probe}
    links = {split: build_links(study.link_ids.iloc[indices]) for split, indices in rows.items()}
    held_out = [split for split in study.rows if split != "fit"]
    cells = [
        *(("probe", split) for split in (*held_out, *by_environment, "probe_cv")),
        ("fit", "fit"),
        ("fit", "test"),
    ]

    def evaluate_layer(layer: int) -> Iterator[Row]:
        methods, erasers = list_erasers(study.directions, layer)
        differences = study.activations[layer].compute_differences(np.arange(len(study.pairs)))
        [on_fit] = fit_erased_probes(differences[study.rows["fit"]], erasers)
        margins = {"fit": on_fit @ differences.T} | {
            key: np.zeros((len(erasers), len(differences))) for key in ("probe", "probe_cv")
        }
        classifiers, margins["probe_cv"][:, probe] = fit_fresh_classifiers(study, differences, erasers, folds)
        for members, vectors in classifiers:
            margins["probe"][:, members] = (vectors @ differences.T)[:, members]
        for method, mask in group_by_method(methods):
            for trained_on, split in cells:
                values = margins["probe_cv" if split == "probe_cv" else trained_on][mask][:, rows[split]]
                labels = {"method": method, "layer": layer, "trained_on": trained_on, "split": split}
                yield labels | estimate_accuracy(values, links[split])

    return study.tabulate_layers("Removal", evaluate_layer)
