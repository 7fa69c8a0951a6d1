"""Across studies: directions tested on other data sets, and models side by side."""

from collections.abc import Mapping

import pandas as pd

from concept_directions.evaluation.fitted_study import (
    FittedStudy,
    estimate_accuracy,
)
from concept_directions.evaluation.selection import rank_for_reading
from concept_directions.storage.results import Results


def compare_studies(studies: Mapping[str, Mapping[str, tuple[FittedStudy, pd.DataFrame]]]) -> Results:
    """`studies` holds each study with its classification table, by model and then by data set."""
    depths, transfers = [], []
    for model, datasets in studies.items():
        tables = {name: table for name, (_, table) in datasets.items()}
        depths += [
            build_depth_table(table).assign(dataset=name, model=model) for name, table in tables.items()
        ]
        transfers.append(
            build_transfer_table({name: study for name, (study, _) in datasets.items()}, tables).assign(
                model=model
            )
        )
    return Results({"depth": pd.concat(depths), "transfer": pd.concat(transfers)})


def build_transfer_table(
    studies: Mapping[str, FittedStudy], classifications: Mapping[str, pd.DataFrame]
) -> pd.DataFrame:
    """For studies of one model. Each method keeps the layer that was best on its own data set's `probe`."""
    rows = []
    for source, study in studies.items():
        for best in rank_for_reading(classifications[source]).itertuples():
            direction = study.directions[best.method][best.layer]
            for name, target in studies.items():
                margins = target.compute_margins(best.layer, [direction])[0, target.rows["test"]]
                rows.append(
                    {"method": best.method, "layer": best.layer, "fitted_on": source, "tested_on": name}
                    | estimate_accuracy(margins, target.links["test"])
                )
    return pd.DataFrame(rows)


def build_depth_table(classification: pd.DataFrame) -> pd.DataFrame:
    """Test accuracy by the share of the model's blocks that have run, which compares across models."""
    test = classification.query("split == 'test'")[["method", "layer", "accuracy", "ci_low", "ci_high"]]
    return test.assign(depth=(test["layer"] + 1) / (test["layer"].max() + 1))
