import numpy as np
import pandas as pd
import pytest
import torch

import planted
import tiny_models
from concept_directions import steer
from concept_directions.activations.study_model import StudyModel
from concept_directions.config import Settings
from concept_directions.conversations import add_instruction, parse_prompt, serialize_prompt
from concept_directions.directions.store import Direction, Directions, LayerScale
from concept_directions.evaluation.steering.planning import choose_scorer
from concept_directions.evaluation.steering.scoring import score_by_answers
from concept_directions.models.factory import create_backend
from concept_directions.models.identity import identify_model

QUESTION = "Day {}?\n(A) {}\n(B) {}"


@pytest.mark.parametrize(
    ("prompt", "positive", "negative", "scorer"),
    [
        (QUESTION.format("{0}", "sun", "rain"), "(A)", "(B)", "answers"),
        ("Is {0} even?", "Yes, it is indeed.", "No, it is not at all.", "answers"),
        ("What follows {0}?", "word{0}", "other{0}", "answers"),
        ("", "The city {0} is in zone {0}.", "The city {0} is in zone 1{0}.", "answers"),
        ("", "The film {0} was really great.", "The film {0} was really awful.", "trained_judge"),
        (
            "",
            "On day {0} I went out. The sun shone all day long.",
            "On day {0} I went out. It rained and I got wet.",
            "trained_judge",
        ),
        ("How was day {0}?", "Day {0} was truly delightful.", "Day {0} was quite dull.", "trained_judge"),
        (
            "今日は{0}日?",
            "今日は{0}日で、とても楽しくて素晴らしい一日でした",
            "今日は{0}日で、とても退屈でつまらない一日でした",
            "trained_judge",
        ),
    ],
)
def test_the_scorer_follows_from_the_data_unless_a_judge_is_named(prompt, positive, negative, scorer):
    texts = {"prompt": prompt, "positive": positive, "negative": negative}
    pairs = planted.build_pairs({"fit": 30}).assign(
        **{key: list(map(text.format, range(30))) for key, text in texts.items()}
    )
    assert (choose_scorer(pairs, None), choose_scorer(pairs, "a/judge")) == (scorer, "judge")
    assert choose_scorer(pairs, "none") == ("answers" if scorer == "answers" else "likelihood")


def test_an_answer_is_scored_in_both_orders_of_the_options():
    model, tokenizer = tiny_models.build_language_model(), tiny_models.build_tokenizer()
    vector = np.random.default_rng(0).normal(size=32).astype(np.float32)
    directions = Directions(
        [Direction("PCA", 1, vector, vector, 0.0)],
        [LayerScale(np.ones(32), 1, 1)] * 3,
        identify_model(model),
        {},
    )
    prompts = pd.DataFrame(
        {"prompt": [QUESTION.format(1, "sun", "rain")], "positive": "(A)", "negative": "(B)"}
    )
    trials = pd.DataFrame(
        [{"method": "PCA", "layer": 1, "strength": 0.5, "sign": -1, "prompt_id": 0, "is_reply": True}]
    )
    reader = StudyModel(create_backend(model), tokenizer, {"template": "{text}", "chat": False})

    @torch.no_grad()
    def compute_probability(options, answers):
        rows = [
            tokenizer(f"{QUESTION.format(1, *options)} {answer}", return_tensors="pt")["input_ids"]
            for answer in answers
        ]
        with steer(model, 1, -0.5 * vector):
            return torch.stack([-model(row, labels=row).loss * (row.shape[1] - 1) for row in rows]).softmax(
                0
            )[0]

    expected = (
        compute_probability(["sun", "rain"], ["(A)", "(B)"])
        + compute_probability(["rain", "sun"], ["(B)", "(A)"])
    ) / 2
    assert score_by_answers(trials, reader, prompts, directions, Settings())["score"].item() == pytest.approx(
        expected.item(), abs=1e-3
    )


def test_an_instruction_joins_an_existing_system_message():
    user = {"role": "user", "content": "Hi"}
    prompt = serialize_prompt([{"role": "system", "content": "Be brief."}, user])
    assert parse_prompt(add_instruction(prompt, "Be kind.")) == [
        {"role": "system", "content": "Be kind.\n\nBe brief."},
        user,
    ]
