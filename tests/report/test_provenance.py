import pytest

from concept_directions.config import load_settings
from concept_directions.reporting.provenance import list_applied_settings, redact_value
from concept_directions.workflow.datasets import resolve_datasets
from concept_directions.workflow.sources import Sources


@pytest.fixture
def applied(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def list_settings(**overrides):
        [dataset] = resolve_datasets(Sources(load_settings(overrides))).values()
        return list_applied_settings(dataset.settings, dataset.credit)

    return list_settings


def test_only_settings_that_shape_the_study_count(applied):
    assert applied() == applied(datasets={"ethics": {"test_prompts": 9}}, steering_jobs=3, shards=2, gpus=0)
    assert applied() != applied(steering={"tokens": 5})
    assert applied() != applied(rewrites={"pairs": 5})
    no_text = {"costs": ["euclidean"]}
    assert applied(stability=no_text) == applied(stability=no_text, rewrites={"pairs": 5})


def test_the_bundled_credit_is_kept_and_a_judges_path_is_not(applied):
    settings = applied(judge="/home/user/judge")
    assert "model-written" in settings["credit"]
    assert "/home/user" not in str(settings)


def test_the_path_of_a_users_file_is_not_among_the_settings(applied, tmp_path):
    (tmp_path / "mine.csv").touch()
    assert tmp_path.name not in str(applied(dataset=str(tmp_path / "mine.csv")))


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        (
            "From https://ada:secret@example.org/a/b.csv?token=1 today",
            "From https://example.org/a/b.csv today",
        ),
        ("See /home/user/data/x.csv", "See …/x.csv"),
        (r"(C:\Users\ada\x.csv)", "(…/x.csv)"),
        ({"key": ["hf_" + "a" * 30]}, {"key": ["…"]}),
        ("<s>and/or</s> 1/2/3 {text}", "<s>and/or</s> 1/2/3 {text}"),
    ],
)
def test_paths_and_secrets_are_dropped(given, shown):
    assert redact_value(given) == shown
