"""Result tables that hold users' names, which a spreadsheet must never run as formulas."""

from pathlib import Path

import pandas as pd

from concept_directions.storage.tables import load_table, save_table

_NAME_COLUMNS = ("feature", "category", "group")
_CELL_START = r"(^|[;\t\r\n])"  # some spreadsheets also split cells at a semicolon


def save_escaped_table(table: pd.DataFrame, path: str | Path) -> None:
    """Prefix an apostrophe to each name that could start a formula."""
    save_table(_replace_in_names(table, _CELL_START + r"""([ "]*[-=+@'])""", r"\1'\2"), path)


def load_escaped_table(path: str | Path) -> pd.DataFrame:
    """Restore the original names, including 007 and NA."""
    table = load_table(path, string_columns=_NAME_COLUMNS)
    return _replace_in_names(table.fillna(dict.fromkeys(_NAME_COLUMNS, "")), _CELL_START + "'", r"\1")


def _replace_in_names(table: pd.DataFrame, pattern: str, replacement: str) -> pd.DataFrame:
    names = [name for name in _NAME_COLUMNS if name in table]
    return table.assign(**{name: table[name].str.replace(pattern, replacement, regex=True) for name in names})
