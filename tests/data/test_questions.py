import time

import numpy as np
import pytest

from concept_directions.data.readers.questions import read_questions
from concept_directions.errors import UserError

OPTIONS = ["Ann Lee", "Bob", "Cy"]
LETTERS = ["A", "B", "C"]
LAYOUTS = [
    {"choices": OPTIONS},
    {"choices": np.array(OPTIONS)},
    {"options": ["A. Ann Lee", "B. Bob", "C. Cy"]},
    {"options": {"C": "Cy", "A": "Ann Lee", "B": "Bob"}},
    {"choices": {"text": OPTIONS, "label": LETTERS}},
    {"choices": [{"label": letter, "text": text} for letter, text in zip(LETTERS, OPTIONS, strict=True)]},
    {"B": "Bob", "A": "Ann Lee", "C": "Cy"},
    {"opa": "Ann Lee", "opb": "Bob", "opc": "Cy"},
    {"option_3": "Cy", "option_1": "Ann Lee", "option_2": "Bob"},
    {"ending0": "Ann Lee", "ending1": "Bob", "ending2": "Cy"},
    {"question": "Who?\n\nChoices:\n (A) Ann Lee\n (B) Bob\n (C) Cy\n\nAnswer:"},
    {"question": "Who?\nA. Ann Lee\nB. Bob\nC. Cy"},
    {"question": "Who?\n(A) Ann Lee\n(B) Bob\n(C) Cy\nAnswer with (A), (B) or (C)."},
    {"question": "Who?\nA.Ann Lee\nB.Bob\nC.Cy"},
    {"question": "Who? (A)Ann Lee (B)Bob (C)Cy"},
    {"question": "Who? a) Ann Lee, b) Bob, or c) Cy"},
]


@pytest.mark.parametrize("name", ["q.csv", "q.jsonl"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_answer_names_its_option_by_text_letter_or_index(write_file, layout, name):
    for answers in [OPTIONS, LETTERS, ["(a)", "B.", "Option C"], [0, 1, 2], [1, 2, 3]]:
        table = read_questions(
            write_file(name, [{"question": "Who?", "answer": answer} | layout for answer in answers])
        )
        assert table[["question", "answer", "wrong"]].to_numpy().tolist() == [
            ["Who?", answer, [option for option in OPTIONS if option != answer]] for answer in OPTIONS
        ]


def test_an_index_is_not_taken_for_a_numeric_option(write_file):
    records = [{"question": "Sum?", "choices": ["2", "0", "7"], "answer": index} for index in range(3)]
    assert read_questions(write_file("q.jsonl", records))["answer"].tolist() == ["2", "0", "7"]


def test_short_answers_may_be_letters_or_numbers(write_file):
    table = read_questions(
        write_file("q.csv", "question,answer\nWhich vitamin?,C\nOne and one?,2\nWho?,Ann\n")
    )
    assert table["answer"].tolist() == ["C", "2", "Ann"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("question,answer\nWho?,B\nWhy?,A\n", "looks like the letter"),
        ("question,answer,first,second\nWho?,B,Ann,Bob\n", "looks like the letter"),
        ("question,answer,first,second\nWho?,1,Ann,Bob\n", "looks like the letter or index"),
        ("question,answer,wrong_1\nWho?,B,Bob\n", "looks like the letter"),
        ("question,answer,A,B\nWho?,1,Ann,Bob\n", "from 0 or from 1"),
        ("question,answer\nWho? (A) Ann (B) Bob,C\n", "none of the options"),
        ("question,answer,options\nWho?,B,Ann; Bob\n", "not a list"),
    ],
)
def test_an_unresolved_answer_is_rejected(write_file, content, message):
    with pytest.raises(UserError, match=f"q.csv, row 2: .*{message}"):
        read_questions(write_file("q.csv", content))


@pytest.mark.parametrize("blank", [" ", "\n"])
def test_a_long_run_of_whitespace_is_parsed_in_linear_time(write_file, blank):
    path = write_file(
        "q.csv", [{"question": f"Who{blank * 45_000}x (A) x{blank * 45_000}y (B) z", "answer": "z"}]
    )
    start = time.process_time()
    assert read_questions(path)["answer"].tolist() == ["z"]
    assert time.process_time() - start < 2  # quadratic matching takes over 10 seconds
