from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import tiny_models
from concept_directions.data.readers.user_rewrites import read_user_rewrites
from concept_directions.data.store import save_pairs
from concept_directions.errors import UserError
from concept_directions.models.backend import GenerationOutput
from concept_directions.models.hub import fetch_model
from concept_directions.models.loading import Hardware
from concept_directions.rewrites import paraphrases
from concept_directions.rewrites.cost import MIN_COST, compute_text_costs
from concept_directions.rewrites.pairs import rewrite_pairs
from concept_directions.rewrites.rewriter import Rewriter
from concept_directions.rewrites.store import load_rewrites, save_rewrites

PAIRS = pd.DataFrame(
    {
        "split": ["fit"] * 3 + ["test"] * 12,
        "positive": [f"We won match {number}." for number in range(15)],
        "negative": [f"We lost match {number}." for number in range(15)],
    }
)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    judge = tiny_models.build_classifier(labels=("entailment", "neutral", "contradiction"))
    models = {"judge": judge, "writer": tiny_models.build_language_model()}
    models["writer"].config.max_position_embeddings = 2048  # the examples are long in so small a vocabulary
    return {
        name: fetch_model(str(tiny_models.save_model(model, tmp_path_factory.mktemp(name))))
        for name, model in models.items()
    }


@pytest.fixture
def rewriter(tiny):
    return Rewriter(tiny["judge"], None, None, Hardware("cpu", "float32"), seed=0)


def test_the_cost_is_the_cosine_distance_times_the_token_ratio():
    vectors = {"a b": [1, 0], "A B": [1, 0], "c d e f": [0.6, 0.8], "g": [0, 1]}
    embedder = SimpleNamespace(
        compute_embeddings=lambda texts: np.array([vectors[text] for text in texts]),
        tokenizer=lambda texts, **_: {"input_ids": [text.split() for text in texts]},
    )
    costs = compute_text_costs(embedder, ["a b"] * 4, ["a b", "A B", "c d e f", "g"])
    assert costs == pytest.approx([0, MIN_COST, 0.4 * 2, 1 * 2])


def test_a_paraphrase_must_keep_the_facts_and_be_entailed_both_ways():
    drafts = {"a car": "an auto", "a dog": "an animal", "a pet": "a cat", "two cups": "ten cups", "it": "it"}
    one_way_only = {("an animal", "a dog"), ("a pet", "a cat")}
    judge = SimpleNamespace(
        compute_log_odds=lambda texts, _label, others: np.array(
            [-9 if pair in one_way_only else 9 for pair in zip(texts, others, strict=True)]
        )
    )
    assert paraphrases.filter_paraphrases(judge, drafts) == {"a car": "an auto"}


def test_only_the_first_line_of_a_finished_draft_counts():
    tokenizer = tiny_models.build_tokenizer()

    def generate_tokens(_prompts, room, **_):
        replies = [" Food.\n\nText:", " I went" + " and went" * 99]
        return GenerationOutput(
            [[tokenizer.encode(reply, add_special_tokens=False)[:room] for reply in replies]], None
        )

    texts = ["We ate.", "I went to the park and it was sunny.", "Two\nlines."]
    model = SimpleNamespace(config=tiny_models.CONFIGS["llama"](), generate_tokens=generate_tokens)
    model.config.max_position_embeddings = 2048
    assert paraphrases.draft_paraphrases(model, tokenizer, texts) == {"We ate.": "Food."}
    model.config.max_position_embeddings = 64
    assert paraphrases.draft_paraphrases(model, tokenizer, texts) == {}


def test_each_side_of_each_sampled_test_pair_has_its_original_at_no_cost(tiny):
    rewriter = Rewriter(tiny["judge"], tiny["writer"], tiny["judge"], Hardware("cpu", "float32"), seed=0)
    table = rewrite_pairs(PAIRS, rewriter, 4)
    originals = table[table["kind"] == "original"]
    assert list(table) == ["pair", "side", "kind", "text", "cost"]
    assert (len(originals), originals["pair"].nunique()) == (8, 4)
    assert table["pair"].min() >= 3
    assert all(PAIRS.loc[row.pair, row.side] == row.text for row in originals.itertuples())
    assert ((table["cost"] == 0) == (table["kind"] == "original")).all()
    pd.testing.assert_frame_equal(table, rewrite_pairs(PAIRS, rewriter, 4))


def test_every_pair_with_a_users_rewrite_joins_the_sample(rewriter):
    own = [(f"We lost match {number}.", f"Match {number} was lost.") for number in range(5, 15)]
    table = rewrite_pairs(PAIRS, rewriter, 4, own).query("kind == 'user'")
    assert table[["pair", "side", "text"]].to_numpy().tolist() == [
        [number, "negative", f"Match {number} was lost."] for number in range(5, 15)
    ]


def test_the_two_texts_of_a_pair_never_become_the_same(rewriter, capsys):
    pairs = pd.DataFrame({"split": ["test"], "positive": ["It was warm."], "negative": ["it was warm."]})
    table = rewrite_pairs(pairs, rewriter, 4, [("it was warm.", "It was warm.")])
    positive, negative = (set(table["text"][table["side"] == side]) for side in ("positive", "negative"))
    assert "It was warm." in positive
    assert len(negative) > 1
    assert not positive & negative
    assert "1 of your rewrites" in capsys.readouterr().out


def test_rewrites_come_back_as_saved_and_pairs_are_not_taken_for_them(rewriter, tmp_path):
    table, path = rewrite_pairs(PAIRS, rewriter, 4), tmp_path / "file.parquet"
    save_rewrites(table, path)
    pd.testing.assert_frame_equal(load_rewrites(path), table)
    save_pairs(PAIRS, path)
    with pytest.raises(UserError, match="format version none"):
        load_rewrites(path)


def test_own_rewrites_that_match_no_test_text_are_reported(tmp_path, capsys):
    path = tmp_path / "own.csv"
    path.write_text("Text;Rewrite\nWe’ve  won.;Victory.\nWe drew.;A draw.\n", encoding="utf-8")
    assert read_user_rewrites(path, ["We've won.", "We lost."]) == [("We've won.", "Victory.")]
    assert "row 3: 'We drew.'" in capsys.readouterr().out
    with pytest.raises(UserError, match="nor is any other"):
        read_user_rewrites(path, ["We lost."])


def test_an_empty_rewrite_is_refused(tmp_path):
    (tmp_path / "own.csv").write_text("text,rewrite\nWe won.,Victory.\nWe lost.,\n")
    with pytest.raises(UserError, match="row 3: 'rewrite' is empty"):
        read_user_rewrites(tmp_path / "own.csv", ["We won."])
