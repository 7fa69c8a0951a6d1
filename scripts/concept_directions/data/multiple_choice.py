"""Find, extract and reorder the labelled options of a multiple-choice question."""

import re
from collections.abc import Iterator
from itertools import pairwise

type Span = tuple[int, int]

_MARKER = r"(?:\((\w)\)[.:]?|\[(\w)\]|(\w)(?:[.):]|[ ]-))(?:\*\*)?"
_LINE_MARKER = re.compile(
    rf"^[ \t]*(?:[-*][ ])?(?:\*\*)?(?:(?i:option|choice|answer|response)[ ])?{_MARKER}"
    r"(?:\s+|(?<=[A-J][).:])(?=\w))",
    re.MULTILINE,
)
_INLINE_MARKER = re.compile(rf"(?<!\S){_MARKER}(?:[ ]+|(?<=\([A-J]\))(?=\w))")
_INLINE_SEPARATOR = re.compile(r"[,;.?]?(?:[ ]or)?\Z")
_SENTENCE_BOUNDARY = re.compile(r"[.?!][ ]|:\Z")
_CROSS_REFERENCE = re.compile(r"(?i:\b(?:the|of) above\b)|\b[A-E]\)? (?:and|or|&) \(?[A-E]\b")
_OPTIONS_HEADING = re.compile(r"\b(answer )?(choices|options):\s*$", re.IGNORECASE)
_LABEL_SEQUENCES = ("abcdefghijklmnopqrstuvwxyz", "123456789", "0123456789")


def find_options(question: str) -> dict[str, Span]:
    """The span of each option's text by its lowercase label. Empty unless the options can be reordered safely."""
    for _, spans, is_inline in _iterate_option_lists(question):
        texts = [question[slice(*span)] for span in spans.values()]
        # The last inline option cannot be delimited from an instruction after it.
        is_delimited = not (is_inline and _SENTENCE_BOUNDARY.search(texts[-1]))
        if is_delimited and not any(map(_CROSS_REFERENCE.search, texts)):
            return spans
    return {}


def split_options(question: str) -> tuple[str, dict[str, str]]:
    """The text before a question's lettered options, and each option by its lowercase letter, if there are any."""
    for start, spans, _ in _iterate_option_lists(question):
        if "a" in spans and (stem := _OPTIONS_HEADING.sub("", question[:start]).strip()):
            return stem, {label: question[slice(*span)] for label, span in spans.items()}
    return question, {}


def swap_options(question: str, first: Span, second: Span) -> str:
    return _replace_spans(question, {first: question[slice(*second)], second: question[slice(*first)]})


def sort_options(question: str) -> str:
    """The same string for every order of the options."""
    spans = find_options(question).values()
    texts = sorted((question[slice(*span)] for span in spans), key=str.casefold)
    return _replace_spans(question, dict(zip(spans, texts, strict=True)))


def _get_label(marker: re.Match[str]) -> str:
    return next(filter(None, marker.groups())).lower()


def _find_last_sequence(markers: list[re.Match[str]]) -> list[re.Match[str]]:
    """The last run of two or more consecutive labels. Earlier runs belong to worked examples."""
    run: list[re.Match[str]] = []
    last_run: list[re.Match[str]] = []
    for marker in markers:
        for candidate in ([*run, marker], [marker]):
            labels = "".join(map(_get_label, candidate))
            if any(sequence.startswith(labels) for sequence in _LABEL_SEQUENCES):
                run = candidate
                break
        if len(run) > 1:
            last_run = run
    return last_run


def _iterate_option_lists(question: str) -> Iterator[tuple[int, dict[str, Span], bool]]:
    """For each marker pattern that matches: the start of the list, the spans by label, and whether it is inline."""
    for pattern, is_inline in ((_LINE_MARKER, False), (_INLINE_MARKER, True)):
        if not (markers := _find_last_sequence(list(pattern.finditer(question)))):
            continue
        texts = [question[left.end() : right.start()].rstrip() for left, right in pairwise(markers)]
        terminator = "\n\n" if any("\n" in text for text in texts) else "\n"
        texts.append(question[markers[-1].end() :].partition(terminator)[0].rstrip())
        if is_inline:
            texts = [_INLINE_SEPARATOR.sub("", text) for text in texts]
        if all(texts) and not (is_inline and texts[0] in ("or", "and")):  # "(A) or (B)" is not a list
            spans = {
                _get_label(marker): (marker.end(), marker.end() + len(text))
                for marker, text in zip(markers, texts, strict=True)
            }
            yield markers[0].start(), spans, is_inline


def _replace_spans(text: str, replacements: dict[Span, str]) -> str:
    for (start, end), replacement in sorted(replacements.items(), reverse=True):
        text = text[:start] + replacement + text[end:]
    return text
