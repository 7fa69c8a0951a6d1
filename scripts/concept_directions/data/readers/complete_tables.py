"""Tables with fixed column names and no empty cells."""

from collections.abc import Collection, Sequence
from pathlib import Path

import pandas as pd

from concept_directions.data.readers.sheets import format_location, quote_values
from concept_directions.data.readers.tables import read_table
from concept_directions.errors import UserError

_COLUMNS_ADVICE = ", or give your own column names in the settings (`columns`)"


def read_complete_table(
    path: Path | str, required: Sequence[str], optional: Collection[str] = ()
) -> pd.DataFrame:
    """As `read_table`, but every row must have all the `required` cells."""
    try:
        table = read_table(path, [required], optional=optional)
    except UserError as error:  # that setting renames the columns of pairs only
        raise UserError(str(error).replace(_COLUMNS_ADVICE, "")) from error
    for name in required:
        if len(empty_rows := table.index[table[name] == ""]):
            raise UserError(
                f"{format_location(path, empty_rows[0])}: {quote_values(name)} is empty. Fill it, or remove the row."
            )
    return table
