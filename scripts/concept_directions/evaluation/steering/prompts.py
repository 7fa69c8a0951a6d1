"""What the steered model is asked to continue."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from concept_directions.models.sequences import count_shared_prefix

_FIRST_SENTENCE = re.compile(r"(.{10,}?[.!?])\s+\S", re.DOTALL)
_FIRST_CLAUSE = re.compile(r"(.{10,}?,)\s", re.DOTALL)
_SHARED_WORDS, _OPENING_WORDS, _OPENING_CHARACTERS = 3, 5, 300


def choose_prompts(
    pairs: pd.DataFrame, source: str | Sequence[str], counts: Mapping[str, int], seed: int
) -> pd.DataFrame:
    """Held-out pairs, each with an `opening` to continue. `is_prompt` tells a request from a text's beginning."""
    tables = []
    for offset, (split, count) in enumerate(counts.items()):
        shuffled = pairs[pairs["split"] == split].sample(frac=1, random_state=seed)
        if isinstance(source, str):
            # Few pairs lack an opening of their own, so a bounded number of candidates is plenty.
            table = _add_openings(shuffled.head(50 * count), source)
        else:
            listed = source[offset :: len(counts)][:count]
            table = shuffled.iloc[np.arange(len(listed)) % len(shuffled)].assign(
                opening=listed, is_prompt=True
            )
        tables.append(table.head(count))
    return pd.concat(tables, ignore_index=True)[
        ["split", "group", "opening", "is_prompt", "prompt", "positive", "negative", "origin"]
    ]


def _add_openings(pairs: pd.DataFrame, source: str) -> pd.DataFrame:
    """The most useful first: a real clause, an opening not seen before, a group not seen before."""
    # Alternate the sides, so that the openings lean neither way.
    texts = pairs["positive"].where(np.arange(len(pairs)) % 2 == 0, pairs["negative"])
    clauses = [_find_first_clause(text) if source == "first_clause" else None for text in texts]
    openings = [
        prompt or (clause or _find_opening_words(text, positive, negative))[:_OPENING_CHARACTERS]
        for prompt, clause, text, positive, negative in zip(
            pairs["prompt"], clauses, texts, pairs["positive"], pairs["negative"], strict=True
        )
    ]
    table = pairs.assign(opening=openings, is_prompt=pairs["prompt"] != "")
    order = np.lexsort(
        [table.duplicated("group"), table.duplicated("opening"), [clause is None for clause in clauses]]
    )
    return table.iloc[order]


def _find_first_clause(text: str) -> str | None:
    match = _FIRST_SENTENCE.match(text) or _FIRST_CLAUSE.match(text)
    return match and match[1]


def _find_opening_words(text: str, positive: str, negative: str) -> str:
    """The words that both texts begin with or, where those are few, the first words of one."""
    words = text.split()
    if len(words) == 1:  # also text that is written without spaces
        return text[: max(1, len(text) // 2)]
    shared = min(count_shared_prefix(positive.split(), negative.split()), len(words) - 1)
    return " ".join(words[: shared if shared >= _SHARED_WORDS else min(_OPENING_WORDS, len(words) // 2)])
