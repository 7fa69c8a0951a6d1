import hashlib
import json
import random

import pandas as pd
import pytest

from concept_directions.errors import UserError


def join_warnings(check):
    return " ".join(finding["message"] for finding in check["findings"] if finding["level"] == "warning")


def test_a_clean_file_gives_ordered_pairs_and_no_warning(build_dataset, write_file, make_pair_table):
    path = write_file("pairs.csv", make_pair_table(50))
    pairs, check = build_dataset(files={"all": path})
    assert list(pairs) == ["split", "positive", "negative", "group", "prompt", "origin"]
    assert pairs["split"].tolist() == ["fit"] * 20 + ["probe"] * 15 + ["test"] * 15
    assert pairs.index.equals(pd.RangeIndex(50))
    assert pairs["group"].is_unique
    assert pairs.set_index("positive")["origin"]["I won 10."] == "pairs.csv, row 12"
    assert check["sha256"] == {"pairs.csv": hashlib.sha256(path.read_bytes()).hexdigest()}
    assert json.loads(json.dumps(check)) == check
    assert join_warnings(check) == ""


def test_twenty_pairs_run_with_a_warning_and_ten_do_not(build_dataset, make_pair_table):
    assert "so few" in join_warnings(build_dataset(make_pair_table(20))[1])
    with pytest.raises(UserError, match=r"pairs\.csv: too few pairs"):
        build_dataset(make_pair_table(10))


@pytest.mark.parametrize("seed", range(8))
def test_no_text_prompt_or_group_is_in_two_splits(build_dataset, seed):
    rng = random.Random(seed)
    pools = {"positive": 900, "negative": 900, "group": 600} | ({"prompt": 600} if seed % 2 else {})
    table = pd.DataFrame(
        {name: [f"t{rng.randrange(size)}" for _ in range(150)] for name, size in pools.items()}
    )
    pairs, check = build_dataset(table, seed=seed)
    for shared in [["group"], ["positive", "negative"], ["prompt"]][: 2 + seed % 2]:
        assert pairs.melt("split", shared).groupby("value")["split"].nunique().max() == 1
    assert len(pairs) + check["duplicates_dropped"] == 150
    assert check["pairs"]["test"] == pytest.approx(45, abs=8)


def test_the_split_follows_the_seed_and_not_the_order_of_rows(build_dataset, make_pair_table):
    def get_assignment(table, seed):
        return build_dataset(table, seed=seed)[0].set_index("positive")["split"].to_dict()

    assert (
        get_assignment(make_pair_table(30), 0)
        == get_assignment(make_pair_table(30)[::-1], 0)
        != get_assignment(make_pair_table(30), 1)
    )


def make_chain(length):
    texts = [f"Step {n}." for n in range(length + 1)]
    return pd.DataFrame({"positive": texts[:-1], "negative": texts[1:]})


def test_the_largest_component_goes_to_fit_and_the_rest_is_balanced(build_dataset, make_pair_table):
    assert build_dataset(pd.concat([make_pair_table(62), make_chain(38)]))[1]["pairs"] == {
        "fit": 40,
        "probe": 30,
        "test": 30,
    }
    _, check = build_dataset(pd.concat([make_pair_table(30), make_chain(70)]))
    assert check["pairs"] == {"fit": 70, "probe": 15, "test": 15}
    assert "uneven" in join_warnings(check)


@pytest.mark.parametrize(
    ("column", "message"),
    [({"negative": "No."}, "text 'No.'"), ({"prompt": "Say"}, "prompt 'Say'"), ({"group": "g"}, "group 'g'")],
)
def test_links_that_make_splitting_impossible_are_named(build_dataset, make_pair_table, column, message):
    with pytest.raises(UserError, match=f"pairs.csv, row 2: the {message} is in 30 pairs"):
        build_dataset(make_pair_table(30, **column))


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"Train": 40, "TEST": 10}, {"fit": 20, "probe": 20, "test": 10}),
        ({"test": 10, "dev": 5, "train": 40}, {"fit": 40, "probe": 5, "test": 10}),
        ({"train": 70, "Validation": 5}, {"fit": 40, "probe": 5, "test": 30}),
        ({"../Test Hard": 5, "train": 50}, {"fit": 20, "probe": 15, "test": 15, "test_hard": 5}),
    ],
)
def test_a_split_column_is_kept_and_completed(build_dataset, make_pair_table, given, expected):
    column = [name for name, count in given.items() for _ in range(count)]
    assert list(build_dataset(make_pair_table(len(column), split=column))[1]["pairs"].items()) == list(
        expected.items()
    )


def test_split_names_in_other_scripts_stay_distinct(build_dataset, make_pair_table):
    pairs, _ = build_dataset(make_pair_table(30, split=["train"] * 20 + ["难"] * 5 + ["易"] * 5))
    assert pairs["split"].nunique() == 5
    assert pairs["split"].str.fullmatch("[a-z0-9_]+").all()


@pytest.mark.parametrize(
    ("column", "message"),
    [(["train"] * 29 + ["tset"], "row 31: .*'tset'.*mistyped"), (["a", "b"] * 15, "no pairs to train on")],
)
def test_a_split_column_that_cannot_work_is_rejected(build_dataset, make_pair_table, column, message):
    with pytest.raises(UserError, match=message):
        build_dataset(make_pair_table(30, split=column))


def test_published_cuts_by_row_and_linked_drops_only_from_generated_splits(
    build_dataset, write_file, make_pair_table
):
    train = pd.concat([make_pair_table(20), make_pair_table(1)])
    test = pd.concat([make_pair_table(10, start=17), make_pair_table(1, start=26)])
    files = {"test": write_file("test.csv", test), "train": write_file("train.csv", train)}

    pairs, check = build_dataset(files=files, split="published")
    assert pairs["positive"].tolist() == [*train["positive"], *test["positive"]]
    assert check["pairs"] == {"fit": 10, "probe": 11, "test": 11}
    assert check["overlap"] == {"probe": {"text": 1, "group": 0}, "test": {"text": 3, "group": 0}}
    assert "3 of 11 test pairs (27%) share a text" in join_warnings(check)

    _, check = build_dataset(files=files)
    assert check["pairs"] == {"fit": 10, "probe": 10, "test": 11}
    assert (check["duplicates"], check["duplicates_dropped"]) == (2, 1)


def test_groups_carry_across_files_only_when_the_user_named_them(build_dataset, write_file, make_pair_table):
    groups = [f"#{n}" for n in range(20, 40)]
    files = {
        "all": write_file("a/data.csv", make_pair_table(20, group=groups)),
        "bare": write_file("b/data.csv", make_pair_table(20, start=20)),
        "negation": write_file("c/data.csv", make_pair_table(20, start=40, group=groups)),
    }
    pairs, check = build_dataset(files=files)
    assert pairs["group"].nunique() == 40
    assert (check["overlap"]["bare"]["group"], check["overlap"]["negation"]["group"]) == (0, 14)
    assert list(check["sha256"]) == ["a/data.csv", "b/data.csv", "c/data.csv"]


def test_max_pairs_samples_within_the_same_splits(build_dataset, make_pair_table):
    full, larger, small = (build_dataset(make_pair_table(100), max_pairs=limit)[0] for limit in (None, 35, 5))
    assert larger["split"].value_counts().to_dict() == {"fit": 35, "probe": 30, "test": 30}
    assert len(small) == len(small.merge(larger).merge(full)) == 15
    assert not small.equals(full.groupby("split").head(5).reset_index(drop=True))


def test_defects_are_counted_and_located(build_dataset, make_pair_table):
    defective = pd.DataFrame({"positive": ["Same.", "I hid 3."], "negative": ["Same.", "I won 3."]})
    _, check = build_dataset(pd.concat([make_pair_table(50), defective]))
    assert (check["identical_sides"], check["contradictions"]) == (1, 2)
    assert "pairs.csv, row 52: both sides are the same" in join_warnings(check)


@pytest.mark.parametrize(("side", "word"), [("positive", "longer"), ("negative", "shorter")])
def test_length_that_predicts_the_label_is_reported(build_dataset, make_pair_table, side, word):
    table = make_pair_table(50)
    table.loc[:39, side] += " Really."
    _, check = build_dataset(table)
    assert check["length_accuracy"] == pytest.approx(0.9)  # the ten ties count half
    assert f"{word} text gets 90%" in join_warnings(check)


def test_full_rows_above_the_header_are_reported(build_dataset, make_pair_table):
    _, check = build_dataset("A fine day.,A bad day.\n" + make_pair_table(50).to_csv(index=False))
    assert "row 1: rows above the header" in join_warnings(check)


def test_group_spellings_are_unified_across_files(build_dataset, write_file, make_pair_table):
    train = make_pair_table(20, group=[f"City {n}" for n in range(20)])
    test = make_pair_table(10, start=20, group=[f"city  {n}" for n in range(17, 27)])
    _, check = build_dataset(files={"train": write_file("a.csv", train), "test": write_file("b.csv", test)})
    assert check["overlap"]["test"]["group"] == 3
