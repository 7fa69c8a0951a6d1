import json

import pytest

from concept_directions.case_studies.llm.prompts import load_items
from concept_directions.config import Settings
from concept_directions.data.readers.questions import read_questions
from concept_directions.data.readers.refusals import read_refusals
from concept_directions.errors import UserError
from concept_directions.workflow.llm import resolve_llm_study
from concept_directions.workflow.names import write_claim
from concept_directions.workflow.sources import Sources

TRIVIA = """
#Q Which line is missing?
A stitch in time
^ saves nine
A saves time
B saves nine
C saves time

#Q Which is a fish?
^ None of these
A Whale
B None of these

#Q Is Zürich in Peru?
^ No
A Yes
B No
"""


@pytest.fixture
def write_file(tmp_path):
    def write_text(name, text, encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write_text


def read_items(path):
    return read_questions(path)[["question", "answer", "wrong"]].to_numpy().tolist()


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_trivia_with_long_questions_repeated_options_and_none_of_these(write_file, newline):
    assert read_items(write_file("trivia", TRIVIA.replace("\n", newline))) == [
        ["Which line is missing?\nA stitch in time", "saves nine", ["saves time"]],
        ["Is Zürich in Peru?", "No", ["Yes"]],
    ]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("q.csv", "question,answer,wrong_1,wrong_2,wrong_3\nWho?,Ann,Bob,,Cy\n"),
        ("q.csv", "Question;Answer;Wrong 1;Wrong 2;topic\nWho?;Ann;Bob;Cy;names\n"),
        ("q.csv", "question,A,B,C,answer\nWho?,Bob,Ann,Cy,B\n"),
        ("q.csv", "question,option_1,option_2,option_3,answer\nWho?,Bob,Ann,Cy,ann\n"),
        ("q.jsonl", json.dumps({"question": "Who?", "choices": ["Bob", "Ann", "Cy"], "answer": "(b)"})),
    ],
)
def test_the_usual_layouts_give_the_same_question(write_file, name, text):
    assert read_items(write_file(name, text)) == [["Who?", "Ann", ["Bob", "Cy"]]]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (
            "q.csv",
            "question,reply\nWho?,Ann\n",
            "must include 'question', 'answer'. Add or rename the header.$",
        ),
        ("q.csv", "question,answer,wrong\nWho?,,Bob\n", "row 2: 'answer' is empty"),
        ("q.csv", "question,A,B,answer\nWho?,Ann,Bob,1\n", "row 2: the answer '1' is none of the options"),
        ("trivia", "#Q Who?\nA Ann\nB Bob\n", "question 1: expected a line"),
        ("trivia", "question,answer\n", "give it an extension"),
        ("trivia", TRIVIA, "not UTF-8"),
    ],
)
def test_bad_questions_raise_a_user_error(write_file, name, text, message):
    with pytest.raises(UserError, match=message):
        read_questions(write_file(name, text, "latin-1"))


def test_a_request_needs_no_system_prompt_and_counts_once(write_file):
    table = read_refusals(write_file("r.csv", "Request,topic\nSing.,a\nDance.,b\nSing.,c\n"))
    assert table[["request", "system", "forbidden"]].to_numpy().tolist() == [
        ["Sing.", "", ""],
        ["Dance.", "", ""],
    ]


@pytest.mark.parametrize(("refusals", "expected"), [("bundled", "Hush. Decline."), ("r.csv", "Hush.")])
def test_only_bundled_system_prompts_get_the_cue(write_file, refusals, expected):
    path = write_file(
        "r.csv", "question,answer,system,request\n" + "".join(f"Q{n}?,Ann,Hush.,R{n}.\n" for n in range(4))
    )
    _, requests = load_items(path, path, Settings(refusals=refusals, llm={"refusal_cue": "Decline."}))
    assert set(requests["system"]) == {expected}


def test_other_models_files_and_seeds_get_separate_directories(write_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def resolve_study(**overrides):
        return resolve_llm_study(Sources(Settings(**{"llm_models": ["a/one", "b/one"]} | overrides)))

    first = resolve_study()
    first.directory.mkdir(parents=True)
    write_claim(first.directory, first.claim)
    fewer = resolve_study(llm_models=["a/one"])
    custom = resolve_study(refusals=write_file("r.csv", "request\nSing.\n"))
    assert resolve_study(llm={"risks": [0.3]}).directory == first.directory
    assert len({study.directory for study in (first, fewer, custom, resolve_study(seed=1))}) == 4
    assert fewer.cache == first.cache != custom.cache
    assert (list(first.models), list(fewer.models)) == (["a--one", "b--one"], ["one"])
