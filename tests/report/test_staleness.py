from pathlib import Path

import pytest

from concept_directions.reporting.index import write_index
from concept_directions.workflow.dependencies import JobFiles
from concept_directions.workflow.staleness import StalenessTracker

RESULTS = Path("results")
STUDY = RESULTS / "mine/lm"
SOURCE, PAIRS, TABLE = Path("mine.csv"), RESULTS / "mine/pairs.parquet", STUDY / "tables/steering.csv"
REPORT, VECTORS = STUDY / "report.html", STUDY / "recommended.safetensors"
FIGURES = [RESULTS / f"{name}/figures/a.png" for name in ("_comparisons/abc", "case_studies/llm/trivia")]
INPUTS = {PAIRS: [SOURCE], TABLE: [PAIRS]} | {path: [TABLE] for path in (VECTORS, REPORT, *FIGURES)}


def list_jobs(outputs, *, pending):
    return [JobFiles(list(map(str, INPUTS[path])), [str(path)], pending) for path in outputs]


def simulate_run(contents, *, killed=False):
    """`contents` maps each rebuilt output to its new bytes."""
    tracker = StalenessTracker()
    tracker.start_run(list_jobs(contents, pending=True))
    for path, content in contents.items():
        path.unlink(missing_ok=True)
        if not killed:
            path.write_bytes(content)
    if not killed:
        tracker.finish_run(list_jobs(contents, pending=False))


def read_files():
    return {
        path: path.read_bytes()
        for path in RESULTS.rglob("[!.]*")
        if path.is_file() and path not in (PAIRS, TABLE)
    }


def assert_stale():
    index = (RESULTS / "index.html").read_text()
    assert index.count("are stale") == 3 and "ClassMeans in layer" not in index and "<img" not in index
    assert REPORT.read_text().count("This report is stale") == 1
    assert not VECTORS.exists() and Path(f"{VECTORS}.stale").read_bytes() == b"old"


@pytest.fixture
def original_files(tmp_path, monkeypatch, add_study, add_figure):
    monkeypatch.chdir(tmp_path)
    add_study(RESULTS, "mine/lm", text="mine")
    TABLE.parent.mkdir()
    for path in (SOURCE, PAIRS, TABLE, VECTORS, STUDY / "recommended.gguf"):
        path.write_bytes(b"old")
    for path in FIGURES:
        add_figure(path, "Caption")
    write_index(RESULTS)
    simulate_run({path: path.read_bytes() for path in INPUTS})
    return read_files()


def test_a_partial_target_marks_all_descendants_and_reverting_restores_them(original_files):
    mtime = REPORT.stat().st_mtime_ns
    simulate_run({PAIRS: b"new"})
    assert_stale()
    simulate_run({PAIRS: b"old"})
    assert read_files() == original_files and REPORT.stat().st_mtime_ns == mtime


def test_the_marks_of_a_killed_run_persist_after_an_unrelated_run(original_files):
    simulate_run({TABLE: b"new"}, killed=True)
    assert_stale()
    simulate_run({})
    assert_stale()


def test_an_unrelated_run_detects_an_edited_source(original_files):
    SOURCE.write_bytes(b"new")
    simulate_run({})
    assert_stale()


def test_identical_outputs_and_deleted_inputs_mark_nothing(original_files):
    simulate_run({TABLE: b"old"})
    SOURCE.unlink()
    PAIRS.unlink()
    simulate_run({})
    assert read_files() == original_files


def test_rebuilding_removes_the_marks_of_the_rebuilt_results_only(original_files):
    simulate_run({TABLE: b"new", VECTORS: b"new"})
    assert VECTORS.read_bytes() == b"new" and "is stale" in REPORT.read_text()
    simulate_run({path: original_files[path] for path in (REPORT, *FIGURES)})
    assert "stale" not in (RESULTS / "index.html").read_text()
    assert not [*RESULTS.rglob("STALE.txt"), *RESULTS.rglob("*.safetensors.stale")]


def test_results_without_manifests_are_marked_by_the_layout(original_files):
    for path in RESULTS.rglob(".*.inputs.json"):
        path.unlink()
    (RESULTS / "_comparisons/abc/tables").mkdir()
    (RESULTS / "_comparisons/abc/tables/depth.csv").write_text("dataset,model\nmine,lm\n")
    simulate_run({PAIRS: b"new"})
    assert {path.parent for path in RESULTS.rglob("STALE.txt")} == {STUDY, RESULTS / "_comparisons/abc"}
