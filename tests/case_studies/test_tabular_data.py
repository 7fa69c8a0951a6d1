from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from concept_directions.case_studies.tabular.reading import read_labelled_table
from concept_directions.case_studies.tabular.recipes import read_acs_income
from concept_directions.case_studies.tabular.store import load_labelled_table, save_labelled_table
from concept_directions.config import Settings
from concept_directions.errors import UserError
from concept_directions.workflow.names import write_claim
from concept_directions.workflow.sources import Sources
from concept_directions.workflow.tabular import TABULAR_RESULTS, resolve_table

ROW_COUNT = 80


@pytest.fixture
def read_cells(tmp_path):
    """Reads a small table, with columns replaced by the overrides cells, which repeat."""

    def read_table(columns=None, **options):
        cells = {"size": ["1.5", "-2", "1200.25"], "label": ["red", "blue"], "y": ["0", "0", "1", "1"]} | (
            columns or {}
        )
        frame = pd.DataFrame({name: np.resize(values, ROW_COUNT) for name, values in cells.items()})
        frame.to_csv(tmp_path / "table.csv", index=False, sep=";")
        return read_labelled_table(tmp_path / "table.csv", **{"target": "y"} | options)

    return read_table


@pytest.mark.parametrize(
    "cells",
    [
        ["1,5", "-2", "1200,25"],
        ["1,5", "−2", "1.200,25"],
        ["1.5", "-2", "1,200.25"],
        ["15e-1", "-2.", "1 200.25"],
    ],
)
def test_numbers_are_read_however_they_are_spelled(read_cells, cells):
    assert list(read_cells({"size": cells})[0].features["size"][:3]) == [1.5, -2, 1200.25]


def test_one_column_settles_the_decimal_mark_of_another(read_cells):
    assert read_cells({"size": ["1,5", "2"], "price": ["1.200", "3"]})[0].features["price"][0] == 1200


@pytest.mark.parametrize(
    "cells", [["No", "no", "Yes", "YES "], ["false", "0", "TRUE", "1.0"], ["a", "a", "b", "b"]]
)
def test_any_two_values_are_a_target(read_cells, cells):
    assert list(read_cells({"y": cells})[0].labels[:4]) == [0, 0, 1, 1]


def test_ids_and_constants_are_dropped_with_a_note(read_cells):
    table, notes = read_cells(
        {"Patient ID": ["7", "9"], "n": np.arange(ROW_COUNT)[::-1], "paid": ["1", "2"], "year": ["2020"]}
    )
    assert list(table.features) == ["size", "label", "paid"]
    assert any("'Patient ID', 'n'" in note for note in notes)
    assert any("constant: 'year'" in note for note in notes)


def test_codes_become_categories_and_groups_are_split_evenly(read_cells, tmp_path):
    columns = {"site": ["1", "1.0", "1", "2", "NA"]}
    save_labelled_table(
        read_cells(columns, group_column="SITE", ignore=["size"])[0], tmp_path / "table.parquet"
    )
    table = load_labelled_table(tmp_path / "table.parquet")
    assert list(table.features) == ["label", "site"]
    assert pd.Series(table.groups[table.splits == "test"]).value_counts().to_dict() == pytest.approx(
        {"1": 9.6, "2": 3.2, "NA": 3.2}, abs=1.5
    )
    assert not np.array_equal(read_cells(seed=0)[0].splits, read_cells(seed=1)[0].splits)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({}, {"target": "income"}, r"must include 'income'.*`target`"),
        ({}, {"categorical": ["zip"]}, "`categorical` names 'zip'"),
        ({}, {"group_column": "race"}, "`group_column` names 'race'"),
        ({}, {"ignore": ["size", "label"]}, "no column that varies"),
        ({"y": ["0", "1", "2"]}, {}, "two values, but has 3"),
        ({"y": ["1"]}, {}, "two values, but has 1"),
        ({"y": ["1"] + 9 * ["0"]}, {}, "only 8 rows"),
        ({"y": ["1", "NA"]}, {}, "row 3: 'y' has a missing value"),
        ({"size": ["1", "2", ""]}, {}, "row 4: 'size' has a missing value"),
        ({"label": ["red", "?"]}, {}, "'label' has a missing value"),
        ({"size": ["1", "2", "inf"]}, {}, "'inf' in 'size' is not a plain number"),
        ({"size": ["5%", "7%"]}, {}, "not a plain number"),
        ({"size": ["1e999", "1"]}, {}, "too large"),
        ({"size": ["1,200", "3"]}, {}, "decimal comma or a thousands separator"),
        ({"size": ["1,5", "2.5"]}, {}, "another decimal mark"),
        ({"name": ["x" * n for n in range(1, 71)]}, {}, "70 categories"),
        ({f"x{n}": ["1", "2"] for n in range(300)}, {}, "the limit is 300"),
    ],
)
def test_bad_tables_raise_a_user_error(read_cells, columns, options, message):
    with pytest.raises(UserError, match=message):
        read_cells(columns, **options)


def test_raw_census_records_are_filtered_and_named(tmp_path):
    (tmp_path / "raw.csv").write_text(
        "RT,AGEP,COW,SCHL,MAR,OCCP,POBP,RELP,WKHP,SEX,RAC1P,PINCP,PWGTP\n"
        "P,17,1,16,5,0010,008,00,40,2,3,50001,1\n"
        "P,40,7,21,1,9830,303,17,1,1,1,50000,9\n"
        "P,16,1,16,5,0010,008,00,40,2,3,60000,1\n"
        "P,40,1,16,5,0010,008,00,40,2,3,100,1\n"
        "P,40,,16,5,,008,00,,2,3,60000,1\n"
        "P,40,1,16,5,0010,008,00,40,2,3,60000,0\n"
    )
    table = read_acs_income(tmp_path / "raw.csv")[["Age", "Occupation", "Birthplace", "Race", "over_50k"]]
    assert table.to_numpy().tolist() == [
        [17, "Management", "US state", "American Indian", 1],
        [40, "Military", "Latin America", "White", 0],
    ]
    (tmp_path / "other.csv").write_text("AGEP\n30\n")
    with pytest.raises(UserError, match="lacks the census columns SCHL"):
        read_acs_income(tmp_path / "other.csv")


def test_other_tables_targets_and_seeds_get_separate_directories(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def resolve_file(file, **overrides):
        Path(file).parent.mkdir(exist_ok=True)
        Path(file).touch()
        return resolve_table(Sources(Settings(**{"table": file, "target": "y"} | overrides)))

    (TABULAR_RESULTS / "loans").mkdir(parents=True)
    write_claim(TABULAR_RESULTS / "loans", resolve_file("a/loans.csv").claim)
    tables = [resolve_file("a/loans.csv", **overrides) for overrides in ({}, {"target": "z"}, {"seed": 1})]
    assert tables[0].directory.name == "loans"
    assert len({table.directory for table in [*tables, resolve_file("b/loans.csv")]}) == 4
    with pytest.raises(UserError, match="target=COLUMN"):
        resolve_file("a/loans.csv", target=None)
