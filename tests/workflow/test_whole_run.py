import os
import shutil
from contextlib import contextmanager

import pandas as pd
import pytest
import yaml
from transformers import AutoModelForCausalLM, AutoTokenizer

import tiny_models
from concept_directions import fit_directions, load_directions, read_activations, run_study, steer
from concept_directions.activations.store import load_activations
from concept_directions.directions.methods import METHODS
from concept_directions.evaluation.selection import rank_for_reading
from concept_directions.models.loading import Hardware
from concept_directions.storage.json_files import load_json
from concept_directions.storage.tables import load_table, load_texts
from workflow_runs import ROOT, Project

COLUMNS = {
    "classification": "method layer split accuracy ci_low ci_high auroc",
    "controls": "method layer split control accuracy ci_low ci_high pairs",
    "removal": "method layer trained_on split accuracy ci_low ci_high",
    "steering": "method layer split strength win_rate ci_low ci_high tie_rate perplexity repetition",
    "stability": "method layer split cost loss divergence theta1 theta2 r score ci_low ci_high",
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("whole"))
    project.run("directions")
    return project


@pytest.fixture
def study(project):
    return project.directory / "results/everyday/lm"


@pytest.mark.parametrize("name", COLUMNS)
def test_every_method_is_in_every_table(study, name):
    table = pd.read_csv(study / f"tables/{name}.csv")
    assert table[COLUMNS[name].split()].notna().all(axis=None)
    assert set(table["method"]) == METHODS.keys() | ({"LEACE", "NoErasure"} if name == "removal" else set())
    assert set(table["layer"]) == {0, 1, 2} and {"probe", "test"} <= set(table["split"])
    assert (table["ci_low"] <= table["ci_high"]).all()


def test_every_figure_comes_as_png_and_pdf_and_is_in_the_report(project, study):
    figures = list(study.glob("figures/*.png"))
    assert len(figures) >= 15
    assert all(figure.with_suffix(".pdf").read_bytes().startswith(b"%PDF") for figure in figures)
    assert (study / "report.html").read_text().count("<img") >= len(figures)
    assert "<code>no_overlap</code>" in (study / "report.html").read_text()
    assert "everyday/lm/report.html" in (project.directory / "results/index.html").read_text()


def test_stored_results_agree_with_the_python_interface(project, study):
    model, tokenizer = tiny_models.build_language_model(), tiny_models.build_tokenizer()
    pairs = pd.read_parquet(study.parent / "pairs.parquet").query("split == 'test'")
    template = yaml.safe_load((ROOT / "config.yaml").read_text())["datasets"]["everyday"]["template"]
    positive, negative = (
        read_activations(model, tokenizer, pairs[side], template=template)[1].numpy()
        for side in ("positive", "negative")
    )
    stored, _ = load_activations(study / "activations")[1].get_sides(pairs.index.to_numpy())
    assert stored == pytest.approx(
        positive, abs=0.1 * float(abs(positive).max())
    )  # bfloat16, where the processor has it
    direction = load_directions(study / "directions.safetensors")["ClassMeans"][1]
    accuracy = pd.read_csv(study / "tables/classification.csv").set_index(["method", "layer", "split"])[
        "accuracy"
    ]
    assert ((positive - negative) @ direction.read > 0).mean() == pytest.approx(
        accuracy["ClassMeans", 1, "test"], abs=0.04
    )
    with steer(model, 1, direction.vector):
        moved = read_activations(model, tokenizer, pairs["positive"][:1], template=template)[1, 0].numpy()
    assert moved - positive[0] == pytest.approx(direction.vector, abs=1e-3)


@pytest.fixture(scope="module")
def python_arguments(project):
    settings = yaml.safe_load((project.directory / "tiny.yaml").read_text())
    dtype = Hardware().resolve_device()[1]
    model = AutoModelForCausalLM.from_pretrained(path := settings.pop("model"), dtype=dtype).to(
        Hardware().resolve_device()[0]
    )
    return (model, AutoTokenizer.from_pretrained(path), "everyday"), settings


def test_run_study_gives_and_saves_the_workflows_results(python_arguments, study, tmp_path):
    arguments, settings = python_arguments
    result = run_study(*arguments, **settings)
    assert set(result.tables) == {path.stem for path in study.glob("tables/*.csv")}
    for name, table in result.tables.items():
        pd.testing.assert_frame_equal(table, load_table(study / f"tables/{name}.csv"))
    result.save(tmp_path)

    def read_files(directory):
        paths = [path.relative_to(directory) for path in directory.rglob("[!.]*.*")]
        return {path: (directory / path).read_bytes() for path in paths if path.parts[0] != "cache"}

    saved, expected = read_files(tmp_path), read_files(study)
    assert set(map(str, saved.keys() ^ expected.keys())) == {
        "pairs.parquet",
        "data_check.json",
        "rewrites.parquet",
    }
    # These name the model's revision, which a loaded model does not have, and their own directory.
    differing = {str(path) for path, content in expected.items() if saved[path] != content}
    assert differing == {"provenance.json", "summary.json", "report.html"}
    assert (
        load_json(tmp_path / "provenance.json")["settings"]
        == load_json(study / "provenance.json")["settings"]
    )


def test_fit_directions_gives_the_workflows_directions(python_arguments, study):
    arguments, settings = python_arguments
    directions, expected = (
        fit_directions(*arguments, **settings),
        load_directions(study / "directions.safetensors"),
    )
    assert list(directions) == list(expected)
    for method in ("OnePrompt", "ClassMeans", "LogReg", "LEACE"):
        assert directions[method][2].read @ expected[method][2].read > 0.99


def test_a_direction_reads_nothing_where_it_has_just_been_erased(study):
    ablated = pd.read_csv(study / "tables/ablation_layers.csv").query(
        "reader == 'fixed' and read_layer == layer"
    )
    in_layer = pd.read_csv(study / "tables/classification.csv").query(f"layer == {ablated['layer'].iloc[0]}")
    assert ablated.set_index("method").loc[rank_for_reading(in_layer)["method"].iloc[0], "accuracy"] == 0.5


def test_generated_texts_are_kept(study):
    texts = load_texts(study / "texts/steering.jsonl")
    condition_counts = pd.read_csv(study / "tables/steering.csv")["split"].value_counts()
    assert texts["split"].value_counts().to_dict() == {
        "probe": (condition_counts["probe"] + 3) * 2 * 6,
        "test": (condition_counts["test"] + 3) * 2 * 8,
    }
    assert texts["opening"].str.endswith(".").any() and texts["continuation"].nunique() > 10


def test_a_bare_run_adds_the_case_studies(project):
    assert {"plot_case_study", "write_index"} <= project.list_pending_rules()


def test_a_second_run_does_nothing(project):
    assert "Nothing to be done" in project.run("directions")


@pytest.mark.parametrize(
    ("setting", "reruns", "unaffected"),
    [
        ("steering={tokens: 5}", {"generate_steered"}, {"fit_directions", "classify", "evaluate_stability"}),
        ("hypothesis=Good.", {"score_steered"}, {"fit_directions", "remove_directions"}),
        (
            "stability={risks: [0.45]}",
            {"evaluate_stability"},
            {"fit_directions", "make_rewrites", "generate_steered"},
        ),
        ("steering={doses: [0.3]}", {"plan_confirmation"}, {"plan_steering", "fit_directions"}),
        ("removal={ablation_pairs: 8}", {"ablate_model"}, {"remove_directions", "generate_steered"}),
        ("words=[Joy, Pain]", {"read_words", "fit_directions"}, {"make_rewrites"}),
    ],
)
def test_a_changed_setting_reruns_only_what_depends_on_it(project, setting, reruns, unaffected):
    pending = project.list_pending_rules("directions", "--config", setting)
    assert reruns <= pending
    assert not pending & (unaffected | {"make_pairs", "extract_shard"})


@contextmanager
def edit_temporarily(path):
    original, stat = path.read_bytes(), path.stat()
    path.write_bytes(original + b"\nEDITED = True\n")
    yield
    path.write_bytes(original)
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))


@pytest.mark.parametrize(
    ("module", "reruns", "unaffected"),
    [
        ("reporting/figures/style.py", "write_report", {"classify", "tabulate_steering", "extract_shard"}),
        ("evaluation/removal/shift.py", "evaluate_stability", {"remove_directions", "classify"}),
        ("evaluation/steering/trials.py", "generate_steered", {"extract_shard", "fit_directions"}),
        ("models/optimized/attention.py", "extract_shard", {"make_pairs"}),
        ("directions/methods.py", "fit_directions", {"extract_shard", "make_rewrites"}),
    ],
)
def test_a_changed_module_reruns_only_what_imports_it(project, module, reruns, unaffected):
    with edit_temporarily(project.checkout / "scripts/concept_directions" / module):
        pending = project.list_pending_rules("directions")
    assert reruns in pending and not pending & unaffected


def test_a_quick_look_gets_its_own_directory(project):
    terminal = project.run("--dry-run", "classification", "--config", "max_pairs=20")
    assert "results/everyday-" in terminal and "results/everyday/" not in terminal


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("modle=x", "There is no setting `modle`. Did you mean `model`?"),
        ("layers=[7]", "names layer 7, but this model has layers 0 to 2"),
        ("model=./absent", "The model ./absent is not a directory"),
        ("model=nobody/nothing", "The model nobody/nothing could not be downloaded"),
        ("tabular={intervene_on: radiu}", "`tabular.intervene_on` is"),
        ("judge_label=glad", "has no label 'glad'. Its labels are: NEGATIVE, POSITIVE"),
    ],
)
def test_a_mistake_gives_one_clear_message_and_costs_no_result(project, tmp_path, setting, message):
    copy = project.copy(tmp_path)
    assert message in copy.run_failing("steering", "tabular", "--config", setting)
    assert copy.read_tables() == project.read_tables()


def test_the_posts_own_study_dry_runs(project, tmp_path):
    shutil.copy(ROOT / "presets/published.yaml", tmp_path / "tiny.yaml")
    pending = Project(project.checkout, tmp_path, project.models).list_pending_rules("directions")
    assert {"download", "extract_shard", "generate_steered", "write_report"} <= pending


def test_a_final_period_is_vetoed_by_name_and_adds_no_split(project, tmp_path):
    copy = project.copy(tmp_path)
    texts = pd.read_csv(ROOT / "resources/everyday.csv")["text"].sample(160, random_state=0).to_numpy()
    pairs = pd.DataFrame({"positive": texts[:80], "negative": [text.rstrip(".") for text in texts[80:]]})
    pairs.to_csv(copy.directory / "period.csv", index=False)
    terminal = copy.run("classification", "--config", "dataset=period.csv", "methods=[ClassMeans]")
    tables = copy.directory / "results/period/lm/tables"
    assert pd.read_csv(tables / "reading_verdict.csv")["score"][0] > 0.9
    assert "Reading:  No" in terminal and "final punctuation" in terminal
    assert "final punctuation" in (tables.parent / "report.html").read_text()
    assert set(pd.read_csv(tables / "classification.csv")["split"]) == {"fit", "probe", "test"}


def test_snakemakes_own_report_works(project, tmp_path):
    project.run("directions", "--report", str(tmp_path / "snakemake.html"))
    assert "accuracy.png" in (tmp_path / "snakemake.html").read_text()


def test_another_snakefile_can_use_the_workflow_as_a_module(project, tmp_path):
    (tmp_path / "Snakefile").write_text(
        f"module concepts:\n    snakefile: {str(project.checkout / 'Snakefile')!r}\n    config: config\n\n"
        "use rule * from concepts as concepts_*\n"
    )
    shutil.copy(project.directory / "tiny.yaml", tmp_path)
    outer = Project(tmp_path, tmp_path, project.models)
    outer.run("concepts_pairs")
    assert (tmp_path / "results/everyday/pairs.parquet").read_bytes() == (
        project.directory / "results/everyday/pairs.parquet"
    ).read_bytes()
    assert "concepts_write_report" in outer.list_pending_rules("concepts_directions")
