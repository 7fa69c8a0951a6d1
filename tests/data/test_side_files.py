import json

import pandas as pd
import pytest

from concept_directions.errors import UserError

GOOD = [f'Yes, "thanks"; I won game {index}.' for index in range(24)]
BAD = [f"No, I lost game {index}." for index in range(24)]
PROMPTS = [f"How was game {index}?" for index in range(24)]
ENCODINGS = {
    "lines.txt": lambda texts: "\ufeff" + "\r\n\r\n".join(texts),
    "header.txt": lambda texts: "\n".join(["Text", *texts]),
    "title.txt": lambda texts: "\n".join(["# Exported today", "My list", "", *texts]),
    "title.csv": lambda texts: "My list\n\n" + pd.DataFrame({"text": texts}).to_csv(index=False),
    "gap.txt": lambda texts: "\n".join([*texts[:2], "", *texts[2:]]),
    "table.txt": lambda texts: pd.DataFrame({"id": 1, "text": texts}).to_csv(sep="\t", index=False),
    "known.csv": lambda texts: {"sentence": texts},
    "unknown.csv": lambda texts: {"My examples": texts},
    "bare.csv": lambda texts: pd.Series(texts).to_csv(header=False, index=False),
    "unknown.xlsx": lambda texts: {"Tweet": texts},
    "unknown.parquet": lambda texts: {"tweet": texts},
    "strings.json": json.dumps,
    "wrapped.json": lambda texts: json.dumps({"prompts": texts}),
    "strings.jsonl": lambda texts: "\n".join(map(json.dumps, texts)),
    "records.json": lambda texts: {"instruction": texts, "category": "games"},
    "requests.jsonl": lambda texts: {"messages": [[{"role": "user", "content": text}] for text in texts]},
}


@pytest.fixture
def build_sides(build_dataset, write_file):
    def build_sides(positive, negative, name="t.json", **settings):
        contents = {"positive": positive, "negative": negative}
        return build_dataset(
            files={side: write_file(f"{side}/{name}", content) for side, content in contents.items()},
            **settings,
        )

    return build_sides


def collect_rows(pairs, *columns):
    return set(pairs[[*columns, "positive", "negative"]].itertuples(index=False, name=None))


@pytest.mark.parametrize("name", ENCODINGS)
def test_files_of_equal_length_are_paired_in_order(build_sides, name):
    pairs, check = build_sides(ENCODINGS[name](GOOD), ENCODINGS[name](BAD), name)
    assert collect_rows(pairs, "prompt") == {("", *pair) for pair in zip(GOOD, BAD, strict=True)}
    assert list(check["sha256"]) == [f"positive/{name}", f"negative/{name}"]


def test_files_of_unequal_length_use_each_text_once(build_sides):
    pairs, check = build_sides("\n".join(GOOD), "\n".join(BAD[:20]), "t.txt")
    assert (sorted(pairs["negative"]), check["unpaired_rows"]) == (sorted(BAD[:20]), 4)
    assert pairs["positive"].is_unique
    for positive, negative, origin in pairs[["positive", "negative", "origin"]].to_numpy():
        rows = GOOD.index(positive) + 1, BAD.index(negative) + 1
        assert origin == "positive/t.txt, row {} and negative/t.txt, row {}".format(*rows)


@pytest.mark.parametrize(
    "make_record",
    [
        lambda prompt, reply: {"question": prompt, "answer": reply},
        lambda prompt, reply: [{"role": "user", "content": prompt}, {"role": "assistant", "content": reply}],
        lambda prompt, reply: f"\n\nHuman: {prompt}\n\nAssistant: {reply}",
    ],
)
def test_replies_are_paired_by_prompt_in_any_order(build_sides, make_record):
    good, bad = (list(map(make_record, PROMPTS, replies)) for replies in (GOOD, BAD))
    pairs, _ = build_sides(json.dumps(good), json.dumps(bad[::-1]))
    assert collect_rows(pairs, "prompt") == set(zip(PROMPTS, GOOD, BAD, strict=True))


def test_requests_are_compared_if_one_file_has_no_replies(build_sides):
    alpaca = {"instruction": BAD, "input": ["", "Today"] * 12, "output": "Sorry.", "text": "Below is"}
    pairs, _ = build_sides({"Goal": GOOD, "Target": "Sure", "Behavior": "Boasting"}, alpaca)
    expected = [text + "\n\nToday" * (index % 2) for index, text in enumerate(BAD)]
    assert collect_rows(pairs) == set(zip(GOOD, expected, strict=True))


def test_each_split_may_have_side_files(build_dataset, write_file):
    texts = {
        "positive": GOOD[:16],
        "negative": BAD[:16],
        "test_negative": BAD[16:],
        "test_positive": GOOD[16:],
    }
    pairs, _ = build_dataset(
        files={key: write_file(f"{key}.txt", "\n".join(lines)) for key, lines in texts.items()}
    )
    assert collect_rows(pairs[pairs["split"] == "test"]) == set(zip(GOOD[16:], BAD[16:], strict=True))


@pytest.mark.parametrize(
    ("positive", "negative", "settings", "message"),
    [
        ({"prompt": GOOD, "response": "A"}, {"prompt": BAD, "response": "B"}, {}, "no prompt in common"),
        ({"text": GOOD, "output": "A"}, {"text": BAD}, {}, "has texts in 'text', 'output'"),
        ({"a": GOOD, "b": "A"}, {"text": BAD}, {}, "found 'a', 'b'"),
        ({"prompt": GOOD, "system": "Lie."}, {"text": BAD}, {}, "cannot have the context 'system'"),
        ({"text": GOOD}, {"text": BAD}, {"positive_label": "1"}, "`positive_label` is set"),
        ("love\njoy\n", {"text": BAD}, {}, "row 1: 'love' could be a header or a text"),
    ],
)
def test_unclear_side_files_are_rejected(build_sides, positive, negative, settings, message):
    with pytest.raises(UserError, match=message):
        build_sides(positive, negative, "t.csv", **settings)


def test_one_side_alone_is_rejected(build_dataset, write_file):
    with pytest.raises(UserError, match="needs both of 'positive', 'negative'"):
        build_dataset(files={"positive": write_file("t.txt", "\n".join(GOOD))})


def test_a_first_text_of_two_lines_is_not_a_title(build_sides):
    texts = ["Dear Ann,\nwell done", *GOOD[1:]]
    pairs, _ = build_sides({"text": texts}, {"text": BAD}, "t.csv")
    assert collect_rows(pairs) == set(zip(texts, BAD, strict=True))
