"""Numbers as spreadsheets write them, with a decimal point or a decimal comma."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from concept_directions.data.readers.sheets import format_location, quote_values
from concept_directions.errors import UserError

_THOUSANDS_SEPARATORS = {".": ",' \u00a0\u202f’", ",": ".' \u00a0\u202f’"}  # by the decimal mark
_MAX_MAGNITUDE = 1e100  # squares must stay finite


def is_number(cells: pd.Series) -> pd.Series:
    """With either decimal mark."""
    return _is_number_with_mark(cells, ".") | _is_number_with_mark(cells, ",")


def parse_numbers(path: Path, cells: pd.DataFrame) -> pd.DataFrame:
    """One decimal mark holds for the whole table, so that 1,5 in one column disambiguates 1,234 in another."""
    commas = cells.apply(lambda column: column.str.contains(",", regex=False))
    if not commas.any(axis=None) and cells.apply(_is_number_with_mark, mark=".").all(axis=None):
        return _convert_to_floats(path, cells, ".")
    mismatches = {mark: ~cells.apply(_is_number_with_mark, mark=mark) for mark in _THOUSANDS_SEPARATORS}
    marks = [mark for mark, mismatch in mismatches.items() if not mismatch.any(axis=None)]
    if not marks:
        rarer, usual = sorted(mismatches.values(), key=lambda mismatch: mismatch.to_numpy().sum())
        raise UserError(
            f"{_describe_first_cell(path, cells, rarer)} has another decimal mark than "
            f"{_describe_first_cell(path, cells, usual)}. Use one throughout."
        )
    if len(marks) > 1:
        raise UserError(
            f"{_describe_first_cell(path, cells, commas)} could have a decimal comma or a thousands separator. "
            "Write numbers with a decimal point and no separators."
        )
    return _convert_to_floats(path, cells, marks[0])


def _is_number_with_mark(cells: pd.Series, mark: str) -> pd.Series:
    integer = rf"([0-9]+|[1-9][0-9]{{0,2}}([{_THOUSANDS_SEPARATORS[mark]}][0-9]{{3}})+)"
    point = re.escape(mark)
    return cells.str.fullmatch(rf"[-+−]?({integer}({point}[0-9]*)?|{point}[0-9]+)([eE][-+]?[0-9]+)?")


def _convert_to_floats(path: Path, cells: pd.DataFrame, mark: str) -> pd.DataFrame:
    translation = str.maketrans(f"{mark}−", ".-", _THOUSANDS_SEPARATORS[mark])
    numbers = cells.apply(lambda column: column.str.translate(translation)).astype(float)
    if (is_too_large := numbers.abs() > _MAX_MAGNITUDE).any(axis=None):
        raise UserError(
            f"{_describe_first_cell(path, cells, is_too_large)} is too large. The limit is {_MAX_MAGNITUDE:g}."
        )
    return numbers


def _describe_first_cell(path: Path, cells: pd.DataFrame, mask: pd.DataFrame) -> str:
    row, column = np.argwhere(mask.to_numpy())[0]
    value, name = quote_values(cells.iat[row, column]), quote_values(cells.columns[column])
    return f"{format_location(path, cells.index[row])}: {value} in {name}"
