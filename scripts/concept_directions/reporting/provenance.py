"""How a study was made. Reports get shared, so nothing here says where, or by whom."""

import platform
import re
from contextlib import suppress
from hashlib import sha256
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from concept_directions.config import Settings


# Paths, which records and hashes describe instead, and settings that change no result of a study.
_UNREPORTED = {
    *(
        "model",
        "dataset",
        "data_dir",
        "texts",
        "judge",
        "rewrites_file",
        "entailment_model",
        "zero_shot_model",
        "rewrites",
    ),
    *(
        "layer_step",
        "shards",
        "steering_jobs",
        "device",
        "gpus",
        "allow_remote_code",
        "allow_pickled_weights",
    ),
    *(
        "table",
        "target",
        "categorical",
        "group_column",
        "tabular",
        "questions",
        "refusals",
        "llm_models",
        "llm",
    ),
    *("datasets", "tables", "downloads"),
}
_PACKAGES = ("concept-directions", "snakemake", "numpy", "scipy", "scikit-learn", "pandas")
_URL = re.compile(r"\b([a-z][a-z0-9+]{1,15}://)(?:[^/\s]*@)?([^\s?#]*)\S*", re.IGNORECASE)
_DIRECTORIES = re.compile(r"""(?<![^\s("'=])(?:file://|~|[A-Za-z]:)?[/\\](?:[\w.@-]+[/\\])+""")
_HUB_TOKEN = re.compile(r"\bhf_[A-Za-z0-9]{20,}")


def list_applied_settings(settings: "Settings", credit: str | None) -> dict[str, Any]:
    """Only the settings that shape a study, so that no other setting reruns its report."""
    applied: dict[str, Any] = {"credit": credit}
    for key, value in settings.model_dump(exclude=_UNREPORTED).items():
        if hasattr(getattr(settings, key), "model_dump"):
            applied |= {
                name if name.endswith("_prompts") else f"{key}.{name}": item for name, item in value.items()
            }
        else:
            applied[key] = value
    applied["methods"] = applied["methods"] or "all"
    if "text" in settings.stability.costs:
        applied["rewrites.pairs"] = settings.rewrites.pairs
        if settings.rewrites_file:
            path = Path(settings.rewrites_file).expanduser()
            applied["rewrites_file"] = f"{path.name} (SHA-256 {sha256(path.read_bytes()).hexdigest()[:16]}…)"
    return applied


def describe_models(records: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """`records` are those of `ModelFiles.to_record`, by role. The hub's cache names a snapshot after its commit."""
    bases = {f"base of {role}": record["base"] for role, record in records.items() if record.get("base")}
    return {
        role: {key: record[key] for key in ("name", "revision")}
        | {"local": Path(record["folder"]).name != record["revision"]}
        for role, record in (records | bases).items()
    }


def describe_study(
    dataset: str,
    applied: dict[str, Any],
    models: dict[str, dict[str, Any]],
    plan: dict[str, Any],
    runtime: dict[str, str],
    direction_notes: dict[str, Any],
) -> dict[str, Any]:
    """`runtime` is that of the extraction."""
    resolved = {"chat_template": plan["chat"], "position": plan["position"], "dtype": runtime["dtype"]}
    resolved |= {key: plan[key] for key in plan.keys() & {"chat_template_date"}}
    shown = {key: redact_value(value) for key, value in (applied | resolved).items()}
    shown["template"] = plan["template"]  # exactly, since the code for reading repeats it
    return {
        "dataset": dataset,
        "credit": shown.pop("credit"),
        "settings": shown,
        "models": models,
        "shape": {key: plan[key] for key in ("layers", "hidden")},
        "versions": _list_versions() | {key: runtime[key] for key in ("torch", "transformers")},
        "hardware": f"{runtime['device']}, {platform.system()} {platform.machine()}",
        "left_out": direction_notes["left_out"],
    }


def redact_value(value: Any) -> Any:
    """Without the directories of absolute paths, a URL's credentials and query, or a hub token."""
    if isinstance(value, list):
        return [redact_value(item) for item in value]
    if isinstance(value, dict):
        return {key: redact_value(item) for key, item in value.items()}
    if not isinstance(value, str):
        return value
    return _HUB_TOKEN.sub("…", _DIRECTORIES.sub("…/", _URL.sub(r"\1\2", value)))


def _list_versions() -> dict[str, str]:
    versions = {"Python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):  # a checkout need not be installed
            versions[package] = version(package)
    return versions
