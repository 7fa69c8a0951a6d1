import hashlib
import shutil
from pathlib import Path

import pytest

from concept_directions.config import load_settings
from concept_directions.storage.json_files import save_json
from concept_directions.workflow.datasets import resolve_datasets
from concept_directions.workflow.fingerprints import normalize_source
from concept_directions.workflow.names import write_claim
from concept_directions.workflow.sources import MODELS, Sources, replicate_model_claims

SETTINGS = load_settings({})


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for owner in "ab":
        write_file(f"{owner}/lm/config.json", owner)
        write_file(f"{owner}/mine.csv", owner)


def write_file(path, text=""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def resolve_model(path):
    sources = Sources(SETTINGS)
    name = sources.register_model(path)
    return name, sources.fetches[name]


def store_model_results(path, result_file):
    name, fetch = resolve_model(path)
    write_file(MODELS / name / "files.json")
    write_claim(MODELS / name, fetch["claim"])
    write_file(result_file.format(name))
    replicate_model_claims()
    return name


@pytest.mark.parametrize(
    "result_file", ["results/mine/{}/report.html", "results/case_studies/llm/_cache/0/replies/{}.jsonl"]
)
def test_models_keep_their_names_after_their_records_are_deleted(result_file):
    names = [store_model_results(path, result_file) for path in ("a/lm", "b/lm")]
    shutil.rmtree(MODELS)
    assert names[0] == "lm" != names[1]
    assert [resolve_model(path)[0] for path in ("a/lm", "b/lm")] == names


def test_a_model_keeps_its_suffix_after_the_first_is_deleted():
    names = [store_model_results(path, "results/mine/{}/report.html") for path in ("a/lm", "b/lm")]
    for directory in (MODELS / "lm", "results/mine/lm"):
        shutil.rmtree(directory)
    assert resolve_model("b/lm")[0] == names[1]


def test_a_study_without_a_claim_belongs_to_the_model_in_its_provenance():
    model = {"revision": resolve_model("a/lm")[1]["fingerprint"], "local": True}
    write_file("results/mine/lm/report.html")
    save_json({"models": {"model": model}}, "results/mine/lm/provenance.json")
    assert resolve_model("a/lm")[0] == "lm" != resolve_model("b/lm")[0]


def test_pairs_without_a_claim_belong_to_the_file_in_their_data_check():
    def resolve_name(path):
        return next(iter(resolve_datasets(Sources(load_settings({"dataset": path})))))

    write_file("results/mine/pairs.parquet")
    save_json({"sha256": {"mine.csv": hashlib.sha256(b"a").hexdigest()}}, "results/mine/data_check.json")
    assert resolve_name("a/mine.csv") == "mine" != resolve_name("b/mine.csv")


def test_an_adapters_fingerprint_covers_its_local_base_model():
    save_json({"base_model_name_or_path": "b/lm"}, "a/lm/adapter_config.json")
    before = resolve_model("a/lm")[1]["fingerprint"]
    write_file("b/lm/config.json", "changed")
    assert resolve_model("a/lm")[1]["fingerprint"] != before


def test_a_code_fingerprint_depends_on_statements_only():
    expected = normalize_source(b"def f():\n    return 'a'\n")
    assert normalize_source(b'"""Module."""\n\ndef f( ):  # why\n  """Doc."""\n  return "a"\n') == expected
    assert normalize_source(b"def f():\n    return 'b'\n") != expected
