"""Edited copies of pairs, for rewrites and controls. They are read and stored like any other pairs."""

import numpy as np
import pandas as pd

from concept_directions.activations.study_model import StudyModel

_SIDES = ("positive", "negative")


def build_rewritten_pairs(
    model: StudyModel, pairs: pd.DataFrame, rewrites: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rewrites that this model can read, and one pair for each, with its other side unchanged."""
    is_readable = model.find_readable_texts(rewrites["text"], pairs["prompt"].iloc[rewrites["pair"]])
    if skipped_count := is_readable.count(False):  # originals and the user's rewrites were checked earlier
        print(
            f"{skipped_count:,} generated rewrites are too long or too short for this model, and are skipped."
        )
    rewrites = rewrites[is_readable].reset_index(drop=True)
    originals = pairs.iloc[rewrites["pair"]].reset_index(drop=True)
    sides = {side: originals[side].mask(rewrites["side"] == side, rewrites["text"]) for side in _SIDES}
    return rewrites, originals.assign(**sides, origin="A rewrite of " + originals["origin"])


def build_control_pairs(model: StudyModel, pairs: pd.DataFrame, variants: pd.DataFrame) -> pd.DataFrame:
    """The index of `variants` holds rows of `pairs`. A variant that the model cannot read becomes a tie."""
    is_readable = np.all(
        [model.find_readable_texts(variants[side], variants["prompt"]) for side in _SIDES], axis=0
    )
    originals = pairs["positive"].to_numpy()[variants.index]
    return variants.assign(**{side: np.where(is_readable, variants[side], originals) for side in _SIDES})
