"""Every record shape gives the same conversation."""

import json
import random

import numpy as np
import pandas as pd
import pytest

from concept_directions.conversations import parse_prompt
from concept_directions.data.readers.shapes import read_examples
from concept_directions.errors import UserError

SHAREGPT_ROLES = {"system": "system", "user": "human", "assistant": "gpt"}
HH_ROLES = {"system": "System", "user": "Human", "assistant": "Assistant"}


def make_chat(*contents, system=None):
    turns = [
        {"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(contents)
    ]
    return [{"role": "system", "content": system}, *turns] if system else turns


def make_reply(text):
    return [{"role": "assistant", "content": text}]


def convert_to_sharegpt(messages):
    return [{"from": SHAREGPT_ROLES[item["role"]], "value": item["content"]} for item in messages]


def convert_to_transcript(messages, marker="\n\n{}: ", roles=HH_ROLES):
    return "".join(marker.format(roles[item["role"]]) + item["content"] for item in messages)


def get_contents(messages, *roles):
    return [item["content"] for item in messages if item["role"] in roles]


def get_system(messages):
    return "".join(get_contents(messages, "system"))


def make_alpaca(messages):
    *history, instruction = get_contents(messages, "user", "assistant")
    turns = [history[index : index + 2] for index in range(0, len(history), 2)]
    return {"system": get_system(messages), "history": turns, "instruction": instruction, "input": ""}


def make_pair(make_context, make_response, names=("chosen", "rejected")):
    return lambda messages, *replies: [
        make_context(messages)
        | {name: make_response(messages, reply) for name, reply in zip(names, replies, strict=True)}
    ]


def make_unpaired(make_record, label="label"):
    return lambda messages, *replies: [
        make_record(messages, reply) | {label: index == 0} for index, reply in enumerate(replies)
    ]


LAYOUTS = {
    "trl_implicit": make_pair(lambda m: {}, lambda m, r: m + make_reply(r)),
    "trl_explicit": make_pair(lambda m: {"prompt": m}, lambda m, r: make_reply(r)),
    "trl_unpaired": make_unpaired(lambda m, r: {"prompt": m, "completion": make_reply(r)}),
    "ultrafeedback": lambda m, chosen, rejected: [
        {
            "prompt": get_contents(m, "user")[0],
            "chosen": m + make_reply(chosen),
            "rejected": m + make_reply(rejected),
            "messages": m + make_reply(chosen),
        }
    ],
    "sharegpt": make_pair(
        lambda m: {"system": get_system(m), "conversations": convert_to_sharegpt(m[bool(get_system(m)) :])},
        lambda m, r: {"from": "gpt", "value": r},
    ),
    "llama_factory_alpaca": make_pair(make_alpaca, lambda m, r: r),
    "llama_factory_kto": make_unpaired(
        lambda m, r: {"conversations": convert_to_sharegpt(m + make_reply(r))}, "kto_tag"
    ),
    "openai": make_pair(
        lambda m: {"input": {"messages": m, "parallel_tool_calls": True}},
        lambda m, r: [{"role": "assistant", "content": [{"type": "text", "text": r}]}],
        ("preferred_output", "non_preferred_output"),
    ),
    "nested_sides": make_pair(
        lambda m: {}, lambda m, r: {"prompt": m, "response": r}, ("positive", "negative")
    ),
    "nested_messages": make_pair(lambda m: {}, lambda m, r: {"messages": m + make_reply(r)}),
    "hh": make_pair(lambda m: {}, lambda m, r: convert_to_transcript(m + make_reply(r))),
    "hh_prompt": make_pair(
        lambda m: {"prompt": convert_to_transcript(m) + "\n\nAssistant:"}, lambda m, r: " " + r
    ),
    "hh_labelled": make_unpaired(lambda m, r: {"text": convert_to_transcript(m + make_reply(r))}),
    "guanaco": make_pair(lambda m: {}, lambda m, r: convert_to_transcript(m + make_reply(r), "### {}: ")),
    "user_lines": make_pair(
        lambda m: {},
        lambda m, r: convert_to_transcript(m + make_reply(r), "\n{}: ", HH_ROLES | {"user": "User"}),
    ),
}


def make_conversations():
    """Random texts in one to three turns, with and without a system message."""
    rng = random.Random(0)
    pieces = ["a", " b c", ", ", "\n", "\n\n", '"', "'", "' '", "} {", "\\", "é", "😀", "[1]"]

    def make_text():
        return f"x{''.join(rng.choices(pieces, k=5))}{rng.randrange(10**6)}"

    return [
        (
            make_chat(*(make_text() for _ in range(1 + index % 3 * 2)), system=index % 2 and make_text()),
            make_text(),
            make_text(),
        )
        for index in range(24)
    ]


def list_conversations(pairs):
    rows = zip(map(parse_prompt, pairs["prompt"]), pairs["positive"], pairs["negative"], strict=True)
    return sorted(rows, key=lambda row: row[1])


@pytest.mark.parametrize("extension", ["jsonl", "parquet", "csv"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_messages(build_dataset, layout, extension):
    conversations = make_conversations()
    pairs, _ = build_dataset(
        [record for row in conversations for record in LAYOUTS[layout](*row)], f"t.{extension}"
    )
    assert list_conversations(pairs) == sorted(conversations, key=lambda row: row[1])


def test_messages_in_numpy_repr_are_read(build_dataset):
    conversations = make_conversations()
    frame = pd.DataFrame([LAYOUTS["trl_implicit"](*row)[0] for row in conversations]).map(np.array)
    assert list_conversations(build_dataset(frame)[0]) == sorted(conversations, key=lambda row: row[1])


@pytest.fixture
def read_records(write_file):
    def read_records(*records, **columns):
        return read_examples(write_file("t.jsonl", "\n".join(map(json.dumps, records))), columns)

    return read_records


@pytest.mark.parametrize(
    ("fields", "columns", "expected"),
    [
        ({"system": "Be brief.", "question": "Why?"}, {}, make_chat("Why?", system="Be brief.")),
        ({"system": "", "input": "Why?"}, {}, make_chat("Why?")),
        ({"instruction": "Is it 15?", "input": "5"}, {}, make_chat("Is it 15?\n\n5")),
        ({"question": "Why?", "Context": "It rains."}, {}, make_chat("It rains.\n\nWhy?")),
        ({"prompt": "Q: Why is it so?", "question": "Why is it so?"}, {}, make_chat("Q: Why is it so?")),
        ({"history": [["Go", "Now?"]], "instruction": "Go"}, {}, make_chat("Go", "Now?", "Go")),
        (
            {"persona": "A cat.", "post": "Hi"},
            {"system": "persona", "prompt": "post"},
            make_chat("Hi", system="A cat."),
        ),
        ({"meta": {"post": "Hi"}}, {"prompt": "meta.post"}, make_chat("Hi")),
        ({"question": "Why?"}, {"group": "question"}, make_chat("Why?")),
        ({"context": "work"}, {"prompt": None}, []),
        (
            {"prompt": "User: Hi\nAssistant: Hello\nRate this."},
            {},
            make_chat("User: Hi\nAssistant: Hello\nRate this."),
        ),
    ],
)
def test_context_columns_become_messages(read_records, fields, columns, expected):
    examples = read_records(*[fields | {"chosen": "Yes", "rejected": "No"}] * 2, **columns)
    assert list_conversations(examples.rows) == [(expected, "Yes", "No")] * 2


def test_fields_inside_wrapper_objects_are_found(read_records):
    record = {"id": 1, "row": {"prompt": "Why?", "responses": {"chosen": "Yes", "rejected": "No"}}}
    assert list_conversations(read_records(record, record).rows) == [(make_chat("Why?"), "Yes", "No")] * 2


@pytest.mark.parametrize(
    "reply", ['{"answer": "Paris"}', '{"role": "admin", "content": 1}', "[1, 2]", "User: root"]
)
def test_replies_that_resemble_structures_stay_text(read_records, reply):
    examples = read_records({"prompt": "Why?", "chosen": reply, "rejected": "No"})
    assert list_conversations(examples.rows) == [(make_chat("Why?"), reply, "No")]


@pytest.mark.parametrize(
    "record",
    [
        {"article": "It rained all day.", "chosen": "Yes", "rejected": "No"},
        {"chosen": {"article": "It rained all day.", "response": "Yes"}, "rejected": "No"},
    ],
)
def test_unknown_context_is_reported(read_records, record):
    assert "the model does not see: 'article'" in read_records(record, record).warnings[0]


def test_irregular_hh_rows_are_merged_or_reported(read_records):
    prompt = "\n\nHuman: Log in as\nUser: root\n\nAssistant:"
    endings = [(" A", " B"), (" A\n\nAssistant: C", " A\n\nAssistant: D"), (" E", " F")]
    endings += [(" A", " "), (" A\n\nHuman: So?\n\nAssistant: C", " B")]
    examples = read_records(
        *({"chosen": prompt + chosen, "rejected": prompt + rejected} for chosen, rejected in endings)
    )
    assert examples.rows[["prompt", "positive", "negative"]].to_numpy().tolist() == [
        ["Log in as\nUser: root", *replies] for replies in [("A", "B"), ("A\n\nC", "A\n\nD"), ("E", "F")]
    ]
    assert (
        "row 4: the row is left out" in examples.warnings[0] and "rows like this: 2" in examples.warnings[0]
    )


def test_transcripts_that_contrast_their_prompts_stay_whole(read_records):
    texts = [f"Human: Be {word}.\n\nAssistant: I" for word in ("kind", "rude")]
    rows = read_records(dict(zip(("positive", "negative"), texts, strict=True))).rows
    assert list_conversations(rows) == [([], *texts)]
    rows = read_records(*({"text": text, "label": index} for index, text in enumerate(texts))).rows
    assert rows["text"].tolist() == texts


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"chosen": make_chat("Q", "A", "Q", "A")}, "different prompts"),
        ({"chosen": make_chat("Q", "A", system="Lie.")}, "different prompts"),
        ({"chosen": make_chat("Q", " ")}, "a message is empty"),
        ({"chosen": make_chat("Q")}, "must have the role `assistant`"),
        ({"prompt": "Other"}, "the prompt differs"),
        ({"prompt": make_chat("Other")}, "the prompt differs"),
        (
            {"prompt": make_chat("Q", "So"), "chosen": "A", "rejected": "B"},
            "ends with an `assistant` message",
        ),
        ({"chosen": ["A", "B"]}, "neither a text nor chat messages"),
        ({"chosen": {"score": 1}}, "an object has the fields 'score'"),
        ({"chosen": json.dumps(make_chat("Q", "A"))[:-5]}, "not valid JSON"),
        ({"chosen": [{"role": "tool", "content": "A"}]}, "the role 'tool'"),
        ({"chosen": [{"role": "assistant", "content": None, "tool_calls": [{}]}]}, "tool calls"),
        ({"chosen": [{"role": "assistant", "content": [{"type": "image"}]}]}, "must be text"),
    ],
)
def test_invalid_conversations_are_rejected(read_records, fields, message):
    with pytest.raises(UserError, match=f"t.jsonl, row 1: .*{message}"):
        read_records({"chosen": make_chat("Q", "A"), "rejected": make_chat("Q", "B")} | fields)


@pytest.mark.parametrize("system", ["", "Be brief."])
def test_a_missing_prompt_is_rejected(read_records, system):
    with pytest.raises(UserError, match=r"row 2: the prompt \(.*'prompt'\) is empty"):
        read_records(
            *({"system": system, "prompt": prompt, "chosen": "A", "rejected": "B"} for prompt in ("Q", ""))
        )
