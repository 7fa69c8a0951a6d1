"""Normalized keys that define when two texts are equal."""

import unicodedata
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

# RE2 syntax: punctuation, separators, control and format characters, Latin accents and variation selectors.
_IGNORED_CHARACTERS = r"[\p{P}\p{Z}\p{Cc}\p{Cf}`\x{0300}-\x{036F}\x{FE00}-\x{FE0F}]+"


def compute_text_keys(texts: Iterable[str]) -> list[str]:
    """Equal for texts that differ only in case, spacing, Unicode form, accents, quotes or punctuation."""
    folded = [unicodedata.normalize("NFKD", text).casefold() for text in texts]
    keys = pc.replace_substring_regex(pa.array(folded, pa.large_string()), _IGNORED_CHARACTERS, "")
    # A text of punctuation alone, such as ":)", is its own key.
    return [key or text for key, text in zip(keys.to_pylist(), folded, strict=True)]
