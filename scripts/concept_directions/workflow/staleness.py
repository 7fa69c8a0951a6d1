"""Mark results whose inputs have changed. Every mark is reversible, and is removed when they are current."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from concept_directions.reporting.listing import (
    INDEX,
    STALE_MARKER,
    Listing,
    get_result_directory,
    is_indexed,
)
from concept_directions.workflow.dependencies import DependencyGraph, JobFiles, hash_sources
from concept_directions.workflow.fingerprints import hash_bytes
from concept_directions.workflow.sources import MODELS, RESULTS, replicate_model_claims

_STALE_SUFFIX = ".stale"
_RECOMMENDED = "recommended.safetensors"
_VECTOR_FILES = (_RECOMMENDED, "recommended.gguf", "erasers.safetensors")
_BANNER_PATTERN = re.compile(rb'<p id="stale" .*?</p>')
_BANNER = (
    b'<p id="stale" class="notice" role="alert"><strong>This report is stale.</strong> Its data, model or '
    b"settings have changed since it was written, so do not rely on its verdicts. Run the target "
    b"<code>%s</code> for this study to rebuild it.</p>"
)


class StalenessTracker:
    """Marks are set before the first job starts, so they persist if the run is killed."""

    def __init__(self) -> None:
        self._source_digests: dict[str, str | None] = {}

    def start_run(self, jobs: list[JobFiles]) -> None:
        self._source_digests = hash_sources(jobs)
        self._update_marks(jobs)
        if (RESULTS / INDEX).exists() and not is_indexed(RESULTS):
            _write_index()

    def finish_run(self, jobs: list[JobFiles]) -> None:
        self._update_marks(jobs)
        # The index embeds figures, which a partial target may have rebuilt.
        if (RESULTS / INDEX).exists():
            _write_index()

    def _update_marks(self, jobs: list[JobFiles]) -> None:
        replicate_model_claims()
        graph = DependencyGraph(jobs, self._source_digests)
        listing = Listing.scan(RESULTS)
        changes: dict[Path, set[str]] = {RESULTS / path: set() for path in listing.stale_directories}
        for artifact in _find_artifacts(listing):
            changed = graph.find_changed_inputs(artifact, _hash_artifact(artifact), _infer_inputs(artifact))
            changes.setdefault(get_result_directory(artifact), set()).update(changed)
            if artifact.suffix == ".html":
                _mark_report(artifact, stale=bool(changed))
            elif artifact.name == _RECOMMENDED:
                _mark_vectors(artifact.parent, stale=bool(changed))
        for directory, paths in changes.items():
            _mark_directory(directory, sorted(paths))


def _write_index() -> None:
    from concept_directions.reporting.index import write_index  # deferred: Jinja2 is slow to import

    write_index(RESULTS)


def _find_artifacts(listing: Listing) -> Iterator[Path]:
    yield from (RESULTS / path for path in (*listing.comparison_figures, *listing.case_study_figures))
    yield from RESULTS.glob("[!_]*/*/scores/*/scores.html")
    for study in RESULTS.glob("[!_]*/*/"):
        for path in (study / "report.html", study / "directions.safetensors", study / _RECOMMENDED):
            if path.is_file() or _get_stale_path(path).is_file():
                yield path


def _infer_inputs(artifact: Path) -> Iterator[Path]:
    """The inputs that the directory layout implies, for results of release 0.2.1, which have no manifest."""
    directory = get_result_directory(artifact)
    if artifact.name != "directions.safetensors":
        yield from directory.glob("tables/*.csv")
        yield from directory.glob("table.parquet")
    if artifact.suffix != ".png":
        studies = [directory]
    else:
        from concept_directions.reporting.index import read_compared_names

        names = read_compared_names(directory)
        studies = [RESULTS / dataset / model for dataset in names["datasets"] for model in names["models"]]
    for study in studies:
        yield from (
            study.parent / "pairs.parquet",
            study / "cache/plan.json",
            MODELS / study.name / "files.json",
        )
        if artifact.name != "directions.safetensors":
            yield study / "directions.safetensors"


def _get_stale_path(path: Path) -> Path:
    return path.with_name(path.name + _STALE_SUFFIX)


def _hash_artifact(artifact: Path) -> str:
    """Independent of whether it is marked."""
    content = (artifact if artifact.exists() else _get_stale_path(artifact)).read_bytes()
    return hash_bytes(_BANNER_PATTERN.sub(b"", content) if artifact.suffix == ".html" else content)


def _mark_report(report: Path, *, stale: bool) -> None:
    stored = report.read_bytes()
    banner = _BANNER % (b"scores" if report.name == "scores.html" else b"directions")
    page = _BANNER_PATTERN.sub(b"", stored).replace(b"<main>", b"<main>" + banner * stale, 1)
    if page != stored:
        stat, temporary_file = report.stat(), report.with_name(f".{report.name}.{os.getpid()}")
        temporary_file.write_bytes(page)
        os.utime(temporary_file, ns=(stat.st_atime_ns, stat.st_mtime_ns))  # Snakemake compares mtimes
        temporary_file.replace(report)


def _mark_vectors(study: Path, *, stale: bool) -> None:
    """Renaming is the only mark that every safetensors or GGUF reader notices."""
    for path in (study / name for name in _VECTOR_FILES):
        stale_path = _get_stale_path(path)
        if path.exists() and stale:
            path.replace(stale_path)
        elif path.exists():
            stale_path.unlink(missing_ok=True)  # superseded by the rebuilt file
        elif stale_path.exists() and not stale:
            stale_path.replace(path)


def _mark_directory(directory: Path, changed_inputs: list[str]) -> None:
    if changed_inputs:
        heading = "Results in this directory are stale. These inputs have changed or are being rebuilt:"
        (directory / STALE_MARKER).write_text("\n".join([heading, *changed_inputs, ""]), encoding="utf-8")
    else:
        (directory / STALE_MARKER).unlink(missing_ok=True)
