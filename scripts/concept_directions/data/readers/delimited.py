"""CSV and TSV: find the separator, and reject quoting that would move text between cells or rows."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from concept_directions.data import limits
from concept_directions.data.readers.sheets import (
    HEADER_SEARCH_ROWS,
    IsHeader,
    Sheet,
    build_sheet,
    format_location,
    quote_values,
    read_text,
)
from concept_directions.errors import UserError

SEPARATORS = "\t,;|"
QUOTING_ADVICE = 'Put "double quotes" around the whole text, and write each quote inside it twice.'


def read_delimited(path: Path, is_header: IsHeader) -> Sheet:
    lines = _split_lines(path)
    if lines[0].lower().lstrip('"').startswith("sep="):  # Excel's hint; not a row
        lines[0] = ""
    separator = _find_separator(path, lines, is_header)
    spans: list[range] = []
    try:
        sheet = build_sheet(path, _parse_records(path, lines, separator, spans))
    except csv.Error as error:
        # Plain TSV has no quoting, so there a text may begin with a literal quote.
        if separator == "\t" and _is_plain_tsv(lines):
            return build_sheet(path, enumerate((line.split("\t") for line in lines), start=1))
        raise UserError(f"{error} {QUOTING_ADVICE}") from None
    _validate_multiline_records(path, lines, separator, spans, sheet)
    if separator == ",":
        _validate_commas(path, lines, sheet, is_header)
    return sheet


def read_lines(path: Path, is_header: IsHeader) -> Sheet:
    """One text for each line, unless the first line is the header of a table."""
    lines = _split_lines(path)
    first_cells = re.split(f"[{SEPARATORS}](?! )", next(filter(str.strip, lines), "").lstrip())
    if len(first_cells) > 1 and is_header(first_cells):
        return read_delimited(path, is_header)
    return build_sheet(path, enumerate(([line] for line in lines), start=1))


def _split_lines(path: Path) -> list[str]:
    text = read_text(path)
    limits.enforce_limit(limits.MAX_LINES, text.count("\n"), "lines", path)
    return text.split("\n")  # not splitlines, which also splits at characters that editors show within a line


def _parse_records(
    path: Path, lines: list[str], separator: str, spans: list[range]
) -> Iterator[tuple[int, list]]:
    """Records by the line that they start on. Those of several lines are noted in `spans`."""
    reader = csv.reader(_trim_lines(lines), delimiter=separator, skipinitialspace=True, strict=True)
    start = 1
    try:
        for cells in reader:
            if reader.line_num > start:
                spans.append(range(start, reader.line_num + 1))
            yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            cause = f"a quote is not closed, or a text passes {limits.MAX_TEXT_CHARACTERS:,} characters"
        elif "end of data" in str(error) or reader.line_num > start:
            cause = "a quote opens here and is not closed where the text ends"
        else:
            cause = "something follows a closing quote"
        raise csv.Error(f"{format_location(path, start)}: {cause}.") from None


def _trim_lines(lines: list[str]) -> Iterator[str]:
    """Drop spaces after a line's last closing quote, which strict parsing would reject."""
    quote_count = 0
    for line in lines:
        quote_count += line.count('"')
        trimmed = line.rstrip(" ")
        yield (trimmed if quote_count % 2 == 0 and trimmed.endswith('"') else line) + "\n"


def _find_separator(path: Path, lines: list[str], is_header: IsHeader) -> str:
    """The separator that reveals the header, or else the one that gives the most rows an equal cell count."""
    consistency = {}
    for separator in SEPARATORS:
        rows: list[list[str]] = []
        with suppress(csv.Error):  # the full parse reports it, if this is the separator
            reader = csv.reader(filter(str.strip, lines), delimiter=separator, skipinitialspace=True)
            rows.extend(islice(reader, HEADER_SEARCH_ROWS))
        if any(len(row) > 1 and is_header(row) for row in rows):
            return separator
        widths = Counter(len(row) for row in rows if len(row) > 1)
        consistency[separator] = max(widths.values(), default=0) / max(len(rows), 1)
    best, second = sorted(SEPARATORS, key=lambda separator: -consistency[separator])[:2]
    if best != "\t" and consistency[second] == 1:
        raise UserError(
            f"{path}: either {best!r} or {second!r} could be what separates the columns. Add a header row."
        )
    # A separator that few rows have is punctuation in a single column.
    return best if consistency[best] >= 0.5 or (best == "\t" and consistency[best]) else ","


def _is_plain_tsv(lines: list[str]) -> bool:
    """One record a line, and no sign that quotes are meant to enclose cells."""
    tab_counts = {line.count("\t") for line in lines if line.strip()}
    cells = (cell.strip() for line in lines for cell in line.split("\t"))
    quoted_or_unclosed = ('""' in cell or (cell.startswith('"') and '"' not in cell[1:]) for cell in cells)
    return len(tab_counts) == 1 and not any(quoted_or_unclosed)


def _validate_multiline_records(
    path: Path, lines: list[str], separator: str, spans: list[range], sheet: Sheet
) -> None:
    """Reject two stray quotes that merge the rows between them into one valid CSV record.

    A multi-line text can resemble rows by chance, so the file is rejected only if all `spans` do.
    """

    def is_row_sequence(span: range) -> bool:
        width = len(sheet.rows.get(span.start, ()))
        parts = [lines[number - 1].split(separator) for number in span if lines[number - 1].strip()]
        # In prose a space or the line's end follows a comma.
        separator_counts = [sum(bool(part[:1].strip()) for part in line[1:]) for line in parts]
        return width > 1 and len(parts) > 1 and min(separator_counts) >= width - 1

    if spans and all(map(is_row_sequence, spans)):
        raise UserError(
            f"{format_location(path, spans[0].start)}: a quote opens here and closes only in row {spans[0][-1]}, so "
            f"these rows would become one. {QUOTING_ADVICE} If it is one text, save as xlsx or JSON Lines."
        )


def _validate_commas(path: Path, lines: list[str], sheet: Sheet, is_header: IsHeader) -> None:
    """Reject an unquoted comma that shifts text into a column which other rows leave empty."""
    start = next((number for number, cells in sheet.get_top_rows().items() if is_header(cells)), None)
    if start is None:
        return
    width = len(sheet.rows[start])
    body = {number: cells for number, cells in sheet.rows.items() if number > start}
    # A comma with a space after it is prose, unless the whole file is typed that way.
    prose_rows = {
        number
        for number in body
        if ", " not in lines[start - 1] and any(", " in part for part in lines[number - 1].split('"')[::2])
    }
    widths = Counter(len(cells) for number, cells in body.items() if number not in prose_rows)
    usual_width = max(widths, key=widths.__getitem__, default=width)
    last_may_be_empty = any(not any(cells[width - 1 :]) for cells in body.values())
    for number, cells in body.items():
        has_overflow = len(cells) > width and cells[width - 1] and last_may_be_empty
        if len(cells) > usual_width and (number in prose_rows or has_overflow):
            raise UserError(
                f"{format_location(path, number)}: {len(cells)} cells ({quote_values(*cells)}) where "
                f"{usual_width} are usual. Does a text hold a comma? {QUOTING_ADVICE}"
            )
