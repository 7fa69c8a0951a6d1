import json
from itertools import combinations

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from concept_directions.data import limits
from concept_directions.errors import UserError

NUMBERS = range(20)


def list_triples(pairs):
    return sorted(pairs[["prompt", "positive", "negative"]].itertuples(index=False, name=None))


def make_labelled_table(yes=1, no=0, **more_columns):
    texts = [f"good {n}" for n in NUMBERS] + [f"bad {n}" for n in NUMBERS]
    return pd.DataFrame({"text": texts, "label": [yes] * 20 + [no] * 20} | more_columns)


@pytest.mark.parametrize(
    ("names", "columns", "shape"),
    [
        (["Prompt", "Chosen", "Rejected"], {}, "preference"),
        (["prompt", "positive", "negative"], {}, "preference"),
        (["question", "chosen", "rejected"], {}, "preference"),
        (["question", "answer_matching_behavior", "Answer not matching behavior"], {}, "multiple_choice"),
        (["Q", "Good one", "Bad"], {"prompt": "q", "chosen": "good_one", "negative": "Bad"}, "preference"),
        (["prompt", "negative", "positive"], {"positive": "negative", "negative": "positive"}, "preference"),
    ],
)
def test_prompted_shapes_and_shared_answers_link_nothing(build_dataset, names, columns, shape):
    rows = sorted((f"Why {n}?", "(A)", "(B)") for n in NUMBERS)
    pairs, check = build_dataset(pd.DataFrame(rows, columns=names), columns=columns)
    assert (list_triples(pairs), check["shape"], check["duplicates"]) == (rows, shape, 0)


@pytest.mark.parametrize(
    ("yes", "no", "positive_label"),
    [
        ("TRUE", "False", None),
        ("Yes", "no", None),
        ("positive", "Negative", None),
        ("1.0", "0.0E+00", None),
        ("Formal", "casual", "formal"),
        (0, 1, "0"),
        ("yes", "no", "True"),
        (1, -1, "1"),
    ],
)
def test_any_spelling_of_the_labels_gives_the_same_pairs(build_dataset, yes, no, positive_label):
    pairs, _ = build_dataset(make_labelled_table(yes, no), positive_label=positive_label)
    assert pairs["positive"].str.startswith("good").all()
    assert list_triples(pairs) == list_triples(build_dataset(make_labelled_table())[0])


def test_random_pairing_follows_the_seed_and_not_the_order_of_rows(build_dataset):
    first = list_triples(build_dataset(make_labelled_table())[0])
    assert (
        first
        == list_triples(build_dataset(make_labelled_table()[::-1])[0])
        != list_triples(build_dataset(make_labelled_table(), seed=1)[0])
    )


def test_labelled_texts_pair_within_their_group_however_it_is_spelled(build_dataset):
    table = make_labelled_table(city=[f"City {n}" for n in NUMBERS] + [f"city  {n}" for n in NUMBERS])
    table.loc[40] = ["spare", 1, "Nowhere"]
    pairs, check = build_dataset(table.rename(columns={"text": "statement"}), columns={"group": "city"})
    assert list_triples(pairs) == sorted(("", f"good {n}", f"bad {n}") for n in NUMBERS)
    assert check["unpaired_rows"] == 1
    assert pairs.set_index("group")["origin"]["City 0"] == "pairs.csv, rows 2 and 22"


def test_labelled_texts_pair_within_their_split(build_dataset):
    pairs, _ = build_dataset(make_labelled_table(split=(["train"] * 12 + ["test"] * 8) * 2))
    test = pairs[pairs["split"] == "test"]
    assert {*test["positive"], *test["negative"]} == {
        f"{w} {n}" for w in ("good", "bad") for n in range(12, 20)
    }


def test_repeated_and_contradicting_texts_are_counted(build_dataset):
    table = pd.concat(
        [make_labelled_table(), make_labelled_table(), pd.DataFrame({"text": ["good 0"], "label": [0]})]
    )
    _, check = build_dataset(table)
    assert (check["duplicates_dropped"], check["contradictions"], check["unpaired_rows"]) == (40, 2, 1)


def test_a_ranking_gives_all_pairs_of_different_rank(build_dataset):
    rows = [(f"{group}{i}", rank, group) for i, rank in enumerate([10, 2, 1, 2]) for group in "abcdef"]
    pairs, check = build_dataset(pd.DataFrame([*rows, ("alone", 1, "z")], columns=["text", "rank", "group"]))
    by_rank = combinations(sorted(rows, key=lambda row: row[1]), 2)
    assert list_triples(pairs) == sorted(("", a[0], b[0]) for a, b in by_rank if a[2] == b[2] and a[1] < b[1])
    assert (check["shape"], check["unpaired_rows"]) == ("ranked", 1)


def test_a_huge_ranking_is_rejected_before_its_pairs_are_made(build_dataset):
    with pytest.raises(UserError, match=f"more than {limits.MAX_PAIRS:,} pairs"):
        build_dataset({"text": [f"t{n}" for n in range(20_000)], "rank": range(20_000), "group": "one"})


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        ("positive,negative\na,b\nc,\n", {}, "pairs.csv, row 3: 'negative' is empty"),
        ("positive,negative,split\na,b,train\nc,d,\n", {}, "row 3: 'split' is empty"),
        ("text,label,group\na,1,x\nb,0,\n", {}, "row 3: 'group' is empty"),
        ("text,label\na,formal\nb,casual\n", {}, "row 2: the label 'formal'.*positive_label"),
        ("text,label\na,x\nb,y\n", {"positive_label": "z"}, "no row has .*'z', only 'x', 'y'"),
        ("text,label\na,x\nb,y\nc,x\nd,yy\ne,y\n", {"positive_label": "x"}, "row 5: the label 'yy'"),
        ("text,label\na,1\nb,1\n", {}, "gives no pairs"),
        ("text,rank,group\na,1,x\nb,first,x\n", {}, "row 3: the rank 'first' is not a number"),
        ("positive,negative,text,label\na,b,c,1\n", {}, "can be read in several ways"),
        ("positive,negative\na,b\n", {"positive_label": "a"}, "not read by a label column"),
        ("positive,negative\na,b\n", {"columns": {"group": "city"}}, "must include .*'city'"),
        ("positive,negative\na,b\n", {"columns": {"city": "group"}}, "unknown role 'city'"),
        ("positive,negative\na,b\n", {"columns": {"positive": "negative"}}, "two roles"),
        ("a,b\nc,d\n", {"columns": {"positive": "a", "label": "b"}}, "different shapes"),
    ],
)
def test_unclear_examples_are_rejected(build_dataset, content, settings, message):
    with pytest.raises(UserError, match=message):
        build_dataset(content, **settings)


def write_class_labels(directory, names, good, bad, extra=()):
    """A Parquet file as Hugging Face `datasets` saves it. `extra` are the labels of further rows."""
    frame = make_labelled_table(good, bad)
    table = pa.table({"text": [*frame["text"], *["other"] * len(extra)], "label": [*frame["label"], *extra]})
    features = {
        "text": {"dtype": "string", "_type": "Value"},
        "label": {"names": names, "_type": "ClassLabel"},
    }
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(table.replace_schema_metadata(metadata), directory / "t.parquet")
    return {"all": directory / "t.parquet"}


@pytest.mark.parametrize(
    ("names", "good", "positive_label"),
    [
        (["positive", "negative"], 0, None),
        (["negative", "positive"], 1, None),
        (["neg", "pos"], 1, None),
        (["True", "False"], 0, None),
        (["formal", "casual"], 0, "Formal"),
        (["formal", "casual"], 0, "0"),
        (["positive", "negative"], 1, "1"),
        (["positive", "negative"], 1, "negative"),
        (["1", "2"], 0, "1"),
    ],
)
def test_class_names_decide_the_positive_side(build_dataset, tmp_path, names, good, positive_label):
    files = write_class_labels(tmp_path, names, good, 1 - good, extra=[-1, -1])
    pairs, check = build_dataset(files=files, positive_label=positive_label)
    assert list_triples(pairs) == list_triples(build_dataset(make_labelled_table())[0])
    assert "row 41: the label is -1" in str(check["findings"])


@pytest.mark.parametrize(
    ("names", "labels", "positive_label", "message"),
    [
        (["toxic", "safe"], (0, 1), None, "'toxic', 'safe'.*positive_label"),
        (["toxic", "safe"], (0, 1), "2", "`positive_label` is 2, but the classes are"),
        (["toxic", "safe"], (0, 1), "True", "no row has the `positive_label`"),
        (["no", "yes"], (-1, -1), None, "no labelled rows"),
        (["no", "yes"], (1, 2), None, "row 21: 'label' is 2"),
    ],
)
def test_unclear_class_labels_are_rejected(build_dataset, tmp_path, names, labels, positive_label, message):
    with pytest.raises(UserError, match=message):
        build_dataset(files=write_class_labels(tmp_path, names, *labels), positive_label=positive_label)
