"""Small edits of English text that keep its meaning by construction."""

import hashlib
import random
import re
from collections.abc import Callable, Iterator

from concept_directions.rewrites.facts import INITIAL_WORDS, NEGATIONS, NUMBERS

# A word delimited by whitespace, which excludes quoted words, addresses, code and "(A)".
_STANDALONE_WORD = r"(?<!\S){}(?=[.,;:!?]*(?:\s|$))"
_PLAIN_WORD = re.compile(_STANDALONE_WORD.format("[a-z]{3,}"))
_INITIAL_WORD = re.compile(r"(?:^|(?<=[a-z]{2}[.!?] ))([A-Z][a-z]+|A(?= [a-z]))(?=(?:['’][a-z]+)?,? )")
# Each (pattern, replacement) yields a letter sequence that English lacks, so a typo is never another word.
_TYPO_RULES = [
    (r"([b-hk-t])\1(?=[a-z])", r"\1\1\1"),
    (r"^([bcdfghjkmnpqrstw])(?=[a-z]{4})", r"\1\1"),
    (r"(?<=[cstw])h", "hh"),
    (r"^([tw])h(?=[eio])", r"h\1"),
    (r"(?<=[a-z]{3})ing$", "nig"),
    (r"tion", "toin"),
    (r"ght", "gth"),
    (r"ck", "kc"),
    (r"qu", "uq"),
    (r"ould", "oudl"),
    (r"ment", "mnet"),
    (r"(?<=[a-z]{3})ed$", "edd"),
]
# "a=b" is substituted in both directions; "a>b" only replaces a by b.
_EQUIVALENTS = """
    did not=didn't, does not=doesn't, do not=don't, is not=isn't, are not=aren't, was not=wasn't,
    were not=weren't, has not=hasn't, had not=hadn't, would not=wouldn't, could not=couldn't,
    should not=shouldn't, will not=won't, cannot=can't, I'm>I am, I've>I have, I'll>I will, we're>we are,
    you're>you are, they're>they are, It is>It's, That is>That's, There is>There's, What is>What's,
    Who is>Who's, Where is>Where's, We are>We're, They are>They're, I have been>I've been,
    colour=color, colours=colors, favourite=favorite, neighbour=neighbor, neighbours=neighbors, grey=gray,
    centre=center, theatre=theater, flavour=flavor, harbour=harbor, cancelled=canceled, travelled=traveled,
    realised=realized, apologised=apologized, organised=organized, recognised=recognized, learnt>learned,
    towards=toward, among=amongst, afterwards=afterward, okay>OK, email=e-mail, percent=per cent,
    someone=somebody, everyone=everybody, anyone=anybody, perhaps=maybe, although>though, until>till,
    almost>nearly, largest=biggest, began>started, begin>start, bought>purchased, purchased>bought,
    photo>photograph, photos>photographs, bicycle>bike, television=TV, fridge=refrigerator, sofa>couch,
    each other=one another, a lot of>lots of, often=frequently, my whole>my entire, the entire>the whole,
    quickly>swiftly, children>kids, phoned>rang, the next day=the following day, usually>normally,
    the next morning=the following morning, is called>is named, is located>is situated, Tell me>Let me know
"""
_FILLERS = ("Well, ", "So, ", "Anyway, ", "You know, ")


def generate_rule_edits(text: str, seed: int) -> list[tuple[str, str]]:
    """A list of (kind, rewrite) that depends only on `text` and `seed`."""
    rng = random.Random(hashlib.sha256(f"{seed} {text}".encode()).digest())
    edits = []
    for kind, count, generate_edits in _EDIT_GENERATORS:
        candidates = [candidate for candidate in dict.fromkeys(generate_edits(text)) if candidate != text]
        edits += [(kind, candidate) for candidate in rng.sample(candidates, min(count, len(candidates)))]
    return edits


def list_misspellings(word: str) -> list[str]:
    return [re.sub(pattern, typo, word, count=1) for pattern, typo in _TYPO_RULES if re.search(pattern, word)]


def _generate_typos(text: str) -> Iterator[str]:
    for word in _find_editable_words(text):
        yield from (_replace_match(word, typo) for typo in list_misspellings(word[0]))


def _generate_case_changes(text: str) -> Iterator[str]:
    yield _INITIAL_WORD.sub(_lowercase_initial_word, text)
    # In capitals a short word could be read as an abbreviation: WHO, AIDS.
    long_words = [word for word in _find_editable_words(text) if len(word[0]) > 4]
    if long_words:
        word = max(long_words, key=lambda word: len(word[0]))
        yield _replace_match(word, word[0].upper())


def _generate_punctuation_changes(text: str) -> Iterator[str]:
    """Commas are not added or removed and marks are not exchanged, since either can change the meaning."""
    yield re.sub(r"(?<=[a-z]{2})\.$", "", text)
    yield re.sub(r"(?<=[a-z]{2})([.?!])$", r" \1", text)
    yield re.sub(r"(?<=[a-z]{2}[.?!,]) (?=[A-Za-z])", "  ", text, count=1)
    yield re.sub(r"(?<=[A-Za-z])'(?=[a-z])", "’", text)


def _generate_substitutions(text: str) -> Iterator[str]:
    for pattern, replacement in _SUBSTITUTIONS:
        yield from (_replace_match(match, replacement) for match in pattern.finditer(text))


def _generate_filler_insertions(text: str) -> Iterator[str]:
    match = _INITIAL_WORD.match(text)
    if match and match[0].lower() in INITIAL_WORDS - {"so", "and", "but"}:
        yield from (filler + _replace_match(match, match[0].lower()) for filler in _FILLERS)
    elif re.match(r"I[ '’][a-z]", text):
        yield from (filler + text for filler in _FILLERS)


def _find_editable_words(text: str) -> list[re.Match[str]]:
    words = _PLAIN_WORD.finditer(text)
    return [word for word in words if word[0] not in NEGATIONS and word[0] not in NUMBERS]


def _lowercase_initial_word(match: re.Match[str]) -> str:
    return match[0].lower() if match[0].lower() in INITIAL_WORDS else match[0]


def _replace_match(match: re.Match[str], new: str) -> str:
    return match.string[: match.start()] + new + match.string[match.end() :]


def _parse_substitutions() -> Iterator[tuple[re.Pattern[str], str]]:
    for entry in _EQUIVALENTS.split(","):
        left, right = re.split("[=>]", entry.strip())
        for old, new in [(left, right), (right, left)][: 2 if "=" in entry else 1]:
            # After "a" or "an" the new word might need the other article.
            yield re.compile(r"(?<!\b[Aa] )(?<!\b[Aa]n )" + _STANDALONE_WORD.format(re.escape(old))), new


_SUBSTITUTIONS = list(_parse_substitutions())
_EDIT_GENERATORS: list[tuple[str, int, Callable[[str], Iterator[str]]]] = [
    ("typo", 2, _generate_typos),
    ("case", 2, _generate_case_changes),
    ("punctuation", 2, _generate_punctuation_changes),
    ("word", 2, _generate_substitutions),
    ("word", 1, _generate_filler_insertions),
]
