"""Recipes that convert public data into a table, which is then read like a user's file."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer

from concept_directions.errors import UserError

_NUMERIC_COLUMNS = {"AGEP": "Age", "SCHL": "Education", "WKHP": "Hours per week"}
# A name applies from its code up to the next code. This merges some 500 occupations and 200 places of birth.
# fmt: off
_CATEGORICAL_COLUMNS = {
    "COW": ("Employer", {
        1: "For-profit", 2: "Non-profit", 3: "Local government", 4: "State government",
        5: "Federal government", 6: "Self-employed", 7: "Own company", 8: "Unpaid family work", 9: "Unemployed",
    }),
    "MAR": ("Marital status", {1: "Married", 2: "Widowed", 3: "Divorced", 4: "Separated", 5: "Never married"}),
    "OCCP": ("Occupation", {
        10: "Management", 500: "Business", 800: "Finance", 1000: "Computing", 1300: "Engineering",
        1600: "Science", 2000: "Social services", 2100: "Law", 2200: "Teaching", 2600: "Arts and media",
        3000: "Medicine", 3600: "Health support", 3700: "Protection", 4000: "Food service", 4200: "Cleaning",
        4300: "Personal care", 4700: "Sales", 5000: "Office support", 6000: "Farming", 6200: "Construction",
        6800: "Extraction", 7000: "Repair", 7700: "Production", 9000: "Transport", 9800: "Military",
        9920: "Unemployed",
    }),
    "POBP": ("Birthplace", {
        1: "US state", 60: "US territory", 100: "Europe", 200: "Asia", 300: "Northern America",
        303: "Latin America", 400: "Africa", 500: "Oceania or other",
    }),
    "RELP": ("Relationship", {
        0: "Householder", 1: "Spouse", 2: "Child", 3: "Adopted child", 4: "Stepchild", 5: "Sibling",
        6: "Parent", 7: "Grandchild", 8: "Parent-in-law", 9: "Child-in-law", 10: "Other relative",
        11: "Boarder", 12: "Housemate", 13: "Unmarried partner", 14: "Foster child", 15: "Other non-relative",
        16: "In an institution", 17: "In other group quarters",
    }),
    "SEX": ("Sex", {1: "Male", 2: "Female"}),
    "RAC1P": ("Race", {
        1: "White", 2: "Black", 3: "American Indian", 4: "Alaska Native", 5: "Other or unspecified tribes",
        6: "Asian", 7: "Pacific Islander", 8: "Some other race", 9: "Two or more races",
    }),
}
# fmt: on
_TARGET = "over_50k"
_RAW_COLUMNS = ["PINCP", "PWGTP"]


def export_table(recipe: str, path: Path | None) -> pd.DataFrame:
    """`path` is None for a recipe that reads no file."""
    if recipe == "acs_income" and path:
        return read_acs_income(path)
    bundled = load_breast_cancer(as_frame=True)
    return bundled.data.assign(diagnosis=bundled.target_names[bundled.target])


def read_acs_income(path: Path) -> pd.DataFrame:
    """The ACS Income task (Ding et al., 2021) with readable names, from 2018 census records.

    Raw person records (with PINCP) are filtered as in the task; an extract has `over_50k` instead.
    """
    features = [*_NUMERIC_COLUMNS, *_CATEGORICAL_COLUMNS]
    try:
        records = pd.read_csv(
            path, usecols=lambda name: name in {*features, *_RAW_COLUMNS, _TARGET}, dtype=float
        )
    except ValueError as error:
        raise UserError(f"{path} is not a CSV file of census records ({error}).") from error
    required = [*features, *([_TARGET] if _TARGET in records else _RAW_COLUMNS)]
    if missing := [name for name in required if name not in records]:
        raise UserError(f"{path} lacks the census columns {', '.join(missing)}.")
    if _TARGET not in records:
        records = records.query("AGEP > 16 and PINCP > 100 and WKHP > 0 and PWGTP >= 1")
        records = records.assign(**{_TARGET: records["PINCP"] > 50_000})

    table = records[list(_NUMERIC_COLUMNS)].rename(columns=_NUMERIC_COLUMNS)
    for column, (title, names) in _CATEGORICAL_COLUMNS.items():
        table[title] = pd.cut(records[column], [*names, np.inf], right=False, labels=list(names.values()))
    return table.assign(**{_TARGET: records[_TARGET].astype("Int64")})
