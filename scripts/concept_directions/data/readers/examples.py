"""Convert a table whose columns have known roles to prompts and replies."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from concept_directions.conversations import serialize_prompt
from concept_directions.data.readers.chat import (
    CONTEXT_FIELDS,
    MIN_PROSE_WORDS,
    build_conversation,
    decode_chat_cell,
)
from concept_directions.data.readers.sheets import format_location, normalize_value, quote_values
from concept_directions.data.readers.transcripts import TRANSCRIPT_START, split_transcripts
from concept_directions.errors import UserError

_RESPONSE_ROLES = ("positive", "negative", "text")
_OBJECT_WITH_PROMPT = r"""(?s)\{.*["']prompt["']\s*:"""

type ColumnRoles = Mapping[str, Sequence[str]]  # only a context role can have several columns


@dataclass
class Examples:
    shape: str
    rows: (
        pd.DataFrame
    )  # prompt, group, split, environment and the shape's roles, indexed by the user's row number
    notes: list[str] = field(default_factory=list)  # how the file was read, for the data check
    warnings: list[str] = field(default_factory=list)
    class_names: Sequence[str] = ()  # of the label column, by class index


def build_examples(
    path: Path, table: pd.DataFrame, shape: str, roles: ColumnRoles, *, parse_transcripts: bool = True
) -> Examples:
    """`prompt`, `group`, `split` and `environment` are "" where the table has none."""
    names = {role: columns[0] for role, columns in roles.items() if role not in CONTEXT_FIELDS}
    examples = Examples(
        shape, pd.DataFrame(), class_names=table.attrs["class_names"].get(names.get("label"), ())
    )
    _describe_columns(path, table, roles, examples)
    if examples.class_names:
        is_unlabelled = table[names["label"]] == ""
        if is_unlabelled.all():
            raise UserError(
                f"{path} has no labelled rows: every {quote_values(names['label'])} is -1 or empty."
            )
        _warn_about_rows(
            path, table.index[is_unlabelled], "the label is -1 or empty, so the row is left out", examples
        )
        table = table[~is_unlabelled]
    _validate_cells(path, table, names)
    conversations = _read_conversations(path, table, roles, examples, parse_transcripts)
    others = {role: table[name] for role, name in names.items() if role not in conversations}
    examples.rows = conversations.assign(**{"group": "", "split": "", "environment": ""} | others)
    if "group" in names:
        rows = examples.rows.index[examples.rows["group"] == ""]
        _warn_about_rows(path, rows, "the group is empty, so the pair is a group of its own", examples)
    if shape == "pairs" and examples.rows["prompt"].ne("").any():
        examples.shape = "preference"
    return examples


def _validate_cells(path: Path, table: pd.DataFrame, names: Mapping[str, str]) -> None:
    for role, name in names.items():
        may_be_empty = role == "group" and "positive" in names  # ready-made pairs need no group
        if not may_be_empty and (empty := table.index[table[name] == ""]).size:
            others = f" (and in {empty.size - 1:,} more)" if empty.size > 1 else ""
            raise UserError(
                f"{format_location(path, empty[0])}: {quote_values(name)} is empty in this row{others}, "
                f"which holds only {quote_values(*filter(None, table.loc[empty[0]]), max_count=3)}. Fill it in "
                "or remove the row."
            )
        if role not in _RESPONSE_ROLES and name in table.attrs["nested"]:
            row = table[name].str.startswith(("[", "{")).idxmax()
            raise UserError(
                f"{format_location(path, row)}: the {role} is a list or an object, not a single value."
            )


def _read_conversations(
    path: Path, table: pd.DataFrame, roles: ColumnRoles, examples: Examples, parse_transcripts: bool
) -> pd.DataFrame:
    """The serialized `prompt`, and a column of replies for each response role."""
    responses = {role: roles[role][0] for role in _RESPONSE_ROLES if role in roles}
    context = [(role, name) for role in CONTEXT_FIELDS for name in roles.get(role, ())]
    columns = [*(name for _, name in context), *responses.values()]
    is_plain = [role for role, _ in context] in ([], ["prompt"]) and not any(
        table[name].str.startswith(("[", "{")).any() or table[name].str.match(TRANSCRIPT_START).any()
        for name in columns
    )
    if is_plain:
        prompts = table[columns[0]] if context else ""
        rows = pd.DataFrame({"prompt": prompts} | {role: table[name] for role, name in responses.items()})
        last_roles = rows["prompt"].where(rows["prompt"] == "", "user")
    else:
        nested = {*table.attrs["nested"], *roles.get("history", ())}
        # Objects that were saved as text. With a prompt column, they are more likely replies in JSON.
        if not context:
            nested |= {name for name in columns if table[name].str.match(_OBJECT_WITH_PROMPT).all()}
        texts = table[list(responses.values())]
        transcripts = _split_transcript_rows(path, texts, examples) if parse_transcripts else {}
        selected = table.loc[list(transcripts), columns] if transcripts else table[columns]
        records, unused = [], set[str]()
        for row, *cells in zip(selected.index, *(selected[name].tolist() for name in columns), strict=True):
            try:
                values = [
                    decode_chat_cell(cell, name in nested) for name, cell in zip(columns, cells, strict=True)
                ]
                fields = [(role, value) for (role, _), value in zip(context, values, strict=False)]
                messages, replies = build_conversation(
                    fields, transcripts.get(row, values[len(context) :]), unused
                )
            except (ValueError, RecursionError) as error:
                raise UserError(f"{format_location(path, row)}: {error}.") from None
            records.append([messages[-1]["role"] if messages else "", serialize_prompt(messages), *replies])
        rows = pd.DataFrame(
            records, index=selected.index, columns=["role", "prompt", *responses], dtype="str"
        )
        last_roles = rows.pop("role")
        if unused:
            examples.warnings.append(
                f"{path.name} has nested fields that the model does not see: {quote_values(*sorted(unused))}."
            )
    if len(set(last_roles)) > 1:
        missing = rows.index[last_roles != last_roles.max()]  # "" < "system" < "user"
        source = f" ({quote_values(*columns[: len(context)])})" if context else ""
        raise UserError(
            f"{format_location(path, missing[0])}: the prompt{source} is empty in this row, but not in "
            "others. Fill it in, remove the row, or ignore a prompt column with `columns: {prompt: null}`."
        )
    return rows


def _split_transcript_rows(path: Path, responses: pd.DataFrame, examples: Examples) -> dict[int, list[Any]]:
    """Each usable row's responses as message lists, or {} unless most rows are transcripts with a shared prompt."""
    conversations = {}
    for row, *texts in responses.itertuples():
        if parts := split_transcripts(texts):
            conversations[row] = [[*parts[0], {"role": "assistant", "content": reply}] for reply in parts[1]]
    if 2 * len(conversations) <= len(responses):
        is_transcript = [bool(re.match(TRANSCRIPT_START, text)) for text in responses.iloc[:, 0]]
        message = "most rows are not transcripts with a shared prompt, so this one is read as plain text"
        _warn_about_rows(path, responses.index[is_transcript], message, examples)
        return {}
    message = (
        "the row is left out, because it has an empty turn or its texts differ before the last `Assistant:`"
    )
    _warn_about_rows(path, responses.index.difference(list(conversations)), message, examples)
    return conversations


def normalize_spellings(path: Path, examples: Examples, role: str, spellings: dict[str, str]) -> None:
    """Give each value its first spelling in any file, since `Paris` and `paris` in two splits would be a leak."""
    values = examples.rows[role]
    normalized = values.map(
        {value: spellings.setdefault(normalize_value(value), value) for value in values.unique()}
    )
    if (changed := values.index[values != normalized]).size:
        message = f"the {role} {quote_values(values[changed[0]])} is taken to be {quote_values(normalized[changed[0]])}"
        _warn_about_rows(path, changed, message, examples)
    examples.rows[role] = normalized


def _warn_about_rows(path: Path, rows: pd.Index, message: str, examples: Examples) -> None:
    if rows.size:
        examples.warnings.append(
            f"{format_location(path.name, rows[0])}: {message} (rows like this: {rows.size:,})."
        )


def _describe_columns(path: Path, table: pd.DataFrame, roles: ColumnRoles, examples: Examples) -> None:
    if skipped := table.attrs["skipped_rows"]:
        examples.warnings.append(
            f"{format_location(path.name, skipped[0])}: rows above the header or the first text were not read as data."
        )
    if not table.attrs["has_header"]:
        examples.notes.append(
            f"{path.name} has no header, so its first row is {quote_values(*table.iloc[0])}"
            + (", the better first." if "positive" in roles else ".")
        )
    context = [name for role in CONTEXT_FIELDS for name in roles.get(role, ())]
    if context not in ([], ["prompt"], ["question"]):
        examples.notes.append(f"{path.name}: the prompt is built from {quote_values(*context)}.")
    unused = [name for name in table if not any(name in names for names in roles.values())]
    prose = [
        name
        for name in unused
        if table[name][table[name] != ""].head(1000).str.split().map(len).astype(int).median()
        >= MIN_PROSE_WORDS
    ]
    if prose:
        examples.warnings.append(
            f"{path.name} has columns of text that the model does not see: {quote_values(*prose)}. If one "
            "is context for the replies, name it as `prompt`, `system` or `history` in `columns`."
        )
    if metadata := [name for name in unused if name not in prose]:
        examples.notes.append(f"{path.name} has columns that are not used: {quote_values(*metadata)}.")
