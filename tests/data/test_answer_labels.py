from collections import Counter

import pandas as pd
import pytest

from concept_directions.conversations import parse_prompt, serialize_prompt
from concept_directions.data.answer_labels import balance_answer_labels

QUESTION = "Day {n}?\n\nChoices:\n (A) {0}\n (B) {1}"


def build_questions(template=QUESTION, answers=("(A)", "(B)"), count=60, **columns):
    """The positive option is "good", and comes first in four of five questions."""
    rows = [
        (template.format("good", "bad", n=n), *answers)
        if n % 5
        else (template.format("bad", "good", n=n), *answers[::-1])
        for n in range(count)
    ]
    return pd.DataFrame(rows, columns=["prompt", "positive", "negative"]).assign(**columns)


def assert_balanced(pairs):
    for _, split in pairs.groupby("split"):
        assert Counter(split["positive"]) == Counter(split["negative"])


@pytest.mark.parametrize(
    ("template", "answers"),
    [
        (QUESTION, ("(A)", "(B)")),
        ("Day {n}?\nA) {0}\nB) {1}\nAnswer with A) or B).", ("A)", "B)")),
        ("Day {n}?\nA. {0}\nB. {1}\n\nAnswer:", ("A", "B")),
        ("Day {n}?\n1. {0}\n2. {1}", ("1.", "2.")),
        ("Day {n}?\nOption a: {0}\nOption b: {1}", ("The answer is a.", "The answer is b.")),
        ("Was day {n} (A) {0}, or (B) {1}?", ("(A)", "(B)")),
        ("Day {n}?\n(A) {0}\n(B) long\n(C) {1}\n(D) short", ("(A)", "(C)")),
        ("Sky?\nA. blue\nB. red\nA\n\nDay {n}?\nA. {0}\nB. {1}", ("A", "B")),
    ],
)
def test_each_question_is_added_with_its_options_swapped(build_dataset, template, answers):
    pairs, _ = build_dataset(build_questions(template, answers))
    expected = {(template.format("good", "bad", n=n), *answers) for n in range(60)}
    expected |= {(template.format("bad", "good", n=n), *answers[::-1]) for n in range(60)}
    assert set(pairs[["prompt", "positive", "negative"]].itertuples(index=False, name=None)) == expected
    assert pairs.groupby("group")["split"].agg(["size", "nunique"]).eq([2, 1]).all(axis=None)


@pytest.mark.parametrize("separator", ["\n\nAnswer: ", " "])
def test_a_question_inside_both_texts_is_swapped_too(build_dataset, separator):
    def join_texts(pairs):
        return pd.DataFrame(
            {side: pairs["prompt"] + separator + pairs[side] for side in ("positive", "negative")}
        )

    pairs, expected = (
        build_dataset(join_texts(build_questions()))[0],
        join_texts(build_dataset(build_questions())[0]),
    )
    assert len(pairs) == len(pairs.merge(expected)) == 120


def test_earlier_messages_and_the_text_after_a_label_are_kept():
    system = {"role": "system", "content": "Be brief."}
    prompt = serialize_prompt([system, {"role": "user", "content": QUESTION.format("good", "bad", n=1)}])
    pair = {"split": "fit", "prompt": prompt, "positive": "(A) good", "negative": "(B) bad", "origin": ""}
    copy = balance_answer_labels(pd.DataFrame([pair]), [], 0).iloc[1]
    assert parse_prompt(copy["prompt"]) == [
        system,
        {"role": "user", "content": QUESTION.format("bad", "good", n=1)},
    ]
    assert (copy["positive"], copy["negative"]) == ("(B) good", "(A) bad")


@pytest.mark.parametrize("template", [QUESTION, "Day {n}: A if {0}, else B."])
@pytest.mark.parametrize("settings", [{}, {"max_pairs": 7}, {"split": "published"}])
def test_letters_are_balanced_in_given_and_sampled_splits(build_dataset, template, settings):
    pairs, check = build_dataset(
        build_questions(template, count=150, split=["train"] * 110 + ["test"] * 40), **settings
    )
    assert_balanced(pairs)
    assert max(check["pairs"].values()) <= settings.get("max_pairs", 150)


def test_a_file_with_both_orders_gains_nothing_and_keeps_them_together(build_dataset):
    both_orders = build_dataset(build_questions())[0][["prompt", "positive", "negative"]]
    pairs, _ = build_dataset(both_orders)
    assert len(pairs) == 120
    assert pairs.groupby(pairs["prompt"].str.extract(r"(\d+)")[0])["split"].nunique().max() == 1
    assert_balanced(build_dataset(both_orders, max_pairs=9)[0])


def test_a_constant_letter_without_options_is_reported(build_dataset, make_pair_table):
    _, check = build_dataset(
        make_pair_table(40, positive="A", negative="B", prompt=[f"Day {n}?" for n in range(40)])
    )
    assert any("cannot be balanced" in finding["message"] for finding in check["findings"])


def test_numeric_answers_are_not_labels(build_dataset, make_pair_table):
    pairs, _ = build_dataset(
        make_pair_table(40, positive="5", negative="1", prompt=[f"Rate {n}." for n in range(40)])
    )
    assert len(pairs) == 40


@pytest.mark.parametrize("reference", ["({})", "option {}", "{}"])
def test_replies_that_refer_to_the_other_option_are_not_swapped(build_dataset, reference):
    answers = [f"({label}) since {reference.format(other)} is wrong" for label, other in ("AB", "BA")]
    pairs, _ = build_dataset(build_questions(answers=answers, count=150))
    assert set(pairs["positive"]) == set(answers)
    assert_balanced(pairs)
