"""Texts to score: single texts, replies or pairs, with or without labels."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from concept_directions.data.pairing import convert_labels_to_ranks, normalize_label, resolve_class_name
from concept_directions.data.readers.chat import CONTEXT_FIELDS, REPLY_FIELDS
from concept_directions.data.readers.examples import build_examples
from concept_directions.data.readers.shapes import (
    OPTIONAL_NAMES,
    SHAPE_TIERS,
    assign_roles,
    parse_column_roles,
)
from concept_directions.data.readers.sheets import format_location
from concept_directions.data.readers.tables import read_table

_TEXT_NAMES = (*REPLY_FIELDS, "messages", "conversations", "conversation", *CONTEXT_FIELDS["prompt"][1:])
_UNUSED_ROLES = ("group", "split", "environment")


def read_new_texts(path: Path, columns: Mapping[str, str | None], positive_label: str | None) -> pd.DataFrame:
    """The columns row, origin, prompt, text and label, which is 1, 0 or NaN. A pair gives two rows.

    `columns` and `positive_label` are those of the training data, and apply where this file has those names.
    """
    named, disabled = parse_column_roles(columns)
    own = {role: named[role] for role in ("positive", "negative", "text") if role in named}
    layouts = [own] * bool(own) + [names for tier in SHAPE_TIERS for _, names in tier if "positive" in names]
    layouts += [{"text": name} for name in _TEXT_NAMES]
    label_names = [*filter(None, [named.get("label")]), "label", "kto_tag"]
    table = read_table(
        path,
        [tuple(names.values()) for names in layouts],
        optional=[*OPTIONAL_NAMES, *label_names, *named.values()],
        single_column="text",
    )
    names = next(names for names in layouts if set(names.values()) <= set(table))
    names |= {role: name for role, name in named.items() if role in CONTEXT_FIELDS and name in table}
    label_name = next((name for name in label_names if name in table), None) if "text" in names else None
    # The label is not a required role, so that the rows without one are scored too.
    roles = assign_roles(table, names, {*names, *disabled, *_UNUSED_ROLES})
    rows = build_examples(path, table, "texts", roles).rows.reset_index(names="row")
    if "text" not in names:
        sides = [
            rows.assign(text=rows[side], label=label)
            for side, label in (("positive", 1.0), ("negative", 0.0))
        ]
        rows = pd.concat(sides).sort_index(kind="stable", ignore_index=True)
    elif label_name:
        class_names = table.attrs["class_names"].get(label_name, ())
        labels = _parse_labels(path, table[label_name], resolve_class_name(path, class_names, positive_label))
        rows["label"] = rows["row"].map(labels)
    else:
        rows["label"] = np.nan
    origins = [format_location(path.name, row) for row in rows["row"]]
    return rows[["row", "prompt", "text", "label"]].assign(origin=origins)


def _parse_labels(path: Path, cells: pd.Series, positive_label: str | None) -> pd.Series:
    cells = cells[cells != ""]
    classes = set(map(normalize_label, cells))
    if positive_label is not None and (positive := normalize_label(positive_label)) not in classes:
        if classes <= {"true", "false"} and positive not in ("true", "false"):
            positive_label = None  # this file has the usual labels, and not those of the training data
        elif len(classes) == 1:
            return pd.Series(0.0, cells.index)
    return 2.0 - convert_labels_to_ranks(path, cells, positive_label)
