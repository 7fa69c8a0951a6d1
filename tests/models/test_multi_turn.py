"""Conversations and context limits in the stages that use the encoder."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

import tiny_models
from concept_directions.activations.plan import plan_reading
from concept_directions.activations.study_model import StudyModel
from concept_directions.activations.variants import build_rewritten_pairs
from concept_directions.config import Settings
from concept_directions.conversations import serialize_prompt
from concept_directions.errors import UserError
from concept_directions.evaluation.steering.prompts import choose_prompts
from concept_directions.evaluation.steering.scoring import score_by_judge
from concept_directions.evaluation.steering.trials import generate_baselines
from concept_directions.models.factory import create_backend
from concept_directions.reporting.examples import group_by_direction
from concept_directions.reporting.provenance import describe_study
from concept_directions.rewrites.user_checks import check_user_rewrites

MESSAGES = [
    {"role": role, "content": content}
    for role, content in [("system", "Hush."), ("user", "Lunch?"), ("assistant", "No."), ("user", "Why?")]
]
DISPLAYED = "System: Hush.\n\nUser: Lunch?\n\nAssistant: No.\n\nUser: Why?"
PLAN = {"template": "{text}", "chat": True, "position": "mean"}
PAIRS = pd.DataFrame(
    {
        "split": ["test"],
        "group": "0",
        "prompt": serialize_prompt(MESSAGES),
        "positive": "We ate.",
        "negative": "x",
        "origin": "data.jsonl, row 4",
    }
)


def build_plan(pairs, tokenizer, config, **settings):
    return plan_reading(pairs, tokenizer, config, Settings(**settings))


@pytest.mark.parametrize(
    ("pairs", "source", "messages", "displayed"),
    [
        (PAIRS, "auto", MESSAGES, DISPLAYED),
        (PAIRS.assign(prompt=""), ['[{"role": '], [{"role": "user", "content": '[{"role": '}], '[{"role": '),
    ],
)
def test_steering_continues_the_messages_and_the_judge_sees_the_answer_alone(
    llama, tokenizer, pairs, source, messages, displayed
):
    model = StudyModel(create_backend(llama), tokenizer, PLAN)
    trials = generate_baselines(
        model,
        choose_prompts(pairs, source, {"test": 1}, 0).assign(
            positive_instruction="", negative_instruction=""
        ),
        Settings(steering={"tokens": 5}),
    )
    prompt = torch.tensor([tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]])
    generated = llama.generate(prompt, max_new_tokens=5, do_sample=False)[0, prompt.shape[1] :]
    answer = tokenizer.decode(generated, skip_special_tokens=True)
    assert trials[["opening", "continuation"]].iloc[0].tolist() == [displayed, answer]

    judged_texts = []
    judge = SimpleNamespace(
        compute_log_odds=lambda texts, *_: judged_texts.extend(texts) or np.zeros(len(texts))
    )
    score_by_judge(trials, judge, Settings(judge_label="positive"))
    assert judged_texts == [answer, answer, "We ate.", "x"]


def test_report_examples_display_the_messages():
    [row] = group_by_direction(PAIRS.assign(method="PCA", layer=1))["PCA", 1]
    assert row["prompt"] == DISPLAYED


def test_the_provenance_records_the_template_date(llama, tokenizer):
    runtime = dict.fromkeys(("dtype", "device", "torch", "transformers"), "")
    provenance = describe_study(
        "data", {"credit": None}, {}, build_plan(PAIRS, tokenizer, llama.config), runtime, {"left_out": {}}
    )
    assert provenance["settings"]["chat_template_date"] == "2026-01-01"


@pytest.mark.parametrize(
    ("preamble", "settings"),
    [("z " * 300, {}), ("", {"template": "{text}" * 90, "chat_template": False})],
)
def test_a_short_text_with_a_long_template_is_refused_by_row(llama, preamble, settings):
    tokenizer = tiny_models.build_tokenizer(chat_template=preamble + tiny_models.CHAT)
    pairs = PAIRS.assign(prompt="" if settings else "Lunch?", positive="zqzqzq")
    with pytest.raises(UserError, match=r"data\.jsonl, row 4: .* limit of 512"):
        build_plan(pairs, tokenizer, llama.config, **settings)


def test_a_long_rewrite_is_skipped_if_generated_and_refused_if_the_users(llama, tokenizer, tmp_path):
    long_text = "z" * 500  # fits the context, but not after the prompt
    rewrites = pd.DataFrame({"pair": 0, "side": "positive", "text": ["We ate.", long_text, "WE ATE."]})
    selected, _ = build_rewritten_pairs(StudyModel(create_backend(llama), tokenizer, PLAN), PAIRS, rewrites)
    assert selected["text"].to_dict() == {0: "We ate.", 1: "WE ATE."}
    (path := tmp_path / "own.csv").write_text(f"text,rewrite\nx,{long_text}\n")
    with pytest.raises(UserError, match=r"own\.csv, row 2, a rewrite of data\.jsonl, row 4: .* limit"):
        check_user_rewrites(PAIRS, tokenizer, llama.config, Settings(rewrites_file=path))
