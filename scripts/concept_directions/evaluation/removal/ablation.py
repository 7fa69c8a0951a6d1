"""Remove a direction inside the running model: what do later layers and the model's likelihoods lose?"""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from concept_directions.activations.layers import select_layers
from concept_directions.activations.study_model import StudyModel
from concept_directions.activations.texts import DistinctTexts
from concept_directions.directions.erasers import Eraser
from concept_directions.directions.folds import build_linked_folds
from concept_directions.directions.standardized import normalize_vectors
from concept_directions.evaluation.fitted_study import (
    FittedStudy,
    Row,
    build_interval_columns,
    build_links,
    estimate_accuracy,
)
from concept_directions.evaluation.removal.accuracy import FOLD_COUNT, list_erasers
from concept_directions.evaluation.removal.erased_probes import (
    build_identity_eraser,
    compute_held_out_margins,
)
from concept_directions.evaluation.selection import rank_for_reading, select_best_layer
from concept_directions.evaluation.steering.fluency import estimate_perplexity
from concept_directions.models.interventions import ablate
from concept_directions.progress import show_progress
from concept_directions.storage.results import Results

if TYPE_CHECKING:
    from concept_directions.config import Settings


def evaluate_ablation(
    model: StudyModel, study: FittedStudy, tables: Mapping[str, pd.DataFrame], settings: "Settings"
) -> Results:
    """In the steered layer that reads best on `probe`. The last layer is avoided, since none follows it."""
    classification, layer_count = tables["classification"], study.directions.model.layers
    layers = select_layers(layer_count, settings)
    layer = select_best_layer(
        classification, [index for index in layers if index < layer_count - 1] or layers
    )
    rows = np.random.default_rng(settings.seed).permutation(study.rows["test"])[
        : settings.removal.ablation_pairs
    ]
    pairs = study.pairs.iloc[np.sort(rows)]
    texts, links = DistinctTexts.from_pairs(pairs), build_links(study.link_ids.loc[pairs.index])
    folds = build_linked_folds(pairs, FOLD_COUNT, settings.seed)
    read_vectors = {
        index: np.asarray(study.directions[rank_for_reading(group)["method"].iloc[0]][index].read)
        for index, group in classification[classification["layer"] >= layer].groupby("layer")
    }

    def evaluate_later_layers(activations: np.ndarray, eraser: Eraser) -> Iterator[Row]:
        for index, vector in read_vectors.items():
            differences = (
                activations[index - layer, texts.positive] - activations[index - layer, texts.negative]
            )
            [[retrained]] = compute_held_out_margins(differences, [build_identity_eraser(len(vector))], folds)
            # Along the erased direction only rounding error remains, whose signs are meaningless.
            is_erased = (
                index == layer
                and np.abs(normalize_vectors(eraser.read) @ normalize_vectors(vector)).max() > 1 - 1e-5
            )
            for kind, margins in {
                "fixed": differences @ vector * (not is_erased),
                "retrained": retrained,
            }.items():
                yield {"read_layer": index, "reader": kind} | estimate_accuracy(margins, links)

    methods, erasers = list_erasers(study.directions, layer, draws=False)
    ablations = [partial(ablate, layer=layer, eraser=eraser) for eraser in erasers]
    scored_texts = model.encode_for_scoring(texts.table["text"].tolist(), texts.table["prompt"].tolist())
    all_likelihoods = model.backend.score_likelihoods(scored_texts, ablations, layer)
    all_activations = model.backend.read_later_layers(
        model.encode_rows(texts.table), model.plan["position"], ablations, layer
    )
    layer_rows, likelihood_rows = [], []
    for index, likelihoods in enumerate(show_progress("Ablation", all_likelihoods)):
        labels = {"method": methods[index], "layer": layer, "split": "test"}
        layer_rows += [labels | row for row in evaluate_later_layers(all_activations[index], erasers[index])]
        margins = likelihoods.per_token[texts.positive] - likelihoods.per_token[texts.negative]
        totals, token_counts = (
            values[texts.positive] + values[texts.negative]
            for values in (likelihoods.total, likelihoods.tokens)
        )
        perplexity = build_interval_columns(
            "perplexity", estimate_perplexity(totals, token_counts, links), "perplexity"
        )
        likelihood_rows.append(labels | estimate_accuracy(margins, links) | perplexity)
    table = pd.DataFrame(likelihood_rows)
    table["perplexity_ratio"] = table["perplexity"] / table["perplexity"].iloc[-1]
    return Results({"ablation_layers": pd.DataFrame(layer_rows), "ablation_likelihoods": table})
