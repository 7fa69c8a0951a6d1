"""Read a table with a binary target, and decide which columns are numbers, categories or neither."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from concept_directions.case_studies.tabular.store import LabelledTable
from concept_directions.data.limits import enforce_limit
from concept_directions.data.links import compute_row_ids
from concept_directions.data.pairing import BOOLEAN_LABELS
from concept_directions.data.readers.numbers import is_number, parse_numbers
from concept_directions.data.readers.sheets import (
    format_location,
    normalize_column_name,
    normalize_value,
    quote_values,
)
from concept_directions.data.readers.tables import read_table
from concept_directions.errors import UserError

MAX_ROWS = 200_000
MAX_INPUTS = 300  # numeric columns plus categories
MAX_CATEGORIES = 60  # of one column
MIN_ROWS_PER_CLASS = 15
_MISSING_MARKERS = ["", "?", "-", "--", "–", "—", ".", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n"]
_ID_NAME = re.compile(r"(?i:(.*[\s_.-])?(id|uuid)|id[\s_].*|index|row|no\.?|#)|.*[a-z](Id|ID)")
_SPLIT_CYCLE = np.array(["train", "validation", "train", "test", "train"])


def read_labelled_table(
    path: Path,
    *,
    target: str,
    categorical: Sequence[str] = (),
    group_column: str | None = None,
    ignore: Sequence[str] = (),
    seed: int = 0,
) -> tuple[LabelledTable, list[str]]:
    """The table, and notes on how it was read. The group column is a feature too, unless it is ignored."""
    grouping = [group_column] if group_column else []
    named_columns = {
        "target": [target],
        "categorical": categorical,
        "group_column": grouping,
        "ignore": ignore,
    }
    cells = _read_cells(path, named_columns)
    column_names = {normalize_column_name(name): name for name in cells}
    target = column_names[normalize_column_name(target)]
    declared = {column_names[normalize_column_name(name)] for name in (*categorical, *grouping)}
    ignored = {target, *(column_names[normalize_column_name(name)] for name in ignore)}

    classes, labels = _parse_classes(path, cells[target])
    groups = (
        _parse_categories(path, cells[column_names[normalize_column_name(group_column)]])
        if group_column
        else classes
    )
    ids = [name for name in cells if name not in declared | ignored and _is_id_column(cells[name])]
    features = _parse_features(path, cells.drop(columns=[*ignored, *ids]), declared)
    constant = list(features.columns[features.nunique() == 1])
    features = features.drop(columns=constant)
    if features.columns.empty:
        raise UserError(f"{path} has no column that varies, apart from the target, IDs and ignored ones.")
    numeric = list(features.select_dtypes("number"))
    categories = features.drop(columns=numeric)
    _check_input_count(path, len(numeric) + categories.nunique().sum())

    sections = {
        "Numbers (name any that are codes in `categorical`)": numeric,
        "Categories": list(categories),
        "Left out as IDs (rename any that is a feature)": ids,
        "Left out as constant": constant,
        "Rows skipped above the header": cells.attrs["skipped_rows"],
        "Groups" if group_column else "No `group_column`, so the groups are the classes": sorted(set(groups)),
    }
    notes = [f"{len(cells):,} rows; the target is {quote_values(target)}."]
    notes += [f"{title}: {quote_values(*names, max_count=40)}" for title, names in sections.items() if names]
    row_ids = compute_row_ids(features)
    _check_distinct_rows(path, row_ids, labels)
    if repeat_count := len(row_ids) - len(np.unique(row_ids)):
        notes.append(f"{repeat_count:,} rows repeat the features of another row, and stay in its split.")
    splits = _assign_splits(row_ids, labels, groups if group_column else None, seed)
    return LabelledTable(features.reset_index(drop=True), labels, groups.to_numpy(), splits), notes


def _read_cells(path: Path, named_columns: dict[str, Sequence[str]]) -> pd.DataFrame:
    try:
        cells = read_table(path, [named_columns["target"]])
    except UserError as error:
        raise UserError(str(error).replace("(`columns`)", "(`target`)")) from error
    enforce_limit(MAX_ROWS, len(cells), "rows", path)
    keys = [normalize_column_name(name) for name in cells]
    for setting, names in named_columns.items():
        for name in names:
            if (count := keys.count(normalize_column_name(name))) != 1:
                hint = " Write a list as [a, b]." if "," in name else ""
                raise UserError(
                    f"`{setting}` names {quote_values(name)}, but {path} has {count or 'no'} such columns. "
                    f"Its columns are {quote_values(*cells, max_count=40)}.{hint}"
                )
    return cells


def _parse_classes(path: Path, cells: pd.Series) -> tuple[pd.Series, np.ndarray]:
    """Each row's class by name and as 0 or 1. Results are symmetric in the classes, so their order is free."""
    _check_missing_values(path, cells, _MISSING_MARKERS)
    keys = cells.map(
        {
            cell: str(BOOLEAN_LABELS.get(normalize_value(cell), normalize_value(cell)))
            for cell in cells.unique()
        }
    )
    names, counts = _unify_spellings(cells, keys), keys.value_counts()
    if len(counts) != 2:
        rarest = keys.index[keys == counts.index[-1]][0]
        raise UserError(
            f"{path}: the target {quote_values(cells.name)} must have two values, but has {len(counts):,}: "
            f"{quote_values(*names.value_counts().index)}."
            + (f" The rarest, {quote_values(cells[rarest])}, is in row {rarest}." if len(counts) > 2 else "")
        )
    if counts.min() < MIN_ROWS_PER_CLASS:
        raise UserError(
            f"{path}: only {counts.min()} rows have the target {quote_values(names.value_counts().idxmin())}. "
            f"Each class needs at least {MIN_ROWS_PER_CLASS}."
        )
    return names, (keys == keys.max()).to_numpy(dtype=int)


def _is_id_column(cells: pd.Series) -> bool:
    if _ID_NAME.fullmatch(str(cells.name)):
        return True
    is_integer_key = cells.is_unique and cells.str.fullmatch(r"[0-9]{1,15}").all()
    return bool(is_integer_key and np.ptp(cells.astype(int)) == len(cells) - 1)


def _parse_features(path: Path, cells: pd.DataFrame, declared: set[str]) -> pd.DataFrame:
    _check_input_count(path, cells.shape[1])
    numeric = [name for name in cells if name not in declared and _is_numeric(path, cells[name])]
    numbers = parse_numbers(path, cells[numeric]) if numeric else {}
    return pd.DataFrame(
        {name: numbers[name] if name in numeric else _parse_categories(path, cells[name]) for name in cells}
    )


def _is_numeric(path: Path, cells: pd.Series) -> bool:
    """Words are categories. A column with digits that is not numeric (dates, 12%, $5) is rejected."""
    _check_missing_values(path, cells, _MISSING_MARKERS)
    if not cells.str.contains(r"\d").any():
        return False
    if (non_numbers := cells[~is_number(cells)]).size:
        raise UserError(
            f"{format_location(path, non_numbers.index[0])}: {quote_values(non_numbers.iloc[0])} in "
            f"{quote_values(cells.name)} is not a plain number. "
            "Correct it, or name the column in `categorical` or in `tabular.ignore`."
        )
    return True


def _parse_categories(path: Path, cells: pd.Series) -> pd.Series:
    _check_missing_values(path, cells, [""])  # in a column of categories, NA may be North America
    keys = cells.map({cell: normalize_value(cell) for cell in cells.unique()})
    if (count := keys.nunique()) > MAX_CATEGORIES:
        raise UserError(
            f"{path}: {quote_values(cells.name)} has {count:,} categories, and the limit is {MAX_CATEGORIES}. "
            "Merge rare ones or, if it is an ID or free text, name it in `tabular.ignore`."
        )
    return _unify_spellings(cells, keys)


def _unify_spellings(cells: pd.Series, keys: pd.Series) -> pd.Series:
    spellings = pd.DataFrame({"key": keys, "cell": cells}).value_counts().reset_index()
    return keys.map(spellings.drop_duplicates("key").set_index("key")["cell"])


def _check_missing_values(path: Path, cells: pd.Series, markers: list[str]) -> None:
    if (missing := cells[cells.str.lower().isin(markers)]).size:
        marker = missing.iloc[0]
        raise UserError(
            f"{format_location(path, missing.index[0])}: {quote_values(cells.name)} has a missing value "
            f"({quote_values(marker)}; {len(missing):,} in all). "
            "Fill them in, remove those rows, or name a feature in `tabular.ignore`."
            + (
                f" If {quote_values(marker)} is a category, name the feature in `categorical`."
                if marker
                else ""
            )
        )


def _check_input_count(path: Path, count: int) -> None:
    if count > MAX_INPUTS:
        raise UserError(
            f"{path} has {count:,} numeric columns and categories, and the limit is {MAX_INPUTS}. "
            "Name some columns in `tabular.ignore`."
        )


def _check_distinct_rows(path: Path, row_ids: np.ndarray, labels: np.ndarray) -> None:
    count = min(len(np.unique(row_ids[labels == label])) for label in (0, 1))
    if count < len(_SPLIT_CYCLE):
        raise UserError(
            f"{path}: one class has only {count} distinct rows. Equal rows stay in one split, so each class "
            f"needs at least {len(_SPLIT_CYCLE)}."
        )


def _assign_splits(
    row_ids: np.ndarray, labels: np.ndarray, groups: pd.Series | None, seed: int
) -> np.ndarray:
    """Distinct rows are assigned round-robin, so that every class and group is split 60/20/20, however small."""
    _, first, inverse, sizes = np.unique(row_ids, return_index=True, return_inverse=True, return_counts=True)
    strata = [labels[first]] if groups is None else [pd.factorize(groups)[0][first], labels[first]]
    order = np.lexsort([np.random.default_rng(seed).permutation(len(first)), -sizes, *strata])
    return _SPLIT_CYCLE[np.argsort(order) % len(_SPLIT_CYCLE)][inverse]
