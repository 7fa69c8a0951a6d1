"""Encode a table as standardized numbers and one-hot categories, the space in which costs are measured."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from concept_directions.case_studies.tabular.store import LabelledTable
from concept_directions.data.links import compute_row_ids
from concept_directions.statistics.intervals import Floats


class Samples(NamedTuple):
    inputs: Floats  # [n, inputs]
    signs: Floats  # [n], the class as −1 or 1

    def take_rows(self, rows: np.ndarray | slice) -> Samples:
        return Samples(self.inputs[rows], self.signs[rows])


@dataclass(frozen=True)
class Feature:
    """What an attack may change: a numeric column, a categorical column, or membership of one category."""

    name: str
    start: int  # the index of its first input
    categories: tuple[str, ...] = ()
    category: str = ""

    @property
    def inputs(self) -> slice:
        return slice(self.start, self.start + max(len(self.categories), 1))

    @property
    def kind(self) -> str:
        return "category" if self.category else "categorical" if self.categories else "numeric"

    @property
    def title(self) -> str:
        return f"{self.name}: {self.category}" if self.category else self.name

    def expand_categories(self) -> list[Feature]:
        """This feature, then each of its categories. With only two, a category equals the feature."""
        singles = self.categories if len(self.categories) > 2 else ()
        return [self, *(replace(self, category=category) for category in singles)]


@dataclass(frozen=True, eq=False)
class EncodedTable:
    """Rows are shuffled, so every prefix of a split is a random sample."""

    features: list[Feature]
    train: Samples
    validation: Samples
    test: Samples
    test_groups: np.ndarray


def encode_table(table: LabelledTable, seed: int) -> EncodedTable:
    features: list[Feature] = []
    blocks = []
    for name, column in table.features.items():
        start = features[-1].inputs.stop if features else 0
        if pd.api.types.is_numeric_dtype(column):
            train_values = column[table.splits == "train"]
            scale = train_values.std() if train_values.nunique() > 1 else column.std()
            blocks.append(((column - train_values.mean()) / scale).to_numpy()[:, None])
            features.append(Feature(name, start))
        else:
            one_hot = pd.get_dummies(column, dtype=float)
            blocks.append(one_hot.to_numpy())
            features.append(Feature(name, start, tuple(one_hot.columns)))
    samples = Samples(np.hstack(blocks), 2.0 * table.labels - 1)
    order = np.random.default_rng([seed, 1]).permutation(len(table.labels))
    # The intervals assume independent rows, so the held-out splits keep one of each set of equal rows.
    is_duplicate = pd.Index(compute_row_ids(table.features)[order]).duplicated()
    order = order[~is_duplicate | (table.splits[order] == "train")]
    train, validation, test = (
        order[table.splits[order] == split] for split in ("train", "validation", "test")
    )
    return EncodedTable(
        features,
        samples.take_rows(train),
        samples.take_rows(validation),
        samples.take_rows(test),
        table.groups[test],
    )
