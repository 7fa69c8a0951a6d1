"""The stored form of a data set's pairs.

Every later job imports this module, so it stays apart from the readers: changing them reruns no model.
"""

from pathlib import Path

import pandas as pd

from concept_directions.conversations import serialize_prompt
from concept_directions.storage.parquet_files import ParquetFormat

FORMAT_VERSION = "2"


def save_pairs(frame: pd.DataFrame, path: Path | str) -> None:
    _get_format().save(frame, path)


def load_pairs(path: Path | str) -> pd.DataFrame:
    return _get_format().load(path)


def _upgrade_version_1(pairs: pd.DataFrame) -> pd.DataFrame:
    """In version 1, `prompt` is always the content of one user message, even if it looks like JSON."""
    prompts = [
        serialize_prompt([{"role": "user", "content": text}] if text else []) for text in pairs["prompt"]
    ]
    return pairs.assign(prompt=pd.Series(prompts, index=pairs.index, dtype="str"))


def _get_format() -> ParquetFormat:
    return ParquetFormat("pairs", FORMAT_VERSION, target="pairs", upgrades={"1": _upgrade_version_1})
