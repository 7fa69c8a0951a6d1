"""Recognize data whose two sides are answers to one question, as opposed to free text."""

import pandas as pd

from concept_directions.data.answer_labels import parse_answer_labels
from concept_directions.data.links import MAX_CLOSED_SET_SIZE, MIN_CLOSED_SET_COVERAGE, SIDES
from concept_directions.data.surface import sample_pairs
from concept_directions.data.text_keys import compute_text_keys
from concept_directions.models.sequences import count_shared_prefix

_MAX_REPLY_WORD_COUNT, _MAX_ENDING_WORD_COUNT, _MIN_STEM_WORD_COUNT = 2, 4, 3
_MIN_SHARED_ENDING_FRACTION = 0.2
_MAX_CHARACTERS_PER_WORD = 15  # for text that is written without spaces


def has_closed_answers(pairs: pd.DataFrame) -> bool:
    """True for option labels, a few fixed or very short replies, and statements with a true or a false ending."""
    sample = sample_pairs(pairs)
    replies = pd.Series(compute_text_keys(sample.loc[sample["prompt"] != "", SIDES].to_numpy().ravel()))
    answers = pd.DataFrame(
        map(_find_short_answers, sample["prompt"], sample["positive"], sample["negative"]), columns=SIDES
    )
    is_closed = answers["positive"].notna()
    # Endings that belong to one side, as "great" and "awful" do, are free text that a judge can recognize.
    if (
        not len(replies)
        and answers["negative"].dropna().isin(answers["positive"]).mean() < _MIN_SHARED_ENDING_FRACTION
    ):
        is_closed[:] = False
    coverages = (
        replies.value_counts().head(MAX_CLOSED_SET_SIZE).sum() / (2 * len(sample)),
        len(parse_answer_labels(sample)) / len(sample),
        is_closed.mean(),
    )
    return bool(max(coverages) >= MIN_CLOSED_SET_COVERAGE)


def swap_answer_order(pairs: pd.DataFrame) -> pd.DataFrame:
    """Each multiple-choice pair with its two options swapped. Other pairs are unchanged."""
    answers, swapped = parse_answer_labels(pairs).dropna(), pairs.copy()
    for column in ("prompt", *SIDES):
        swapped.loc[answers.index, column] = answers[f"swapped_{column}"]
    return swapped


def _find_short_answers(prompt: str, positive: str, negative: str) -> list[str | None]:
    """The two replies or endings, or None twice if they are not short."""
    stem_length = 0 if prompt else count_shared_prefix(positive.split(), negative.split())
    limit = _MAX_REPLY_WORD_COUNT if prompt else _MAX_ENDING_WORD_COUNT
    endings = [text.split()[stem_length:] for text in (positive, negative)]
    is_short = (bool(prompt) or stem_length >= _MIN_STEM_WORD_COUNT) and all(
        len(words) <= limit and all(len(word) <= _MAX_CHARACTERS_PER_WORD for word in words)
        for words in endings
    )
    return [" ".join(words) if is_short else None for words in endings]
