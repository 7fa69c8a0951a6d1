import pandas as pd
import pytest
import yaml
from snakemake.cli import parse_config
from snakemake.settings.types import ConfigSettings

from concept_directions.activations.plan import choose_default_position
from concept_directions.config import Section, Settings, load_settings
from concept_directions.errors import UserError
from concept_directions.workflow.datasets import resolve_datasets
from concept_directions.workflow.fingerprints import analyze_code
from concept_directions.workflow.settings import parse_settings, select_settings, store_cluster_settings
from concept_directions.workflow.sources import Sources
from workflow_runs import ROOT


@pytest.fixture(autouse=True)
def use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.csv").write_text("positive,negative\n")


def parse_arguments(*arguments):
    return parse_settings(parse_config(arguments), arguments)


def list_datasets(*arguments):
    return resolve_datasets(Sources(parse_arguments(*arguments)))


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        ("template={text}", "{text}"),
        ("template=Review: {text}\\nTone: ", "Review: {text}\nTone: "),
        ("template=Post #1 {text}", "Post #1 {text}"),
        ('template="{text}" is ', '"{text}" is '),
        ("template='{text}' is ", "'{text}' is "),
        ("positive_label=007", "007"),
        ("layers=[3, 5]", [3, 5]),
        ("judge=null", None),
        ("columns={prompt: null}", {"prompt": None}),
        ("layers=3", [3]),
        ("position=-1", -1),
        ("chat_template=false", False),
        ("max_pairs=null", None),
        ("words=[True, False]", ["True", "False"]),
    ],
)
def test_a_setting_arrives_as_it_was_meant(argument, value):
    assert getattr(parse_arguments(argument), argument.partition("=")[0]) == value


def test_nested_settings_get_their_types_and_keep_their_neighbours():
    steering = parse_arguments("steering={strength: 1e-1, sample: true}").steering
    assert (steering.strength, steering.sample, steering.tokens) == (0.1, True, 24)


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("steering={token: 3}", "no setting `steering.token`. Did you mean `tokens`"),
        ("template=no field", "must be a text that contains {text}"),
        ("position=2", "an offset from the last token"),
        ("words=[A, B, C]", "a positive and a negative text"),
        ("layers=[1, 1]", "`layers` is wrong: its items must be different"),
        ("datasets={mine: {file: x}}", "no setting `datasets.mine.file`. Did you mean `files`"),
        ("stability={costs: [l1]}", "`stability.costs` is wrong: it must be 'euclidean'"),
        ("seed=-1", "`seed` is wrong"),
        ("dataset=ethic", "Did you mean `ethics`"),
        ("dataset=absent.csv", "There is no file absent.csv"),
    ],
)
def test_a_bad_setting_is_explained(argument, message):
    with pytest.raises(UserError, match=message):
        list_datasets(argument)


def test_a_bare_file_gets_no_sentiment_judge_words_or_template():
    settings = list_datasets("dataset=mine.csv")["mine"].settings
    assert (settings.judge, settings.words, settings.template) == (None, [], "{text}")


def test_a_hypothesis_replaces_the_data_sets_judge():
    settings = list_datasets("hypothesis=This is formal.")["everyday"].settings
    assert (settings.judge, settings.judge_label) == (Settings().zero_shot_model, "entailment")


def test_each_variant_has_its_own_directory_and_other_settings_share_one():
    variants = ["max_pairs=50", "max_pairs=60", "seed=1", "template={text}", "position=mean", "dtype=float32"]
    names = {name for variant in variants for name in list_datasets(variant)}
    assert len(names) == len(variants) and all(name.startswith("everyday-") for name in names)
    assert list(list_datasets("seed=0", "layers=[1]", "words=[A, B]")) == ["everyday"]


@pytest.mark.parametrize(
    ("prompt", "replies", "position"),
    [
        ("", ["Yes.", "No."], "last"),
        ("Why?", ["Because.", "No idea."], "mean"),
        ("Which?", ["(A)", "(B)"], -1),
    ],
)
def test_the_default_position_follows_the_datas_shape(prompt, replies, position):
    assert (
        choose_default_position(
            pd.DataFrame([[prompt, *replies]], columns=["prompt", "positive", "negative"])
        )
        == position
    )


def test_a_clusters_jobs_get_the_same_settings_without_a_shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    typed = ['template=?It\'s "$HOME":\\n{text}']
    given = {"template": "misread", "words": ["true", "007"], "tabular": {"feature_thetas": [1, "inf"]}}
    settings, command_line = parse_settings(given, typed), ConfigSettings(config_args=typed)
    store_cluster_settings(settings, command_line)
    in_the_job = ConfigSettings(configfiles=command_line.configfiles).overwrite_config
    assert not command_line.config_args
    assert parse_settings(in_the_job) == settings
    assert settings.template == '?It\'s "$HOME":\n{text}'


def test_config_yaml_lists_every_setting_with_its_default():
    def list_keys(values):
        sections = {
            key: value for key, value in values.items() if isinstance(getattr(Settings(), key), Section)
        }
        return {*values, *(f"{name}.{key}" for name, section in sections.items() for key in section)}

    catalogues, listed = (
        {"datasets", "tables", "downloads"},
        yaml.safe_load((ROOT / "config.yaml").read_text()),
    )
    assert list_keys(listed) == list_keys(Settings().model_dump())
    assert load_settings({}).model_dump(exclude=catalogues) == Settings().model_dump(exclude=catalogues)


def test_null_is_the_data_sets_value_unless_none_is_a_value():
    settings = list_datasets("dataset=ethics", "steering={probe_prompts: 5}", "rewrites={paraphraser: null}")[
        "ethics"
    ].settings
    assert (settings.steering.test_prompts, settings.steering.probe_prompts) == (96, 5)
    assert settings.words == ["Love", "Hate"] and settings.rewrites.paraphraser is None


def test_a_job_gets_only_the_settings_that_its_code_reads(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "f(settings.steering.tokens, settings.words.index, settings.other)  # settings.seed"
    )
    _, paths = analyze_code(script, tmp_path / "cache")
    assert select_settings(Settings(), paths) == {"steering.tokens": 24, "words": []}


def test_results_of_release_0_2_1_keep_their_directory():
    """The claims that 0.2.1 stored for these settings."""
    assert list_datasets()["everyday"].claim == "7f73fd75307a34a0"
    assert list(list_datasets("dataset=mine.csv", "max_pairs=20", "position=-1")) == ["mine-db38f4"]
