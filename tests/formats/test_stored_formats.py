"""v1/ holds a small study, and v2/ and v3/ changed formats. Later releases must open them. Never regenerate them."""

from pathlib import Path

import numpy as np
import pytest

from concept_directions import load_directions, load_erasers
from concept_directions.activations.store import load_activations
from concept_directions.conversations import parse_prompt
from concept_directions.data.store import load_pairs
from concept_directions.errors import UserError
from concept_directions.evaluation.classification import build_classification_table
from concept_directions.evaluation.fitted_study import FittedStudy
from concept_directions.evaluation.steering.store import load_steering
from concept_directions.rewrites.store import load_rewrites
from concept_directions.storage.tables import load_table
from concept_directions.storage.tensor_files import open_tensors

V1 = Path(__file__).parent / "v1"
V2 = Path(__file__).parent / "v2"
V3 = Path(__file__).parent / "v3"


def test_version_1_study_reproduces_its_stored_accuracies():
    study = FittedStudy(
        load_pairs(V1 / "pairs.parquet"),
        load_activations(V1 / "activations"),
        load_directions(V1 / "directions.safetensors"),
    )
    expected, actual = load_table(V1 / "classification.csv"), build_classification_table(study)
    merged = expected.merge(actual, on=["method", "layer", "split"])
    assert len(merged) == len(expected) == 8 * 3 * 3
    assert merged["accuracy_y"].to_numpy() == pytest.approx(merged["accuracy_x"].to_numpy(), abs=1e-5)


def test_version_1_recommendations_load():
    recommended = load_directions(V1 / "recommended.safetensors")
    steering, fitted = recommended.recommended("steering"), load_directions(V1 / "directions.safetensors")
    assert (steering.method, steering.layer, recommended.recommended("reading").method) == (
        "ClassMeans",
        1,
        "LogReg",
    )
    assert np.array_equal(steering.vector, 0.25 * fitted["ClassMeans"][1].write)
    assert (recommended.model.name, len(recommended.model.block_sample)) == ("lm", 22)
    with pytest.raises(UserError, match="No better than Random"):
        recommended.recommended("erasing")


def test_version_1_rewrites_prompts_and_words_load():
    pairs, rewrites = load_pairs(V1 / "pairs.parquet"), load_rewrites(V1 / "rewrites.parquet")
    originals = rewrites.query("kind == 'original' and side == 'positive'")
    assert originals["text"].tolist() == pairs["positive"][originals["pair"]].tolist() and len(originals) == 8
    assert load_steering(V1 / "steering_prompts.parquet")["split"].value_counts().to_dict() == {
        "test": 8,
        "probe": 6,
    }
    with open_tensors(V1 / "words.safetensors", "words") as (file, _):
        assert file.get_tensor("words").shape == (3, 2, 32)


def test_version_2_pairs_load_with_their_messages():
    pairs = load_pairs(V2 / "pairs.parquet")
    assert pairs["positive"].tolist() == ["I won.", "Certainly.", "Yes, come in."]
    assert [[(item["role"], item["content"]) for item in parse_prompt(text)] for text in pairs["prompt"]] == [
        [],
        [("user", "Can you help?")],
        [("system", "Be brief."), ("user", "Hello."), ("assistant", "Hello!"), ("user", "Is the café open?")],
    ]


def test_version_3_directions_and_erasers_load():
    leace, erasers = (
        load_directions(V3 / "directions.safetensors")["LEACE"][1],
        load_erasers(V3 / "erasers.safetensors"),
    )
    assert vars(leace.read_settings) == {
        "template": "Rate: {text}",
        "chat_template": False,
        "position": "last",
        "has_prompts": None,
    }
    assert list(erasers) == [1, 2] and erasers.reason
    for eraser in (leace.eraser, *erasers.values()):
        assert np.asarray(eraser.read @ eraser.write.T) == pytest.approx(np.eye(2), abs=1e-3)
