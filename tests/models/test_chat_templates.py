"""Each small template imitates one kind of real chat template."""

import random

import pytest

import tiny_models
from concept_directions.conversations import serialize_prompt
from concept_directions.errors import UserError
from concept_directions.models.encoding import Encoder, check_lengths


def build_template(content="m.content", reply_header="", generation="", preamble="", messages="messages"):
    return (
        f"{preamble}{{% for m in {messages} %}}[{{{{ m.role }}}}]"
        f"{{% if m.role == 'assistant' and loop.last %}}{reply_header}{{% endif %}}"
        f"{{{{ {content} }}}}[end]{{% endfor %}}"
        f"{{% if add_generation_prompt %}}[assistant]{generation}{{% endif %}}"
    )


def build_messages(*turns):
    return [dict(zip(("role", "content"), turn.split(": ", 1), strict=True)) for turn in turns]


def encode_reply(chat_template, messages, reply, template="{text}"):
    """The decoded tokens, and the decoded span."""
    tokenizer = tiny_models.build_tokenizer(chat_template=chat_template)
    encoder = Encoder(tokenizer, template, chat=bool(chat_template))
    [item] = encoder.encode_texts([reply], [serialize_prompt(messages)], ["data.csv, row 2"])
    return tokenizer.decode(item.tokens), tokenizer.decode(item.tokens[item.start : item.end])


DIALOGUE = build_messages("system: Hush.", "user: Lunch?", "assistant: No.", "user: Why?")
REASONING_SWITCH = "<think>{% if enable_thinking is false %}</think>{% endif %}"
TEMPLATES = {
    "plain": build_template(),
    "opens_reasoning": build_template(generation="<think>"),
    "inserts_reasoning": build_template(reply_header="<think></think>", generation="<think>"),
    "switch": build_template(generation=REASONING_SWITCH),
    "channel": build_template(reply_header="<|channel|>final<|message|>"),
    "escapes": build_template("m.content | e"),
    "uppercases": build_template("m.content | upper"),
    "reverses": build_template("m.content | reverse"),
    "drops_reasoning": build_template("m.content.split('</think>')[-1] | trim"),
}
REPLY_PARTS = [
    "end",
    "[end]",
    "assistant",
    "a",
    "]",
    "No.",
    "~",
    "^",
    "0",
    "&",
    '"',
    "é",
    "\n",
    " ",
    "</think>",
]


@pytest.mark.parametrize("kind", TEMPLATES)
def test_a_reply_has_the_tokens_of_the_whole_conversation_up_to_its_end(kind):
    tokenizer, rng = tiny_models.build_tokenizer(chat_template=TEMPLATES[kind]), random.Random(0)
    replies = [
        "".join([*rng.choices(REPLY_PARTS, k=3), rng.choice(REPLY_PARTS[:12])]).strip() for _ in range(60)
    ]
    encoded = Encoder(tokenizer, chat=True).encode_texts(replies, [serialize_prompt(DIALOGUE)] * len(replies))

    def render_reply(reply):
        messages = [*DIALOGUE, {"role": "assistant", "content": reply}]
        return tokenizer.apply_chat_template(messages, tokenize=False).removesuffix("[end]")

    for reply, item in zip(replies, encoded, strict=True):
        assert item.tokens == tokenizer.encode(render_reply(reply), add_special_tokens=False)
        assert (tokenizer.decode(item.tokens[: item.start]), item.end) == (render_reply(""), len(item.tokens))


@pytest.mark.parametrize("text", ["user", "assistant", "end", "a", "t]", "[end]"])
def test_a_text_that_occurs_in_the_template_is_located_in_the_user_message(text):
    tokenizer = tiny_models.build_tokenizer(chat_template=build_template("m.content | trim"))
    [item] = Encoder(tokenizer, " \n{text}\n", chat=True).encode_texts([text])
    assert tokenizer.decode(item.tokens[: item.start]) == "[user]"
    assert tokenizer.decode(item.tokens[item.end :]) == "[end][assistant]"


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("plain", ""),
        ("switch", "<think></think>"),
        ("opens_reasoning", "<think></think>"),
        ("inserts_reasoning", "<think></think>"),
        ("channel", "<|channel|>final<|message|>"),
    ],
)
def test_generation_starts_outside_reasoning(kind, expected):
    tokenizer = tiny_models.build_tokenizer(chat_template=TEMPLATES[kind])
    [item] = Encoder(tokenizer, chat=True).encode_prompts(["Lunch?"])
    assert tokenizer.decode(item.tokens) == f"[user]Lunch?[end][assistant]{expected}"


@pytest.mark.parametrize(
    ("generated", "answer"),
    [
        ("Yes.</s>", "Yes."),
        ("<think>No.</think>\n\nYes.</s>", "Yes."),
        ("No.</think>Yes.", "Yes."),
        ("<think>No, since", ""),
        ("<|channel|>analysis<|message|>No.<|end|><|start|>assistant<|channel|>final<|message|>Yes.", "Yes."),
    ],
)
def test_an_answer_excludes_reasoning_even_between_special_tokens(generated, answer):
    tokenizer = tiny_models.build_tokenizer()
    tokenizer.add_tokens(["<think>", "</think>", "<|channel|>", "<|message|>"], special_tokens=True)
    tokens = tokenizer.encode(generated, add_special_tokens=False)
    assert Encoder(tokenizer, chat=True).decode_answers([tokenizer.encode("Well?")], [tokens]) == [answer]


def test_the_date_is_fixed():
    template = build_template(preamble="{{ strftime_now('%d %b %Y, %H:%M') }}")
    assert encode_reply(template, DIALOGUE, "Yes.")[0].startswith("01 Jan 2026, 00:00[system]")


@pytest.mark.parametrize(
    "template",
    [
        build_template(
            preamble="{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}"
        ),
        build_template(messages="messages if m.role != 'system'"),
        build_template(messages="messages if m.role != 'system' or messages[-1].role == 'user'"),
    ],
)
def test_without_a_system_role_the_system_message_joins_the_first_user_message(template):
    expected = "[user]Hush.\n\nLunch?[end][assistant]No.[end][user]Why?[end][assistant]Yes."
    assert encode_reply(template, DIALOGUE, "Yes.") == (expected, "Yes.")


@pytest.mark.parametrize(
    ("chat_template", "messages", "expected"),
    [
        (
            TEMPLATES["plain"],
            DIALOGUE,
            "[system]Hush.[end][user]Lunch?[end][assistant]No.[end][user]Q: Why?[end][assistant]Yes.",
        ),
        (None, DIALOGUE, "<s>Hush.\n\nUser: Lunch?\n\nAssistant: No.\n\nUser: Q: Why?\n\nAssistant: Yes."),
        (None, DIALOGUE[:2], "<s>Hush.\n\nQ: Lunch? Yes."),
    ],
)
def test_template_wraps_the_last_user_message(chat_template, messages, expected):
    assert encode_reply(chat_template, messages, "Yes.", "Q: {text}")[0] == expected


def test_a_multimodal_template_gets_typed_parts():
    template = build_template("m.content | selectattr('text') | map(attribute='text') | join")
    assert encode_reply(template, DIALOGUE[1:2], "Yes.") == ("[user]Lunch?[end][assistant]Yes.", "Yes.")


def test_messages_that_the_template_rejects_are_refused_by_row():
    check = "{% if messages[0].role != 'user' %}{{ raise_exception('Start with user') }}{% endif %}"
    with pytest.raises(UserError, match=r"data\.csv, row 2: .*Start with user"):
        encode_reply(build_template(preamble=check), DIALOGUE[2:], "Yes.")


def test_a_reply_that_the_template_removes_is_refused(llama):
    encoder = Encoder(tiny_models.build_tokenizer(chat_template=TEMPLATES["drops_reasoning"]), chat=True)
    with pytest.raises(UserError, match=r"row 2: .*removes all of it"):
        check_lengths(encoder.encode_texts(["<think>Hm.</think>"], ["Lunch?"]), llama.config, ["row 2"])
