import json

import pandas as pd
import pytest

from concept_directions.data.pairs import build_pairs


@pytest.fixture
def write_file(tmp_path):
    """Save text or bytes as they are, and records or a frame in the format of the extension."""

    def write_file(name, content):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        suffix = path.suffix.lower()
        if isinstance(content, str | bytes):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
            return path
        frame = pd.DataFrame(content)
        if suffix in (".csv", ".tsv"):
            frame.to_csv(path, index=False, sep="," if suffix == ".csv" else "\t")
        elif suffix == ".json":
            path.write_text(json.dumps(frame.to_dict("records"), indent=1))
        elif suffix == ".jsonl":
            frame.to_json(path, orient="records", lines=True)
        elif suffix == ".parquet":
            frame.to_parquet(path)
        else:
            frame.to_excel(path, index=False)
        return path

    return write_file


@pytest.fixture
def build_dataset(write_file):
    """`build_pairs` with default settings, on a mapping of files or on one file's content."""

    def build_dataset(content=None, name="pairs.csv", *, files=None, **settings):
        defaults = {"columns": {}, "positive_label": None, "split": "linked", "max_pairs": None, "seed": 0}
        return build_pairs(files or {"all": write_file(name, content)}, **defaults | settings)

    return build_dataset


@pytest.fixture
def make_pair_table():
    def make_pair_table(count, start=0, **more_columns):
        numbers = range(start, start + count)
        sides = {"positive": [f"I won {n}." for n in numbers], "negative": [f"I hid {n}." for n in numbers]}
        return pd.DataFrame(sides | more_columns)

    return make_pair_table
