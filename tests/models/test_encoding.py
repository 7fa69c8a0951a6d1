import pytest

import tiny_models
from concept_directions.errors import UserError
from concept_directions.models.encoding import Encoder, check_lengths


def decode_input_and_span(tokenizer, item):
    return tokenizer.decode(item.tokens), tokenizer.decode(item.tokens[item.start : item.end])


@pytest.mark.parametrize(
    ("template", "chat", "prompt", "expected_input", "text"),
    [
        ("{text}", False, "", "<s>We ate.", "We ate."),
        ('Say "\n{text}\n" {x} is ', False, "", '<s>Say "\nWe ate.\n" {x} is ', "We ate."),
        ("Q:\n{text}\nA:\n", False, "Lunch?", "<s>Q:\nLunch?\nA:\nWe ate.", "We ate."),
        ("{text}", False, "Lunch?", "<s>Lunch? We ate.", " We ate."),
        ("Q:\n{text}", True, "", "<s>[user] Q:\nWe ate.</s>[assistant]\n", "We ate."),
        ("{text}", True, "Lunch?", "<s>[user] Lunch?</s>[assistant] We ate.", "We ate."),
    ],
)
def test_exact_tokens_with_one_start_token(tokenizer, template, chat, prompt, expected_input, text):
    [item] = Encoder(tokenizer, template, chat).encode_texts(["We ate."], [prompt])
    assert item.tokens == tokenizer(expected_input, add_special_tokens=False)["input_ids"]
    assert decode_input_and_span(tokenizer, item) == (expected_input, text)


def test_reading_and_generation_agree_on_a_chat_prompt():
    tokenizer = tiny_models.build_tokenizer(chat_template=tiny_models.CHAT.replace("] ", "]\n"))
    encoder = Encoder(tokenizer, chat=True)
    [prompt], [item] = encoder.encode_prompts(["Lunch?"]), encoder.encode_texts(["We ate."], ["Lunch?"])
    expected = tokenizer.apply_chat_template(
        [{"role": "user", "content": "Lunch?"}], add_generation_prompt=True
    )
    assert prompt.tokens == item.tokens[: item.start] == expected["input_ids"]


@pytest.mark.parametrize("text", ["NA", "007", "{x}", "{text}", "{", "%s \\1"])
def test_text_reaches_the_tokenizer_unchanged(tokenizer, text):
    [item] = Encoder(tokenizer, "<\n{text}\n>").encode_texts([text])
    assert decode_input_and_span(tokenizer, item) == (f"<s><\n{text}\n>", text)


def test_an_appended_end_token_is_not_the_last_token():
    tokenizer = tiny_models.build_tokenizer("<s> $A </s>")
    assert tokenizer.decode(Encoder(tokenizer).encode_texts(["We ate."])[0].tokens) == "<s>We ate."


def test_chat_needs_a_chat_template():
    with pytest.raises(UserError, match="has none"):
        Encoder(tiny_models.build_tokenizer(chat_template=None), chat=True)


@pytest.mark.parametrize(
    ("template", "prompt"), [("{text}", ""), ("Q: {text} or {text}? ", ""), ("{text}", "Hi")]
)
def test_tokenizers_without_offsets_give_the_same_result(tokenizer, monkeypatch, template, prompt):
    encoder = Encoder(tokenizer, template, chat=bool(prompt))
    expected = encoder.encode_texts(["We ate."], [prompt])
    monkeypatch.setattr(type(tokenizer), "is_fast", False)
    assert encoder.encode_texts(["We ate."], [prompt]) == expected


def test_generated_tokens_count_towards_the_limit(tokenizer, llama):
    encoded = Encoder(tokenizer).encode_prompts(["We ate."])
    remaining = 512 - len(tokenizer.encode("We ate."))
    check_lengths(encoded, llama.config, ["row 7"], new_tokens=remaining)
    with pytest.raises(UserError, match=r"row 7: .* more are generated, over this model's limit of 512"):
        check_lengths(encoded, llama.config, ["row 7"], new_tokens=remaining + 1)
