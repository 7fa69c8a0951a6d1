"""A labelled table and its stored form, separate from the readers so that editing them retrains nothing."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from concept_directions.errors import UserError

FORMAT_VERSION = 1
_FEATURE_PREFIX = "feature:"  # a user's column may be called label, group or split


@dataclass(frozen=True, eq=False)
class LabelledTable:
    features: pd.DataFrame  # floats, or strings for categories
    labels: np.ndarray  # 0 or 1
    groups: np.ndarray
    splits: np.ndarray  # train, validation or test


def save_labelled_table(table: LabelledTable, path: Path | str) -> None:
    frame = table.features.add_prefix(_FEATURE_PREFIX).assign(
        label=table.labels, group=table.groups, split=table.splits
    )
    frame.attrs = {"version": FORMAT_VERSION}
    frame.to_parquet(path, index=False)


def load_labelled_table(path: Path | str) -> LabelledTable:
    frame = pd.read_parquet(path)
    if frame.attrs.get("version") != FORMAT_VERSION:
        raise UserError(f"{path} is not in format version {FORMAT_VERSION}. Delete it and run again.")
    labels, groups, splits = (frame.pop(name).to_numpy() for name in ("label", "group", "split"))
    return LabelledTable(
        frame.rename(columns=lambda name: name.removeprefix(_FEATURE_PREFIX)), labels, groups, splits
    )
