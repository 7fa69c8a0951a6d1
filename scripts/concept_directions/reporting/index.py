"""The index page of all studies, comparisons and case studies in the results directory."""

import csv
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

from concept_directions.reporting.cards import build_cards
from concept_directions.reporting.images import EmbeddedImage
from concept_directions.reporting.listing import INDEX, SUMMARY, Listing, get_result_directory
from concept_directions.reporting.pages import render_page
from concept_directions.storage.json_files import load_json

SUMMARY_VERSION = 1
_ACTIVATION_SETTINGS = ("max_pairs", "seed", "template", "chat_template", "position", "split", "dtype")
_CASE_STUDY_TITLES = {"toy": "The toy picture", "tabular": "MLPs on a table", "llm": "Language models"}


def write_index(results_directory: Path) -> None:
    """Write atomically and repeat until the page is unchanged, so concurrent jobs leave a current index."""
    temporary_file, written_page = results_directory / f".{INDEX}.{uuid4().hex}", None
    while (page := render_index(results_directory)) != written_page:
        temporary_file.write_bytes(written_page := page)
        temporary_file.replace(results_directory / INDEX)


def render_index(results_directory: Path) -> bytes:
    listing = Listing.scan(results_directory)
    summaries = {path: _load_summary(results_directory / path / SUMMARY) for path in listing.studies}
    studies = {directory: summary for directory, summary in summaries.items() if summary}
    credits = {directory.parts[0]: study["credit"] for directory, study in studies.items()}
    cases = _load_figures_by_directory(results_directory, listing.case_study_figures)
    comparisons = _load_figures_by_directory(results_directory, listing.comparison_figures)
    kinds = dict.fromkeys([*_CASE_STUDY_TITLES, *(directory.parts[1] for directory in cases)])
    return render_page(
        "index.html",
        fingerprint=listing.fingerprint,
        studies=[
            study
            | {
                "cards": build_cards(study),
                "directory": path,
                "variant_settings": _find_variant_settings(path, studies),
            }
            for path, study in studies.items()
        ],
        unreadable=[directory for directory in summaries if directory not in studies],
        credits=credits,
        stale_directories=listing.stale_directories,
        comparisons=[
            {"directory": directory, "figures": figures} | read_compared_names(results_directory / directory)
            for directory, figures in comparisons.items()
        ],
        case_studies=[
            {"title": _CASE_STUDY_TITLES.get(kind, kind), "directory": directory, "figures": figures}
            for kind in kinds
            for directory, figures in cases.items()
            if directory.parts[1] == kind
        ],
    )


def _load_summary(path: Path) -> dict[str, Any] | None:
    """Return None if `path` is missing, incomplete or of a version other than SUMMARY_VERSION."""
    with suppress(FileNotFoundError, ValueError):
        summary = load_json(path)
        if summary.get("version") == SUMMARY_VERSION:
            return summary
    return None


def _find_variant_settings(directory: Path, studies: dict[Path, dict[str, Any]]) -> dict[str, Any]:
    """The settings that differ from studies of the same data set under other directory names."""
    study = studies[directory]
    settings = _get_comparable_settings(study)
    variants = [
        _get_comparable_settings(other)
        for other_directory, other in studies.items()
        if other["dataset"] == study["dataset"] and other_directory.parent != directory.parent
    ]
    if variants:
        return {
            key: settings[key]
            for key in settings
            if any(other.get(key) != settings[key] for other in variants)
        }
    if directory.parent.name != study["dataset"]:
        return {key: settings[key] for key in _ACTIVATION_SETTINGS if settings[key] is not None}
    return {}


def _get_comparable_settings(study: dict[str, Any]) -> dict[str, Any]:
    # `layers` depends on the model, which the index already shows.
    settings = {key: value for key, value in study["settings"].items() if key != "layers"}
    files = ", ".join(f"{name} ({digest[:8]})" for name, digest in study["files"].items())
    return settings | {"files": files}


def _load_figures_by_directory(
    results_directory: Path, paths: Iterable[Path]
) -> dict[Path, list[EmbeddedImage]]:
    groups: dict[Path, list[EmbeddedImage]] = {}
    for path in paths:
        directory = get_result_directory(path)
        with suppress(FileNotFoundError):  # a concurrent job is rebuilding it and will rewrite the index
            groups.setdefault(directory, []).append(EmbeddedImage.load(results_directory / path))
    return groups


def read_compared_names(directory: Path) -> dict[str, list[str]]:
    """The data sets and models of the comparison in `directory`; empty lists if it has no depth.csv."""
    rows = []
    with (
        suppress(FileNotFoundError),
        (directory / "tables/depth.csv").open(encoding="utf-8", newline="") as file,
    ):
        rows = list(csv.DictReader(file))
    return {
        f"{key}s": list(dict.fromkeys(row[key] for row in rows if row.get(key)))
        for key in ("dataset", "model")
    }
