"""Each requested data set, with its files and its own settings."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from concept_directions.config import Settings
from concept_directions.data.catalog import apply_dataset_entry, find_dataset
from concept_directions.storage.json_files import load_json
from concept_directions.workflow.fingerprints import hash_file
from concept_directions.workflow.names import NameAllocator
from concept_directions.workflow.sources import RESULTS, DataFile, Sources, make_relative

# Changing one of these makes a variant of the data set, with its own directory.
_VARIANT_KEYS = ("max_pairs", "seed", "template", "chat_template", "position", "split", "dtype")
_GENERATION_KEYS = ("instructions", "reply_tokens")
_BYTES_PER_SHARD = 1_000_000


@dataclass(frozen=True)
class Dataset:
    title: str
    credit: str | None
    claim: str
    files: dict[str, DataFile]
    rewrites_file: DataFile | None
    settings: Settings
    questions: DataFile | None  # if set, `files` holds the replies that a job generates

    @property
    def shard_count(self) -> int:
        size = 0 if self.settings.max_pairs else sum(file.size for file in self.files.values())
        return self.settings.shards or 1 + size // _BYTES_PER_SHARD


def resolve_datasets(sources: Sources) -> dict[str, Dataset]:
    """By their directory names in results/."""
    allocator, datasets = NameAllocator(lambda name: [RESULTS / name]), {}
    for name in sources.settings.dataset:
        title, entry = find_dataset(name, sources.settings)
        settings = apply_dataset_entry(sources.settings, entry)
        files = {
            split: sources.resolve_data_file(file, entry.source) for split, file in entry.list_files().items()
        }
        identity = settings.model_dump(include={*_VARIANT_KEYS, "columns", "positive_label"}) | {
            "source": entry.source,
            "files": {
                split: file if entry.source else make_relative(file)
                for split, file in entry.list_files().items()
            },
        }
        variant_keys, questions = list(_VARIANT_KEYS), None
        if entry.questions:
            questions = sources.resolve_data_file(entry.questions, entry.source)
            variant_keys += _GENERATION_KEYS
            identity |= settings.model_dump(include=set(_GENERATION_KEYS)) | {
                "questions": entry.questions if entry.source else make_relative(entry.questions),
                "model": sources.register_model(settings.model[0]),
            }
        defaults = apply_dataset_entry(Settings(), entry.model_copy(update={"judge": "none"}))
        directory_name, claim = allocator.allocate_name(
            title,
            identity,
            variant=any(identity[key] != getattr(defaults, key) for key in variant_keys),
            matches_results=partial(_matches_results, files, identity),
        )
        rewrites_file = sources.resolve_data_file(settings.rewrites_file) if settings.rewrites_file else None
        if questions:
            replies = str(RESULTS / directory_name / "replies.jsonl")
            files = {"all": DataFile(replies, replies, "", 0)}
        datasets[directory_name] = Dataset(
            title, entry.credit, claim, files, rewrites_file, settings, questions
        )
    return datasets


def _matches_results(files: dict[str, DataFile], options: dict[str, Any], directory: Path) -> bool:
    """Whether the results in `directory` were made from the same content, read with the same options."""
    with suppress(FileNotFoundError, ValueError):
        digests = load_json(directory / "data_check.json")["sha256"].values()
        paths = {Path(file.path) for file in files.values()}
        return {digest[:16] for digest in digests} == set(map(hash_file, paths)) and all(
            load_json(path)["settings"].get(key) == options[key]
            for path in directory.glob("*/provenance.json")
            for key in ("columns", "positive_label", "max_pairs", "seed", "split")
        )
    return False
