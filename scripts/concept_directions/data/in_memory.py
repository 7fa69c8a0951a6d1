"""Pairs that a Python caller passes. They go through the same readers as the workflow's files."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from concept_directions.config import Settings, load_settings
from concept_directions.data.catalog import apply_dataset_entry, find_data_file, find_dataset, list_downloads
from concept_directions.data.download import download_files
from concept_directions.errors import UserError


@contextmanager
def open_dataset(
    pairs: Any, overrides: Mapping[str, Any], generate_pairs: Callable[[Path, Settings], pd.DataFrame]
) -> Iterator[tuple[str, str | None, dict[str, Path], Settings]]:
    """The title, the credit, the files by split, and the study's settings. Temporary files are deleted on exit.

    `generate_pairs` is called with the file of a data set that has `questions`.
    """
    if "dataset" in overrides:
        raise UserError("Pass the data set's name or file as `pairs`, not as the setting `dataset`.")
    settings = load_settings(overrides)
    with TemporaryDirectory() as name:
        directory = Path(name)
        if not isinstance(pairs, str | PathLike):
            _convert_to_table(pairs).to_json(
                pairs := directory / "pairs.jsonl", orient="records", lines=True, default_handler=str
            )
        title, entry = find_dataset(str(pairs), settings)
        settings, names = (
            apply_dataset_entry(settings, entry),
            entry.list_files() or {"all": str(entry.questions)},
        )
        found = {split: find_data_file(file, entry.source, settings) for split, file in names.items()}
        if entry.source and not all(found.values()):
            download_files(list_downloads(entry.source, settings), directory / entry.source)
        files = {split: path or directory / str(entry.source) / names[split] for split, path in found.items()}
        if entry.questions:
            replies, files = generate_pairs(files["all"], settings), {"all": directory / "replies.jsonl"}
            replies.to_json(files["all"], orient="records", lines=True, force_ascii=False)
        try:
            yield title, entry.credit, files, settings
        except UserError as error:
            raise UserError(str(error).replace(str(directory / "pairs.jsonl"), "`pairs`")) from None


def _convert_to_table(pairs: Any) -> pd.DataFrame:
    if isinstance(pairs, list | tuple | Iterator):
        rows = list(pairs)
        for index, row in enumerate(rows):
            if not (isinstance(row, Mapping) or (isinstance(row, list | tuple) and len(row) == 2)):
                raise UserError(f"`pairs[{index}]` must be (positive, negative) or a dict, not {row!r:.80}.")
        records = [
            row if isinstance(row, Mapping) else {"positive": row[0], "negative": row[1]} for row in rows
        ]
        pairs = pd.DataFrame(records, dtype=object)
    if not isinstance(pairs, pd.DataFrame):
        raise UserError(
            f"`pairs` must be a path, a DataFrame or a list of pairs, not {type(pairs).__name__}."
        )
    if pairs.empty or not pairs.columns.is_unique:
        raise UserError("`pairs` is empty." if pairs.empty else "`pairs` has two columns with the same name.")
    return pairs.set_axis(["positive", "negative"], axis=1) if list(pairs.columns) == [0, 1] else pairs
