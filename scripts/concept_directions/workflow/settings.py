"""From Snakemake's command line to the settings, and from the settings to the parameters of a job."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from concept_directions.config import Section, Settings, Template, Text, load_settings
from concept_directions.workflow.fingerprints import hash_value
from concept_directions.workflow.names import write_atomically


def parse_settings(config: Mapping[str, Any], arguments: Iterable[str] = ()) -> Settings:
    """`config` is Snakemake's, and `arguments` are the `key=value` entries of `--config` as they were typed."""
    overrides = {key: value for key, value in config.items() if key != "pathvars"}  # Snakemake's own key
    for key, _, typed in (argument.partition("=") for argument in arguments):
        field = Settings.model_fields.get(key)
        # Snakemake reads `Review: {text}` as a mapping and `007` as a number, and drops everything after a #.
        if (
            key in overrides
            and field
            and field.annotation in (Text, Text | None, Template)
            and not _is_quoted(typed)
        ):
            overrides[key] = typed.replace("\\n", "\n") if key == "template" else typed or None
    return load_settings(overrides)


def select_settings(settings: Section, paths: Iterable[str]) -> dict[str, Any]:
    """The values at those of the dotted `paths` that name a setting, as in {"steering.tokens": 24}."""
    values, selected = settings.model_dump(), dict[str, Any]()
    for key, _, subkey in (path.partition(".") for path in sorted(paths)):
        if isinstance(getattr(settings, key, None), Section):
            names = [subkey] if subkey in values[key] else values[key]
            selected |= {f"{key}.{name}": values[key][name] for name in names}
        elif key in values:
            selected[key] = values[key]
    return selected


def store_cluster_settings(settings: Settings, command_line: Any) -> None:
    """Make a cluster's jobs read `settings` from a file instead of Snakemake's `command_line` settings.

    Snakemake would pass `--config` through a shell, which changes quotes, backslashes and dollar signs.
    """
    values = settings.model_dump(exclude_unset=True)
    path = Path(".snakemake", f"settings-{hash_value(values)}.json").absolute()
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        write_atomically(path, json.dumps(values))
    command_line.configfiles, command_line.config_args = [path], []


def _is_quoted(typed: str) -> bool:
    with suppress(yaml.YAMLError):
        return typed[:1] in ("'", '"') and isinstance(yaml.safe_load(typed), str)
    return False
