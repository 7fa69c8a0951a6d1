import json
import random
import zipfile

import openpyxl
import pandas as pd
import pytest

from concept_directions.data import limits
from concept_directions.data.readers.tables import read_table
from concept_directions.errors import UserError

SIDES = ("positive", "negative")
FORMATS = ["csv", "tsv", "json", "jsonl", "parquet", "xlsx"]
ROWS = [["I won, at last.", "I lost."], ["The café was open.", "It was shut."]]
BODY = '"I won, at last.",I lost.\nThe café was open.,It was shut.\n'
CLEAN = "positive,negative\n" + BODY
FRAME = pd.DataFrame(ROWS, columns=SIDES)


def read_pair_table(path):
    return read_table(path, [SIDES], headerless=SIDES)


def write_workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize("extension", FORMATS)
def test_any_text_survives_each_format_as_typed(write_file, extension):
    rng = random.Random(0)
    pieces = ["a", "b c", ", ", ",", ";", "|", "\t", "\n", '"', "'", "\\", "é", "酚", "😀", "\u2028", "#"]
    texts = ["NA", "007", "null", "{x}", "=1+1", "1.10", "#N/A", "TRUE", "nan", "[1]", '"Hi"', "2024-01-02"]
    texts += ["x" + "".join(rng.choices(pieces, k=6)) + "y" for _ in range(200)]
    frame = pd.DataFrame({"positive": texts, "negative": texts[::-1]})
    assert read_pair_table(write_file(f"t.{extension}", frame)).values.tolist() == frame.values.tolist()


@pytest.mark.parametrize(
    ("content", "numbers"),
    [
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), [2, 3]),
        (CLEAN.replace("\n", "\r").rstrip(), [2, 3]),
        (" Positive ,NEGATIVE\n" + BODY, [2, 3]),
        ("My pairs\nSource: me, mostly, today\n\n" + CLEAN, [5, 6]),
        ("```csv\n" + CLEAN + "```\n", [3, 4]),
        ("sep=;\npositive;negative\nI won, at last.;I lost.\nThe café was open.;It was shut.\n", [3, 4]),
        ("negative|positive\nI lost.|I won, at last.\nIt was shut.|The café was open.\n", [2, 3]),
        ('positive, negative\n "I won, at last.", "I lost." \nThe café was open.\xa0, It was shut.', [2, 3]),
        (
            'positive,,negative,\n,,,\n"I won, at last.",,I lost.,\n \nThe café was open.,,It was shut.',
            [3, 5],
        ),
        (FRAME.to_csv(), [2, 3]),
        (FRAME[:1].to_csv(index=False) + FRAME[1:].to_csv(index=False), [2, 4]),
        (BODY, [1, 2]),
        ("Title,\n,\n" + BODY, [3, 4]),
        ("# Exported today\n" + BODY, [2, 3]),
        (FRAME.to_csv(header=False), [1, 2]),
        (FRAME.to_csv(header=False, index=False, sep=";"), [1, 2]),
    ],
)
def test_csv_as_people_save_it_gives_the_same_rows_under_the_editors_numbers(write_file, content, numbers):
    table = read_pair_table(write_file("t.CSV", content))
    assert sorted(table.columns) == sorted(SIDES)
    assert table[list(SIDES)].values.tolist() == ROWS
    assert table.index.tolist() == numbers


@pytest.mark.parametrize(
    "content",
    [
        *(
            FRAME.to_json(orient=orient)
            for orient in ["records", "columns", "split", "index", "table", "values"]
        ),
        FRAME.to_json(orient="records", lines=True).replace("\n", ",\n\n"),
        json.dumps(FRAME.to_dict("list")),
        json.dumps({"name": "mine", "rows": FRAME.to_dict("records")}),
        json.dumps(
            [dict(zip(SIDES, ROWS[0], strict=True)), {"Negative ": ROWS[1][1], "POSITIVE": ROWS[1][0]}]
        ),
    ],
)
@pytest.mark.parametrize("extension", ["json", "jsonl"])
def test_json_layouts_give_the_same_rows(write_file, content, extension):
    assert read_pair_table(write_file(f"t.{extension}", content))[list(SIDES)].values.tolist() == ROWS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "good,bad\n" + BODY, "row 1: found 'good', 'bad'"),
        ("t.csv", "The more pleasant of the two,The less pleasant of the two\n" + BODY, "row 1: found"),
        (
            "t.csv",
            "Formal,How would you say it to a friend?\n" + BODY * 2 + "A long sentence it is.,B.",
            "row 1",
        ),
        ("t.csv", "Positive example.,Negative example.\n" + BODY, "row 1: found"),
        ("t.csv", "0,1\n" + BODY, "row 1: found"),
        ("t.csv", "love,hate\njoy,grief\n", "row 1: found"),
        ("t.csv", "Title\npositive,negtive\n" + BODY, "row 2: found 'positive', 'negtive'"),
        ("t.csv", "I won.,1\nI lost.,0\nI hid.,0\n", "row 1: .*column 2 looks like labels"),
        ("t.csv", "".join(f"I won {n}.,happy\n" for n in range(9)), "row 1: .*column 2 looks like labels"),
        ("t.csv", "Yes, I won.;No.\nYes, I ran.;Never.\n", "either ',' or ';'"),
        ("t.csv", CLEAN + "Yes, I won.,No.\n", "row 4: .*comma"),
        ("t.csv", BODY + "Yes, I won.,No.\n", "row 3: .*comma"),
        ("t.csv", "positive,negative,notes\n" + BODY + "Yes, I won.,No.\n", "row 4: .*comma"),
        ("t.csv", "positive,negative,notes\nA.,B.,\nC.,D.,\nI won 1,000.,No.,\n", "row 4: .*comma"),
        ("t.csv", CLEAN + '"Yes.,No.\nA.,B.\n', "row 4: a quote opens here"),
        ("t.csv", CLEAN + '"Yes.,No.\n' + BODY, "row 4: a quote opens here"),
        ("t.csv", CLEAN + '"Yes.,No.\nA.,B.\nIt is 5",C.\n', "row 4: .*closes only in row 6"),
        ("t.tsv", 'positive\tnegative\n"Yes.\tNo.\nA.\tB.\n', "row 2: a quote opens here"),
        ("t.csv", 'positive,negative\n"A\nB",C\n"Hi" she said,D\n', "row 4: something follows"),
        ("t.csv", "positive,negative,Positive\na,b,c\n", "two columns named 'positive'"),
        ("t.csv", BODY * 6 + CLEAN, "row 13: the header has 12 full rows above"),
        ("t.csv", CLEAN.encode("cp1252"), "row 3: .*Save the file as UTF-8"),
        ("t.csv", CLEAN.encode("utf-16"), "Save the file as UTF-8"),
        ("t.csv", "", "no rows"),
        ("t.csv", "positive,negative\n", "header but no rows"),
        ("t.csv", CLEAN + "a," + "b" * 100_001, "row 4: .*100,000"),
        ("t.csv", CLEAN + "a," + "b" * 200_000, "row 4: .*100,000"),
        ("t.jsonl", '{"positive": "a"}\n\n{"positive": "b"\n{"positive": "c"}', "row 3: not valid JSON"),
        ("t.jsonl", '{"positive": "a"}\n"b"', "row 2: expected an object"),
        ("t.jsonl", '{"positive": "a"} {"positive": "b"}', "row 1: several records"),
        ("t.json", '[{"positive": "a", "positive": "b", "negative": "c"}]', "record 1: two fields"),
        ("t.json", '[{"positive": "a \\ud83d", "negative": "c"}]', "record 1: .*half a character"),
        ("t.json", '{"positive": ["a", "b"], "negative": ["c"]}', "differ in length"),
        ("t.json", '{"train": [{"positive": "a"}], "test": [{"positive": "b"}]}', "several lists"),
        ("t.json", '[{"good": "I won.", "bad": "I lost."}]', "found 'good', 'bad'"),
        ("t.parquet", FRAME.to_parquet()[:-20], "not a whole Parquet file"),
        ("t.xlsx", CLEAN, "not a readable xlsx"),
        ("t.xls", CLEAN, "unknown extension"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_what_could_be_misread_is_rejected_with_file_row_and_cause(write_file, name, content, message):
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        read_pair_table(write_file(name, content))


def test_headerless_phrases_need_no_full_stop(write_file):
    assert (
        len(read_pair_table(write_file("t.csv", "I love cats,I hate cats\nI like dogs,I fear dogs\n"))) == 2
    )


def test_plain_tsv_keeps_the_quotes_of_its_texts(write_file):
    table = read_pair_table(write_file("t.tsv", 'positive\tnegative\n"Hi," she said.\tShe left.\n'))
    assert table.values.tolist() == [['"Hi," she said.', "She left."]]


def test_a_letter_of_several_lines_is_one_text(write_file):
    table = read_pair_table(
        write_file("t.csv", 'positive,negative\r\n"Dear Al,\r\nYes, do.",No.\r\nA.,B.\r\n')
    )
    assert table["positive"].to_dict() == {2: "Dear Al,\nYes, do.", 4: "A."}


@pytest.mark.parametrize("expected", [(), [("over 50k",)]])
def test_a_numeric_table_keeps_its_other_columns(write_file, expected):
    table = read_table(write_file("t.csv", "Census\n\nAGEP;WKHP;over 50k\n19;2,5;0\n24;;1\n"), expected)
    assert table.to_dict("list") == {"AGEP": ["19", "24"], "WKHP": ["2,5", ""], "over 50k": ["0", "1"]}


@pytest.mark.parametrize("extension", FORMATS[2:])
def test_typed_cells_become_text(write_file, extension):
    table = read_table(write_file(f"t.{extension}", {"a": [True, False], "b": [2, 3], "c": [0.5, None]}))
    assert table.values.tolist() == [["true", "2", "0.5"], ["false", "3", ""]]


def test_the_sheet_with_the_header_is_read_wherever_its_table_is(tmp_path):
    data = [["Title"], [], *([None, *row] for row in [SIDES, *ROWS])]
    table = read_pair_table(
        write_workbook(tmp_path / "t.xlsx", notes=[["By", "me"]], hidden=[SIDES, ["a", "b"]], data=data)
    )
    assert (table.values.tolist(), table.index.tolist()) == (ROWS, [4, 5])


def test_two_sheets_of_data_are_rejected(tmp_path):
    with pytest.raises(UserError, match=r"several sheets.*'old', 'new'"):
        read_pair_table(write_workbook(tmp_path / "t.xlsx", old=[SIDES, *ROWS], new=[SIDES, *ROWS]))


def test_a_formula_gives_the_result_that_excel_saved(tmp_path):
    source = write_workbook(tmp_path / "source.xlsx", data=[SIDES, ["=1+1", "b"]])

    def write_cached_result(kind, result):
        with zipfile.ZipFile(source) as old, zipfile.ZipFile(tmp_path / "t.xlsx", "w") as new:
            for name in old.namelist():
                text = old.read(name).decode().replace('<c r="A2">', f'<c r="A2" t="{kind}">')
                new.writestr(name, text.replace("</f>", f"</f><v>{result}</v>"))
        return tmp_path / "t.xlsx"

    assert read_pair_table(write_cached_result("n", 2)).values.tolist() == [["2", "b"]]
    with pytest.raises(UserError, match="row 2: the formula in A2 gives #NAME"):
        read_pair_table(write_cached_result("e", "#NAME?"))


@pytest.mark.parametrize("extension", FORMATS)
@pytest.mark.parametrize(("limit", "unit"), [("FILE_BYTES", "bytes"), ("ROWS", "rows"), ("CELLS", "cells")])
def test_limits_hold_in_every_format(write_file, make_pair_table, monkeypatch, extension, limit, unit):
    monkeypatch.setattr(limits, f"MAX_{limit}", 5)
    with pytest.raises(UserError, match=f"more than 5 {unit}"):
        read_pair_table(write_file(f"t.{extension}", make_pair_table(7)))


@pytest.mark.parametrize("ending", ["", "."])
@pytest.mark.parametrize(
    "header",
    [
        "Polite way to say it,Rude way to say it",
        "The one people liked,The one people hated",
        "What would you say?,What would you never say?",
        "Sounds like a friend.,Sounds like an enemy.",
    ],
)
def test_an_unknown_header_is_not_read_as_a_pair(write_file, header, ending):
    body = "".join(f"The cat won game {n}{ending},The cat lost game {n}{ending}\n" for n in range(30))
    assert len(read_pair_table(write_file("t.csv", body))) == 30
    with pytest.raises(UserError, match="row 1: found"):
        read_pair_table(write_file("t.csv", f"{header}\n{body}"))
