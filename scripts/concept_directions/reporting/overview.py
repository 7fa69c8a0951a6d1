"""The report's overview table: all four tests on the held-out splits, one row per method and layer."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from concept_directions.evaluation.selection import rank_for_reading

DirectionKey = tuple[str, int]


@dataclass(frozen=True)
class Column:
    test: str
    title: str
    cells: dict[DirectionKey, tuple[float, float | None, float | None]]  # (value, lower bound, upper bound)
    format_spec: str = ".2f"
    is_lower_better: bool = False


def build_overview(tables: Mapping[str, pd.DataFrame], risk: float) -> dict[str, Any]:
    """`risk` is the r at which stability is shown."""
    columns = [column for column in _build_columns(tables, risk) if column.cells]
    keys = sorted(dict.fromkeys(key for column in columns for key in column.cells), key=lambda key: key[1])
    uses: dict[DirectionKey, list[str]] = {}
    for row in tables["recommendations"].to_dict("records"):
        if row.get("stored_usable") is True if row["use"] == "erasing" else row["usable"]:
            uses.setdefault((row["method"], row["layer"]), []).append(row["use"])
    # The steered layers have all the tests. Without them, each method's best layer leads.
    leading = tables["steering"] if "steering" in tables else rank_for_reading(tables["classification"])
    leading_layers = set(leading["layer"])
    return {
        "columns": columns,
        "methods": list(dict.fromkeys(method for method, _ in keys)),
        "rows": [
            {"key": key, "uses": uses.get(key, []), "is_featured": key[1] in leading_layers or key in uses}
            for key in keys
        ],
    }


def _build_columns(tables: Mapping[str, pd.DataFrame], risk: float) -> Iterator[Column]:
    classification = tables["classification"]
    test = classification.query("split == 'test'")
    yield Column("Classification", "Accuracy", _build_cells(test, "accuracy"))
    yield Column("Classification", "AUROC", _build_cells(test, "auroc", "auroc"))
    shifted = classification.query("split not in ('fit', 'probe', 'test')")
    if len(names := shifted["split"].unique()):
        worst = shifted.sort_values("accuracy").drop_duplicates(["method", "layer"])
        title = f"On {names[0]}" if len(names) == 1 else "On the worst shift"
        yield Column("Classification", title, _build_cells(worst, "accuracy"))
    if "steering" in tables:
        probe, test = (tables["steering"].query(f"split == '{split}'") for split in ("probe", "test"))
        yield Column("Steering", "Effect on probe", _build_cells(probe, "effect", "effect"), "z.2f")
        yield Column("Steering", "Effect", _build_cells(test, "effect", "effect"), "z.2f")
        ratios = _build_cells(probe, "perplexity_ratio", None)
        yield Column("Steering", "Perplexity on probe", ratios, is_lower_better=True)
    if "removal" in tables:
        removal = tables["removal"].query("split == 'test' and trained_on == 'probe'")
        yield Column("Removal", "Accuracy left", _build_cells(removal, "accuracy"), is_lower_better=True)
    if "stability" not in tables:
        return
    stability = tables["stability"].query("split == 'test' and loss == 'zero_one' and theta2 == inf")
    # At theta2 = inf the score is independent of the divergence.
    stability = stability[stability["r"] == risk].drop_duplicates(["method", "layer", "cost"])
    for cost, rows in stability.groupby("cost", sort=False):
        yield Column("Stability", f"{cost.capitalize()} cost", _build_cells(rows, "score"), "#.3g")


def _build_cells(table: pd.DataFrame, metric: str, interval: str | None = "ci") -> dict[DirectionKey, Any]:
    return {
        (row["method"], row["layer"]): (row[metric], row.get(f"{interval}_low"), row.get(f"{interval}_high"))
        for row in table.to_dict("records")
    }
