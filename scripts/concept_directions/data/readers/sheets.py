"""The intermediate form of every file format, cell conversion, and helpers for error messages."""

import ast
import json
import re
import unicodedata
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, time
from itertools import islice
from pathlib import Path
from typing import Any

from concept_directions.conversations import BLANKS
from concept_directions.data import limits
from concept_directions.errors import UserError

HEADER_SEARCH_ROWS = 100
CODE_FENCE = re.compile(r"(\s*)```\w*(\n.*\n)```\s*", re.DOTALL)
_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
# Group 1 is an item that no comma follows, as in NumPy's repr. Python would concatenate such strings.
REPR_TOKEN = re.compile(rf"""({_STRING}|[}}\]])(?=\s+['"{{\[])|{_STRING}""")
IsHeader = Callable[[list[str]], bool]


@dataclass
class Sheet:
    """The non-empty rows, by the number that the user sees, as stripped text."""

    rows: dict[int, list[str]]
    name: str = ""
    keys: list[str] | None = None  # column names, in formats that keep them apart from the rows
    nested: set[int] = field(default_factory=set)  # columns in which lists or objects became JSON text
    class_names: dict[int, list[str]] = field(default_factory=dict)  # of Hugging Face ClassLabel columns

    def get_top_rows(self) -> dict[int, list[str]]:
        """The rows that are searched for the header."""
        return dict(islice(self.rows.items(), HEADER_SEARCH_ROWS))


def count_filled_cells(cells: list[str]) -> int:
    return sum(map(bool, cells))


def build_sheet(path: Path, rows: Iterable[tuple[int, Sequence[object]]]) -> Sheet:
    """Collect numbered rows, and raise as soon as they exceed a limit."""
    sheet = Sheet({})
    cell_count = 0
    for number, values in rows:
        cell_count += len(values)
        limits.enforce_limit(limits.MAX_CELLS, cell_count, "cells", path)
        cells = [convert_to_text(value) for value in values]
        if any(cells):
            sheet.rows[number] = cells
            sheet.nested.update(i for i, value in enumerate(values) if isinstance(value, list | dict))
            limits.enforce_limit(limits.MAX_ROWS, len(sheet.rows) - 1, "rows", path)  # less the header
    return sheet


def convert_to_text(value: object) -> str:
    """A cell as a spreadsheet would show it."""
    match value:
        case str():
            return value.strip(BLANKS)
        case None:
            return ""
        case bool():
            return str(value).lower()
        case float():
            return "" if value != value else repr(value).removesuffix(".0")
        case bytes():
            return convert_to_text(value.decode())
        case list() | dict():
            return json.dumps(value, ensure_ascii=False, default=str)
        case datetime() if value.time() == time():
            return value.date().isoformat()
    return str(value)


def decode_cell(cell: str) -> Any:
    """The list or object that a cell holds as JSON, or as the repr that pandas writes to CSV; else the cell."""
    if not (cell.startswith(("[", "{")) and cell.endswith(("]", "}"))):
        return cell
    with suppress(ValueError, RecursionError):
        return json.loads(cell, parse_int=str, parse_float=str)
    with (
        suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError),
        warnings.catch_warnings(action="ignore"),
    ):
        return ast.literal_eval(REPR_TOKEN.sub(lambda match: match[1] + "," if match[1] else match[0], cell))
    return cell


def read_text(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        row = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(
            f'{path}, row {row}: the text is not UTF-8. Save the file as UTF-8 (in Excel, "CSV UTF-8").'
        ) from None
    fenced = CODE_FENCE.fullmatch(text)  # data pasted from a chat assistant
    return fenced[1] + fenced[2] if fenced else text


def normalize_column_name(name: str) -> str:
    """A column's name without the case, spacing and punctuation that people vary."""
    return re.sub(r"[\s_.:*#\"'\ufeff\u200b-]+", "", name.casefold()) or name


def normalize_value(value: str) -> str:
    """A label or a group without the case, spacing and trailing .0 that people and spreadsheets vary."""
    key = " ".join(unicodedata.normalize("NFKC", value).casefold().split())
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", key)


def format_location(path: Path | str, row: object) -> str:
    """A JSON file may be all on one line, so its locations are record numbers."""
    return f"{path}, {'record' if str(path).lower().endswith('.json') else 'row'} {row}"


def quote_values(*texts: object, max_count: int = 8) -> str:
    """The reprs of `texts`, truncated for an error message."""
    shown = [repr(text if len(text) <= 50 else text[:47] + "...") for text in map(str, texts[:max_count])]
    return ", ".join(shown + ["..."] * (len(texts) > max_count))
