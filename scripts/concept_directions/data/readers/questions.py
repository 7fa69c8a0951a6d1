"""Questions with their answers: a table, or the text format of OpenTriviaQA."""

import re
from pathlib import Path
from string import ascii_lowercase

import pandas as pd

from concept_directions.data import limits
from concept_directions.data.multiple_choice import split_options
from concept_directions.data.readers.complete_tables import read_complete_table
from concept_directions.data.readers.options import (
    Options,
    is_option_reference,
    parse_letter,
    parse_options,
    resolve_answers,
)
from concept_directions.data.readers.sheets import (
    convert_to_text,
    decode_cell,
    format_location,
    normalize_column_name,
    normalize_value,
    quote_values,
    read_text,
)
from concept_directions.errors import UserError

_WRONG_COLUMN = re.compile(r"(wrong|incorrect|distractor)s?(answers?)?(\d*|[a-j])")
_OPTION_COLUMN = re.compile(
    r"[a-j]|(answer)?(option|choice)s|(option|opt?|choice|answer|ans|ending)(\d+|[a-j])"
)
_ABOUT_OTHER_OPTIONS = re.compile(r"\b(all|none|both|neither) of (these|them|the above)\b", re.IGNORECASE)
_TRIVIA_ENTRY = re.compile(
    r"(?P<question>.+?)\n\^ +(?P<answer>\S.*?)(?P<options>(\n[A-Z] [^\n]+)+)", re.DOTALL
)

Row = tuple[str, str, str, list[str]]  # origin, question, answer, options


def read_questions(path: Path | str) -> pd.DataFrame:
    """Columns origin, question, answer and wrong. With no wrong options, a question asks for a short answer."""
    path = Path(path)
    rows = _read_table_rows(path) if path.suffix else _read_trivia_rows(path)
    table = pd.DataFrame(rows, columns=["origin", "question", "answer", "wrong"])
    table["wrong"] = [
        [option for option in dict.fromkeys(options) if normalize_value(option) != normalize_value(answer)]
        for _, _, answer, options in rows
    ]
    # The model is never shown the options, so it cannot tell what "none of these" refers to.
    usable = table[[not _ABOUT_OTHER_OPTIONS.search(answer) for answer in table["answer"]]]
    usable = usable.drop_duplicates(["question", "answer"], ignore_index=True)
    short_answer_count = sum(not wrong for wrong in usable["wrong"])
    print(
        f"{path.name}: {len(usable) - short_answer_count:,} multiple-choice and {short_answer_count:,} "
        f"short-answer questions. Left out: {len(table) - len(usable):,} that are repeats or have an "
        "answer like 'none of these'."
    )
    return usable


def _read_table_rows(path: Path) -> list[Row]:
    table = read_complete_table(path, ("question", "answer"))
    wrong_columns, option_columns = (
        [name for name in table if pattern.fullmatch(normalize_column_name(name))]
        for pattern in (_WRONG_COLUMN, _OPTION_COLUMN)
    )
    option_columns.sort(key=lambda name: int(re.sub(r"\D", "", name) or 0))
    rows, choices = [], {}
    for index, (number, row) in enumerate(table.iterrows()):
        origin, question = format_location(path, number), row["question"]
        try:
            options = _read_options(row, option_columns)
            cells = [
                decode_cell(row[name]) if _is_list_column(name, table) else row[name]
                for name in wrong_columns
            ]
            wrong = [
                convert_to_text(item)
                for cell in cells
                for item in (cell if isinstance(cell, list) else [cell])
            ]
        except ValueError as error:
            raise UserError(f"{origin}: {error}.") from None
        stem, inline = split_options(question)
        if inline and is_option_reference(row["answer"], inline) and not any(options.values()):
            question, options = stem, inline
            wrong = [options.get(parse_letter(item) or "", item) for item in wrong]
        if any(options.values()):
            choices[index] = (origin, row["answer"], options)
        rows.append((origin, question, row["answer"], list(filter(None, [*options.values(), *wrong]))))
    _validate_literal_answers(
        [row for index, row in enumerate(rows) if index not in choices], len(rows), table
    )
    answers = dict(zip(choices, resolve_answers(list(choices.values())), strict=True))
    return [
        (origin, question, answers.get(index, answer), options)
        for index, (origin, question, answer, options) in enumerate(rows)
    ]


def _is_list_column(name: str, table: pd.DataFrame) -> bool:
    return name in table.attrs["nested"] or normalize_column_name(name).endswith("s")


def _read_options(row: pd.Series, columns: list[str]) -> Options:
    if len(columns) == 1:
        return parse_options(decode_cell(row[columns[0]]) or [])
    letters = [normalize_column_name(name)[-1] for name in columns]
    texts = list(row[columns])
    return parse_options(dict(zip(letters, texts, strict=True)) if len(set(letters)) == len(texts) else texts)


def _validate_literal_answers(rows: list[Row], total_count: int, table: pd.DataFrame) -> None:
    """Reject a file whose answers refer to options that were not found. `rows` are those without options."""
    lettered = [
        row for row in rows if parse_letter(row[2]) and not (row[3] and all(map(parse_letter, row[3])))
    ]
    indexed = [row for row in rows if not row[3] and re.fullmatch("[0-5]", row[2])]
    # Small numbers are also answers in arithmetic, so they count only beside columns that could hold options.
    has_extra_columns = len(table.columns) > 3 or bool(table.attrs["nested"])
    if 2 * len(lettered) > total_count or (len(indexed) == total_count and has_extra_columns):
        origin, _, answer, _ = (lettered or indexed)[0]
        raise UserError(
            f"{origin}: the answer {quote_values(answer)} looks like the letter or index of an option, "
            f"but no options were found in the question or in the columns {quote_values(*table.columns)}. "
            "Name the options' columns A, B, ..., or give the answer's text. If these are the answers, add "
            "wrong ones of the same form in `wrong_1`."
        )


def _read_trivia_rows(path: Path) -> list[Row]:
    limits.enforce_limit(limits.MAX_FILE_BYTES, path.stat().st_size, "bytes", path)
    entries = re.split(r"(?m)^#Q\s", read_text(path))[1:]
    if not entries:
        raise UserError(f"{path} has no `#Q` lines. If it is a table, give it an extension such as .csv.")
    rows = []
    for number, entry in enumerate(entries, 1):
        origin = f"{path}, question {number}"
        lines = (" ".join(line.split()) for line in entry.split("\n"))
        if not (parts := _TRIVIA_ENTRY.fullmatch("\n".join(filter(None, lines)))):
            raise UserError(f"{origin}: expected a line `^ answer`, and then lettered options.")
        options = [line[2:] for line in parts["options"].split("\n")[1:]]
        (answer,) = resolve_answers(
            [(origin, parts["answer"], dict(zip(ascii_lowercase, options, strict=False)))]
        )
        rows.append((origin, parts["question"], answer, options))
    return rows
