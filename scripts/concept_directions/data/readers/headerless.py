"""Files of texts without a header. A first row that could be an unknown header is rejected."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import chain, dropwhile, islice, pairwise
from pathlib import Path
from statistics import median

from concept_directions.data.readers.sheets import (
    Sheet,
    count_filled_cells,
    format_location,
    normalize_column_name,
    quote_values,
)
from concept_directions.errors import UserError

SAMPLE_ROWS = 1000
MAX_NAME_WORDS = 8
MAX_TITLE_ROWS = 3
MIN_OUTLIER_ROWS = 20
TOKEN = re.compile(r"\w+|\S")
SENTENCE_END = re.compile(r"[.!?…。！？][\"'”’)]*$")  # noqa: RUF001
IDENTIFIER = re.compile(r"[A-Za-z_#-]*\d[\w-]*")
HEADER_WORD = re.compile(
    r"\b(positive|negative|chosen|rejected|text|sentence|statement|example|version|response|option|column)s?\b"
)


def read_without_header(
    path: Path, sheet: Sheet, names: Sequence[str]
) -> tuple[list[str], dict[int, list[str]]] | None:
    """A generated header and the rows, or None if the sheet is not just one column of texts for each name."""
    first = next(
        (number for number, cells in sheet.get_top_rows().items() if count_filled_cells(cells) > 1), None
    )
    if first is None:
        return None
    # A single cell in the first rows is a title if it is a comment or an empty row follows. Else it may be half a pair.
    follows_empty_row = first - 1 not in sheet.rows
    body = dict(
        dropwhile(
            lambda row: row[0] < first and (follows_empty_row or row[1][0][:1] == "#"), sheet.rows.items()
        )
    )
    sample = list(islice((cells for cells in body.values() if count_filled_cells(cells) > 1), SAMPLE_ROWS))
    fill_counts = Counter(index for cells in sample for index, cell in enumerate(cells) if cell)
    columns = {
        index: [cells[index] for cells in sample if index < len(cells) and cells[index]]
        for index in sorted(fill_counts)
        if 2 * fill_counts[index] > len(sample)
    }
    if len(columns) == len(names) + 1 and _is_row_numbers(columns[min(columns)]):
        del columns[min(columns)]
    if len(columns) != len(names) or _has_header_row(list(columns.values())):
        return None

    header = [""] * (max(columns) + 1)
    for (index, column), name in zip(columns.items(), names, strict=True):
        if not _is_texts(column):
            raise UserError(
                f"{format_location(path, first)}: there is no header, and column {index + 1} looks like labels or "
                f"numbers ({quote_values(*dict.fromkeys(column), max_count=4)}). Add a row that names the columns."
            )
        header[index] = name
    return header, body


def read_single_column(
    path: Path, sheet: Sheet, name: str, known_keys: Collection[str]
) -> tuple[list[str], dict[int, list[str]]] | None:
    """A header and the rows, or None if the sheet has several columns. An unknown header is replaced by `name`."""
    indices = {index for cells in sheet.rows.values() for index, cell in enumerate(cells) if cell}
    if len(indices) != 1:
        return None
    (index,) = indices
    is_json = path.suffix.lower() in (".json", ".jsonl", ".ndjson")
    body = dict(sheet.rows) if sheet.keys is not None or is_json else _drop_title_rows(sheet.rows, index)
    first_row = next(iter(body))
    texts = [cells[index] for cells in islice(body.values(), SAMPLE_ROWS)]
    if sheet.keys is not None:
        header = sheet.keys[index]
    elif normalize_column_name(texts[0]) in known_keys:
        header = body.pop(first_row)[index]
        body = {row: cells for row, cells in body.items() if cells[index] != header}
    elif is_json or path.suffix.lower() == ".txt" or not _has_header_row([texts]):
        header = name
    elif _is_name(*texts):
        header = body.pop(first_row)[index]
    else:
        raise UserError(
            f"{format_location(path, first_row)}: {quote_values(texts[0])} could be a header or a text. "
            f"Make the first row {quote_values(name)}."
        )
    return [""] * index + [header if normalize_column_name(header) in known_keys else name], body


def _drop_title_rows(rows: dict[int, list[str]], index: int) -> dict[int, list[str]]:
    """Omit leading comments, and a title: a few rows, an empty row, and then a header or unlike texts."""
    numbers = list(dropwhile(lambda number: rows[number][index].startswith("# "), rows)) or list(rows)
    gaps = [
        offset
        for offset, (previous, number) in enumerate(pairwise(numbers), start=1)
        if number - previous > 1 + rows[previous][index].count("\n")  # a CSV text may span several lines
    ]
    if len(gaps) == 1 and gaps[0] <= min(MAX_TITLE_ROWS, len(numbers) - 2):
        texts = [rows[number][index] for number in numbers[:SAMPLE_ROWS]]
        above, below = texts[: gaps[0]], texts[gaps[0] :]
        are_sentences = 2 * sum(SENTENCE_END.search(text) is not None for text in below) > len(below)
        if _is_name(*below) or (are_sentences and not any(map(SENTENCE_END.search, above))):
            numbers = numbers[gaps[0] :]
    return {number: rows[number] for number in numbers}


def _is_row_numbers(column: list[str]) -> bool:
    return all(map(str.isdigit, column)) and len(set(column)) == len(column)


def _is_texts(column: list[str]) -> bool:
    text_count = sum(any(map(str.isalpha, cell)) and not IDENTIFIER.fullmatch(cell) for cell in column)
    return 2 * text_count > len(column) and len(set(column)) >= 0.3 * len(column)


def _has_header_row(columns: list[list[str]]) -> bool:
    if len(columns[0]) < 2:
        return False
    return (
        all(_can_be_name(*column) for column in columns)
        or any(_is_name(*column) for column in columns)
        or _is_outlier(list(map(" ".join, zip(*columns, strict=False))), len(columns))
    )


def _is_outlier(rows: list[str], column_count: int) -> bool:
    """Whether the first row is short, and shares far fewer tokens with the others than nearly any of them does."""
    if len(rows) < MIN_OUTLIER_ROWS or len(rows[0].split()) > MAX_NAME_WORDS * column_count:
        return False
    tokens = [set(TOKEN.findall(row.casefold())) for row in rows]
    counts = Counter(chain.from_iterable(tokens))
    first, *others = (sum(counts[token] > 1 for token in row) / len(row) for row in tokens)
    return first < 0.75 * min(others)


def _is_name(first: str, *rest: str) -> bool:
    """A word or two above far longer texts, or a short phrase with a word of HEADER_WORD."""
    words = len(first.split())
    naming = HEADER_WORD.search(first.casefold().replace("_", " "))
    if naming and words <= 6 and not any(naming[1] in text.casefold() for text in rest):
        return not SENTENCE_END.search(first) or naming[1] in ("positive", "negative")
    usual_words = median(len(text.split()) for text in rest)
    return words <= 2 and not SENTENCE_END.search(first) and 3 * words <= usual_words


def _can_be_name(first: str, *rest: str) -> bool:
    """No sentence, and unlike the texts below it in its ending, its length or its opening."""
    if SENTENCE_END.search(first):  # a survey's export has its questions as the header
        return (
            first.endswith("?")
            and len(rest) >= MIN_OUTLIER_ROWS - 1
            and not any("?" in text for text in rest)
        )
    words = first.split()
    if 2 * sum(SENTENCE_END.search(text) is not None for text in rest) > len(rest):
        return True
    if len(first) < 0.6 * median(map(len, rest)):
        return True
    has_common_prefix = len(words) > 1 and any(text.split()[0] == words[0] for text in rest)
    return len(words) <= MAX_NAME_WORDS and not has_common_prefix
