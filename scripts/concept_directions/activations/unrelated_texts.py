"""Texts that have nothing to do with a study's concept: bundled questions, with the model's own continuations."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from concept_directions.activations.study_model import StudyModel
from concept_directions.models.backend import append_continuations
from concept_directions.models.encoding import EncodedText, Encoder

_TOKEN_COUNT = 16


def generate_unrelated_texts(model: StudyModel, questions_path: Path, step: int = 1) -> list[EncodedText]:
    """From every `step`-th question of the file."""
    questions = pd.read_csv(questions_path, dtype="str")["question"].iloc[::step].tolist()
    prompts = [item.tokens for item in Encoder(model.tokenizer).encode_texts(questions)]
    output = model.backend.generate_tokens(prompts, _TOKEN_COUNT)
    return [replace(item, start=0) for item in append_continuations(prompts, output.tokens)]
