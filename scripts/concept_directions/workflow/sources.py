"""Where a run's files and models come from."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from concept_directions.config import Settings, list_rewriter_models
from concept_directions.data.catalog import find_data_file
from concept_directions.errors import UserError
from concept_directions.storage.json_files import load_json
from concept_directions.workflow import fingerprints
from concept_directions.workflow.names import CLAIM_FILE, NameAllocator, sanitize_name, write_claim

RESULTS = Path("results")
DOWNLOADS = RESULTS / "_downloads"
MODELS = RESULTS / "_models"
LLM_RESULTS = RESULTS / "case_studies" / "llm"
_LLM_MODEL_CLAIMS = LLM_RESULTS / ".models"
_MAX_HASHED_BYTES = 2**28  # readers refuse larger files, which should not be slow to say so


@dataclass(frozen=True)
class DataFile:
    path: str
    input: str  # what a rule depends on: the file, or the directory that its download makes
    fingerprint: str
    size: int  # 0 until downloaded


@dataclass
class Sources:
    settings: Settings
    fetches: dict[str, dict[str, Any]] = field(default_factory=dict)
    model_inputs: dict[str, list[str]] = field(default_factory=dict)  # the files of each local model
    _allocator: NameAllocator = field(default_factory=lambda: NameAllocator(_list_model_directories))

    def resolve_data_file(self, name: str, source: str | None = None) -> DataFile:
        if path := find_data_file(name, source, self.settings):
            size, absolute = path.stat().st_size, str(path.resolve())
            fingerprint = fingerprints.hash_file(path) if size < _MAX_HASHED_BYTES else ""
            return DataFile(absolute, absolute, fingerprint, size)
        return DataFile(str(DOWNLOADS / str(source) / name), str(DOWNLOADS / str(source)), "", 0)

    def register_model(self, name: str) -> str:
        """The model's directory name in results. From now on the `fetch_model` rule can make its record."""
        path = Path(name).expanduser()
        if is_local := path.is_dir():
            preferred_name, identity = Path(os.path.abspath(path)).name, make_relative(path)  # noqa: PTH100
        elif name.startswith((".", "/", "~")) or path.exists():
            raise UserError(f"The model {name} is not a directory.")
        else:
            preferred_name, identity = name.partition("@")[0].replace("/", "--"), f"hub:{name}"
        files = _list_model_files(path.resolve()) if is_local else []
        fingerprint = fingerprints.hash_file_stats(files) if is_local else ""

        def matches_results(study: Path) -> bool:
            with suppress(FileNotFoundError, ValueError):
                model = load_json(study / "provenance.json")["models"]["model"]
                return model["revision"] == fingerprint if is_local else not model["local"]
            return not is_local  # a hub id determines its directory name

        directory_name, claim = self._allocator.allocate_name(
            preferred_name, identity, variant=not is_local and "@" in name, matches_results=matches_results
        )
        self.fetches[directory_name] = {
            "name": str(path.resolve()) if is_local else name,
            "claim": claim,
            "fingerprint": fingerprint,
            "remote_code": name in self.settings.allow_remote_code,
            "pickled_weights": name in self.settings.allow_pickled_weights,
        }
        self.model_inputs[directory_name] = _drop_wildcard_paths(map(str, files))
        return directory_name

    def get_model_record(self, name: str | None) -> str | list[str]:
        """The input through which a rule gets a model; none for no model."""
        return str(MODELS / self.register_model(name) / "files.json") if name else []

    def list_rewriter_records(self) -> dict[str, str | list[str]]:
        """A rule's inputs for `Rewriter`, by role."""
        return {
            role: self.get_model_record(name) for role, name in list_rewriter_models(self.settings).items()
        }


def replicate_model_claims() -> None:
    """Copy each model's claim next to its results, where it survives the deletion of results/_models."""
    for claim_file in MODELS.glob(f"*/{CLAIM_FILE}"):
        name = claim_file.parent.name
        if LLM_RESULTS.is_dir():
            (_LLM_MODEL_CLAIMS / name).mkdir(parents=True, exist_ok=True)
        for directory in _list_model_directories(name):
            if directory.is_dir() and not (directory / CLAIM_FILE).exists():
                write_claim(directory, claim_file.read_text())


def list_rule_inputs(files: Iterable[DataFile | None]) -> list[str]:
    return _drop_wildcard_paths(file.input for file in files if file)


def describe_file(file: DataFile | None) -> list[str]:
    """The path and the fingerprint, as a rule's parameter."""
    return [file.path, file.fingerprint] if file else []


def name_scores_directory(texts: str) -> str:
    """Files with one name in different directories get different results."""
    return f"{sanitize_name(Path(texts).stem)}-{fingerprints.hash_value(make_relative(texts))[:6]}"


def make_relative(path: str | Path) -> str:
    """Stays the same when the project directory moves, whether the file is in it or elsewhere."""
    absolute, project = Path(path).expanduser().resolve(), Path.cwd().resolve()
    return str(absolute.relative_to(project) if absolute.is_relative_to(project) else absolute)


def _drop_wildcard_paths(paths: Iterable[str]) -> list[str]:
    """Snakemake would parse braces as wildcards. Such a file is tracked through its fingerprint alone."""
    return sorted({path for path in paths if not {"{", "}"} & set(path)})


def _list_model_directories(name: str) -> list[Path]:
    datasets = [path for path in RESULTS.glob("[!_]*/") if path != LLM_RESULTS.parent]
    return [parent / name for parent in (MODELS, _LLM_MODEL_CLAIMS, *datasets)]


def _list_model_files(directory: Path) -> list[Path]:
    """For an adapter, this includes the files of a local base model."""
    directories = [directory]
    with suppress(FileNotFoundError):
        base_model = load_json(directory / "adapter_config.json").get("base_model_name_or_path")
        if base_model and (base_directory := Path(base_model).expanduser()).is_dir():
            directories.append(base_directory.resolve())
    return [path for parent in directories for path in sorted(parent.glob("[!.]*")) if path.is_file()]
