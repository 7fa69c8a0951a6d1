"""Read a data set's files as pairs, in the splits that the files specify."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from concept_directions.data import splits
from concept_directions.data.check import Preparation, build_info, build_warning
from concept_directions.data.limits import MAX_ENVIRONMENTS, MIN_PAIRS_PER_ENVIRONMENT
from concept_directions.data.links import SIDES
from concept_directions.data.pairing import make_pairs, pair_sides, resolve_class_name
from concept_directions.data.readers.examples import Examples, normalize_spellings
from concept_directions.data.readers.shapes import read_examples
from concept_directions.data.readers.sheets import format_location, quote_values
from concept_directions.data.readers.side_files import read_side_examples
from concept_directions.errors import UserError

ENVIRONMENT_KEY_PREFIX = "environment/"  # as in `DatasetEntry.list_files`
COLUMNS = ["split", "positive", "negative", "group", "prompt", "origin", "environment"]


def read_pair_files(
    files: Mapping[str, Path],
    preparation: Preparation,
    *,
    columns: Mapping[str, str | None],
    positive_label: str | None,
    keep_repeats: bool,
    seed: int,
) -> tuple[pd.DataFrame, str, dict[str, str]]:
    """The pairs, the shape of the training file, and each file's SHA-256. Findings are added to `preparation`."""
    paths = {key: Path(path) for key, path in files.items()}
    names = _shorten_paths(list(paths.values()))
    sources = _group_side_files(paths)
    if positive_label is not None and all(len(source) == 2 for _, source in sources):
        raise UserError("`positive_label` is set, but `files` already names the positive file.")
    parts, shapes = [], []
    spellings: dict[str, dict[str, str]] = {"group": {}, "environment": {}}
    for key, source in sorted(sources, key=lambda item: splits.normalize_split_name(item[0]) != "fit"):
        has_sides = len(source) == 2
        tables = read_side_examples(source, columns) if has_sides else [read_examples(source[0], columns)]
        for path, examples in zip(source, tables, strict=True):
            if key.startswith(ENVIRONMENT_KEY_PREFIX):
                examples.rows["environment"], key = key.split("/", 2)[2], "all"
            for role, seen in spellings.items():
                normalize_spellings(path, examples, role, seen)
            examples.rows["split"] = _get_given_splits(key, names[path], examples, preparation)
            preparation.findings += [*map(build_info, examples.notes), *map(build_warning, examples.warnings)]
        if has_sides:
            locations = [
                format_location(names[path], row)
                for path, side in zip(source, tables, strict=True)
                for row in side.rows.index
            ]
            source_name = " and ".join(names[path] for path in source)
            pairing, note = pair_sides(
                source_name, tables[0].rows, tables[1].rows, keep_repeats=keep_repeats, seed=seed
            )
            preparation.findings.append(build_info(note))
            preparation.contradicting_rows += [locations[row] for row in pairing.contradicting_rows]
            origins = [
                f"{locations[row]} and {locations[other]}"
                for row, other in pairing.pairs[["row", "other_row"]].to_numpy()
            ]
        else:
            label = resolve_class_name(path, examples.class_names, positive_label)
            pairing = make_pairs(
                path, examples.rows, positive_label=label, keep_repeats=keep_repeats, seed=seed
            )
            preparation.contradicting_rows += [
                format_location(names[path], row) for row in pairing.contradicting_rows
            ]
            origins = _format_origins(names[path], pairing.pairs).tolist()
        preparation.unpaired_rows += pairing.unpaired_rows
        preparation.duplicates_dropped += pairing.repeated_rows
        parts.append(pairing.pairs.assign(origin=origins))
        shapes.append(examples.shape)

    pairs = _fill_missing_groups(pd.concat(parts, ignore_index=True)[COLUMNS])
    return (
        _resolve_environments(pairs, preparation),
        shapes[0],
        {name: _compute_sha256(path) for path, name in names.items()},
    )


def _resolve_environments(pairs: pd.DataFrame, preparation: Preparation) -> pd.DataFrame:
    """The column is dropped if no file has it. Otherwise the pairs of a file without it are named after their split."""
    if (pairs["environment"] == "").all():
        return pairs.drop(columns="environment")
    environments = pairs["environment"].where(pairs["environment"] != "", pairs["split"])
    if len(names := environments.unique()) > MAX_ENVIRONMENTS:
        raise UserError(
            f"The data has {len(names):,} environments ({quote_values(*names)}); the limit is {MAX_ENVIRONMENTS}. "
            "Merge some, or ignore the column with `columns: {environment: null}`."
        )
    counts = pairs["environment"][pairs["environment"] != ""].value_counts()
    if counts.min() < MIN_PAIRS_PER_ENVIRONMENT:  # it would get as much weight as any other
        origin = pairs["origin"][pairs["environment"] == counts.idxmin()].iloc[0]
        raise UserError(
            f"{origin}: the environment {quote_values(counts.idxmin())} has {counts.min()} pairs, and each needs "
            f"{MIN_PAIRS_PER_ENVIRONMENT}. Is its name mistyped? If not, merge it with another."
        )
    preparation.findings.append(
        build_info(f"Fits give equal weight to the environments {quote_values(*names)}.")
    )
    return pairs.assign(environment=environments)


def _group_side_files(paths: Mapping[str, Path]) -> list[tuple[str, list[Path]]]:
    """Each split's key with its one file, or with the files `[SPLIT_]positive` and `[SPLIT_]negative`."""
    has_training_file = any(splits.normalize_split_name(key) == "fit" for key in paths)
    sources = []
    for key, path in paths.items():
        prefix, separator, side = key.rpartition("_")
        side_keys = [prefix + separator + name for name in SIDES]
        if key.startswith(ENVIRONMENT_KEY_PREFIX):
            sources.append((key, [path]))
        elif side in SIDES and all(name in paths for name in side_keys):
            if side == "positive":
                sources.append((prefix or "all", [paths[name] for name in side_keys]))
        elif side in SIDES and not has_training_file:
            raise UserError(
                f"`files` has the key {quote_values(key)}, so it needs both of {quote_values(*side_keys)}."
            )
        else:
            sources.append((key, [path]))
    return sources


def _shorten_paths(paths: list[Path]) -> dict[Path, str]:
    """File names, with as many parent directories as make them unique."""
    depth = 1
    while len({path.parts[-depth:] for path in paths}) < len(set(paths)):
        depth += 1
    return {path: Path(*path.parts[-depth:]).as_posix() for path in paths}


def _get_given_splits(key: str, name: str, examples: Examples, preparation: Preparation) -> pd.Series | str:
    column = examples.rows["split"]
    labels = {value: splits.normalize_split_name(value) for value in column.unique() if value}
    if key == "all" and labels:
        return column.map(labels)
    if set(labels.values()) - {splits.normalize_split_name(key)}:
        preparation.findings.append(
            build_warning(f"{name} is given as {key}, so its split column is ignored.")
        )
    return splits.normalize_split_name(key)


def _format_origins(name: str, pairs: pd.DataFrame) -> pd.Series:
    prefix = format_location(name, "").rstrip()
    if "other_row" in pairs:
        return f"{prefix}s " + pairs["row"].astype("str") + " and " + pairs["other_row"].astype("str")
    return f"{prefix} " + pairs["row"].astype("str")


def _fill_missing_groups(pairs: pd.DataFrame) -> pd.DataFrame:
    """Give each pair without a group a unique one, with a prefix that no existing group has."""
    prefix = "#" * (int(pairs["group"].str.extract("^(#*)")[0].str.len().max()) + 1)
    unique_groups = prefix + pairs.index.to_series().astype("str")
    return pairs.assign(group=pairs["group"].where(pairs["group"] != "", unique_groups))


def _compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
