"""JSON, JSON Lines and Parquet: formats whose records name their own fields."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from concept_directions.data import limits
from concept_directions.data.readers.sheets import (
    Sheet,
    build_sheet,
    convert_to_text,
    decode_cell,
    format_location,
    normalize_column_name,
    quote_values,
    read_text,
)
from concept_directions.errors import UserError

VALUE_START = re.compile(r"[^\s,\ufeff]")  # a comma after each line is a common, harmless error


def read_parquet(path: Path) -> Sheet:
    try:
        with pq.ParquetFile(path) as file:
            metadata = file.metadata
            limits.enforce_limit(limits.MAX_ROWS, metadata.num_rows, "rows", path)
            class_names = _read_class_names(path, file.schema_arrow)
            sheet = build_sheet(path, enumerate(_iterate_parquet_rows(path, file), start=1))
            sheet.keys = [name.strip() for name in file.schema_arrow.names]
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise UserError(f"{path} is not a whole Parquet file of text and numbers ({error}).") from error
    for index, names in class_names.items():
        lookup = {"": "", "-1": ""} | {str(number): name for number, name in enumerate(names)}
        for row, cells in sheet.rows.items():
            if cells[index] not in lookup:
                raise UserError(
                    f"{format_location(path, row)}: {quote_values(sheet.keys[index])} is {cells[index]}, "
                    f"but the file's metadata names only {len(names)} classes ({quote_values(*names)})."
                )
            cells[index] = lookup[cells[index]]
    sheet.class_names = class_names
    return sheet


def _read_class_names(path: Path, schema: pa.Schema) -> dict[int, list[str]]:
    """By column index. Hugging Face stores a ClassLabel as an index into these names, and no label as -1."""
    try:
        metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        features = metadata.get("info", {}).get("features") or {}
        return {
            index: [convert_to_text(name) for name in feature["names"]]
            for index, column in enumerate(schema)
            if isinstance(feature := features.get(column.name), dict)
            and feature.get("_type") == "ClassLabel"
            and (pa.types.is_integer(column.type) or pa.types.is_floating(column.type))
        }
    except (ValueError, AttributeError, KeyError, TypeError) as error:
        raise UserError(f"{path} has invalid Hugging Face metadata for its class names.") from error


def flatten_objects(path: Path, sheet: Sheet, known_keys: Collection[str]) -> Sheet:
    """Expand unknown columns of objects by one level, to `column.field`, or to `field` if that name is known."""
    columns: dict[str, dict[int, Any]] = {}
    class_names = {}
    for index, name in enumerate(sheet.keys or ()):
        is_nested = index in sheet.nested
        values: dict[int, Any] = {
            row: decode_cell(cells[index]) if is_nested else cells[index] for row, cells in sheet.rows.items()
        }
        is_object = is_nested and all(isinstance(value, dict) or not value for value in values.values())
        if is_object and normalize_column_name(name) not in known_keys:
            for row, fields in values.items():
                for key, value in (fields or {}).items():
                    columns.setdefault(f"{name}.{key}", {})[row] = value
        else:
            if index in sheet.class_names:
                class_names[len(columns)] = sheet.class_names[index]
            columns[name] = values
    flat = build_sheet(path, ((row, [values.get(row) for values in columns.values()]) for row in sheet.rows))
    leaves = {name: name.rpartition(".")[2] for name in columns}
    unique_keys = {
        key
        for key, count in Counter(map(normalize_column_name, leaves.values())).items()
        if count == 1 and key in known_keys
    }
    flat.keys = [
        leaf
        if normalize_column_name(leaf) in unique_keys and normalize_column_name(name) not in known_keys
        else name
        for name, leaf in leaves.items()
    ]
    flat.class_names = class_names
    return flat


def _iterate_parquet_rows(path: Path, file: pq.ParquetFile) -> Iterator[tuple]:
    byte_count = 0
    for batch in file.iter_batches(batch_size=1024):
        byte_count += batch.nbytes
        limits.enforce_limit(limits.MAX_UNPACKED_BYTES, byte_count, "bytes once unpacked", path)
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def read_json(path: Path) -> Sheet:
    """Either extension may hold one JSON document or one record a line; they are often confused."""
    values = list(_iterate_json_values(path))
    if len(values) == 1:
        records = dict(enumerate(_extract_records(path, values[0][1]), start=1))
    elif path.suffix.lower() == ".json":
        records = dict(enumerate((value for _, value in values), start=1))
    elif len(records := dict(values)) < len(values):
        line = next(line for line, value in values if records[line] is not value)
        raise UserError(
            f"{format_location(path, line)}: several records on one line. Give each its own line."
        )
    limits.enforce_limit(limits.MAX_ROWS, len(records), "rows", path)

    records = {number: record for number, record in records.items() if record not in (None, [], {})}
    if all(isinstance(record, str) or _is_message_list(record) for record in records.values()):
        return build_sheet(path, ((number, [record]) for number, record in records.items()))
    if all(isinstance(record, list) for record in records.values()):
        return build_sheet(path, records.items())
    for number, record in records.items():
        if not isinstance(record, dict):
            raise UserError(
                f"{format_location(path, number)}: expected an object of fields, not {quote_values(record)}."
            )

    # Records typed at different times may spell a field differently; it is still one column.
    spellings = {
        name: normalize_column_name(name) for name in dict.fromkeys(chain.from_iterable(records.values()))
    }
    names = {key: name.strip() for name, key in spellings.items()}
    limits.enforce_limit(limits.MAX_CELLS, len(names) * len(records), "cells", path)

    def get_cells(number: int, record: dict) -> list:
        fields = {spellings[name]: value for name, value in record.items()}
        if len(fields) < len(record):
            raise UserError(
                f"{format_location(path, number)}: two fields have one name, among {quote_values(*record)}."
            )
        return [fields.get(key) for key in names]

    sheet = build_sheet(path, ((number, get_cells(number, record)) for number, record in records.items()))
    sheet.keys = list(names.values())
    return sheet


def _iterate_json_values(path: Path) -> Iterator[tuple[int, Any]]:
    """Each top-level value with the line that it starts on. Numbers keep their spelling."""
    text = read_text(path)
    decoder = json.JSONDecoder(
        parse_int=str, parse_float=str, parse_constant=lambda _: None, object_pairs_hook=_keep_repeated_keys
    )
    line, start, end = 1, 0, 0
    while match := VALUE_START.search(text, end):
        line += text.count("\n", start, match.start())
        start = match.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            # A record that lacks its closing brace is noticed only on the next line.
            row = error.lineno if path.suffix.lower() == ".json" or line == 1 else line
            raise UserError(
                f"{path}, row {row}: not valid JSON ({error.msg}: line {error.lineno}, column {error.colno})."
            ) from None
        except RecursionError:
            raise UserError(f"{path}, row {line}: the JSON is nested too deeply.") from None
        yield line, value


def _keep_repeated_keys(fields: list[tuple[str, Any]]) -> dict:
    """Pad a repeated key with spaces, so that it is reported as a duplicate instead of being overwritten."""
    record: dict = {}
    for index, (name, value) in enumerate(fields):
        record[f"{name}{' ' * index}" if name in record else name] = value
    return record


def _extract_records(path: Path, document: Any) -> list:
    """The records of a document, in the layouts that pandas, datasets and web exports write."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    parts = list(document.values())
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        return (
            [document["columns"], *document["data"]]
            if _is_list_of(document["data"], list)
            else document["data"]
        )
    if parts and all(isinstance(part, list) and not _is_list_of(part, list | dict) for part in parts):
        if len(set(map(len, parts))) > 1:
            lengths = ", ".join(f"{quote_values(name)} has {len(part)}" for name, part in document.items())
            raise UserError(f"{path}: its lists differ in length ({lengths}), so they do not form rows.")
        return [dict(zip(document, row, strict=True)) for row in zip(*parts, strict=True)]
    tables = [name for name, part in document.items() if _is_list_of(part, list | dict)]
    if any("role" in document[name][0] for name in tables):
        return [document]  # one record with chat messages
    if len(tables) > 1:
        raise UserError(
            f"{path} holds several lists of records ({quote_values(*tables)}). Keep one list; a `split` field "
            "in each record can say where it belongs."
        )
    if tables:
        return document[tables[0]]
    if len(parts) == 1 and isinstance(parts[0], dict):
        return _extract_records(path, parts[0])
    if _is_list_of(parts, dict):
        rows = dict.fromkeys(chain.from_iterable(parts))
        if not all(row.isdigit() for row in rows):
            return parts  # {id: record}
        limits.enforce_limit(limits.MAX_CELLS, len(rows) * len(parts), "cells", path)
        return [{name: column.get(row) for name, column in document.items()} for row in rows]
    return [document]


def _is_message_list(value: Any) -> bool:
    return _is_list_of(value, dict) and all("role" in item or "from" in item for item in value)


def _is_list_of(value: Any, item_type: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, item_type) for item in value)
