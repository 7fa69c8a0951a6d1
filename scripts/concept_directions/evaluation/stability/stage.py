"""All the stability results that need no model."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import pandas as pd

from concept_directions.activations.layers import select_layers
from concept_directions.evaluation.fitted_study import FittedStudy
from concept_directions.evaluation.removal.shift import build_removal_shift_table
from concept_directions.evaluation.stability import diagnosis, validation
from concept_directions.evaluation.stability.activation_cost import build_stability_table
from concept_directions.evaluation.stability.sweeps import Sweep
from concept_directions.evaluation.stability.text_cost import RewrittenPairs
from concept_directions.storage.results import Results

if TYPE_CHECKING:
    from concept_directions.config import Settings


def evaluate_stability(
    study: FittedStudy,
    tables: Mapping[str, pd.DataFrame],
    rewritten: RewrittenPairs | None,
    settings: "Settings",
) -> Results:
    """`rewritten` is None without the cost `text`."""
    sweep = Sweep(settings.stability.divergences, settings.stability.risks, settings.stability.theta_points)
    # The Euclidean cost is always measured, since the other results are compared with it.
    stability = build_stability_table(
        study, sorted({"euclidean", *settings.stability.costs} - {"text"}), sweep
    )
    leading = diagnosis.select_leading_directions(study.directions, tables)
    results, shifted = Results(), {"noise": validation.compute_noise_accuracy(study)}
    if rewritten:
        stability = pd.concat([stability, rewritten.build_stability_table(sweep)])
        results |= Results(
            {"rewrite_accuracy": rewritten.build_accuracy_table()},
            {"flipping_rewrites": diagnosis.find_flipping_rewrites(rewritten, leading)},
        )
        shifted["rewrites"] = results.tables["rewrite_accuracy"].query("kind == 'all'")
    results |= Results({"stability": stability})
    points = validation.build_validation_points(
        results.tables["stability"], tables["classification"], shifted
    )
    layers = select_layers(study.directions.model.layers, settings)
    return results | Results(
        {
            "feature_stability": diagnosis.build_feature_table(study, leading),
            "removal_shift": build_removal_shift_table(
                study, layers, settings.removal.shift_budgets, settings.seed
            ),
            "validation_points": points,
            "validation": validation.build_validation_table(points),
        },
        {"leaned_on_pairs": diagnosis.find_worst_case_pairs(study, leading)},
    )
