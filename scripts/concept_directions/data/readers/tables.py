"""One reader for every table that users bring: pairs, numeric tables and questions."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from statistics import median

import pandas as pd

from concept_directions.data import limits
from concept_directions.data.readers.delimited import QUOTING_ADVICE, read_delimited, read_lines
from concept_directions.data.readers.headerless import read_single_column, read_without_header
from concept_directions.data.readers.records import flatten_objects, read_json, read_parquet
from concept_directions.data.readers.sheets import (
    IsHeader,
    Sheet,
    count_filled_cells,
    format_location,
    normalize_column_name,
    quote_values,
)
from concept_directions.data.readers.workbook import read_workbook
from concept_directions.errors import UserError

DELIMITED_EXTENSIONS = (".csv", ".tsv", ".tab", ".txt")
INDEX_NAME = re.compile(r"|Unnamed: 0(\.\d+)?|__index_level_\d+__")
MAX_FULL_ROWS_ABOVE_HEADER = 10
MAX_OBJECT_DEPTH = 3
SURROGATE = re.compile("[\ud800-\udfff]")


def read_table(
    path: Path | str,
    expected: Sequence[Collection[str]] = (),
    *,
    optional: Collection[str] = (),
    headerless: Sequence[str] = (),
    single_column: str | None = None,
) -> pd.DataFrame:
    """A table of stripped strings, indexed by the row numbers that the user sees.

    `expected` lists the accepted headers, such as `[("text", "label"), ("positive", "negative")]`.
    The first row with all names of one of them is the header; with none given, the first full row is.
    Expected and `optional` names match whatever their case and spacing, and come back as the caller spelled
    them. `headerless` names the columns of a file of texts that may come without a header. With
    `single_column`, a file of one column comes back under that name, and each line of a .txt file is one text.

    Lists and objects come back as JSON text. In the table's `attrs`, `nested` names the columns that held
    any, `has_header` says whether one was found, and `skipped_rows` are those above it that could be data.
    A Hugging Face ClassLabel comes back as its name, or "" if unlabelled; `class_names` lists them by column.
    """
    path = Path(path)
    expected_keys = [set(map(normalize_column_name, names)) for names in expected]
    name_by_key = {normalize_column_name(name): name for names in (optional, *expected) for name in names}

    def is_header(cells: list[str]) -> bool:
        keys = set(map(normalize_column_name, cells)) if expected_keys else set()
        return any(names <= keys for names in expected_keys)

    sheet = _select_sheet(path, _read_sheets(path, is_header, as_lines=single_column is not None), is_header)
    for _ in range(MAX_OBJECT_DEPTH):
        if expected and sheet.keys and sheet.nested and not is_header(sheet.keys):
            sheet = flatten_objects(path, sheet, name_by_key)
    parts: tuple[list[str], dict[int, list[str]]] | None
    if single_column and (column := read_single_column(path, sheet, single_column, name_by_key)):
        parts, has_header = column, sheet.keys is not None or len(column[1]) < len(sheet.rows)
    else:
        parts = _split_header(sheet, is_header if expected else _build_full_row_predicate(sheet))
        has_header = parts is not None
    if parts is None and headerless and sheet.keys is None:
        parts = read_without_header(path, sheet, headerless)
    if parts is None:
        raise _build_missing_columns_error(path, sheet, expected)
    header, body = parts
    if not body:
        raise UserError(f"{path} has a header but no rows.")

    columns = _name_columns(path, header, body, name_by_key)
    limits.enforce_limit(limits.MAX_CELLS, len(columns) * len(body), "cells", path)  # short rows get padded
    _validate_texts(path, body)
    table = pd.DataFrame(
        {
            name: [row[index] if index < len(row) else "" for row in body.values()]
            for index, name in columns.items()
        },
        index=pd.Index(list(body), name="row"),
        dtype="str",
    )
    table.attrs = {
        "nested": [name for index, name in columns.items() if index in sheet.nested],
        "class_names": {
            name: sheet.class_names[index] for index, name in columns.items() if index in sheet.class_names
        },
        "has_header": has_header,
        "skipped_rows": _find_skipped_rows(path, sheet, header, len(columns), next(iter(body))),
    }
    if single_column and len(columns) == 1:  # any row above the first text could be a text too
        table.attrs["skipped_rows"] = [
            number
            for number, cells in sheet.get_top_rows().items()
            if number < table.index[0] and not is_header(cells)
        ]
    return table


def _read_sheets(path: Path, is_header: IsHeader, *, as_lines: bool) -> list[Sheet]:
    if not path.is_file():
        raise UserError(f"{path} {'is not a file' if path.exists() else 'does not exist'}.")
    limits.enforce_limit(limits.MAX_FILE_BYTES, path.stat().st_size, "bytes", path)
    try:
        match path.suffix.lower():
            case ".txt" if as_lines:
                return [read_lines(path, is_header)]
            case suffix if suffix in DELIMITED_EXTENSIONS:
                return [read_delimited(path, is_header)]
            case ".json" | ".jsonl" | ".ndjson":
                return [read_json(path)]
            case ".parquet" | ".pq":
                return [read_parquet(path)]
            case ".xlsx" | ".xlsm":
                return read_workbook(path)
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from error
    raise UserError(f"{path} has an unknown extension. Save it as csv, tsv, json, jsonl, parquet or xlsx.")


def _select_sheet(path: Path, sheets: list[Sheet], is_header: IsHeader) -> Sheet:
    used = [sheet for sheet in sheets if sheet.rows]
    if not used:
        raise UserError(f"{path} has no rows.")
    tables = (
        [sheet for sheet in used if any(map(is_header, sheet.get_top_rows().values()))]
        or [sheet for sheet in used if max(map(count_filled_cells, sheet.get_top_rows().values())) > 1]
        or used
    )
    if len(tables) > 1:
        raise UserError(
            f"{path} has several sheets that could be the data ({quote_values(*(sheet.name for sheet in tables))}). "
            "Keep one, or hide the others."
        )
    return tables[0]


def _build_full_row_predicate(sheet: Sheet) -> IsHeader:
    """Titles have fewer cells than the table; a header lacks at most the name of an index column."""
    width = int(median(map(count_filled_cells, sheet.get_top_rows().values())))
    return lambda cells: count_filled_cells(cells) + (not cells[0]) >= width


def _split_header(sheet: Sheet, is_header: IsHeader) -> tuple[list[str], dict[int, list[str]]] | None:
    if sheet.keys is not None:
        return (sheet.keys, sheet.rows) if is_header(sheet.keys) else None
    for start, header in sheet.get_top_rows().items():
        if is_header(header):
            # Concatenated files repeat their header.
            return header, {
                row: cells for row, cells in sheet.rows.items() if row > start and cells != header
            }
    return None


def _find_skipped_rows(path: Path, sheet: Sheet, header: list[str], width: int, first_row: int) -> list[int]:
    above = {number: cells for number, cells in sheet.get_top_rows().items() if number < first_row}
    full = [
        number
        for number, cells in above.items()
        if count_filled_cells(cells) >= max(width, 2) and cells != header
    ]
    if len(full) > MAX_FULL_ROWS_ABOVE_HEADER:
        raise UserError(
            f"{format_location(path, max(above))}: the header has {len(full)} full rows above it, as if it had been "
            "sorted in with them. Move it to the top, or remove them."
        )
    return full


def _build_missing_columns_error(path: Path, sheet: Sheet, expected: Sequence[Collection[str]]) -> UserError:
    """Name the row that comes closest to a header, and what it lacks."""
    candidates = {0: sheet.keys} if sheet.keys is not None else sheet.get_top_rows()
    known = {normalize_column_name(name) for names in expected for name in names}
    is_full = _build_full_row_predicate(sheet)
    number, cells = max(
        candidates.items(),
        key=lambda row: (len(known & set(map(normalize_column_name, row[1]))), is_full(row[1])),
    )
    keys = set(map(normalize_column_name, cells))
    partial_matches = [names for names in expected if not keys.isdisjoint(map(normalize_column_name, names))]
    return UserError(
        f"{format_location(path, number) if number else path}: found "
        f"{quote_values(*filter(None, cells), max_count=12)}, but the columns must include "
        f"{'; or '.join(quote_values(*names) for names in (partial_matches or expected)[:6])}. "
        "Add or rename the header, or give your own column names in the settings (`columns`)."
    )


def _name_columns(
    path: Path, header: list[str], body: dict[int, list[str]], name_by_key: dict[str, str]
) -> dict[int, str]:
    """Names by column index, without index and empty columns."""
    columns: dict[int, str] = {}
    used_names: set[str] = set()
    for index, raw_name in enumerate(header):
        if INDEX_NAME.fullmatch(raw_name) and normalize_column_name(raw_name) not in name_by_key:
            continue
        name = name_by_key.get(normalize_column_name(raw_name), raw_name)
        if name in used_names and normalize_column_name(name) in name_by_key:
            raise UserError(f"{path} has two columns named {quote_values(name)}. Rename or remove one.")
        columns[index] = f"{name} (column {index + 1})" if name in used_names else name
        used_names.add(name)

    first_named = min(columns, default=0)
    for number, cells in body.items():
        for index in range(first_named, len(cells)):
            if cells[index] and (index >= len(header) or not header[index]):
                advice = "Name the column or empty it."
                if path.suffix.lower() in DELIMITED_EXTENSIONS:
                    advice += f" Or does a text hold a comma or other separator? {QUOTING_ADVICE}"
                raise UserError(
                    f"{format_location(path, number)}: {quote_values(cells[index])} is in column "
                    f"{index + 1}, which has no name. {advice}"
                )
    return columns


def _validate_texts(path: Path, body: dict[int, list[str]]) -> None:
    for number, cells in body.items():
        if (max_length := max(map(len, cells))) > limits.MAX_TEXT_CHARACTERS:
            raise UserError(
                f"{format_location(path, number)}: a text has {max_length:,} characters, and the limit is "
                f"{limits.MAX_TEXT_CHARACTERS:,}. Shorten or remove it."
            )
        if SURROGATE.search("".join(cells)):
            raise UserError(
                f"{format_location(path, number)}: a text holds half a character, as from a cut emoji."
            )
