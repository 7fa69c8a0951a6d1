"""The result of `run_study`, and its files."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from concept_directions.activations.store import Activations, save_activations
from concept_directions.data.store import save_pairs
from concept_directions.directions.control_vector import save_control_vector
from concept_directions.directions.erasers import Erasers
from concept_directions.directions.store import Direction, Directions
from concept_directions.errors import UserError
from concept_directions.reporting.cards import Card, build_cards, format_cards
from concept_directions.reporting.catalog import list_figures
from concept_directions.reporting.pages import render_page
from concept_directions.reporting.snippets import StudyFiles
from concept_directions.reporting.study import build_summary, write_report
from concept_directions.rewrites.store import save_rewrites
from concept_directions.storage.json_files import save_json
from concept_directions.storage.results import Results, save_results

_STUDY_FILES = (
    "report.html",
    "recommended.*",
    "erasers.safetensors",
    "tables/*.csv",
    "texts/*.jsonl",
    "figures/*.png",
    "activations/*",
)


@dataclass(frozen=True, repr=False)
class Study:
    pairs: pd.DataFrame
    data_check: dict[str, Any]
    activations: Activations
    directions: Directions
    results: Results
    provenance: dict[str, Any]
    rewrites: pd.DataFrame | None
    recommended_directions: Directions
    erasers: Erasers | None  # only if the target includes scrubbing

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        return self.results.tables

    @property
    def texts(self) -> dict[str, pd.DataFrame]:
        return self.results.texts

    def __repr__(self) -> str:
        return f"Study({len(self.pairs):,} pairs in {self.directions.model.name}; tables: {', '.join(self.tables)})"

    def __str__(self) -> str:
        return format_cards(
            f"{self.provenance['dataset']} in {self.directions.model.name}", self._build_cards()
        )

    def _repr_html_(self) -> str:
        return render_page("notebook.html", cards=self._build_cards()).decode()

    def _build_cards(self) -> list[Card]:
        return build_cards(build_summary(self.results, self.data_check, self.provenance))

    def recommended(self, use: str) -> Direction:
        """For `reading`, `steering` or `erasing`. Raises `ValueError` with the reason if none is usable."""
        return self.recommended_directions.recommended(use)

    def save(self, output_directory: str | os.PathLike) -> None:
        """Write the files of the workflow's study directory, together with the pairs and their data check."""
        directory = Path(output_directory).expanduser()
        directory.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=directory) as name:
            self._write_files(Path(name), Path(os.path.relpath(directory)))  # reports name no absolute path
            for path in (path for pattern in _STUDY_FILES for path in directory.glob(pattern)):
                if not Path(name, path.relative_to(directory)).exists():
                    raise UserError(
                        f"{path} is not of this study, and would pass as current. Use an empty directory."
                    )
            shutil.copytree(name, directory, copy_function=os.replace, dirs_exist_ok=True)

    def _write_files(self, directory: Path, final_directory: Path) -> None:
        # Deferred, since matplotlib is slow to import.
        from concept_directions.reporting.figures.registry import save_figures

        save_pairs(self.pairs, directory / "pairs.parquet")
        save_json(self.data_check, directory / "data_check.json")
        save_json(self.provenance, directory / "provenance.json")
        save_activations(self.activations, directory / "activations")
        self.directions.save(directory / "directions.safetensors")
        save_results(self.results, directory)
        save_figures(list_figures(self.tables.keys()), self.tables, directory / "figures")
        if self.rewrites is not None:
            save_rewrites(self.rewrites, directory / "rewrites.parquet")
        if self.erasers is not None:
            self.erasers.save(directory / "erasers.safetensors")
        self.recommended_directions.save(directory / "recommended.safetensors")
        save_control_vector(self.recommended_directions, directory / "recommended.gguf")
        write_report(directory, self.results, self.data_check, self.provenance, StudyFiles(final_directory))
