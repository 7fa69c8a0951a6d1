"""Find a concept's direction in a language model, and test whether it holds up."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from concept_directions.directions.erasers import load_erasers
    from concept_directions.directions.monitor import score_texts, score_tokens
    from concept_directions.directions.store import load_directions
    from concept_directions.models.interventions import ablate, steer
    from concept_directions.models.reading import read_activations
    from concept_directions.models.scrubbing import apply_erasers
    from concept_directions.solver.score import piecewise_linear_stability, stability_score
    from concept_directions.study import fit_directions, run_study

__all__ = [
    "ablate",
    "apply_erasers",
    "fit_directions",
    "load_directions",
    "load_erasers",
    "piecewise_linear_stability",
    "read_activations",
    "run_study",
    "score_texts",
    "score_tokens",
    "stability_score",
    "steer",
]

# Imported on first use, so that only the functions that need torch pay for it.
_MODULES = {
    "ablate": "models.interventions",
    "apply_erasers": "models.scrubbing",
    "fit_directions": "study",
    "load_directions": "directions.store",
    "load_erasers": "directions.erasers",
    "piecewise_linear_stability": "solver.score",
    "read_activations": "models.reading",
    "run_study": "study",
    "score_texts": "directions.monitor",
    "score_tokens": "directions.monitor",
    "stability_score": "solver.score",
    "steer": "models.interventions",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
