"""The activations of OnePrompt's two words."""

from typing import TYPE_CHECKING

import numpy as np

from concept_directions.activations.study_model import StudyModel
from concept_directions.models.encoding import Position, check_lengths

if TYPE_CHECKING:
    from concept_directions.config import Settings


def read_words(model: StudyModel, settings: "Settings") -> np.ndarray:
    """[layers, 2, hidden]"""
    # An offset is meant for the data's replies, and would fall outside a single word.
    position: Position = "mean" if isinstance(model.plan["position"], int) else model.plan["position"]
    encoded = model.encoder.encode_texts(settings.words)
    check_lengths(
        encoded, model.backend.config, [f"The word {word!r}" for word in settings.words], position=position
    )
    return model.backend.read_activations(encoded, position)
