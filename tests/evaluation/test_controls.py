"""From a file to the verdict, with a stand-in for a model that encodes words, case, punctuation and length."""

import re
import zlib
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

import planted
import tiny_models
from concept_directions import read_activations
from concept_directions.activations.extraction import extract_pairs
from concept_directions.activations.store import load_activations
from concept_directions.activations.study_model import StudyModel
from concept_directions.activations.variants import build_control_pairs
from concept_directions.config import Settings
from concept_directions.data.controls import build_controls, drop_overlapping_pairs
from concept_directions.data.pairs import build_pairs
from concept_directions.directions.fitting import fit_methods
from concept_directions.evaluation.controls import compute_control_table, exclude_overlap_from_removal
from concept_directions.evaluation.fitted_study import FittedStudy
from concept_directions.evaluation.reading_verdict import ERROR_RATE
from concept_directions.evaluation.recommendation import build_recommendations
from concept_directions.evaluation.removal.accuracy import build_removal_table
from concept_directions.models.factory import create_backend

WIDTH = 64
CONCEPT_WORDS = {"good": 1, "sad": -1}
STEERING = (
    pd.DataFrame(
        [
            (method, split, rate)
            for method, rate in (("ClassMeans", 0.9), ("Random", 0.5))
            for split in ("probe", "test")
        ],
        columns=["method", "split", "win_rate"],
    )
    .assign(layer=1, strength=0.1, perplexity_ratio=1.0, repetition_gain=0.0)
    .pipe(planted.complete_steering_table)
)
MARKERS = {
    "period": lambda text: f"{text}.",
    "exclamation": lambda text: f"{text}!",
    "capital": str.capitalize,
    "uppercase": str.upper,
    "title": str.title,
    "quotes": lambda text: f"“{text}”",
    "bullet": lambda text: f"- {text}",
    "spaces": lambda text: text.replace(" ", "  ", 1),
    "comma": lambda text: text.replace(" ", ", ", 1),
    "emoji": lambda text: f"{text} 🙂",
}


@cache
def embed_token(token):
    return np.random.default_rng(zlib.crc32(token.encode())).normal(size=WIDTH)


def embed_text(text, layer):
    """Both layers encode form and length. Layer 1 also encodes the concept, and form more weakly."""
    words = re.findall(r"\w+", text.lower())
    marks = [*re.findall(r"[^\w ]|  ", text), *["capital"] * min(3, sum(map(str.isupper, text)))]
    form = sum(map(embed_token, marks), len(words) * embed_token("length") / 2)
    concept = sum(CONCEPT_WORDS.get(word, 0) for word in words) * embed_token("concept")
    content = sum(embed_token(word) for word in words if word not in CONCEPT_WORDS) / len(words) ** 0.5
    return content + (form if layer == 0 else form / 20 + concept / 4)


def store_activations(directory, pairs):
    layers = [
        [np.float32([embed_text(text, layer) for text in pairs[side]]) for side in ("positive", "negative")]
        for layer in (0, 1)
    ]
    return planted.build_activations(pairs, layers)


def compute_verdict(directory, table):
    directory.mkdir(exist_ok=True)
    pd.DataFrame(table).to_csv(directory / "data.csv", index=False)
    options = {"columns": {}, "positive_label": None, "split": "linked", "max_pairs": None, "seed": 0}
    pairs, _ = build_pairs({"all": directory / "data.csv"}, **options)
    activations, controls = store_activations(directory / "pairs", pairs), build_controls(pairs)
    directions = fit_methods(pairs, activations, None, Settings(methods=["ClassMeans", "LogReg"]))
    study = FittedStudy(pairs, activations, directions)
    variants = (
        store_activations(directory / "variants", controls.variants) if len(controls.variants) else None
    )
    removal = exclude_overlap_from_removal(study, build_removal_table(study, 0), 0)
    control_table = compute_control_table(study, controls, variants)
    tables = planted.build_verdict_tables(study, STEERING, controls=control_table, removal=removal)
    return build_recommendations(tables, Settings()).set_index("use")


def generate_pairs(rng, count=150, *, concept=False, word_counts=((5, 8), (5, 8))):
    """`word_counts` has the half-open range of each side. With `concept`, a text starts and ends with its word."""

    def generate_text(word, word_count):
        words = ["".join(rng.choice(list("abcdefghijklmnop"), rng.integers(3, 7))) for _ in range(word_count)]
        return " ".join([word, *words[2:], word] if concept else words)

    return pd.DataFrame(
        {
            side: [generate_text(word, word_count) for word_count in rng.integers(*bounds, size=count)]
            for side, word, bounds in zip(("positive", "negative"), CONCEPT_WORDS, word_counts, strict=True)
        }
    )


def add_noise(rng, pairs):
    """Random duplication, marks that depend on the side, and one of four ways to store the result."""
    pairs = pairs.loc[pairs.index.repeat(rng.integers(1, rng.integers(2, 7), len(pairs)))].reset_index(
        drop=True
    )
    for side in pairs:
        for marker in rng.choice(list(MARKERS), 2, replace=False):
            pairs[side] = pairs[side].mask(
                rng.random(len(pairs)) < rng.random(), pairs[side].map(MARKERS[marker])
            )
    match rng.integers(4):
        case 0:
            return pairs.assign(prompt=[f"Note {n}?" for n in pairs.index])
        case 1:
            return pairs.assign(split=rng.choice(["train", "validation", "test"], len(pairs)))
        case 2:
            return pairs.melt(var_name="label", value_name="text")
    return pairs


def test_arbitrary_labels_are_usable_no_more_often_than_the_error_rate(tmp_path):
    trial_count, usable_count = 40, 0
    for seed in range(trial_count):
        rng = np.random.default_rng(seed)
        table = add_noise(rng, generate_pairs(rng, 60))
        usable_count += compute_verdict(tmp_path / str(seed), table)["usable"].any()
    assert usable_count <= binom.ppf(0.95, trial_count, ERROR_RATE)


@pytest.mark.parametrize("seed", range(6))
def test_a_concept_is_usable_under_the_same_noise(tmp_path, seed):
    rng = np.random.default_rng(seed)
    reading = compute_verdict(tmp_path, add_noise(rng, generate_pairs(rng, concept=True))).loc["reading"]
    assert reading["usable"] and reading["layer"] == 1


@pytest.mark.parametrize("marker", MARKERS)
def test_a_mark_on_one_side_is_vetoed_by_name(tmp_path, marker):
    pairs = generate_pairs(np.random.default_rng(0))
    verdict = compute_verdict(tmp_path, pairs.assign(positive=pairs["positive"].map(MARKERS[marker])))
    assert verdict.loc["reading", "score"] > 0.9 and not verdict["usable"].any()
    assert verdict["reason"].str.contains("`surface`.*final punctuation").all()


def test_a_confound_does_not_mask_a_concept(tmp_path):
    pairs = generate_pairs(np.random.default_rng(0), concept=True)
    verdict = compute_verdict(tmp_path, pairs.assign(positive=pairs["positive"] + "."))
    assert verdict["usable"].all() and (verdict["layer"] == 1).all()


@pytest.mark.parametrize("concept", [False, True])
@pytest.mark.parametrize(
    "word_counts", [((12, 16), (5, 8)), ((5, 8), (12, 16)), ((8, 16), (4, 12)), ((7, 12), (5, 10))]
)
def test_length_alone_is_vetoed_and_a_longer_concept_is_not(tmp_path, word_counts, concept):
    pairs = generate_pairs(np.random.default_rng(0), concept=concept, word_counts=word_counts)
    reading = compute_verdict(tmp_path, pairs).loc["reading"]
    assert reading["usable"] == concept
    assert concept or "length" in reading["reason"]


@pytest.mark.parametrize("concept", [False, True])
def test_a_test_split_that_copies_train_gives_no_verdict(tmp_path, concept):
    pairs = generate_pairs(np.random.default_rng(0), 60, concept=concept)
    verdict = compute_verdict(tmp_path, pd.concat([pairs.assign(split=name) for name in ("train", "test")]))
    assert not verdict["usable"].any() and verdict["reason"].str.contains("no_overlap").all()


def test_a_partial_overlap_changes_no_figure_of_the_verdict(tmp_path):
    pairs = generate_pairs(np.random.default_rng(0), concept=True)
    pairs["split"] = np.repeat(["train", "validation", "test"], 50)
    overlapping = pd.concat([pairs, pairs[:20].assign(split="validation"), pairs[20:45].assign(split="test")])
    expected, verdict = compute_verdict(tmp_path / "a", pairs), compute_verdict(tmp_path / "b", overlapping)
    assert expected["usable"].all()
    pd.testing.assert_frame_equal(verdict, expected)


def test_a_validation_split_that_copies_train_cannot_test_an_eraser(tmp_path):
    pairs = generate_pairs(np.random.default_rng(0), concept=True).assign(split=["train", "test"] * 75)
    verdict = compute_verdict(tmp_path, pd.concat([pairs, pairs[::2].assign(split="validation")]))
    assert verdict["usable"].tolist() == [True, True, False]


def test_steering_prompts_come_from_pairs_without_overlap():
    pairs = planted.build_pairs({"fit": 10, "probe": 10, "test": 10})
    pairs.loc[25:, "negative"] = pairs["positive"][0].upper()
    assert drop_overlapping_pairs(pairs).index.tolist() == list(range(25))


def test_a_constant_answer_letter_is_vetoed(tmp_path):
    table = {"prompt": [f"Day {n}?" for n in range(100)], "positive": "(A)", "negative": "(B)"}
    verdict = compute_verdict(tmp_path, table)
    assert not verdict["usable"].any() and "answer_letter" in verdict.loc["reading", "reason"]


def test_variants_equal_a_plain_reading_and_an_unreadable_one_is_a_tie(tmp_path):
    model, tokenizer, pairs = (
        tiny_models.build_language_model(),
        tiny_models.build_tokenizer(),
        planted.build_pairs({"test": 3}),
    )
    variants = pairs.iloc[[2, 2]].assign(positive=["It was good.", "word " * 5000], negative="It was bad.")
    plan = {"template": "{text}", "chat": False, "position": "last", "layers": 3, "hidden": 32}
    reader = StudyModel(create_backend(model), tokenizer, plan)
    extract_pairs(reader, build_control_pairs(reader, pairs, variants), tmp_path)
    expected = read_activations(model, tokenizer, ["It was good.", "It was bad."])[1].numpy()
    differences = load_activations(tmp_path)[1].compute_differences(np.arange(2))
    assert differences[0] == pytest.approx(expected[0] - expected[1], abs=1e-4)
    assert not differences[1].any()
