"""The figures of studies and comparisons, keyed by file stem."""

from collections.abc import Callable, Iterable
from pathlib import Path

from matplotlib.figure import Figure

from concept_directions.reporting.figures import classification, comparison, removal, stability, steering
from concept_directions.reporting.figures.panels import Tables
from concept_directions.reporting.figures.style import apply_style, save_figure

FIGURES: dict[str, Callable[[Tables], tuple[Figure, str]]] = apply_style(
    {
        "accuracy": classification.draw_accuracy,
        "auroc": classification.draw_auroc,
        "cosine": classification.draw_cosine,
        "steering_score": steering.draw_steering_score,
        "perplexity": steering.draw_perplexity,
        "steering_coefficient": steering.draw_steering_coefficient,
        "dose_response": steering.draw_dose_response,
        "removal_test": removal.draw_removal_test,
        "removal_probe": removal.draw_removal_probe,
        "removal_control": removal.draw_removal_control,
        "removal_shift": removal.draw_removal_shift,
        "scrubbing": removal.draw_scrubbing,
        "ablation": removal.draw_ablation,
        "stability_layers": stability.draw_stability_layers,
        "stability_sweeps": stability.draw_stability_sweeps,
        "steering_stability": stability.draw_steering_stability,
        "feature_stability": stability.draw_feature_stability,
        "validation": stability.draw_validation,
        "depth": comparison.draw_depth,
        "transfer": comparison.draw_transfer,
    }
)


def save_figures(names: Iterable[str], tables: Tables, directory: str | Path) -> None:
    """Draw each figure in `names` and write NAME.png, NAME.pdf and NAME.txt into `directory`."""
    Path(directory).mkdir(parents=True, exist_ok=True)
    for name in names:
        save_figure(*FIGURES[name](tables), Path(directory, f"{name}.png"))
