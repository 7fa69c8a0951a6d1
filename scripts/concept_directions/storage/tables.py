"""Tidy result tables. They hold numbers and our own labels; users' texts go to JSON Lines instead.

Format version 2 makes truncation detectable with syntax that CSV and JSON parsers discard. In CSV, a quoted
last column name declares that the last row has every cell quoted. In JSON Lines, every line but the last
ends with a space. Version 1 has neither marker, so only its truncation within a line is detectable.
"""

import csv
import io
import json
from pathlib import Path
from typing import Any

import pandas as pd

from concept_directions.errors import DamagedFileError

_CSV_OPTIONS: dict[str, Any] = {"index": False, "float_format": "%.6g", "lineterminator": "\n"}
# Read as strings, since a split may be named "na" or "2024".
_LABEL_COLUMNS = ("method", "split", "shift", "model", "dataset", "fitted_on", "tested_on")


def save_table(table: pd.DataFrame, path: str | Path) -> None:
    text = table.iloc[:0].to_csv(**_CSV_OPTIONS)
    if not table.empty:
        leading_names, separator, last_name = text.removesuffix("\n").rpartition(",")
        text = (
            (text if last_name.endswith('"') else f'{leading_names}{separator}"{last_name}"\n')
            + table.iloc[:-1].to_csv(header=False, **_CSV_OPTIONS)
            + table.iloc[-1:].to_csv(header=False, quoting=csv.QUOTE_ALL, **_CSV_OPTIONS)
        )
    Path(path).write_text(text, encoding="utf-8", newline="")


def load_table(path: str | Path, *, string_columns: tuple[str, ...] = _LABEL_COLUMNS) -> pd.DataFrame:
    """Only an empty cell is a missing value. Raises `DamagedFileError` for a truncated file."""
    try:
        if _is_truncated_csv(text := Path(path).read_text(encoding="utf-8")):
            raise DamagedFileError(path)
        return _parse_csv(text, string_columns)
    except (csv.Error, UnicodeDecodeError, pd.errors.ParserError, pd.errors.EmptyDataError) as error:
        raise DamagedFileError(path) from error


def save_texts(table: pd.DataFrame, path: str | Path) -> None:
    """No spreadsheet opens JSON Lines, so no text is ever evaluated as a formula."""
    text = table.to_json(orient="records", lines=True, force_ascii=False, double_precision=6)
    Path(path).write_text(text.rstrip("\n").replace("\n", " \n") + "\n", encoding="utf-8", newline="")


def load_texts(path: str | Path) -> pd.DataFrame:
    """Raises `DamagedFileError` for a truncated file."""
    try:
        with Path(path).open(encoding="utf-8") as file:
            lines = list(file)
        if not lines or not lines[-1].endswith("\n") or lines[-1].endswith(" \n"):
            raise DamagedFileError(path)
        return pd.DataFrame([json.loads(line) for line in lines if line.strip()])
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise DamagedFileError(path) from error


def _is_truncated_csv(text: str) -> bool:
    if not text.endswith("\n"):
        return True
    rows = filter(None, csv.reader(io.StringIO(text), strict=True))
    header = last_row = next(rows, [])
    for last_row in rows:
        if len(last_row) != len(header):
            return True
    if not text.partition("\n")[0].endswith('"'):  # version 1, or no rows
        return False
    quoted_row = ",".join('"' + cell.replace('"', '""') + '"' for cell in last_row)
    return not text.rstrip("\n").endswith(f"\n{quoted_row}")


def round_table(table: pd.DataFrame) -> pd.DataFrame:
    """As it is after `save_table` and `load_table`."""
    return _parse_csv(table.to_csv(**_CSV_OPTIONS), _LABEL_COLUMNS)


def _parse_csv(text: str, string_columns: tuple[str, ...]) -> pd.DataFrame:
    dtypes = dict.fromkeys(string_columns, "str")
    return pd.read_csv(io.StringIO(text), keep_default_na=False, na_values=[""], dtype=dtypes)
