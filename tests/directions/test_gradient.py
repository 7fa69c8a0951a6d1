import numpy as np
import torch

import planted
import planted_model
import tiny_models
from concept_directions import fit_directions
from concept_directions.models.reference import ReferenceBackend

PAIRS = [(f"We ate {index} times.", f"It rained for {index} days.") for index in range(30)]


def test_the_direction_is_the_coordinate_that_makes_good_words_likelier():
    arguments = planted_model.build_model(), planted_model.build_tokenizer(), planted_model.build_pairs()
    directions = fit_directions(*arguments, methods=["Gradient"])
    assert planted.compute_cosine(directions["Gradient"][0].write, np.eye(32)[0]) > 0.95
    assert "ClassMeans" in directions  # the verdicts need a direction that reads


def test_the_number_of_pairs_is_capped_and_no_weight_gets_a_gradient(monkeypatch):
    model, counts, original = tiny_models.build_language_model(), [], ReferenceBackend.compute_gradients
    monkeypatch.setattr(
        ReferenceBackend,
        "compute_gradients",
        lambda self, texts, pairs: counts.append(len(pairs)) or original(self, texts, pairs),
    )
    with torch.inference_mode():
        assert "Gradient" in fit_directions(model, tiny_models.build_tokenizer(), PAIRS, gradient_pairs=5)
    assert counts == [5] and all(weight.grad is None for weight in model.parameters())


def test_without_a_backward_pass_the_method_is_left_out_with_the_reason():
    with torch.inference_mode():
        model = tiny_models.build_language_model()
    directions = fit_directions(model, tiny_models.build_tokenizer(), PAIRS)
    assert "Gradient" not in directions and "ClassMeans" in directions
    assert "no backward pass" in directions.notes["left_out"]["Gradient"]
