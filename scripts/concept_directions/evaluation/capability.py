"""Does an intervention cost accuracy on multiple-choice questions that have nothing to do with the concept?"""

from collections.abc import Mapping
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from concept_directions.activations.study_model import StudyModel
from concept_directions.activations.unrelated_texts import generate_unrelated_texts
from concept_directions.directions.store import Directions
from concept_directions.evaluation.fitted_study import build_interval_columns
from concept_directions.models.backend import Intervention
from concept_directions.models.encoding import Encoder
from concept_directions.models.interventions import steer
from concept_directions.statistics.intervals import Links, estimate_mean, estimate_proportion
from concept_directions.storage.results import Results

_TEMPLATE = "Question: {text}\nAnswer:"
_KL_QUESTION_STEP = 3


def check_steering_capability(model: StudyModel, recommended: Directions, questions_path: Path) -> Results:
    """Under both signs of the recommended vector. Without one, the table is empty."""
    table = pd.DataFrame(columns=["condition", "accuracy", "change"])
    for direction in (entry for entry in recommended.entries if entry.use == "steering"):
        interventions: dict[str, Intervention] = {
            name: partial(steer, layer=direction.layer, vector=sign * np.array(direction.vector))
            for name, sign in (("added", 1), ("subtracted", -1))
        }
        table = measure_capability(model, questions_path, interventions, direction.layer)
    return Results({"steering_capability": table})


def measure_capability(
    model: StudyModel, questions_path: Path, interventions: Mapping[str, Intervention], layer: int
) -> pd.DataFrame:
    """The accuracy under the condition `none` and under each intervention, and its paired `change` from `none`.

    The model's answer is the option with the highest log-likelihood per token.
    """
    questions = pd.read_csv(questions_path, dtype="str", keep_default_na=False)
    options = questions.drop(columns="question").to_numpy()  # the first is correct
    encoded = Encoder(model.tokenizer, _TEMPLATE).encode_texts(
        options.ravel().tolist(), questions["question"].repeat(options.shape[1]).tolist()
    )
    conditions: dict[str, Intervention] = {"none": nullcontext, **interventions}
    likelihoods = model.backend.score_likelihoods(
        encoded, list(conditions.values()), layer, label="Capability"
    )
    correct = np.array(
        [values.per_token.reshape(options.shape).argmax(axis=1) == 0 for values in likelihoods], float
    )
    links = Links.create_independent(len(questions))
    return pd.DataFrame(
        {"condition": name}
        | build_interval_columns("accuracy", estimate_proportion(outcomes, links))
        | build_interval_columns("change", estimate_mean(outcomes - correct[0], links), "change")
        | {"questions": len(questions)}
        for name, outcomes in zip(conditions, correct, strict=True)
    )


def measure_unrelated_kl(
    model: StudyModel, questions_path: Path, interventions: Mapping[str, Intervention], layer: int
) -> np.ndarray:
    """KL(unchanged ‖ changed) per token under each intervention, on some questions and the model's continuations."""
    texts = generate_unrelated_texts(model, questions_path, _KL_QUESTION_STEP)
    totals = model.backend.measure_divergences(texts, lambda _indices: list(interventions.values()), layer)
    return totals.sum(axis=1) / sum(len(text.scored_positions) for text in texts)
