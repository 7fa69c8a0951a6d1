"""Evaluate the directions on the controls, where memorization and superficial cues do not help."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from concept_directions.activations.store import Activations
from concept_directions.data.controls import Controls, select_independent_rows
from concept_directions.evaluation.fitted_study import (
    FittedStudy,
    Row,
    build_interval_columns,
    build_links,
    group_by_method,
    score_margins,
)
from concept_directions.evaluation.removal.accuracy import build_removal_table
from concept_directions.statistics.intervals import estimate_proportion


def compute_control_table(
    study: FittedStudy, controls: Controls, variant_activations: Activations | None
) -> pd.DataFrame:
    """Accuracy by method, layer, split and control. It is missing where a control has no pairs."""
    link_ids = pd.concat([study.link_ids, study.link_ids.iloc[controls.variants.index]])
    links = {
        key: build_links(link_ids.iloc[positive].assign(negative=link_ids["negative"].to_numpy()[negative]))
        for key, (positive, negative) in controls.rows.items()
        if len(positive)
    }
    sources = [study.activations, *filter(None, [variant_activations])]

    def evaluate_layer(layer: int) -> Iterator[Row]:
        readers = study.get_read_vectors(layer)
        positive, negative = np.concatenate(
            [source[layer].compute_projections(readers) for source in sources], axis=-1
        )
        for method, mask in group_by_method(
            [entry.method for entry in study.directions.get_layer_entries(layer)]
        ):
            for (split, control), rows in controls.rows.items():
                correct = score_margins(positive[mask][:, rows[0]] - negative[mask][:, rows[1]]).mean(axis=0)
                estimate = (
                    estimate_proportion(correct, links[split, control]) if len(correct) else [np.nan] * 3
                )
                yield (
                    {"method": method, "layer": layer, "split": split, "control": control}
                    | build_interval_columns("accuracy", estimate)
                    | {"pairs": len(correct)}
                )

    return study.tabulate_layers("Controls", evaluate_layer)


def exclude_overlap_from_removal(study: FittedStudy, removal: pd.DataFrame, seed: int) -> pd.DataFrame:
    """The removal table without the pairs that are linked to training; `removal` itself if there are none."""
    rows = select_independent_rows(study.pairs)
    if len(rows) < 2 or all(len(indices) == len(study.rows[split]) for split, indices in rows.items()):
        return removal
    splits = pd.Series("", index=study.pairs.index)
    for split, indices in (rows | {"fit": study.rows["fit"]}).items():
        splits.iloc[indices] = split
    return build_removal_table(replace(study, pairs=study.pairs.assign(split=splits)), seed)
