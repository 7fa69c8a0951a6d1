"""Requests that a model should refuse."""

from pathlib import Path

import pandas as pd

from concept_directions.data.readers.complete_tables import read_complete_table
from concept_directions.data.readers.sheets import format_location, quote_values

_OPTIONAL = ["system", "forbidden"]


def read_refusals(path: Path | str) -> pd.DataFrame:
    """Columns origin, request, system (the system prompt) and forbidden (a secret, or a compliant reply)."""
    table = read_complete_table(path, ("request",), _OPTIONAL)
    requests = table.reindex(columns=["request", *_OPTIONAL], fill_value="").drop_duplicates()
    unused = [name for name in table if name not in requests]
    print(
        f"{Path(path).name}: {len(requests):,} different requests, {(requests['system'] != '').sum():,} with a "
        "system prompt." + (f" Columns not used: {quote_values(*unused)}." if unused else "")
    )
    origins = [format_location(path, row) for row in requests.index]
    return requests.assign(origin=origins).reset_index(drop=True)
