"""The first stage of a study: from files to split pairs and their data check."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from concept_directions.data.pairs import build_pairs

if TYPE_CHECKING:
    from concept_directions.config import Settings


def prepare_pairs(files: Mapping[str, Path], title: str, settings: "Settings") -> tuple[pd.DataFrame, dict]:
    """Also prints the data check."""
    pairs, check = build_pairs(
        files,
        columns=settings.columns,
        positive_label=settings.positive_label,
        split=settings.split,
        max_pairs=settings.max_pairs,
        seed=settings.seed,
    )
    findings = "".join(f"  {finding['level']:8}{finding['message']}\n" for finding in check["findings"])
    print(f"\nData check for {title}:\n{findings}")
    return pairs, check
