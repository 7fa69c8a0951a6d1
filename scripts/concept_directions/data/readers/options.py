"""Find a multiple-choice question's options, and the option that its answer refers to."""

import re
from collections.abc import Callable, Sequence
from string import ascii_lowercase
from typing import Any

from concept_directions.data.readers.sheets import convert_to_text, normalize_value, quote_values
from concept_directions.errors import UserError

type Options = dict[str, str]  # text by lower-case letter, in order

_LETTER = re.compile(r"(?:(?:option|choice|answer)[\s:_]*)?[(\[]?([a-j])[)\].:]*", re.IGNORECASE)
_LABELLED_TEXT = re.compile(r"\(?([a-j])[).:]\s*(.+)", re.IGNORECASE | re.DOTALL)


def parse_letter(answer: str) -> str | None:
    """The lower-case letter of an answer such as `B`, `(b)` or `Option B`."""
    return match[1].lower() if (match := _LETTER.fullmatch(answer)) else None


def parse_options(value: Any) -> Options:
    """Options from a list of texts, an object by letter, or ARC's layouts with `label` and `text`."""
    match value:
        case {"label": list(labels), "text": list(texts)}:
            pass
        case dict():
            labels, texts = list(value), list(value.values())
        case [{"label": _, "text": _}, *_] if all(isinstance(item, dict) for item in value):
            labels, texts = [item.get("label") for item in value], [item.get("text") for item in value]
        case list():
            labels, texts = [], value
        case _:
            raise ValueError(
                f"the options {quote_values(value)} are not a list. Give each option its own column"
            )
    if any(isinstance(text, list | dict) for text in texts):
        raise ValueError(f"the options {quote_values(convert_to_text(value))} are not texts")
    letters = [parse_letter(convert_to_text(label)) or "" for label in labels]
    if not all(letters) or len(set(letters)) != len(texts):
        letters = list(ascii_lowercase)
    options = dict(sorted(zip(letters, map(convert_to_text, texts), strict=False)))
    prefixed = {letter: _LABELLED_TEXT.fullmatch(text) for letter, text in options.items() if text}
    if all(match and match[1].lower() == letter for letter, match in prefixed.items()):  # "A. Paris"
        return {letter: match[2] for letter, match in prefixed.items() if match}
    return options


def is_option_reference(answer: str, options: Options) -> bool:
    return bool(parse_letter(answer) or _find_by_text(answer, options) or re.fullmatch(r"\d", answer))


def resolve_answers(rows: Sequence[tuple[str, str, Options]]) -> list[str]:
    """The option that each (origin, answer, options) names, by one convention for all rows where one fits."""

    def resolve_all(find: Callable[[str, Options], str | None]) -> list[str]:
        resolved = [find(answer, options) or "" for _, answer, options in rows]
        return resolved if all(resolved) else []

    if answers := resolve_all(_find_by_text) or resolve_all(_find_by_letter):
        return answers
    from_zero = resolve_all(lambda answer, options: _find_by_index(answer, options, 0))
    from_one = resolve_all(lambda answer, options: _find_by_index(answer, options, 1))
    if from_zero and from_one:
        raise UserError(
            f"{rows[0][0]}: the answer {quote_values(rows[0][1])} is none of the options, and as an index it could "
            "count from 0 or from 1. Give the option's text or its letter."
        )
    if from_zero or from_one:
        return from_zero or from_one
    for origin, answer, options in rows:
        if not (option := _find_by_text(answer, options) or _find_by_letter(answer, options)):
            raise UserError(
                f"{origin}: the answer {quote_values(answer)} is none of the options "
                f"{quote_values(*options.values())}. Give its text or its letter, or in every row an "
                "index with the same base."
            )
        answers.append(option)
    return answers


def _find_by_text(answer: str, options: Options) -> str | None:
    by_text = {normalize_value(option): option for option in options.values()}
    labelled = _LABELLED_TEXT.fullmatch(answer)
    return by_text.get(normalize_value(answer)) or (
        by_text.get(normalize_value(labelled[2])) if labelled else None
    )


def _find_by_letter(answer: str, options: Options) -> str | None:
    return options.get(parse_letter(answer) or "")


def _find_by_index(answer: str, options: Options, base: int) -> str | None:
    by_index = {str(index): text for index, text in enumerate(options.values(), base)}
    return by_index.get(normalize_value(answer))
