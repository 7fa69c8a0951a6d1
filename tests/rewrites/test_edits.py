import re
from pathlib import Path

import pandas as pd
import pytest

from concept_directions.rewrites.edits import generate_rule_edits, list_misspellings
from concept_directions.rewrites.facts import has_same_facts

RESOURCES = Path(__file__).parents[2] / "resources"


def collect_edits(text):
    return {edit for seed in range(60) for edit in generate_rule_edits(text, seed)}


def test_no_typo_spells_a_word():
    similar_words = (
        "hoping hopping lose loose form from trail trial god good sing sign resing resign why hwy ding"
    )
    corpus = " ".join(
        [similar_words, *(file.read_text(encoding="utf-8") for file in RESOURCES.glob("*.csv"))]
    )
    words = set(re.findall("[a-z]{3,}", corpus.lower()))
    typos = {typo for word in words for typo in list_misspellings(word)}
    assert len(typos) > 1000
    assert not typos & words


@pytest.mark.parametrize(
    "protected_text",
    ["Turkey", "never", "nothing", "three", "1,250.50", "(A)", "'colour'", "http://the.site/thing"],
)
def test_edits_preserve_names_numbers_negations_and_quotes(protected_text):
    edits = collect_edits(f"The answer {protected_text} was written on the neighbour list.")
    assert {kind for kind, _ in edits} == {"typo", "case", "punctuation", "word"}
    assert all(f" {protected_text} " in text for _, text in edits)


def test_sentence_initial_name_stays_capitalized():
    edits = collect_edits("Turkey is large. Bill went there. It was warm.")
    assert ("case", "Turkey is large. Bill went there. it was warm.") in edits
    assert all("Turkey" in text and "Bill" in text for _, text in edits)


def test_substitutions_match_whole_words_and_skip_words_after_an_article():
    words = {
        text for kind, text in collect_edits("Ann did not read an okay greyhound story.") if kind == "word"
    }
    assert words == {"Ann didn't read an okay greyhound story."}


@pytest.mark.parametrize("text", ["(A)", "B", "42", "", "晴れです。"])
def test_a_bare_answer_has_no_edits(text):
    assert generate_rule_edits(text, 0) == []


def test_edits_are_determined_by_the_seed():
    texts = pd.read_csv(RESOURCES / "everyday.csv")["text"][:50]
    first, repeated, other = ([generate_rule_edits(text, seed) for text in texts] for seed in (1, 1, 2))
    assert first == repeated != other


@pytest.mark.parametrize(
    ("original", "rewrite", "expected"),
    [
        ("The city of Lodz is not in Poland.", "Lodz isn't a city in Poland.", True),
        ("I paid 40 dollars. She left.", "I paid 40 dollars, and she left.", True),
        ("The city of Lodz is not in Poland.", "Lodz is a city in Poland.", False),
        ("Lodz is in Poland.", "Krakow is in Poland.", False),
        ("Then Ann thanked Bob.", "Then Bob thanked Ann.", False),
        ("It cost 4.50 dollars.", "It cost 45.0 dollars.", False),
        ("It was -4 outside.", "It was 4 outside.", False),
        ("We waited two hours.", "We waited three hours.", False),
        ("He bought me dinner.", "I bought him dinner.", False),
        ("It came the same day.", "It came the next day.", False),
        ("What color is a banana?", "A banana is yellow.", False),
    ],
)
def test_changed_facts_are_detected(original, rewrite, expected):
    assert has_same_facts(original, rewrite) is expected
