"""Convert the fields of one record to a conversation. Invalid values raise ValueError; the caller adds the row."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from concept_directions.conversations import Message
from concept_directions.data.readers.sheets import (
    convert_to_text,
    decode_cell,
    normalize_column_name,
    quote_values,
)
from concept_directions.data.readers.transcripts import parse_transcript_prompt

# The usual field names of each context role. Several `prompt` fields are joined in this order.
CONTEXT_FIELDS = {
    "system": ("system", "system_prompt", "system_message"),
    "history": ("history", "chat_history", "conversations", "conversation", "messages"),
    "prompt": ("context", "prompt", "instruction", "question", "query", "input"),
}
REPLY_FIELDS = (
    "text",
    "statement",
    "sentence",
    "completion",
    "response",
    "reply",
    "output",
    "answer",
    "content",
)
MIN_PROSE_WORDS = 4  # a shorter unused value is taken for metadata
_MESSAGES_START = re.compile(r"""\[\s*\{\s*["'](?:role|content|from)["']\s*:""")
_ROLES = (
    dict.fromkeys(["system", "developer"], "system")
    | dict.fromkeys(["user", "human", "prompter"], "user")
    | dict.fromkeys(["assistant", "gpt", "chatgpt", "model", "bot"], "assistant")
)
_CONTEXT_ROLES = {
    normalize_column_name(name): role for role, names in CONTEXT_FIELDS.items() for name in names
}

type Context = Sequence[tuple[str, Any]]  # (context role, value)


def decode_chat_cell(cell: str, is_nested: bool) -> Any:
    """The list or object in a cell. Unless the column `is_nested`, JSON that holds no messages stays text."""
    value = decode_cell(cell)
    if _MESSAGES_START.match(cell):
        if isinstance(value, str):
            raise ValueError("its chat messages are not valid JSON. Save the data as JSON Lines")
        return value
    match value:
        case {"role": str(role), "content": _} | {"from": str(role), "value": _} if role.lower() in _ROLES:
            return value
        case {"messages": [dict(), *_]} | [{"from": _, "value": _} | {"role": _, "content": _}, *_]:
            return value
    return value if is_nested else cell


def build_conversation(
    context: Context, responses: Sequence[Any], unused: set[str]
) -> tuple[list[Message], list[str]]:
    """The prompt's messages and one reply for each response. Ignored object fields are added to `unused`."""
    conversations = [_parse_messages(response, "assistant", unused) for response in responses]
    if not all(messages and messages[-1]["content"] for messages in conversations):
        raise ValueError("a message is empty. Fill it in or remove the row")
    if any(messages[-1]["role"] != "assistant" for messages in conversations):
        raise ValueError("the last message of a response must have the role `assistant`")
    replies = [messages[-1]["content"] for messages in conversations]
    prompts = [build_prompt(context, unused, messages[:-1], replies) for messages in conversations]
    if prompts[0] != prompts[-1]:
        raise ValueError("the two conversations have different prompts, but only the last message may differ")
    if prompts[0] and prompts[0][-1]["role"] == "assistant":
        raise ValueError(
            "the prompt ends with an `assistant` message, but a reply must follow a `user` message"
        )
    return prompts[0], replies


def build_prompt(
    context: Context, unused: set[str], embedded: Sequence[Message] = (), replies: Sequence[str] = ()
) -> list[Message]:
    """Merge the context fields and the messages `embedded` in a response. Data sets often repeat one in another."""
    systems, sources, user_texts = [], [], []
    for role, value in context:
        if not value:
            continue
        if role == "system":
            systems += [message["content"] for message in _parse_messages(value, "system", unused)]
        elif isinstance(value, str) and not parse_transcript_prompt(value):
            user_texts.append(convert_to_text(value))
        else:
            sources.append(_parse_messages(value, "user", unused))

    turns: list[Message] = []
    for source in [*sources, embedded]:
        messages = list(source)
        while messages and messages[0]["role"] == "system":
            systems.append(messages.pop(0)["content"])
        ends_with_reply = (
            messages and messages[-1]["role"] == "assistant" and messages[-1]["content"] in replies
        )
        repeats_prompt = len(messages) > 1 and messages[-2]["content"] in user_texts
        if ends_with_reply and source is not embedded and (embedded or not user_texts or repeats_prompt):
            messages.pop()  # a copy of one whole conversation, as in UltraFeedback's `messages`
        turns = _merge_turns(turns, messages)

    if turns and turns[-1]["role"] == "user":
        if not all(any(text in message["content"] for message in turns) for text in user_texts):
            raise ValueError(
                "the prompt differs from the one in the messages. To use only the messages, set "
                "`columns: {prompt: null}`"
            )
    elif user_texts:
        turns.append(_create_message("user", "\n\n".join(_drop_repeated_texts(user_texts))))
    if not all(message["content"] for message in turns):
        raise ValueError("a message is empty. Fill it in or remove the row")
    system = "\n\n".join(dict.fromkeys(filter(None, systems)))
    return [_create_message("system", system), *turns] if system else turns


def _drop_repeated_texts(texts: Sequence[str]) -> list[str]:
    """Omit a field that another quotes. A short one, such as the input "5", may occur in it by chance."""
    return [
        text
        for text in dict.fromkeys(texts)
        if len(text.split()) < MIN_PROSE_WORDS or not any(text in other and text != other for other in texts)
    ]


def _merge_turns(first: list[Message], second: list[Message]) -> list[Message]:
    if not first or not second or second[: len(first)] == first:
        return second or first
    if first[-1]["role"] != "user":
        return first + second
    shorter, longer = sorted((first, second), key=len)
    if shorter in (longer[: len(shorter)], longer[-len(shorter) :]):
        return longer
    raise ValueError("the prompt differs from the one in the response's messages")


def _parse_messages(value: Any, default_role: str, unused: set[str]) -> list[Message]:
    match value:
        case str():
            transcript = default_role == "user" and parse_transcript_prompt(value)
            return transcript or [_create_message(default_role, value)]
        case {"role": str(), "content": _} | {"from": str(), "value": _}:
            return [_parse_message(value, unused)]
        case dict():
            return _parse_object(value, default_role, unused)
        case [str()]:
            return _parse_messages(value[0], default_role, unused)
        case list() if all(isinstance(item, dict) for item in value):
            return [message for item in value for message in _parse_messages(item, default_role, unused)]
        case list() if default_role == "user" and all(
            isinstance(item, list) and len(item) == 2 for item in value
        ):
            # LLaMA-Factory's `history`: [[instruction, response], ...]
            return [
                _create_message(role, content)
                for turn in value
                for role, content in zip(("user", "assistant"), turn, strict=True)
            ]
    raise ValueError(
        f"{quote_values(convert_to_text(value))} is neither a text nor chat messages with a role and a content"
    )


def _parse_message(item: Mapping[str, Any], unused: set[str]) -> Message:
    role_key, content_key = ("role", "content") if "role" in item and "content" in item else ("from", "value")
    role, content = item[role_key].strip().lower(), item[content_key]
    if role not in _ROLES:
        raise ValueError(
            f"a message has the role {quote_values(role)}, but only system, user and assistant are supported"
        )
    if item.get("tool_calls") or item.get("function_call"):
        raise ValueError("a message has tool calls, which are not supported. Remove the row")
    if isinstance(content, list):
        with suppress(KeyError, TypeError):  # a part that is not text is reported below
            content = "\n".join(part["text"] for part in content)
    unused.update(name for name in item if name not in (role_key, content_key) and _is_prose(item[name]))
    return _create_message(_ROLES[role], content)


def _parse_object(fields: Mapping[str, Any], default_role: str, unused: set[str]) -> list[Message]:
    """An object such as {"prompt": ..., "response": ...} or {"messages": [...]}."""
    names = {
        normalize_column_name(str(name)): name
        for name, value in fields.items()
        if value not in (None, "", [])
    }
    context_keys = [key for key in _CONTEXT_ROLES if key in names]
    reply_keys = [key for key in REPLY_FIELDS if key in names]
    if len(reply_keys) > 1 or not (context_keys or reply_keys):
        raise ValueError(
            f"an object has the fields {quote_values(*fields)}, but needs exactly one of {', '.join(REPLY_FIELDS)}, or "
            "`messages`. Name one field in `columns`, as in `positive: column.field`"
        )
    unused.update(
        name
        for key, name in names.items()
        if key not in context_keys + reply_keys and _is_prose(fields[name])
    )
    context = [(_CONTEXT_ROLES[key], fields[names[key]]) for key in context_keys]
    messages = [
        message for key in reply_keys for message in _parse_messages(fields[names[key]], default_role, unused)
    ]
    return build_prompt(context, unused, messages[:-1]) + messages[-1:]


def _is_prose(value: Any) -> bool:
    return len(convert_to_text(value).split()) >= MIN_PROSE_WORDS


def _create_message(role: str, content: Any) -> Message:
    if not isinstance(content, str | None):
        raise ValueError(
            f"the content of a message must be text, not {quote_values(convert_to_text(content))}"
        )
    return {"role": role, "content": convert_to_text(content)}
