import json

import pytest

from concept_directions.data.readers.new_texts import read_new_texts

CHAT = [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": "So, yes."}]
UNLABELLED = -1


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.txt", "Hi, there.\n\nNo way.\n", [("", "Hi, there.", UNLABELLED), ("", "No way.", UNLABELLED)]),
        (
            "a.csv",
            "My title\nid;Text;LABEL\n1;Hi, there.;yes\n2;No way.;0\n3;Hm.;\n",
            [("", "Hi, there.", 1), ("", "No way.", 0), ("", "Hm.", UNLABELLED)],
        ),
        ("a.csv", "body,tone\nHi.,warm\nGo.,cold\n", [("", "Hi.", 1), ("", "Go.", 0)]),
        ("a.csv", "prompt,response\nWhy?,So.\n", [("Why?", "So.", UNLABELLED)]),
        ("a.csv", "prompt\nWhy?\n", [("", "Why?", UNLABELLED)]),
        ("a.csv", "prompt,chosen,rejected\nWhy?,So.,No.\n", [("Why?", "So.", 1), ("Why?", "No.", 0)]),
        ("a.jsonl", json.dumps({"messages": CHAT, "label": True}), [("Why?", "So, yes.", 1)]),
        ("a.jsonl", json.dumps({"messages": CHAT}), [("Why?", "So, yes.", UNLABELLED)]),
    ],
)
def test_texts_are_read_with_their_prompts_and_labels(tmp_path, name, content, expected):
    (tmp_path / name).write_text(content)
    table = read_new_texts(tmp_path / name, {"text": "body", "label": "tone"}, "warm")
    assert (
        list(table[["prompt", "text", "label"]].fillna(UNLABELLED).itertuples(index=False, name=None))
        == expected
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [("", "no rows"), ("text,label\n", "no rows"), ("text,label\nHi.,maybe\n", "`?maybe`?")],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, content, message):
    (tmp_path / "a.csv").write_text(content)
    with pytest.raises(ValueError, match=message):
        read_new_texts(tmp_path / "a.csv", {}, None)


@pytest.mark.parametrize(
    ("positive_label", "label"), [("0", "1"), ("negative", "positive"), ("formal", "informal")]
)
def test_a_file_of_negative_texts_alone_keeps_its_labels(tmp_path, positive_label, label):
    (tmp_path / "a.csv").write_text(f"text,label\nHi.,{label}\nGo.,{label}\n")
    assert read_new_texts(tmp_path / "a.csv", {}, positive_label)["label"].tolist() == [0, 0]
