"""The distinct texts of a set of pairs, and their division into shards."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from concept_directions.storage.parquet_files import ParquetFormat

# The table is stored, so that a shard need not hold the other shards' texts.
TEXTS_FORMAT = ParquetFormat("texts", "1", target="directions")


@dataclass(frozen=True)
class DistinctTexts:
    table: pd.DataFrame  # prompt, text, origin; sorted, so that adjacent texts share prefixes
    positive: np.ndarray  # [pairs], rows of the table
    negative: np.ndarray

    @classmethod
    def from_pairs(cls, pairs: pd.DataFrame) -> "DistinctTexts":
        sides = pd.concat(
            [pairs[["prompt", "origin"]].assign(text=pairs[side]) for side in ("positive", "negative")],
            ignore_index=True,
        )
        rows = sides.groupby(["prompt", "text"], sort=True).ngroup().to_numpy(np.int32)
        first = np.unique(rows, return_index=True)[1]
        return cls(sides.iloc[first].reset_index(drop=True), rows[: len(pairs)], rows[len(pairs) :])

    def get_rows(self, rows: range) -> pd.DataFrame:
        return self.table.iloc[rows]


def get_shard_rows(text_count: int, index: int, count: int) -> range:
    return range(text_count * index // count, text_count * (index + 1) // count)
