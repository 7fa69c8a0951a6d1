"""Controls: versions of `probe` and `test` on which memorization or a superficial cue does not help."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from concept_directions.data.answer_labels import parse_answer_labels
from concept_directions.data.limits import MIN_PAIRS_PER_SPLIT
from concept_directions.data.links import SIDES, compute_link_ids, find_overlap
from concept_directions.data.surface import SurfaceProfile, sample_pairs

MAX_VARIANTS_PER_CONTROL = 500  # each costs two forward passes
MIN_CUE_Z_SCORE = 2.0
MIN_LENGTH_PAIRS = 10
TARGET_LENGTH_PAIRS = 40


@dataclass(frozen=True)
class Controls:
    variants: pd.DataFrame  # edited copies of pairs; the index is the row of the original
    # By (split, control): the rows [2, pairs] of the positive and the negative texts in concat([pairs, variants]).
    rows: dict[tuple[str, str], np.ndarray]


def select_independent_rows(pairs: pd.DataFrame) -> dict[str, np.ndarray]:
    """The rows of `probe` and `test` that have no link to training. A split with too few of them is omitted."""
    is_independent = ~find_overlap(compute_link_ids(pairs), pairs["split"])
    rows = {split: np.flatnonzero(is_independent & (pairs["split"] == split)) for split in ("probe", "test")}
    return {split: indices for split, indices in rows.items() if len(indices) >= MIN_PAIRS_PER_SPLIT}


def drop_overlapping_pairs(pairs: pd.DataFrame) -> pd.DataFrame:
    """Without the pairs of `probe` and `test` that are linked to training, unless too few would remain."""
    rows = select_independent_rows(pairs)
    is_kept = ~pairs["split"].isin(list(rows)).to_numpy()
    for indices in rows.values():
        is_kept[indices] = True
    return pairs[is_kept]


def build_controls(pairs: pd.DataFrame) -> Controls:
    """Deterministic in `pairs`. A cue gets a control only if it predicts the label."""
    pairs = pairs.reset_index(drop=True)
    profile, independent_rows = SurfaceProfile.fit(pairs), select_independent_rows(pairs)
    sample = _equalize_pairs(sample_pairs(pairs), profile)
    sample_lengths = _measure_lengths(sample)
    length_signs = np.array([_find_cue_sign(values) for values in sample_lengths[0] - sample_lengths[1]])
    fragment_word_count = max(2, int(np.quantile(sample_lengths[:, 0].min(axis=0), 0.1)) // 2)
    letter_cue = _compute_letter_cue(pairs)
    variants, rows = [pairs.iloc[:0]], {}

    def add_variants(edited: pd.DataFrame) -> np.ndarray:
        """The row of each edited pair: that of the original if it is unchanged, or else a new one."""
        is_changed, indices = _find_changes(edited, pairs), edited.index.to_numpy(copy=True)
        indices[is_changed] = len(pairs) + sum(map(len, variants)) + np.arange(is_changed.sum())
        variants.append(edited[is_changed])
        return np.tile(indices, (2, 1))

    for split in ("probe", "test"):
        rows[split, "no_overlap"] = np.tile(independent_rows.get(split, np.zeros(0, int)), (2, 1))
        held_out = pairs.iloc[independent_rows.get(split, np.flatnonzero(pairs["split"] == split))]
        equalized = _equalize_pairs(sample_pairs(held_out), profile)
        equalized = equalized[_find_changes(equalized, pairs).cumsum() <= MAX_VARIANTS_PER_CONTROL]
        rows[split, "surface"] = surface_rows = add_variants(equalized)
        if _find_cue_sign(letter_cue):
            rows[split, "answer_letter"] = surface_rows[:, letter_cue[equalized.index] <= 0]
        if length_signs.any():
            lengths = _measure_lengths(equalized) * length_signs[:, None]
            matched = _match_against_length(*lengths)
            if matched.shape[1] >= MIN_LENGTH_PAIRS or not length_signs[0]:
                rows[split, "length"] = surface_rows[0, matched]
                continue
            # Both ends are tested, because filler at one end differs from the other side in more than length.
            for control, words in (
                ("first_words", slice(fragment_word_count)),
                ("last_words", slice(-fragment_word_count, None)),
            ):
                fragments = _truncate_to_words(equalized.head(MAX_VARIANTS_PER_CONTROL), words)
                rows[split, control] = add_variants(_equalize_pairs(fragments, profile))
    table = pd.concat(variants)
    return Controls(table.assign(origin="A control of " + table["origin"]), rows)


def _equalize_pairs(pairs: pd.DataFrame, profile: SurfaceProfile) -> pd.DataFrame:
    positive, negative = zip(*map(profile.equalize, pairs["positive"], pairs["negative"]), strict=True)
    return pairs.assign(positive=list(positive), negative=list(negative))


def _truncate_to_words(pairs: pd.DataFrame, words: slice) -> pd.DataFrame:
    """Both sides get the same number of words, also where one is shorter than the slice."""
    sides: dict[str, list[str]] = {side: [] for side in SIDES}
    for texts in zip(pairs["positive"], pairs["negative"], strict=True):
        fragments = [text.split()[words] for text in texts]
        count = min(map(len, fragments))
        for side, fragment in zip(SIDES, fragments, strict=True):
            sides[side].append(" ".join(fragment[-count:] if words.start else fragment[:count]))
    return pairs.assign(**sides)


def _find_changes(edited: pd.DataFrame, pairs: pd.DataFrame) -> np.ndarray:
    return (edited[SIDES] != pairs.loc[edited.index, SIDES]).any(axis=1).to_numpy()


def _measure_lengths(pairs: pd.DataFrame) -> np.ndarray:
    """[sides, measures, pairs], in words and in characters."""
    return np.array(
        [[[len(text.split()) for text in pairs[side]], pairs[side].str.len()] for side in SIDES], dtype=int
    )


def _find_cue_sign(differences: np.ndarray) -> int:
    """The usual sign of the differences, or 0 if a sign test finds none."""
    signs = np.sign(differences)
    return int(np.sign(signs.sum())) * bool(abs(signs.sum()) > MIN_CUE_Z_SCORE * np.abs(signs).sum() ** 0.5)


def _compute_letter_cue(pairs: pd.DataFrame) -> np.ndarray:
    """For each pair, how much more often its positive answer's label is the positive one than the other's is."""
    labels = parse_answer_labels(pairs)
    excess = labels["positive"].value_counts().sub(labels["negative"].value_counts(), fill_value=0)
    cue = labels["positive"].map(excess).astype(float) - labels["negative"].map(excess).astype(float)
    return cue.reindex(pairs.index, fill_value=0).to_numpy(float)


def _match_against_length(positive: np.ndarray, negative: np.ndarray) -> np.ndarray:
    """Indices [2, matches] of a positive and a negative text that no signed length [measures, pairs] orders correctly.

    Where few pairs qualify, texts of the other pairs are matched anew, each once.
    """
    qualifies = (positive <= negative).all(axis=0)
    matches = [(index, index) for index in np.flatnonzero(qualifies)]
    others = np.flatnonzero(~qualifies)
    available = others[np.argsort(negative[:, others].sum(axis=0), kind="stable")]
    for index in others[np.argsort(positive[:, others].sum(axis=0), kind="stable")]:
        if len(matches) >= TARGET_LENGTH_PAIRS:
            break
        partners = np.flatnonzero((positive[:, [index]] <= negative[:, available]).all(axis=0))
        if len(partners):
            matches.append((index, available[partners[0]]))
            available = np.delete(available, partners[0])
    return np.array(matches, dtype=int).reshape(-1, 2).T
