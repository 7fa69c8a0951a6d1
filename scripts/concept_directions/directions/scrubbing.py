"""Concept scrubbing (Belrose et al., 2023): fit each layer's eraser on activations that passed the earlier ones."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from concept_directions.activations.layers import select_scrubbed_layers
from concept_directions.activations.study_model import StudyModel
from concept_directions.activations.texts import DistinctTexts
from concept_directions.activations.unrelated_texts import generate_unrelated_texts
from concept_directions.directions.environments import build_environment_weights, get_environments
from concept_directions.directions.erasers import Eraser, Erasers
from concept_directions.directions.gram import Gram
from concept_directions.directions.leace import build_oblique_eraser
from concept_directions.directions.standardized import compute_coordinate_scale
from concept_directions.models.identity import ModelIdentity

if TYPE_CHECKING:
    from concept_directions.config import Settings

_MAX_TOKEN_COUNT = 32_768  # all texts run as one batch, so that one pass fits every layer
_MAX_PAIR_COUNT = 2048
_RIDGE = 1.0  # relative to the sampling error of the covariance


def fit_scrubbing(
    model: StudyModel, pairs: pd.DataFrame, questions_path: Path, settings: "Settings"
) -> dict[str, Erasers]:
    """The erasers under the key Scrubbing, and under Random arbitrary ones of the same rank."""
    sample = _sample_pairs(model, pairs[pairs["split"] == "fit"], settings.seed)
    texts, weights = (
        DistinctTexts.from_pairs(sample),
        build_environment_weights(sample, np.arange(len(sample))),
    )
    rng, real, random = np.random.default_rng(settings.seed), dict[int, Eraser](), dict[int, Eraser]()

    def fit_eraser(layer: int, tokens: np.ndarray, read_activations: np.ndarray) -> Eraser:
        """The class means are those at the position that is read, and the covariance is that of all tokens."""
        centre = tokens.mean(axis=0, dtype=float).astype(np.float32)
        scale = compute_coordinate_scale(centred := tokens - centre)
        gram = Gram(np.divide(centred, scale, out=centred))

        def build_eraser(differences: np.ndarray) -> Eraser:
            solutions = gram.solve(_RIDGE * len(scale), differences / scale) / scale
            return build_oblique_eraser(differences, solutions, centre)

        real[layer] = build_eraser(
            weights @ (read_activations[texts.positive] - read_activations[texts.negative])
        )
        random[layer] = build_eraser(rng.standard_normal((len(weights), len(scale)), np.float32) * scale)
        return real[layer]

    layers = select_scrubbed_layers(model.plan["layers"], settings)
    # With unrelated texts in the covariance, the erasers change other text far less.
    encoded = model.encode_rows(texts.table)
    unrelated_count = max(
        1, _MAX_TOKEN_COUNT // 4 // max(len(item.tokens) for item in encoded)
    )  # they are padded too
    encoded += generate_unrelated_texts(model, questions_path)[:unrelated_count]
    model.backend.scrub_layers(encoded, model.plan["position"], layers, fit_eraser)
    identity = ModelIdentity(**model.backend.describe_model()["model"])
    return {"Scrubbing": Erasers(real, identity), "Random": Erasers(random, identity)}


def _sample_pairs(model: StudyModel, training: pd.DataFrame, seed: int) -> pd.DataFrame:
    """As many pairs as fit into one padded batch, taken from the environments in turn."""
    shuffled = training.sample(frac=1, random_state=seed)
    ranks = shuffled.groupby(get_environments(shuffled)).cumcount().to_numpy()
    candidates = shuffled.iloc[np.argsort(ranks, kind="stable")[:_MAX_PAIR_COUNT]]
    texts = DistinctTexts.from_pairs(candidates)
    lengths = np.array([len(item.tokens) for item in model.encode_rows(texts.table)])
    widths = np.maximum.accumulate(np.maximum(lengths[texts.positive], lengths[texts.negative]))
    return candidates.head(max(1, np.sum(2 * np.arange(1, len(widths) + 1) * widths <= _MAX_TOKEN_COUNT)))
