"""Conversations stored as one string with `Human:` and `Assistant:` markers, as in Anthropic's HH-RLHF."""

import re
from collections.abc import Sequence
from itertools import groupby, takewhile

from concept_directions.conversations import Message
from concept_directions.data.readers.sheets import convert_to_text

TRANSCRIPT_START = r"(?i)(?:### ?)?(?:system|human|user):"
_ROLES = {"system": "system", "human": "user", "user": "user", "assistant": "assistant"}
# Strictest first, so that "User:" in a line of an HH-RLHF message does not start a turn.
_MARKERS = [
    re.compile(rf"(?:^|{separator})({names}):", re.IGNORECASE)
    for separator in ("### ?", r"\n\r?\n", r"\n", r"\s")
    for names in ("^system|human|assistant", "system|user|assistant", "system|human|assistant")
]


def parse_transcript_prompt(text: str) -> list[Message] | None:
    """The messages of a transcript that awaits the assistant's reply, or None for any other text."""
    if not (marker := _find_marker(text)):
        return None
    _, *parts = marker.split(text)
    turns = [
        (_ROLES[name.lower()], convert_to_text(body))
        for name, body in zip(parts[::2], parts[1::2], strict=True)
    ]
    if turns[-1] == ("assistant", ""):
        turns.pop()
    # Many chat templates require alternating roles.
    messages: list[Message] = [
        {"role": role, "content": convert_to_text("\n\n".join(body for _, body in group))}
        for role, group in groupby(turns, key=lambda turn: turn[0])
    ]
    is_prompt = messages[-1]["role"] == "user" and all(message["content"] for message in messages)
    return messages if is_prompt else None


def split_transcripts(texts: Sequence[str]) -> tuple[list[Message], list[str]] | None:
    """The shared prompt and each reply, or None unless the transcripts differ only in a non-empty last turn."""
    shared = takewhile(lambda pair: pair[0] == pair[1], zip(min(texts), max(texts), strict=False))
    prefix = "".join(character for character, _ in shared)
    if not (marker := _find_marker(prefix)):
        return None
    matches = list(marker.finditer(prefix))
    while len(matches) > 1 and matches[-2][1].lower() == matches[-1][1].lower():
        matches.pop()
    if matches[-1][1].lower() != "assistant":
        return None
    replies = []
    for text in texts:
        parts = marker.split(text[matches[-1].end() :])
        if any(name.lower() != "assistant" for name in parts[1::2]):
            return None
        replies.append(convert_to_text("\n\n".join(map(convert_to_text, parts[::2]))))
    prompt = parse_transcript_prompt(prefix[: matches[-1].end()])
    return (prompt, replies) if prompt and all(replies) else None


def _find_marker(text: str) -> re.Pattern[str] | None:
    """The first pattern that matches at the start of `text` and finds both a user and an assistant turn."""
    if re.match(TRANSCRIPT_START, text):
        for marker in _MARKERS:
            if marker.match(text) and {"user", "assistant"} <= {
                _ROLES[name.lower()] for name in marker.findall(text)
            }:
                return marker
    return None
