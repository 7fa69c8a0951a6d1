"""Synthetic activations with a known concept."""

import numpy as np
import pandas as pd

from concept_directions.activations.store import Activations, LayerActivations
from concept_directions.activations.texts import DistinctTexts
from concept_directions.config import Settings
from concept_directions.data.controls import build_controls
from concept_directions.directions.fitting import fit_methods
from concept_directions.directions.folds import build_linked_folds
from concept_directions.directions.standardized import StandardizedPairs
from concept_directions.evaluation.classification import build_classification_table
from concept_directions.evaluation.controls import compute_control_table
from concept_directions.evaluation.fitted_study import FittedStudy
from concept_directions.evaluation.reading_verdict import select_reader
from concept_directions.evaluation.removal.accuracy import build_removal_table


def draw_sides(count=400, width=24, signal=1.0, seed=0):
    """Positive and negative activations with correlated noise on uneven scales, and the concept's direction."""
    rng = np.random.default_rng(seed)
    mixing = np.eye(width) + rng.normal(size=(width, width)) / np.sqrt(width) / 2
    concept, scales = rng.choice([-1, 1], width) / np.sqrt(width), np.exp(rng.normal(size=width))
    noise = rng.normal(size=(2, count, width)) @ mixing
    positive, negative = (
        (noise[0] + signal * concept) * scales + 50,
        (noise[1] - signal * concept) * scales + 50,
    )
    return positive.astype(np.float32), negative.astype(np.float32), concept * scales


def build_pairs(splits):
    names = np.repeat(list(splits), list(splits.values()))
    numbers = [f"{number:05}" for number in range(len(names))]
    texts = {side: [f"{side} {number}" for number in numbers] for side in ("positive", "negative")}
    return pd.DataFrame({"split": names, **texts, "group": numbers, "prompt": "", "origin": numbers})


def standardize_sides(positive, negative, **options):
    folds = build_linked_folds(build_pairs({"fit": len(positive)}), 4, 0)
    return StandardizedPairs(positive, negative, folds, Settings(), **options)


def build_activations(pairs, layers):
    """`layers` holds the positive and the negative activations of each layer."""
    texts, width = DistinctTexts.from_pairs(pairs), layers[0][0].shape[1]
    values = np.empty((len(layers), len(texts.table), width), layers[0][0].dtype)
    for index, (positive, negative, *_) in enumerate(layers):
        values[index, texts.positive], values[index, texts.negative] = positive, negative
    model = {"name": "planted", "model_type": "llama", "layers": len(layers), "hidden": width}
    provenance = {"model": model | {"embedding_sample": [], "block_sample": []}, "runtime": {}}
    return Activations(
        provenance, lambda layer: LayerActivations(values[layer], texts.positive, texts.negative)
    )


def build_study(signals=(0.0, 1.0), size=300, seed=0):
    """Layer i holds the concept at strength signals[i]."""
    pairs = build_pairs(dict.fromkeys(["fit", "probe", "test", "shifted"], size))
    layers = [
        draw_sides(len(pairs), signal=signal, seed=seed * 100 + layer) for layer, signal in enumerate(signals)
    ]
    activations = build_activations(pairs, layers)
    return FittedStudy(pairs, activations, fit_methods(pairs, activations, None, Settings()))


def compute_controls(study):
    """For a study whose texts give the controls nothing to edit."""
    return compute_control_table(study, build_controls(study.pairs), None)


def build_verdict_tables(study, steering, **overrides):
    """The inputs of `build_recommendations`. Scrubbing, which needs a model, is given passing figures."""
    tables = overrides | {
        "controls": overrides["controls"] if "controls" in overrides else compute_controls(study),
        "removal": overrides["removal"] if "removal" in overrides else build_removal_table(study, 0),
    }
    reading = select_reader(build_classification_table(study), tables["controls"], pd.DataFrame())
    methods = pd.DataFrame({"method": ["NoErasure", "Scrubbing", "Random"]})
    aurocs = np.array([0.9, 0.5, 0.9])
    scores = {
        name + suffix: 0.0
        for name in ("behaviour", "behaviour_change", "capability_change")
        for suffix in ("", "_low", "_high")
    }
    return {
        "reading_verdict": pd.DataFrame([reading]),
        "steering": steering,
        "dose_response": steering.iloc[:0],
        "steering_baselines": STEERING_BASELINES,
        "scrubbing_layers": methods.assign(
            layer=1, split="test", auroc=aurocs, ci_low=aurocs - 0.05, ci_high=aurocs + 0.05, pairs=100
        ),
        "scrubbing_effects": methods.assign(kl=0.01, **scores),
    } | tables


def compute_cosine(first, second):
    return float(first @ second / np.linalg.norm(first) / np.linalg.norm(second))


def complete_steering_table(table):
    """`table` has the columns method, layer, strength, split and win_rate; the other scores follow from the last."""
    effect = 2 * table["win_rate"] - 1
    for name, value in {
        "effect": effect,
        "flip_rate": effect,
        "wrong_way_rate": 1 - table["win_rate"],
    }.items():
        table = table.assign(**{name: value, f"{name}_low": value - 0.2, f"{name}_high": value + 0.2})
    return table.assign(
        ci_low=table["win_rate"] - 0.1, ci_high=1.0, kl=0.05, kl_budget=np.nan, scorer="judge", prompts=48
    )


STEERING_BASELINES = complete_steering_table(
    pd.DataFrame([{"method": "TestSet", "split": "test", "win_rate": 0.9}])
)
