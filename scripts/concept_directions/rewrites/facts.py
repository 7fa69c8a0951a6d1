"""The words that no rewrite may change. Entailment models overlook changes to them too often."""

import re
from collections import Counter


def _parse_word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


NEGATIONS = _parse_word_set(
    "no not never none nobody nothing nowhere neither nor cannot without hardly barely"
)
NUMBERS = _parse_word_set(
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety hundred thousand "
    "million billion hundreds thousands millions dozen half quarter once twice double first second third "
    "fourth fifth sixth seventh eighth ninth tenth"
)
# Words that begin sentences without being names, and so may lose their capital.
INITIAL_WORDS = _parse_word_set(
    "a about after all an and are as at before both but by can could describe did do does during each every "
    "everyone explain for from give had has have he her here his how if in is it its last let many most my "
    "name nobody now of on one our please recommend remind say shall share she should so some someone tell "
    "thank thanks that the their then there these they this those three to today two type was we were what "
    "when where which while who whose why with would write yesterday you your"
)
_COMPARISON_WORDS = _parse_word_set("same next last previous more less fewer most least only")
# Each form counts separately, which distinguishes "he bought me dinner" from "I bought him dinner".
_PRONOUNS = _parse_word_set(
    "i me my mine we us our ours you your yours he him his she her hers they them their theirs"
)
_WORD = re.compile(r"\d+(?:[.,:/]\d+)*|[^\W\d]+|[%$€£+]|-(?=\d)")
_SENTENCE_START = re.compile(r"(?:^|[.!?]\s+)\W*(\w+)")


def has_same_facts(original: str, rewrite: str) -> bool:
    """Whether names, numbers, negations, comparison words, pronouns and the presence of "?" are equal."""
    names = _find_names(original) | _find_names(rewrite)
    return _extract_facts(original, names) == _extract_facts(rewrite, names)


def _find_names(text: str) -> set[str]:
    """The capitalized words, lowercased, except INITIAL_WORDS at the start of a sentence."""
    capitalized = Counter(word for word in _WORD.findall(text) if not word.islower() and word.isalpha())
    capitalized -= Counter(word for word in _SENTENCE_START.findall(text) if word.lower() in INITIAL_WORDS)
    return {word.lower() for word in capitalized} - {"i"}


def _extract_facts(text: str, names: set[str]) -> tuple:
    words = _WORD.findall(re.sub(r"n['’]t\b", " not", text.lower()))
    return (
        # Ordered, so that exchanging subject and object is detected.
        list(dict.fromkeys(word for word in words if word in names)),
        [word for word in words if word in NUMBERS or not word.isalpha()],
        sum(word in NEGATIONS for word in words),
        _COMPARISON_WORDS.intersection(words),
        _PRONOUNS.intersection(words),
        "?" in text,
    )
