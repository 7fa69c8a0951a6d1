"""The named data sets of config.yaml: their settings, and the location of their files."""

from pathlib import Path

from concept_directions.cli import ROOT
from concept_directions.config import (
    DatasetEntry,
    DatasetOptions,
    PromptCounts,
    Settings,
    get_explicit_values,
)
from concept_directions.errors import UserError, suggest_name


def find_dataset(name: str, settings: Settings) -> tuple[str, DatasetEntry]:
    """The title and the entry of a named data set or a file."""
    if name in settings.datasets:
        return name, settings.datasets[name]
    if not Path(name).suffix and not Path(name).expanduser().exists():
        names, hint = ", ".join(settings.datasets), suggest_name(name, settings.datasets)
        raise UserError(f"`{name}` is neither a file nor one of the data sets {names}.{hint}")
    return Path(name).stem, DatasetEntry(files={"all": name})


def apply_dataset_entry(settings: Settings, entry: DatasetEntry) -> Settings:
    """The settings of one study: the entry supplies whatever `settings` leaves null."""
    options = get_explicit_values(entry, DatasetOptions.model_fields)
    if settings.hypothesis or settings.judge:  # another judge does not inherit the entry's question
        options |= {"judge": None, "hypothesis": None} | (
            {"judge_label": None} if settings.hypothesis else {}
        )
    if settings.max_pairs:
        options["shards"] = None
    counts = get_explicit_values(entry, PromptCounts.model_fields)
    counts |= get_explicit_values(settings.steering, PromptCounts.model_fields)
    options |= get_explicit_values(settings, DatasetOptions.model_fields)
    if entry.questions and not options.get("instructions"):
        raise UserError(
            "A data set with `questions` needs `instructions`: a positive and a negative system prompt."
        )
    return _resolve_judge(
        settings.model_copy(update=options | {"steering": settings.steering.model_copy(update=counts)})
    )


def find_data_file(name: str, source: str | None, settings: Settings) -> Path | None:
    """`source` is `bundled`, a key of `downloads`, or None for a user's path. Returns None if it needs a download."""
    if source in (None, "bundled"):
        path = ROOT / "resources" / name if source else Path(name).expanduser()
        if not path.is_file():
            raise UserError(f"There is no file {path} (looking from {Path.cwd()}).")
        return path
    if source not in settings.downloads:
        hint = suggest_name(source, ["bundled", *settings.downloads])
        raise UserError(f"The source `{source}` is not listed under `downloads`.{hint}")
    if not settings.data_dir:
        return None
    if not (directory := Path(settings.data_dir).expanduser()).is_dir():
        raise UserError(f"`data_dir` is {directory}, which is not a directory.")
    return next(filter(Path.is_file, (directory / source / name, directory / name)), None)


def list_downloads(source: str, settings: Settings) -> list[dict]:
    return [download.model_dump(exclude_unset=True) for download in settings.downloads[source]]


def _resolve_judge(settings: Settings) -> Settings:
    if settings.judge == "none":
        return settings.model_copy(update=dict.fromkeys(("judge_label", "hypothesis")))
    if settings.hypothesis:
        judge, label = settings.judge or settings.zero_shot_model, settings.judge_label or "entailment"
        return settings.model_copy(update={"judge": judge, "judge_label": label})
    if settings.judge_label and not settings.judge:
        raise UserError("`judge_label` is set, but there is no `judge`.")
    return settings
