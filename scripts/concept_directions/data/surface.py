"""Surface form: case, punctuation and spacing, which can predict the label independently of the concept."""

import unicodedata
from collections import Counter
from dataclasses import dataclass

import pandas as pd

MAX_SAMPLE_SIZE = 5000
MIN_CUE_Z_SCORE = 3.0
MIN_CUE_FRACTION = 0.02
_STRAIGHT_QUOTES = str.maketrans("‘’“”", "''\"\"")
_INNER_CAPITALS = "capital letters inside the text"


@dataclass(frozen=True)
class SurfaceProfile:
    usual_ending: str
    cues: dict[str, float]  # each feature that predicts the label, with the accuracy that it gives alone

    @classmethod
    def fit(cls, pairs: pd.DataFrame) -> "SurfaceProfile":
        sample = sample_pairs(pairs)
        positive_counts, negative_counts = Counter[str](), Counter[str]()
        for positive, negative in zip(sample["positive"], sample["negative"], strict=True):
            first, second = _count_features(positive), _count_features(negative)
            positive_counts.update((first - second).keys())
            negative_counts.update((second - first).keys())
        cues = {}
        for feature, count in sorted((positive_counts + negative_counts).items()):
            excess = abs(positive_counts[feature] - negative_counts[feature])
            if excess > max(MIN_CUE_Z_SCORE * count**0.5, MIN_CUE_FRACTION * len(sample)):
                cues[feature] = 0.5 + excess / len(sample) / 2
        endings = pd.concat([sample["positive"], sample["negative"]]).map(lambda text: _split_marks(text)[2])
        marks = endings[endings != ""]
        return cls(marks.mode()[0] if len(marks) >= len(endings) / 4 else "", cues)

    def equalize(self, positive: str, negative: str) -> tuple[str, str]:
        """Give both texts the same form. An aspect in which they already agree is left as it is."""
        texts = [positive, negative]
        if _find_irregular_characters(positive) != _find_irregular_characters(negative):
            texts = list(map(_normalize_characters, texts))
        openings, bodies, endings = zip(*map(_split_marks, texts), strict=True)
        if not all(bodies):
            return positive, negative
        first, second = map(_count_features, texts)
        cues = {feature for feature in (first - second) + (second - first) if feature in self.cues}
        # The last token is what is read, so both sides get the usual ending instead of none.
        opening = openings[0] if openings[0] == openings[1] else ""
        ending = endings[0] if endings[0] == endings[1] else self.usual_ending
        if _INNER_CAPITALS in cues or _get_case(bodies[0]) != _get_case(bodies[1]):
            bodies = tuple(body.capitalize() for body in bodies)
        for mark in sorted(set("".join(bodies))):
            if _describe_mark(mark) in cues:
                bodies = tuple(" ".join(body.replace(mark, " " * (mark != "'")).split()) for body in bodies)
        return opening + bodies[0] + ending, opening + bodies[1] + ending


def sample_pairs(pairs: pd.DataFrame) -> pd.DataFrame:
    """A deterministic sample of at most MAX_SAMPLE_SIZE pairs."""
    return pairs.sample(min(len(pairs), MAX_SAMPLE_SIZE), random_state=0)


def _count_features(text: str) -> Counter[str]:
    opening, body, ending = _split_marks(text)
    features = Counter({_describe_mark(mark): body.count(mark) for mark in set(body) if _is_mark(mark)})
    features[_INNER_CAPITALS] = sum(map(str.isupper, body[1:]))
    features["a capital first letter"] = body[:1].isupper()
    features["irregular spacing or characters"] = bool(_find_irregular_characters(text))
    features[f"the opening {opening[:10]!r}"] = bool(opening)
    features[f"the final punctuation {ending[:10]!r}"] = bool(ending)
    return +features


def _describe_mark(mark: str) -> str:
    return f"the mark {mark!r} inside the text"


def _is_mark(character: str) -> bool:
    return unicodedata.category(character).startswith(("P", "So")) or character in "`~|"


def _split_marks(text: str) -> tuple[str, str, str]:
    """The leading punctuation and symbols, the body, and the trailing ones."""
    marks = "".join(mark for mark in set(text) if unicodedata.category(mark)[0] in "PSZC") + "\ufe0f"
    rest = text.lstrip(marks)
    body = rest.rstrip(marks)
    return text[: len(text) - len(rest)], body, rest[len(body) :]


def _get_case(body: str) -> tuple[bool, ...]:
    return body[0].islower(), body.isupper(), all(not word[0].islower() for word in body.split())


def _normalize_characters(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).translate(_STRAIGHT_QUOTES)
    invisible = {ord(character): None for character in set(text) if unicodedata.category(character) == "Cf"}
    return " ".join(text.translate(invisible).split())


def _find_irregular_characters(text: str) -> set[str]:
    return set(text) - set(_normalize_characters(text)) | ({" "} if "  " in text else set())
