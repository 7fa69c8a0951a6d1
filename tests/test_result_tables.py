import csv
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from concept_directions.errors import UserError
from concept_directions.storage.tables import load_table, load_texts, save_table, save_texts

TABLE = pd.DataFrame(
    {
        "method": ["PCA", "Random", "LogReg", "Stable"],
        "layer": [0, 1, 2, 3],
        "score": [0.5, np.inf, 1e-3, np.nan],
        "usable": [True, False, True, False],
        "reason": ["a, b", 'say "x"\n\n"y"\n', "é\u2028 ", "c, d"],
    }
)
FORMATS = [(save_table, load_table), (save_texts, load_texts)]


@pytest.mark.parametrize(("save", "load"), FORMATS)
@pytest.mark.parametrize("row_count", [0, 1, 4])
def test_every_proper_prefix_is_refused(tmp_path, save, load, row_count):
    path = tmp_path / "result"
    save(TABLE[:row_count], path)
    content = path.read_bytes()
    assert len(load(path)) == row_count
    for length in range(len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(UserError, match="result is damaged"):
            load(path)


@pytest.mark.parametrize("row_count", [0, 1, 4])
def test_parsers_read_the_same_values_as_from_version_1(tmp_path, row_count):
    table, path = TABLE[:row_count], tmp_path / "result"
    version_1 = table.to_csv(index=False, float_format="%.6g")
    expected = pd.read_csv(io.StringIO(version_1))
    save_table(table, path)
    pd.testing.assert_frame_equal(pd.read_csv(path), expected)
    assert list(csv.reader(io.StringIO(path.read_text()))) == list(csv.reader(io.StringIO(version_1)))
    version_2 = load_table(path)
    path.write_text(version_1)
    pd.testing.assert_frame_equal(load_table(path), version_2)


def test_texts_of_both_versions_open_alike(tmp_path):
    old_path, new_path = tmp_path / "old.jsonl", tmp_path / "new.jsonl"
    TABLE.to_json(old_path, orient="records", lines=True)
    save_texts(TABLE, new_path)
    pd.testing.assert_frame_equal(load_texts(old_path), load_texts(new_path))
    pd.testing.assert_frame_equal(pd.read_json(old_path, lines=True), pd.read_json(new_path, lines=True))


@pytest.mark.parametrize(
    ("save", "load", "name"),
    [(save_table, load_table, "result_table.csv"), (save_texts, load_texts, "result_texts.jsonl")],
)
def test_the_stored_version_2_samples_open_and_are_reproduced(tmp_path, save, load, name):
    table, sample = TABLE.iloc[:2, :2], Path(__file__).parent / "formats/v2" / name
    pd.testing.assert_frame_equal(load(sample), table)
    save(table, tmp_path / name)
    assert (tmp_path / name).read_bytes() == sample.read_bytes()
