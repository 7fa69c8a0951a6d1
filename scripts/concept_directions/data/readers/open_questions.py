"""Questions without answers, from which pairs are generated."""

from pathlib import Path

import pandas as pd

from concept_directions.data.readers.sheets import format_location
from concept_directions.data.readers.tables import read_table

_COLUMN_NAMES = ("question", "prompt", "text")


def read_open_questions(path: Path | str) -> pd.DataFrame:
    """The columns question and origin, without empty or repeated questions."""
    table = read_table(path, [[name] for name in _COLUMN_NAMES], single_column="question")
    questions = table[next(name for name in _COLUMN_NAMES if name in table)].drop_duplicates()
    questions = questions[questions != ""]
    return pd.DataFrame(
        {"question": questions, "origin": [format_location(path, row) for row in questions.index]}
    )
