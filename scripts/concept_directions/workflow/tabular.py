"""The requested table, with its file, its reading options and its directory in results."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from concept_directions.config import Settings, TableEntry, TableOptions, get_explicit_values
from concept_directions.errors import UserError, suggest_name
from concept_directions.workflow.names import NameAllocator
from concept_directions.workflow.sources import RESULTS, DataFile, Sources, make_relative

TABULAR_RESULTS = RESULTS / "case_studies" / "tabular"


@dataclass(frozen=True)
class Table:
    directory: Path
    title: str
    claim: str
    file: DataFile | None  # None if the recipe reads no file
    recipe: str | None
    options: dict[str, Any]  # the keyword arguments of `read_labelled_table`


def resolve_table(sources: Sources) -> Table:
    settings = sources.settings
    title, entry = _find_entry(settings)
    defaults = entry.model_dump(include={*TableOptions.model_fields, "ignore"}) | {"seed": 0}
    options = defaults | get_explicit_values(settings, [*TableOptions.model_fields, "seed"])
    options |= get_explicit_values(settings.tabular, ["ignore"])
    if options["target"] is None:
        raise UserError(f"Name the column of {settings.table} to predict, as in `--config target=COLUMN`.")
    file = sources.resolve_data_file(entry.file, entry.source) if entry.file else None
    origin = entry.model_dump(include={"file", "source", "recipe"})
    if entry.file and not entry.source:
        origin["file"] = make_relative(entry.file)
    # A file that is not listed under `tables` has no default columns, so only its seed makes a variant.
    compared_keys = options if settings.table in settings.tables else ["seed"]
    is_variant = any(options[key] != defaults[key] for key in compared_keys)
    allocator = NameAllocator(lambda name: [TABULAR_RESULTS / name])
    name, claim = allocator.allocate_name(title, options | origin, variant=is_variant)
    return Table(TABULAR_RESULTS / name, title, claim, file, entry.recipe, options)


def _find_entry(settings: Settings) -> tuple[str, TableEntry]:
    name, entries = settings.table, settings.tables
    if name in entries:
        return name, entries[name]
    if Path(name).suffix or Path(name).expanduser().exists():
        return Path(name).stem, TableEntry(file=name)
    raise UserError(
        f"`{name}` is neither a file nor one of the tables {', '.join(entries)}.{suggest_name(name, entries)}"
    )
