"""The case studies' drawing functions, keyed by figure name. Each returns a figure and its caption."""

from collections.abc import Callable

from matplotlib.figure import Figure

from concept_directions.reporting.figures.case_studies import (
    llm,
    tabular_features,
    tabular_intervention,
    tabular_methods,
    toy,
)
from concept_directions.reporting.figures.style import apply_style

CASE_STUDY_FIGURES: dict[str, Callable[..., tuple[Figure, str]]] = apply_style(
    {
        "worst_cases": toy.draw_worst_cases,
        "mlp_stability": tabular_methods.draw_mlp_stability,
        "feature_stability": tabular_features.draw_feature_stability,
        "intervention": tabular_intervention.draw_intervention,
        "llm_stability": llm.draw_llm_stability,
        "llm_ranking": llm.draw_llm_ranking,
        "llm_tradeoff": llm.draw_llm_tradeoff,
    }
)
