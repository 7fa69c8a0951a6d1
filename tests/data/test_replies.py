import pandas as pd
import pytest
import torch

import tiny_models
from concept_directions import run_study
from concept_directions.activations.replies import drop_equal_replies
from concept_directions.data.readers.open_questions import read_open_questions
from workflow_runs import ROOT

INSTRUCTIONS = ["Be glad.", "It rained all day, so be sad."]


def test_replies_are_generated_under_each_instruction_and_read_without_it():
    model, tokenizer = tiny_models.build_language_model(), tiny_models.build_tokenizer()
    options = {"instructions": INSTRUCTIONS, "reply_tokens": 6, "methods": ["ClassMeans"], "max_pairs": 12}
    pairs = run_study(model, tokenizer, "persona", "classification", **options).pairs
    assert set(pairs["prompt"]) <= set(pd.read_csv(ROOT / "resources/open_questions.csv")["question"])
    for side, instruction in zip(("positive", "negative"), INSTRUCTIONS, strict=True):
        messages = [
            {"role": "system", "content": instruction},
            {"role": "user", "content": pairs["prompt"][0]},
        ]
        inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        with torch.no_grad():
            tokens = model.generate(**inputs, max_new_tokens=6, do_sample=False)[
                0, inputs["input_ids"].shape[1] :
            ]
        assert pairs[side][0] == tokenizer.decode(tokens, skip_special_tokens=True).strip()


def test_pairs_that_do_not_differ_are_dropped():
    rows = [
        ("Yes!", "yes"),
        ("", "No"),
        ("I think that it is a fine idea.", "I think that it is a fine idea, but"),
        ("Yes", "No"),
    ]
    assert drop_equal_replies(pd.DataFrame(rows, columns=["positive", "negative"])).index.tolist() == [3]


def test_a_model_that_ignores_the_instructions_is_refused():
    model = tiny_models.build_language_model()
    for block in model.model.layers:
        block.self_attn.o_proj.weight.data.zero_()
    with pytest.raises(ValueError, match="replies to 0 of 25 questions differ"):
        run_study(
            model,
            tiny_models.build_tokenizer(),
            "persona",
            instructions=INSTRUCTIONS,
            reply_tokens=3,
            max_pairs=5,
        )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "Why, then?\n\nHow so?\nWhy, then?\n"),
        ("a.csv", 'id;Question\n1;"Why, then?"\n2;How so?\n'),
        ("a.jsonl", '{"prompt": "Why, then?"}\n{"prompt": "How so?"}\n'),
    ],
)
def test_questions_are_read_from_any_format(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    assert read_open_questions(tmp_path / name)["question"].tolist() == ["Why, then?", "How so?"]
