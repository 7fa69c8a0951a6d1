"""The direction in each layer along which steering most favours the positive text of a pair."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from concept_directions.activations.study_model import StudyModel
from concept_directions.activations.texts import DistinctTexts
from concept_directions.directions.environments import balance_environments
from concept_directions.directions.standardized import normalize_vectors

if TYPE_CHECKING:
    from concept_directions.config import Settings

MAX_TOKEN_COUNT = 1024  # a backward pass keeps every block's intermediate values for a whole text


def compute_gradient_directions(
    model: StudyModel, pairs: pd.DataFrame, settings: "Settings"
) -> np.ndarray | str:
    """[layers, hidden], from at most `gradient_pairs` pairs of `fit`; or the reason why there is no gradient."""
    training = pairs[pairs["split"] == "fit"]
    sample = training.iloc[balance_environments(training, settings.seed)].sample(
        frac=1, random_state=settings.seed
    )
    texts = DistinctTexts.from_pairs(sample.head(settings.gradient_pairs))
    encoded = model.encode_for_scoring(texts.table["text"].tolist(), texts.table["prompt"].tolist())
    is_short = np.array([len(item.tokens) <= MAX_TOKEN_COUNT for item in encoded])
    sides = np.array([texts.positive, texts.negative])
    sides = sides[:, is_short[sides].all(axis=0)]
    if not sides.size:
        return f"Every pair has a text of more than {MAX_TOKEN_COUNT:,} tokens, which a backward pass cannot hold."
    used, indices = np.unique(sides.T, return_inverse=True)
    try:
        gradients = model.backend.compute_gradients([encoded[index] for index in used], indices)
    except RuntimeError as error:
        return f"This model has no backward pass: {str(error).partition(chr(10))[0]}"
    if not np.isfinite(gradients).all():
        return (
            "The gradients are NaN or infinite. Run the model in bfloat16 or float32 (the `dtype` setting)."
        )
    if not gradients[0].any():
        return "The two sides have equal gradients, as texts of one token do, since nothing predicts a first token."
    # Every pair counts equally. Otherwise a few improbable texts, whose gradients are large, would dominate.
    return np.array([normalize_vectors(layer).mean(axis=0) for layer in gradients])
