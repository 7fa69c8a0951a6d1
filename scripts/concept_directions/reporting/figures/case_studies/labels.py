"""Labels for numbers, features and scores of 0 or ∞."""

import numpy as np
import pandas as pd

from concept_directions.reporting.figures.style import truncate_label


def format_number(value: float) -> str:
    return "∞" if np.isinf(value) else f"{value:.3g}"


def format_thetas(row: pd.Series) -> str:
    return f"θ1 = {format_number(row.theta1)}, θ2 = {format_number(row.theta2)}"


def format_feature_title(row: pd.Series) -> str:
    return truncate_label(f"{row.feature}: {row.category}" if row.category else row.feature)


def describe_extreme_score(row: pd.Series) -> str:
    """State how many seeds score 0 or ∞; return an empty string if none does."""
    seed_counts = {"already worse than r": row.seeds_already_worse, "R = ∞": row.seeds_infinite}
    for text, seed_count in seed_counts.items():
        if seed_count:
            return text if seed_count == row.seeds else f"{text} in {seed_count} of {row.seeds} seeds"
    return ""
