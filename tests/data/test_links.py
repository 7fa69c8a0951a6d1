import numpy as np
import pandas as pd
import pytest

from concept_directions.case_studies.tabular.encoding import encode_table
from concept_directions.case_studies.tabular.reading import read_labelled_table
from concept_directions.data.links import compute_link_ids, compute_row_ids, find_connected_components
from concept_directions.data.readers.user_rewrites import read_user_rewrites
from concept_directions.data.text_keys import compute_text_keys
from concept_directions.directions.folds import build_linked_folds
from concept_directions.statistics.intervals import Links

VARIANTS = [
    "Zoë's café has {} seats.",
    "zoë's café has {} seats",
    "Zoë’s  café has {} seats!",
    "“ZOE\u0308'S CAFE\u0301 HAS {} SEATS…”",
    "\uff3aoë's\u00a0café,\nhas {} se\u200bats。",
]


def test_keys_ignore_form_and_nothing_else():
    assert len(set(compute_text_keys(VARIANTS))) == 1
    distinct = ["I won.", "I own.", "2 < 3", "2 > 3", ":)", ":(", "🙂", "🙁", "好", "坏", "काम", "कम"]
    assert len(set(compute_text_keys(distinct))) == len(distinct)


@pytest.mark.parametrize("seed", range(3))
def test_variants_of_a_labelled_text_stay_in_one_split(build_dataset, seed):
    rows = [{"text": variant.format(n), "label": n % 2} for n in range(80) for variant in VARIANTS]
    pairs, check = build_dataset(rows, seed=seed)
    texts = pairs.melt("split", ["positive", "negative"])
    assert texts.groupby(texts["value"].str.extract(r"(\d+)")[0])["split"].nunique().max() == 1
    assert min(check["pairs"].values()) >= 20


def test_variants_count_as_overlap_in_given_splits(build_dataset, make_pair_table):
    test = make_pair_table(10, start=17).map(str.upper).assign(split="test")
    assert (
        build_dataset(pd.concat([make_pair_table(20, split="train"), test]))[1]["overlap"]["test"]["text"]
        == 3
    )


def test_user_rewrites_prefer_the_exact_text(write_file):
    path = write_file("rewrites.csv", {"text": ["Fine!", "it’s OK"], "rewrite": ["Good!", "It is OK."]})
    assert read_user_rewrites(path, ["Fine.", "Fine!", "It's ok."]) == [
        ("Fine!", "Good!"),
        ("It's ok.", "It is OK."),
    ]


def build_replies(get_positive, get_negative):
    rows = [(f"Question {n}?", get_positive(n), get_negative(n), str(n)) for n in range(120)]
    return pd.DataFrame(rows, columns=["prompt", "positive", "negative", "group"])


@pytest.mark.parametrize(
    ("get_positive", "get_negative", "component_count"),
    [
        (lambda n: f"Up {n % 30}", lambda n: f"Down {n % 30}", 30),
        (lambda n: f"Up {n % 8}", lambda n: f"Down {n % 8}", 8),
        (lambda n: f"Up {n % 30}", lambda n: f"Down {n}", 30),
        (lambda n: f"Up {max(n, 69)}", lambda n: f"Down {max(n, 69)}", 51),
        (lambda n: f"Up {n % 30}", lambda n: "I cannot help.", 30),
        (lambda n: f"Up {n}", lambda n: "I cannot help.", 120),
        (lambda n: f"Up {n}", lambda n: f"Refusal {n % 5}", 120),
        (lambda n: f"Up {n}" if n % 2 else "Sorry.", lambda n: "Sorry." if n % 2 else f"Down {n}", 120),
        (lambda n: ["Yes", "No"][n % 2], lambda n: ["No", "Yes"][n % 2], 120),
        (lambda n: f"({'ABCDEFGHIJ'[n % 10]})", lambda n: f"({'BCDEFGHIJA'[n % 10]})", 120),
    ],
)
def test_a_repeated_reply_links_its_pairs_unless_it_is_from_a_closed_set(
    get_positive, get_negative, component_count
):
    link_ids = compute_link_ids(build_replies(get_positive, get_negative))
    assert len(set(find_connected_components(link_ids))) == component_count


def test_repeated_replies_stay_in_one_split_and_one_fold(build_dataset):
    pairs, _ = build_dataset(build_replies(lambda n: f"Up {n % 30}", lambda n: f"Down {n % 30}"))
    pairs["fold"] = build_linked_folds(pairs, 3, 0).argmax(axis=0)
    assert (pairs.groupby("positive")[["split", "fold"]].nunique() == 1).all(axis=None)


@pytest.mark.parametrize("seed", range(5))
def test_the_variance_with_prompts_equals_the_double_sum(seed):
    rng = np.random.default_rng(seed)
    groups, first, second, prompts = rng.integers(12, size=(4, 60))
    linked = (groups[:, None] == groups) | (prompts[:, None] == prompts)
    linked |= np.any(
        [left[:, None] == right for left in (first, second) for right in (first, second)], axis=0
    )
    values = rng.normal(size=60)
    values -= values.mean()
    expected = values @ linked @ values / 60**2
    assert Links.from_labels(groups, first, second, prompts).compute_variance(values) == pytest.approx(
        expected
    )


def test_equal_table_rows_stay_in_one_split_and_are_tested_once(write_file):
    rng = np.random.default_rng(0)
    distinct = pd.DataFrame(rng.normal(size=(80, 3)), columns=["a", "b", "c"]).assign(outcome=[0, 1] * 40)
    rows = pd.concat([distinct.assign(kind=np.tile([name, "b"], 40)) for name in ["x y", "X-y"] * 4])
    table, _ = read_labelled_table(
        write_file("table.csv", rows.sample(frac=1, random_state=0)), target="outcome"
    )
    assert pd.Series(table.splits).groupby(table.features["a"]).nunique().max() == 1
    encoded = encode_table(table, 0)
    assert [len(part.signs) for part in (encoded.train, encoded.validation, encoded.test)] == [48 * 8, 16, 16]


def test_rows_of_a_few_binary_columns_are_equal_by_chance():
    features = pd.DataFrame(np.random.default_rng(0).choice(["yes", "no"], size=(200, 3)))
    assert len(set(compute_row_ids(features))) == 200
