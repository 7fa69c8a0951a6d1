"""Make pairs out of single texts that have a label or a rank."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from concept_directions.data import limits
from concept_directions.data.readers.sheets import (
    convert_to_text,
    format_location,
    normalize_value,
    quote_values,
)
from concept_directions.errors import UserError

BOOLEAN_LABELS = dict.fromkeys(["1", "true", "yes", "positive", "pos"], True)
BOOLEAN_LABELS |= dict.fromkeys(["0", "false", "no", "negative", "neg"], False)
CONTEXT_COLUMNS = [
    "split",
    "group",
    "prompt",
    "environment",
]  # only texts that agree in all of these are compared


@dataclass(frozen=True)
class Pairing:
    pairs: pd.DataFrame  # the context, positive, negative, row and, for two rows, other_row
    unpaired_rows: int = 0
    repeated_rows: int = 0
    contradicting_rows: tuple[int, ...] = ()


def make_pairs(
    path: Path | str, rows: pd.DataFrame, *, positive_label: str | None, keep_repeats: bool, seed: int
) -> Pairing:
    """Pair a file's rows by label or by rank, unless they are pairs already."""
    if positive_label is not None and "label" not in rows:
        raise UserError(f"`positive_label` is set, but {path} is not read by a label column.")
    if "text" not in rows:
        return Pairing(rows.reset_index(names="row"))

    is_labelled = "label" in rows
    rank = (
        convert_labels_to_ranks(path, rows["label"], positive_label)
        if is_labelled
        else _parse_ranks(path, rows["rank"])
    )
    texts = rows[[*CONTEXT_COLUMNS, "text"]].assign(rank=rank).reset_index(names="row")
    if not keep_repeats:  # a repeated text would link the pairs that contain it
        texts = texts.drop_duplicates([*CONTEXT_COLUMNS, "text", "rank"])
    pairs = _match_at_random(texts, seed) if is_labelled else _match_by_rank(path, texts)
    if pairs.empty:
        shared = " and ".join(role for role in CONTEXT_COLUMNS if rows[role].ne("").any())
        advice = " To pair the texts without their prompts, set `columns: {prompt: null}`."
        raise UserError(
            f"{path} gives no pairs: no two texts of the same {shared or 'file'} differ in their "
            f"{'label' if is_labelled else 'rank'}.{advice if 'prompt' in shared else ''}"
        )
    is_contradictory = texts.groupby([*CONTEXT_COLUMNS, "text"])["rank"].transform("nunique") > 1
    pairs = pairs.rename(columns={"text": "positive", "text_other": "negative", "row_other": "other_row"})
    return Pairing(
        pairs.sort_values(["row", "other_row"])[
            [*CONTEXT_COLUMNS, "positive", "negative", "row", "other_row"]
        ],
        unpaired_rows=len(texts) - np.union1d(pairs["row"], pairs["other_row"]).size,
        repeated_rows=len(rows) - len(texts),
        contradicting_rows=tuple(texts["row"][is_contradictory].tolist()),
    )


def pair_sides(
    source_name: str, positive: pd.DataFrame, negative: pd.DataFrame, *, keep_repeats: bool, seed: int
) -> tuple[Pairing, str]:
    """The pairs of two side files and a note on the method. Row indices count through both files from 0."""
    count = len(positive)
    # Parallel files often rewrite one text on each side, and pairing by position keeps both in one split.
    if np.array_equal(positive[CONTEXT_COLUMNS], negative[CONTEXT_COLUMNS]):
        pairs = positive[CONTEXT_COLUMNS].assign(
            positive=positive["text"],
            negative=negative["text"].to_numpy(),
            row=range(count),
            other_row=range(count, 2 * count),
        )
        return Pairing(pairs), f"{source_name} have {count:,} texts each, which are paired in order."
    rows = pd.concat([positive.assign(label="true"), negative.assign(label="false")], ignore_index=True)
    return (
        make_pairs(source_name, rows, positive_label=None, keep_repeats=keep_repeats, seed=seed),
        f"{source_name} have {count:,} and {len(negative):,} texts that are not aligned, so they are paired at random "
        "within each split, group and prompt.",
    )


def resolve_class_name(path: Path, class_names: Sequence[str], positive_label: str | None) -> str | None:
    """`positive_label` as a class name. A number is a class index, unless a class has that number as its name."""
    if positive_label is None or not class_names:
        return positive_label
    by_index = {str(index): name for index, name in enumerate(class_names)}
    by_name = {normalize_value(name): name for name in class_names}
    key = normalize_value(str(positive_label))
    if key.lstrip("-").isdigit() and key not in by_index | by_name:
        raise UserError(f"{path}: `positive_label` is {key}, but the classes are {by_index}.")
    return (by_index | by_name).get(key, positive_label)


def convert_labels_to_ranks(path: Path | str, labels: pd.Series, positive_label: str | None) -> pd.Series:
    """Rank 1 for the positive class and 2 for the other."""
    classes = labels.map({label: normalize_label(label) for label in labels.unique()})
    counts = classes.value_counts()
    actual_labels = quote_values(*labels[~classes.duplicated()])
    if positive_label is None:
        if (unknown := labels[~classes.isin(["true", "false"])]).size:
            raise UserError(
                f"{format_location(path, unknown.index[0])}: the label {quote_values(unknown.iloc[0])} is not 1/0, "
                f"true/false, yes/no or positive/negative. The labels are {actual_labels}: there must be two, and "
                "if they are your own, set `positive_label` to the positive one."
            )
        positive_label = "true"
    elif normalize_label(positive_label) not in counts:
        raise UserError(
            f"{path}: no row has the `positive_label` {quote_values(positive_label)}, only {actual_labels}."
        )
    if len(counts) > 2:
        row = classes.index[classes == counts.index[-1]][0]
        raise UserError(
            f"{format_location(path, row)}: the label {quote_values(labels[row])} is one of "
            f"{len(counts):,} ({actual_labels}), but there must be two. Correct or remove the other rows."
        )
    return 2 - (classes == normalize_label(positive_label)).astype(int)


def normalize_label(label: object) -> str:
    """The canonical name of a class. YAML turns `positive_label: yes` into True, which must still match."""
    key = normalize_value(str(label))
    with suppress(ValueError):
        key = convert_to_text(float(key)) or key
    return str(BOOLEAN_LABELS.get(key, key)).lower()


def _parse_ranks(path: Path | str, ranks: pd.Series) -> pd.Series:
    numbers = pd.to_numeric(ranks, errors="coerce").astype(float)
    if (invalid := ranks[~np.isfinite(numbers)]).size:
        raise UserError(
            f"{format_location(path, invalid.index[0])}: the rank {quote_values(invalid.iloc[0])} is not a number. "
            "Rank 1 is the most positive text of its group."
        )
    return numbers


def _match_at_random(texts: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Each text is used once. Sorting first makes the pairs independent of the order of the rows."""
    ordered = texts.sort_values([*CONTEXT_COLUMNS, "text", "rank"])
    shuffled = ordered.sample(frac=1, random_state=np.random.default_rng(seed))
    shuffled["occurrence"] = shuffled.groupby([*CONTEXT_COLUMNS, "rank"]).cumcount()
    positive = shuffled["rank"] == 1
    return shuffled[positive].merge(
        shuffled[~positive], on=[*CONTEXT_COLUMNS, "occurrence"], suffixes=("", "_other")
    )


def _match_by_rank(path: Path | str, texts: pd.DataFrame) -> pd.DataFrame:
    """Pair each text with every lower-ranked text of its group. The limit is checked before allocation."""
    texts = texts.sort_values([*CONTEXT_COLUMNS, "rank", "row"], ignore_index=True)
    position = texts.index.to_series()
    group_end = position.groupby([texts[role] for role in CONTEXT_COLUMNS]).transform("max").to_numpy()
    tie_end = (
        position.groupby([texts[role] for role in [*CONTEXT_COLUMNS, "rank"]]).transform("max").to_numpy()
    )
    counts = group_end - tie_end
    limits.enforce_limit(limits.MAX_PAIRS, counts.sum(), "pairs of differently ranked texts", Path(path))
    better = np.repeat(position.to_numpy(), counts)
    worse = np.arange(len(better)) + np.repeat(tie_end + 1 - (counts.cumsum() - counts), counts)
    others = texts[["text", "row"]].iloc[worse].add_suffix("_other").reset_index(drop=True)
    return texts.iloc[better].reset_index(drop=True).join(others)
