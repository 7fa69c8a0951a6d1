"""The tables and texts that the stages of a study produce, and their files in the study's directory."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from concept_directions.storage.tables import load_table, load_texts, round_table, save_table, save_texts


@dataclass(frozen=True)
class Results:
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    texts: dict[str, pd.DataFrame] = field(default_factory=dict)

    def __or__(self, other: "Results") -> "Results":
        """The new tables are rounded as in their files, so later stages decide alike in memory and in the workflow."""
        tables = {name: round_table(table) for name, table in other.tables.items()}
        return Results(self.tables | tables, self.texts | other.texts)


def save_results(results: Results, directory: Path) -> None:
    for kind, suffix, save in [("tables", "csv", save_table), ("texts", "jsonl", save_texts)]:
        for name, table in getattr(results, kind).items():
            (directory / kind).mkdir(parents=True, exist_ok=True)
            save(table, directory / kind / f"{name}.{suffix}")


def load_results(paths: Iterable[str | Path]) -> Results:
    """From those of `paths` that are tables or texts."""
    files = list(map(Path, paths))
    return Results(
        {path.stem: load_table(path) for path in files if path.match("tables/*.csv")},
        {path.stem: load_texts(path) for path in files if path.match("texts/*.jsonl")},
    )
