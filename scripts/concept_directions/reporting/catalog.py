"""Which figures each target draws, and which tables they read. The first figure of a target leads in the report."""

from collections.abc import Set

FIGURES_BY_TARGET = {
    "classification": ["accuracy", "auroc", "cosine"],
    "steering": ["dose_response", "steering_score", "perplexity", "steering_coefficient"],
    "removal": ["removal_test", "removal_probe", "removal_control"],
    "scrubbing": ["scrubbing"],
    "stability": [
        *("stability_layers", "stability_sweeps", "feature_stability", "removal_shift"),
        *("ablation", "steering_stability", "validation"),
    ],
}
TABLES_BY_TARGET = {
    "classification": ["classification", "cosine"],
    "steering": ["steering", "steering_baselines", "steering_coefficients", "dose_response"],
    "removal": ["removal"],
    "scrubbing": ["scrubbing_layers", "scrubbing_shift"],
    "stability": [
        *("classification", "stability", "feature_stability", "removal_shift", "ablation_layers"),
        *("ablation_likelihoods", "steering_stability", "validation", "validation_points"),
    ],
}


def list_figures(table_names: Set[str]) -> list[str]:
    """Those of the targets whose tables are all among `table_names`."""
    return [
        name
        for target, names in FIGURES_BY_TARGET.items()
        if table_names >= set(TABLES_BY_TARGET[target])
        for name in names
    ]
