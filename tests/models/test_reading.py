import numpy as np
import pandas as pd
import pytest
import torch

import tiny_models
from concept_directions import read_activations

MESSAGES = [{"role": "system", "content": "Hush."}, {"role": "user", "content": "Lunch?"}]


def assert_reads_last_token(activations, model, tokenizer, rendered):
    expected = tiny_models.compute_plain_activations(
        model, tokenizer.encode(rendered, add_special_tokens=False)
    )
    torch.testing.assert_close(activations[:, 0], expected[:, -1], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "rendered"),
    [
        ({}, "<s>We ate."),
        ({"template": " {text} "}, "<s> We ate. "),
        ({"prompts": [" Lunch?\n"]}, "<s>Lunch? We ate."),
        ({"prompts": [MESSAGES]}, "<s>[system] Hush.</s>[user] Lunch?</s>[assistant] We ate."),
        ({"prompts": [MESSAGES], "chat_template": False}, "<s>Hush.\n\nLunch? We ate."),
        (
            {"prompts": ['[{"role": "x"'], "chat_template": True},
            '<s>[user] [{"role": "x"</s>[assistant] We ate.',
        ),
    ],
)
def test_texts_are_stripped_and_prompts_are_strings_or_messages(llama, options, rendered):
    template = "<s>{% for m in messages %}[{{ m.role }}] {{ m.content }}</s>{% endfor %}"
    tokenizer = tiny_models.build_tokenizer(chat_template=template)
    activations = read_activations(llama, tokenizer, ["\ufeff We ate.\xa0\n"], **options)
    assert_reads_last_token(activations, llama, tokenizer, rendered)


def test_arrays_and_series_are_accepted(llama, tokenizer):
    texts, prompts = pd.Series(["We ate."], index=[5]), np.array(["Lunch?"])
    activations = read_activations(llama, tokenizer, texts, prompts=prompts, position=np.int64(0))
    assert_reads_last_token(activations, llama, tokenizer, "<s>Lunch? We ate.")


@pytest.mark.parametrize(("text", "start"), [("I went to the park", 1), ("x", 0)])
def test_a_mean_excludes_the_first_position_unless_it_is_the_only_one(llama, text, start):
    tokenizer = tiny_models.build_tokenizer("$A")
    expected = tiny_models.compute_plain_activations(llama, tokenizer.encode(text))[:, start:].mean(1)
    actual = read_activations(llama, tokenizer, [text], position="mean")[:, 0]
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("texts", value) for value in (None, "We", 3, {"a"}, {"a": "b"}, pd.DataFrame({"text": ["a"]}))],
        *[("texts", ["a", value]) for value in (None, np.nan, b"a", ["a"], " ", "\ud800")],
        *[("template", value) for value in ("Rate:", "{Text}", "", None)],
        *[("prompts", value) for value in ("ab", [], ["a"], ["a", None], MESSAGES, [["a"], ["b"]])],
        *[("prompts", ["a", [value]]) for value in ({"role": "user"}, {"role": "me", "content": "a"})],
        *[("position", value) for value in ("first", 1, -1.0, None, False, -99)],
        *[("chat_template", value) for value in ("false", "{{ messages }}")],
        *[("model", value) for value in (None, "gpt2", torch.nn.Identity())],
        *[("tokenizer", value) for value in (None, "gpt2")],
    ],
)
def test_a_wrong_argument_is_named(llama, tokenizer, name, value):
    arguments = {"model": llama, "tokenizer": tokenizer, "texts": ["We ate.", "x"], name: value}
    with pytest.raises(ValueError, match=name):
        read_activations(**arguments)


def test_the_tokenizer_of_another_model_is_refused(llama, tokenizer):
    tokenizer.add_tokens([f"word{number}" for number in range(99)])
    with pytest.raises(ValueError, match="`tokenizer` does not belong to `model`"):
        read_activations(llama, tokenizer, ["word98"])
