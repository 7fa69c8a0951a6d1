import pandas as pd
import pytest

from concept_directions.storage import parquet_files


@pytest.mark.parametrize("rows", [range(10), range(3, 4), range(4, 8), range(3, 9), range(8, 10)])
def test_a_row_range_equals_that_slice_of_the_table(tmp_path, monkeypatch, rows):
    monkeypatch.setattr(parquet_files, "_ROW_GROUP_SIZE", 4)
    file_format = parquet_files.ParquetFormat("letters", "1", "all")
    table, path = pd.DataFrame({"text": list("abcdefghij")}), tmp_path / "letters.parquet"
    file_format.save(table, path)
    assert file_format.load(path, rows)["text"].tolist() == table["text"][list(rows)].tolist()
