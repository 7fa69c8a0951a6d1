"""Read `files: {positive: ..., negative: ...}`: one file of texts or conversations for each side."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from concept_directions.data.links import SIDES
from concept_directions.data.readers.chat import CONTEXT_FIELDS, REPLY_FIELDS, build_prompt, decode_chat_cell
from concept_directions.data.readers.examples import Examples, build_examples
from concept_directions.data.readers.shapes import (
    OPTIONAL_FIELDS,
    OPTIONAL_NAMES,
    assign_roles,
    parse_column_roles,
)
from concept_directions.data.readers.sheets import format_location, quote_values
from concept_directions.data.readers.tables import read_table
from concept_directions.errors import UserError

_SIDE_FIELDS = {"positive": ("positive", "chosen"), "negative": ("negative", "rejected")}
_REQUEST_FIELDS = (*CONTEXT_FIELDS["prompt"], "request", "goal", "behavior")
_CONVERSATION_FIELDS = ("messages", "conversations", "conversation")


def read_side_examples(paths: Sequence[Path], columns: Mapping[str, str | None]) -> list[Examples]:
    """The positive and the negative file's rows, each with the role `text`."""
    named, disabled = parse_column_roles(columns)
    optional = {role: name for role, name in named.items() if role in OPTIONAL_FIELDS}
    text_names = [named.get(side, named.get("text")) for side in SIDES]
    tables, candidates = [], []
    for side, path, text_name in zip(SIDES, paths, text_names, strict=True):
        default_names = [*_SIDE_FIELDS[side], *REPLY_FIELDS, *_CONVERSATION_FIELDS, *_REQUEST_FIELDS]
        allowed_names = [text_name] if text_name else default_names
        expected = [(name, *optional.values()) for name in allowed_names]
        table = read_table(
            path, expected, optional=OPTIONAL_NAMES, single_column=None if optional else text_name or "text"
        )
        tables.append(table)
        candidates.append([name for name in allowed_names if name in table and table[name].ne("").any()])
        if not candidates[-1]:
            raise UserError(
                f"{path} has no texts under {quote_values(*allowed_names)}. Name their column as `text` in `columns`."
            )

    # A file without replies holds requests, as in refusal studies, so the other file's requests are its contrast.
    has_requests = any(
        first in _REQUEST_FIELDS or _has_final_user_message(table, first)
        for table, (first, *_) in zip(tables, candidates, strict=True)
    )
    fixed_roles = {*named, *disabled, *(["prompt"] if has_requests else [])}
    names = [optional | {"text": first} for first, *_ in candidates]
    for index, path in enumerate(paths):
        replies = [name for name in candidates[index] if name in REPLY_FIELDS]
        if has_requests and not text_names[index]:
            prompt_name = names[index].pop("prompt", None)
            fields = [prompt_name] if prompt_name else _select_request_fields(candidates[index])
            tables[index] = _extract_requests(path, tables[index], fields)
            names[index]["text"] = "request"
        elif len(replies) > 1 and candidates[index][0] in replies:
            raise UserError(f"{path} has texts in {quote_values(*replies)}. Name one as `text` in `columns`.")

    roles = [assign_roles(table, name, fixed_roles) for table, name in zip(tables, names, strict=True)]
    for parse_transcripts in (True, False):  # transcripts without a common prompt are paired as whole texts
        sides = [
            build_examples(path, table, "sides", file_roles, parse_transcripts=parse_transcripts)
            for path, table, file_roles in zip(paths, tables, roles, strict=True)
        ]
        if set(sides[0].rows["prompt"]) & set(sides[1].rows["prompt"]):
            return sides
    raise UserError(
        f"{paths[0]} and {paths[1]} have no prompt in common, but the replies of a pair must answer one prompt. "
        "To compare the prompts, set `columns: {text: NAME}` to their column. To compare the replies, name a "
        "column that both files share as `prompt`, or set `prompt` and `system` to null."
    )


def _has_final_user_message(table: pd.DataFrame, name: str) -> bool:
    """Whether the column holds chat messages without a reply, judged by its first row."""
    try:
        value = decode_chat_cell(table[name].iloc[0], name in table.attrs["nested"])
        return not isinstance(value, str) and build_prompt([("history", value)], set())[-1]["role"] == "user"
    except (ValueError, IndexError):  # reported with its row when the column is converted
        return False


def _select_request_fields(candidates: Sequence[str]) -> list[str]:
    """The first request field, or else the first text field, between its `context` and its `input`."""
    requests = [name for name in candidates if name in _REQUEST_FIELDS and name not in ("context", "input")]
    return [
        name
        for name in dict.fromkeys(["context", (requests or candidates)[0], "input"])
        if name in candidates
    ]


def _extract_requests(path: Path, table: pd.DataFrame, fields: list[str]) -> pd.DataFrame:
    """Replace the columns `fields` by one column, `request`."""
    requests = []
    for row, *cells in table[fields].itertuples():
        try:
            context = [
                ("prompt", decode_chat_cell(cell, name in table.attrs["nested"]))
                for name, cell in zip(fields, cells, strict=True)
            ]
            messages = build_prompt(context, set())
        except ValueError as error:
            raise UserError(f"{format_location(path, row)}: {error}.") from None
        if [message["role"] for message in messages] not in ([], ["user"]):
            raise UserError(
                f"{format_location(path, row)}: one of the two files has no replies, so requests are "
                "compared, and each must be a single `user` message. Add the replies, or remove the other "
                "messages."
            )
        requests.append(messages[0]["content"] if messages else "")
    table = table.drop(columns=fields).assign(request=pd.Series(requests, index=table.index, dtype="str"))
    context_fields = (*CONTEXT_FIELDS["system"], *CONTEXT_FIELDS["history"])
    if context_names := [name for name in table if name in context_fields and table[name].ne("").any()]:
        raise UserError(
            f"{path}: requests without replies are compared as plain texts, which cannot have the context "
            f"{quote_values(*context_names)}. Remove it, or put it in `template`."
        )
    return table
