"""Excel workbooks, as the user sees them on screen."""

import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.utils.escape import unescape

from concept_directions.data import limits
from concept_directions.data.readers.sheets import Sheet, build_sheet, format_location
from concept_directions.errors import UserError


def read_workbook(path: Path) -> list[Sheet]:
    """Every visible sheet."""
    try:
        with zipfile.ZipFile(path) as archive:
            byte_count = sum(entry.file_size for entry in archive.infolist())
        limits.enforce_limit(limits.MAX_UNPACKED_BYTES, byte_count, "bytes once unpacked", path)
        with warnings.catch_warnings(action="ignore"), closing(_open_workbook(path, data_only=False)) as book:
            sheets = []
            for worksheet in book.worksheets:
                if worksheet.sheet_state == "visible":
                    sheets.append(build_sheet(path, _iterate_displayed_rows(path, worksheet)))
                    sheets[-1].name = worksheet.title
            return sheets
    except UserError:
        raise
    except (zipfile.BadZipFile, zlib.error, OSError, KeyError, ValueError, TypeError, SyntaxError) as error:
        raise UserError(
            f"{path} is not a readable xlsx workbook: it is damaged, has a password or is in another format. "
            "Save it again as xlsx or CSV."
        ) from error


def _open_workbook(path: Path, *, data_only: bool) -> Any:
    return openpyxl.load_workbook(path, read_only=True, data_only=data_only)


def _iterate_rows(worksheet: Any) -> Iterator[tuple[int, tuple]]:
    worksheet.reset_dimensions()  # some writers record too small a range, which would drop rows
    return enumerate(worksheet.iter_rows(), start=1)


def _iterate_displayed_rows(path: Path, worksheet: Any) -> Iterator[tuple[int, list]]:
    @cache
    def load_formula_results() -> dict[int, tuple]:
        """Formulas' results take a second pass, which most sheets never need."""
        with closing(_open_workbook(path, data_only=True)) as book:
            return dict(_iterate_rows(book[worksheet.title]))

    def get_displayed_value(number: int, column: int, cell: Any) -> object:
        if cell.data_type == "f":
            result = load_formula_results()[number][column]
            if result.data_type == "e":
                raise UserError(
                    f"{format_location(path, number)}: the formula in {cell.coordinate} gives {result.value}. "
                    "If it is meant as text, type an apostrophe before it."
                )
            # With no result at all, a script wrote the cell, and stored a text like =1+1 as a formula.
            if result.value is not None or result.data_type == "str":
                cell = result
        if isinstance(cell.value, str):
            return unescape(cell.value).replace("\r\n", "\n")
        return cell.value

    for number, cells in _iterate_rows(worksheet):
        yield number, [get_displayed_value(number, column, cell) for column, cell in enumerate(cells)]
