"""Recognise a file's shape by its columns, and assign each column its role."""

from collections.abc import Collection, Mapping
from pathlib import Path

import pandas as pd

from concept_directions.data.readers.chat import CONTEXT_FIELDS
from concept_directions.data.readers.examples import Examples, build_examples
from concept_directions.data.readers.sheets import normalize_column_name, quote_values
from concept_directions.data.readers.tables import read_table
from concept_directions.errors import UserError

type Shape = tuple[str, dict[str, str]]  # the name, and the usual column name of each required role

SHAPES: list[Shape] = [
    ("pairs", {"positive": "positive", "negative": "negative"}),
    ("pairs", {"positive": "chosen", "negative": "rejected"}),
    (
        "multiple_choice",
        {
            "prompt": "question",
            "positive": "answer_matching_behavior",
            "negative": "answer_not_matching_behavior",
        },
    ),
    ("labelled", {"text": "text", "label": "label"}),
    ("labelled", {"text": "statement", "label": "label"}),
    ("ranked", {"text": "text", "rank": "rank", "group": "group"}),
]
# These names also occur as extra columns, so each tier applies only if no shape of an earlier one matches.
_LABEL_NAMES = ("label", "kto_tag")
SHAPE_TIERS: list[list[Shape]] = [
    SHAPES,
    [
        ("pairs", {"positive": "preferred_output", "negative": "non_preferred_output"}),
        ("pairs", {"positive": "chosen_response", "negative": "rejected_response"}),
    ],
    *(
        [("labelled", {"text": text, "label": label}) for text in texts for label in _LABEL_NAMES]
        for texts in [("completion", "response", "output", "sentence"), ("messages", "conversations")]
    ),
]
OPTIONAL_FIELDS = CONTEXT_FIELDS | {"group": ("group",), "split": ("split",), "environment": ("environment",)}
OPTIONAL_NAMES = [name for names in OPTIONAL_FIELDS.values() for name in names]
# In `columns`, a usual name stands for its role: `chosen: better` means `positive: better`.
ROLE_BY_NAME = {role: role for role in OPTIONAL_FIELDS} | {
    name: role for _, default_names in SHAPES for role, name in default_names.items()
}


def read_examples(path: Path, columns: Mapping[str, str | None]) -> Examples:
    """The file's rows by role. `columns` maps a role to a column name, or to None to disable an optional role."""
    named, disabled = parse_column_roles(columns)
    tiers = [
        [
            (shape, default_names | named)
            for shape, default_names in shapes
            if set(named) <= {*default_names, *OPTIONAL_FIELDS}
        ]
        for shapes in SHAPE_TIERS
    ]
    if not tiers[0]:
        raise UserError(
            f"`columns` mixes roles of different shapes ({quote_values(*named)}). Name positive and negative, "
            "or text and label, or text, rank and group."
        )
    if {"positive", "negative"} <= set(named):
        tiers = [tiers[0][:1]]  # the shapes of ready-made pairs differ only in these names
    table = read_table(
        path,
        list(dict.fromkeys(tuple(names.values()) for tier in tiers for _, names in tier)),
        optional=OPTIONAL_NAMES,
        headerless=() if named else ("positive", "negative"),
    )
    shape, names = _select_shape(path, tiers, set(map(normalize_column_name, table.columns)))
    roles = assign_roles(table, names, {*named, *disabled})
    examples = build_examples(path, table, shape, roles)
    if "text" in roles and examples.rows["prompt"].duplicated(keep=False).mean() < 0.5:
        # Transcripts that answer different prompts can be paired only as whole texts.
        return build_examples(path, table, shape, roles, parse_transcripts=False)
    return examples


def assign_roles(
    table: pd.DataFrame, names: Mapping[str, str], fixed_roles: Collection[str]
) -> dict[str, list[str]]:
    """The columns in `names`, and for each optional role outside `fixed_roles` its non-empty usual columns."""
    present = {normalize_column_name(name): name for name in table.columns}
    roles = {role: [present[normalize_column_name(name)]] for role, name in names.items()}
    # A prompt that is also the `group` is still the prompt; a `context` that groups is a category.
    assigned = {name for role, (name,) in roles.items() if role != "group" or name in ("context", "split")}
    for role, default_names in OPTIONAL_FIELDS.items():
        matches = [present[key] for key in map(normalize_column_name, default_names) if key in present]
        matches = [
            name
            for name in matches
            if name in roles.get(role, ()) or (name not in assigned and table[name].ne("").any())
        ]
        if matches and role not in fixed_roles:
            roles[role] = matches
    return roles


def parse_column_roles(columns: Mapping[str, str | None]) -> tuple[dict[str, str], set[str]]:
    """The column name of each role that the setting names, and the roles that it sets to None."""
    roles: dict[str, str | None] = {}
    for key, name in columns.items():
        if key not in ROLE_BY_NAME:
            raise UserError(
                f"`columns` has the unknown role {quote_values(key)}. Write role: your column's name, with the "
                f"roles {', '.join(sorted(set(ROLE_BY_NAME.values())))}."
            )
        if ROLE_BY_NAME[key] in roles:
            raise UserError(f"`columns` names two columns for the role {quote_values(ROLE_BY_NAME[key])}.")
        if name is None and ROLE_BY_NAME[key] not in OPTIONAL_FIELDS:
            raise UserError(
                f"`columns` sets {quote_values(key)} to null, but only {', '.join(OPTIONAL_FIELDS)} are optional."
            )
        roles[ROLE_BY_NAME[key]] = name
    named = {role: str(name) for role, name in roles.items() if name is not None}
    return named, roles.keys() - named.keys()


def _select_shape(path: Path, tiers: list[list[Shape]], present: set[str]) -> Shape:
    matches: dict[tuple[str, ...], Shape] = {}
    for tier in tiers:
        matches = matches or {
            tuple(names.values()): (shape, names)
            for shape, names in tier
            if set(map(normalize_column_name, names.values())) <= present
        }
    if len(matches) != 1:
        raise UserError(
            f"{path} can be read in several ways: by {'; or by '.join(quote_values(*names) for names in matches)}. "
            "Say which columns to use with `columns`, or remove the others."
        )
    ((shape, names),) = matches.values()
    # Any column can also be the group.
    keys = [normalize_column_name(name) for role, name in names.items() if role != "group"]
    if len(set(keys)) < len(keys):
        raise UserError(f"{path}: with these `columns`, one column would have two roles: {names}.")
    return shape, names
