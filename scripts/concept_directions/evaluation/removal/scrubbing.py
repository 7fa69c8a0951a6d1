"""Test concept scrubbing inside the running model, against no erasure and against random erasers."""

from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from concept_directions.activations.extraction import read_pairs
from concept_directions.activations.study_model import StudyModel
from concept_directions.data.controls import select_independent_rows
from concept_directions.directions.erasers import Erasers
from concept_directions.directions.folds import build_linked_folds
from concept_directions.evaluation.capability import measure_capability, measure_unrelated_kl
from concept_directions.evaluation.classification import estimate_auroc
from concept_directions.evaluation.fitted_study import FittedStudy, Row, build_interval_columns, build_links
from concept_directions.evaluation.removal.accuracy import FOLD_COUNT, fit_fresh_classifiers
from concept_directions.evaluation.removal.behaviour import measure_behaviour
from concept_directions.evaluation.removal.erased_probes import build_identity_eraser, fit_erased_probes
from concept_directions.evaluation.removal.shift import build_removal_shift_table
from concept_directions.evaluation.steering.scoring import Scorer
from concept_directions.models.backend import Intervention
from concept_directions.models.scrubbing import apply_erasers
from concept_directions.storage.results import Results

if TYPE_CHECKING:
    from concept_directions.config import Settings


def evaluate_scrubbing(
    model: StudyModel,
    study: FittedStudy,
    erasers: Mapping[str, Erasers],
    judge: Scorer | None,
    questions_path: Path,
    settings: "Settings",
) -> Results:
    """`erasers` has the keys Scrubbing and Random. `judge` is None where the model's answers are scored instead."""
    interventions: dict[str, Intervention] = {
        name: partial(apply_erasers, erasers=item) for name, item in erasers.items()
    }
    layers = range(min(erasers["Scrubbing"]), model.plan["layers"])
    rows, rng = study.rows | select_independent_rows(study.pairs), np.random.default_rng(settings.seed)
    sampled = np.concatenate(
        [
            np.sort(rng.permutation(rows[split])[: settings.removal.ablation_pairs])
            for split in ("probe", "test", *study.shift_splits)
        ]
    )
    pairs = study.pairs.iloc[sampled].reset_index(drop=True)
    probes, shifts = [], []
    for name in ("NoErasure", *interventions):
        activations = (
            read_pairs(model, pairs, interventions[name])
            if name in interventions
            else study.activations.select_pairs(sampled)
        )
        erased = FittedStudy(pairs, activations, replace(study.directions, entries=[]), study.thread_count)
        probes.append(_tabulate_fresh_classifiers(erased, layers, settings.seed).assign(method=name))
        shift = build_removal_shift_table(erased, layers[-1:], settings.removal.shift_budgets, settings.seed)
        shifts.append(shift.assign(method=name))

    conditions: dict[str, Intervention] = {"NoErasure": nullcontext, **interventions}
    effects, texts = measure_behaviour(
        model, pairs[pairs["split"] == "test"], conditions, layers[0], judge, settings
    )
    effects["kl"] = [0, *measure_unrelated_kl(model, questions_path, interventions, layers[0])]
    capability = measure_capability(model, questions_path, interventions, layers[0])
    for suffix in ("", "_low", "_high"):
        effects[f"capability_change{suffix}"] = capability[f"change{suffix}"]
    tables = {
        "scrubbing_layers": pd.concat(probes),
        "scrubbing_effects": effects,
        "scrubbing_shift": pd.concat(shifts),
    }
    return Results(
        {name: table[["method", *table.columns.drop("method")]] for name, table in tables.items()},
        {"scrubbing": texts},
    )


def _tabulate_fresh_classifiers(study: FittedStudy, layers: range, seed: int) -> pd.DataFrame:
    """The classifier for `test` is trained on `probe`. That for a shift is cross-validated within the shift."""
    identity = [build_identity_eraser(study.directions.model.hidden)]
    folds = {
        split: build_linked_folds(study.pairs.iloc[study.rows[split]], FOLD_COUNT, seed)
        for split in ("probe", *study.shift_splits)
    }
    splits = {name: study.rows[name] for name in ("test", *study.shift_splits)} | study.split_by_environment(
        study.rows["test"]
    )
    links = {split: build_links(study.link_ids.iloc[rows]) for split, rows in splits.items()}

    def evaluate_layer(layer: int) -> Iterator[Row]:
        activations, scores = study.activations[layer], np.empty((2, len(study.pairs)))
        differences = activations.compute_differences(np.arange(len(study.pairs)))
        classifiers, _ = fit_fresh_classifiers(study, differences, identity, folds["probe"])
        for split in study.shift_splits:
            rows = study.rows[split]
            probes = fit_erased_probes(differences[rows], identity, ~folds[split])
            classifiers += [
                (rows[fold], vectors)
                for fold, vectors in zip(folds[split], probes, strict=True)
                if fold.any()
            ]
        for members, vectors in classifiers:
            projections = np.concatenate(activations.compute_projections(vectors))[:, members]
            scores[:, members] = projections - projections.mean()  # the classifiers have no intercept
        for split, rows in splits.items():
            estimate = estimate_auroc(scores[:1, rows], scores[1:, rows], links[split])
            yield (
                {"layer": layer, "split": split}
                | build_interval_columns("auroc", estimate)
                | {"pairs": len(rows)}
            )

    return study.tabulate_layers("Fresh classifiers", evaluate_layer, layers)
