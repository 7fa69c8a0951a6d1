"""Render conversations through a tokenizer's chat template, or as plain text without one."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from functools import lru_cache
from itertools import chain, count
from typing import Any

from jinja2 import TemplateError
from transformers import PreTrainedTokenizerBase

from concept_directions.conversations import Message
from concept_directions.errors import UserError
from concept_directions.models.sequences import count_shared_prefix

# Replaces the current date in templates, so that the tokens do not depend on the date.
TEMPLATE_DATE = date(2026, 1, 1)

# transformers passes no callable to a template, so a Jinja macro shadows its `strftime_now`.
_DATE_FIELDS = [
    (f"%{code}", TEMPLATE_DATE.strftime(f"%{code}"))
    for code in [*"aAbBcCdDeFGhHIjklmMpRSTuUVwWxXyYzZ", "-d", "-m", "-H", "-I", "%"]
]
_DATE_MACRO = (
    "{% macro strftime_now(format) %}{% set result = namespace(text=format) %}"
    f"{{% for code, value in {json.dumps(_DATE_FIELDS)} if code in format %}}"
    "{% set result.text = result.text | replace(code, value) %}{% endfor %}"
    "{{ result.text }}{% endmacro %}\n"
)
_SYSTEM_ROLES = ("system", "developer")
# Model families use different variable names. A template ignores the variables that it does not use.
_NO_REASONING_VARIABLES = {"enable_thinking": False, "thinking": False, "thinking_budget": 0}
_REASONING_DELIMITERS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<reasoning>": "</reasoning>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": "<|end|><|start|>assistant<|channel|>final<|message|>",
}
_REASONING_START = re.compile("|".join(map(re.escape, _REASONING_DELIMITERS)))
_REASONING_END = re.compile(
    "|".join(map(re.escape, [*_REASONING_DELIMITERS.values(), "<|channel|>final<|message|>"]))
)

type _Turns = tuple[tuple[str, str], ...]  # (role, content); hashable, unlike messages


class ChatRenderer:
    """Locates a text by rendering its conversation again with a placeholder, and comparing the two strings."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        self._tokenizer = tokenizer
        source = tokenizer.get_chat_template()
        self._source = _DATE_MACRO + source if "strftime_now" in source else source
        # Consecutive texts share their prompt, and therefore their placeholder rendering.
        self._render_cached = lru_cache(maxsize=64)(self._render)
        self._has_system_support = lru_cache(maxsize=None)(self._probe_system_support)
        # Some multimodal templates render only lists of typed parts.
        self._needs_parts = False
        if not self._can_render_content(("user",), 0):
            self._needs_parts = True
            self._needs_parts = self._can_render_content(("user",), 0)

    def render_reply(self, messages: Sequence[Message], reply: str) -> tuple[str, int, int]:
        """The whole conversation up to the end of `reply`, and the reply's character range."""
        turns = _convert_to_turns(messages)
        rendered = self._render((*turns, ("assistant", reply)))
        reference = self._render_cached((*turns, ("assistant", _choose_placeholder(reply))))
        start, end = _find_difference(rendered, reference)
        return rendered[:end], start, end

    def render_user_text(self, prefix: str, text: str, suffix: str) -> tuple[str, int, int]:
        """One user message with the generation prompt, and the character range of `text`."""
        rendered = self._render((("user", prefix + text + suffix),), add_generation_prompt=True)
        placeholder = prefix + _choose_placeholder(text) + suffix
        reference = self._render_cached((("user", placeholder),), add_generation_prompt=True)
        return rendered, *_find_difference(rendered, reference)

    def render_generation_prompt(self, messages: Sequence[Message]) -> str:
        """A prompt whose continuation is the answer, without reasoning."""
        turns = _convert_to_turns(messages)
        prompt = self._render(turns, add_generation_prompt=True, **_NO_REASONING_VARIABLES)
        first, second = (
            self._render((*turns, ("assistant", reply)), **_NO_REASONING_VARIABLES) for reply in "~^"
        )
        # Without such a variable, the template's reply header selects the final channel or ends the block.
        header = first[: count_shared_prefix(first, second)]
        if first != second and header.startswith(prompt) and header[len(prompt) :].strip():
            prompt = header.rstrip(" ")
        for start, end in _REASONING_DELIMITERS.items():
            if prompt.rstrip().endswith(start):
                return prompt + (f"\n{end}\n\n" if prompt.endswith("\n") else end)
        return prompt

    def _render(self, turns: _Turns, **options: Any) -> str:
        if not self._has_system_support(tuple(role for role, _ in turns)):
            turns = _merge_system_turns(turns)
        return self._apply_template(turns, **options)

    def _probe_system_support(self, roles: tuple[str, ...]) -> bool:
        """Depends on all `roles`: some templates drop the system message only once a reply follows."""
        return all(
            self._can_render_content(roles, index)
            for index, role in enumerate(roles)
            if role in _SYSTEM_ROLES
        )

    def _can_render_content(self, roles: tuple[str, ...], index: int) -> bool:
        turns = [(role, "~") for role in roles]
        changed = [*turns[:index], (roles[index], "^"), *turns[index + 1 :]]
        with suppress(UserError):
            return self._apply_template(turns) != self._apply_template(changed)
        return False

    def _apply_template(self, turns: Sequence[tuple[str, str]], **options: Any) -> str:
        messages = [
            {"role": role, "content": [{"type": "text", "text": text}] if self._needs_parts else text}
            for role, text in turns
        ]
        try:
            return self._tokenizer.apply_chat_template(
                messages, chat_template=self._source, tokenize=False, **options
            )
        except (TemplateError, TypeError) as error:
            roles = ", ".join(role for role, _ in turns)
            raise UserError(f"the chat template rejects the messages ({roles}): {error}") from error


def render_plain_prompt(messages: Sequence[Message]) -> str:
    """System messages come first, unlabelled. Several turns become a transcript that ends in `Assistant:`."""
    system = [message["content"] for message in messages if message["role"] in _SYSTEM_ROLES]
    dialogue = [message for message in messages if message["role"] not in _SYSTEM_ROLES]
    if [message["role"] for message in dialogue] in ([], ["user"]):
        return "\n\n".join([*system, *(message["content"] for message in dialogue)])
    transcript = [f"{message['role'].capitalize()}: {message['content']}" for message in dialogue]
    return "\n\n".join([*system, *transcript, "Assistant:"])


def remove_reasoning(generated: str) -> str:
    """The text after the last reasoning block. An unterminated block holds no answer."""
    return _REASONING_START.split(_REASONING_END.split(generated)[-1])[0]


def _find_difference(rendered: str, reference: str) -> tuple[int, int]:
    """The range of `rendered` between its common prefix and its common suffix with `reference`."""
    start = count_shared_prefix(rendered, reference)
    return start, len(rendered) - count_shared_prefix(rendered[start:][::-1], reference[start:][::-1])


def _choose_placeholder(text: str) -> str:
    """A character that `text` lacks, so that the renderings differ at both of the text's ends."""
    return next(character for character in chain("~^", map(chr, count(0x4E00))) if character not in text)


def _convert_to_turns(messages: Sequence[Message]) -> _Turns:
    return tuple((message["role"], message["content"]) for message in messages)


def _merge_system_turns(turns: _Turns) -> _Turns:
    """System messages become user text, joined to the adjacent user message."""
    merged: list[tuple[str, str]] = []
    for original_role, content in turns:
        role = "user" if original_role in _SYSTEM_ROLES else original_role
        if role == "user" and merged and merged[-1][0] == "user":
            merged[-1] = (role, f"{merged[-1][1]}\n\n{content}")
        else:
            merged.append((role, content))
    return tuple(merged)
