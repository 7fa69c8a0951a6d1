"""Build a data set's pairs, splits and data check from its files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from concept_directions.data import limits, splits
from concept_directions.data.answer_labels import balance_answer_labels
from concept_directions.data.check import (
    PAIR_KEY_COLUMNS,
    Preparation,
    build_info,
    build_warning,
    check_balance,
    check_pairs,
)
from concept_directions.data.pair_files import read_pair_files
from concept_directions.data.readers.sheets import quote_values
from concept_directions.errors import UserError

_MAX_TWO_SIDED_FRACTION = 0.05


def build_pairs(
    files: Mapping[str, Path],
    *,
    columns: Mapping[str, str | None],
    positive_label: str | None,
    split: Literal["linked", "published"],
    max_pairs: int | None,
    seed: int,
) -> tuple[pd.DataFrame, dict]:
    """The pairs, ordered fit, probe, test, shifts, and their JSON-serializable data check.

    A key of `files` is "all" (divided by its `split` column, or automatically), "train", or the name of a split.
    Missing splits are taken from the training pairs: "linked" keeps pairs that share a text, prompt or
    group together and drops duplicates, while "published" cuts by row and drops nothing.
    """
    preparation = Preparation()
    pairs, shape, hashes = read_pair_files(
        files,
        preparation,
        columns=columns,
        positive_label=positive_label,
        keep_repeats=split == "published",
        seed=seed,
    )
    source = ", ".join(map(str, files.values()))
    pairs = _create_missing_splits(source, pairs, preparation, by_row=split == "published", seed=seed)
    _validate_split_sizes(source, pairs)
    pairs = balance_answer_labels(pairs, preparation.findings, seed)
    is_relative = shape == "ranked" or _has_two_sided_texts(pairs)  # before sampling, which hides them
    if max_pairs is not None and pairs["split"].value_counts().max() > max_pairs:
        preparation.findings.append(
            build_info(f"`max_pairs` keeps at most {max_pairs:,} per split, of {len(pairs):,}.")
        )
        pairs = splits.sample_splits(pairs, max_pairs, seed)
    pairs = pairs.drop(columns="sampling_unit")
    order = {name: index for index, name in enumerate(splits.sort_split_names(pairs["split"].unique()))}
    pairs = pairs.sort_values("split", key=lambda column: column.map(order), kind="stable", ignore_index=True)
    return pairs.astype("str"), {
        "shape": shape,
        "sha256": hashes,
        "has_relative_labels": is_relative,
    } | check_pairs(pairs, preparation)


def _has_two_sided_texts(pairs: pd.DataFrame) -> bool:
    """Texts occur on both sides where a label only compares two of them."""
    positive, negative = (
        set(zip(pairs["prompt"], pairs[side], strict=True)) for side in ("positive", "negative")
    )
    return len(positive & negative) > _MAX_TWO_SIDED_FRACTION * len(positive | negative)


def _create_missing_splits(
    source: str, pairs: pd.DataFrame, preparation: Preparation, *, by_row: bool, seed: int
) -> pd.DataFrame:
    given = list(pairs["split"].unique())
    if "fit" not in given:
        raise UserError(
            f"{source}: no pairs to train on. The splits are {quote_values(*given)}; name one `train`."
        )
    if len(given) > limits.MAX_SPLITS:
        raise UserError(
            f"{source}: {len(given):,} splits ({quote_values(*given)}); the limit is {limits.MAX_SPLITS}."
        )
    fractions = splits.compute_missing_fractions(given)
    if len(fractions) == 1:
        return pairs
    training, others = pairs[pairs["split"] == "fit"], pairs[pairs["split"] != "fit"]
    if by_row:
        return pd.concat([training.assign(split=splits.split_by_row(len(training), fractions)), others])

    distinct = training.drop_duplicates(PAIR_KEY_COLUMNS)
    assignment = splits.split_linked(distinct, fractions, seed)
    preparation.duplicates_dropped += len(training) - len(distinct)
    is_kept = assignment != ""
    if not is_kept.all():
        preparation.findings.append(
            build_warning(
                f"Shared texts, prompts or groups link most pairs to each other, so {np.sum(~is_kept):,} pairs "
                "that would join two splits are left out."
            )
        )
    preparation.findings += check_balance(assignment[is_kept], fractions)
    return pd.concat([distinct.assign(split=assignment)[is_kept], others])


def _validate_split_sizes(source: str, pairs: pd.DataFrame) -> None:
    for name in splits.sort_split_names(pairs["split"].unique()):
        origins = pairs["origin"][pairs["split"] == name]
        if len(origins) < limits.MIN_PAIRS_PER_SPLIT:
            is_shift = name not in splits.SPLIT_FRACTIONS
            raise UserError(
                f"{origins.iloc[0] if is_shift else source}: too few pairs. The split {quote_values(name)} has "
                f"{len(origins)} of the {len(pairs):,} usable pairs, and each split needs "
                f"{limits.MIN_PAIRS_PER_SPLIT}. "
                + ("Is its name mistyped?" if is_shift else "Provide at least 20 in all, better 50 or more.")
            )
