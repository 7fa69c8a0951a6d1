"""The target `scores`, and pairs from two instructions."""

import pandas as pd
import pytest

import planted_model
from concept_directions import load_directions, score_texts
from workflow_runs import Project

HOSTILE = "<script>alert(1)</script> n1 good2"


@pytest.fixture(scope="module")
def planted_project(tmp_path_factory):
    planted_project = Project.create(tmp_path_factory.mktemp("scores"), methods=["ClassMeans"])
    planted_model.build_model().save_pretrained(planted_project.directory / "planted")
    planted_model.build_tokenizer().save_pretrained(planted_project.directory / "planted")
    planted_model.build_pairs().to_csv(planted_project.directory / "pairs.csv", index=False)
    return planted_project


def test_new_texts_are_scored_without_steering_or_stability(planted_project):
    table = pd.DataFrame({"text": [HOSTILE, "n3 bad1", "n4 n5 good7", "=n2 bad9"], "label": [1, 0, 1, 1]})
    table.to_csv(planted_project.directory / "new.csv", index=False)
    terminal = planted_project.run(
        "scores", "--config", "model=./planted", "dataset=pairs.csv", "texts=new.csv"
    )
    assert not any(word in terminal for word in ("generate_steered", "stability", "scrub_model"))
    study = planted_project.directory / "results/pairs/planted"
    [directory] = study.glob("scores/new-*")
    verdict = pd.read_csv(study / "tables/reading_verdict.csv").iloc[0]
    direction = load_directions(study / "directions.safetensors")[verdict["method"]][verdict["layer"]]
    expected = score_texts(
        planted_model.build_model(), planted_model.build_tokenizer(), direction, table["text"]
    )
    assert f"the accuracy is {((expected > 0) == table['label']).mean():.2f}" in terminal
    scores = pd.read_csv(directory / "scores.csv")
    assert scores["row"].tolist() == [2, 3, 4, 5] and scores["score"].to_numpy() == pytest.approx(
        expected, abs=1e-3
    )
    assert pd.read_json(directory / "scores.jsonl", lines=True)["text"].tolist() == table["text"].tolist()
    page = (directory / "scores.html").read_text()
    assert page.count('<div class="example">') == 4 and "<script>alert" not in page and 'class="level' in page
    planted_model.build_pairs(190).to_csv(planted_project.directory / "pairs.csv", index=False)
    planted_project.run("pairs", "--config", "model=./planted", "dataset=pairs.csv")
    assert (directory / "STALE.txt").exists() and "is stale" in (directory / "scores.html").read_text()


def test_a_missing_or_empty_file_of_texts_is_refused_before_any_model_job(planted_project):
    assert "add `texts=FILE`" in planted_project.run_failing("scores")
    (planted_project.directory / "empty.txt").touch()
    assert "empty.txt has no rows" in planted_project.run_failing("scores", "--config", "texts=empty.txt")
    assert not list(planted_project.directory.glob("results/everyday/*/activations"))


def test_pairs_are_generated_from_two_instructions(planted_project):
    settings = ["dataset=persona", "instructions=[Be glad., It rained all day so be sad.]", "reply_tokens=6"]
    planted_project.run("pairs", "--config", *settings)
    [directory] = planted_project.directory.glob("results/persona-*")
    replies, pairs = (
        pd.read_json(directory / "replies.jsonl", lines=True),
        pd.read_parquet(directory / "pairs.parquet"),
    )
    assert len(pairs) >= 20 and set(pairs["prompt"]) <= set(replies["prompt"])
    assert not planted_project.list_pending_rules("pairs", "--config", *settings)
