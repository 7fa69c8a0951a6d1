"""Rank the methods, each at its best layer, without using the test split."""

from collections.abc import Iterable

import pandas as pd

MAX_REPETITION_GAIN = 0.1


def rank_for_reading(classification: pd.DataFrame) -> pd.DataFrame:
    """One `probe` row per method, the best first."""
    probe = classification.query("split == 'probe' and method != 'Random'")
    return probe.sort_values(["accuracy", "auroc"], ascending=False, kind="stable").drop_duplicates("method")


def select_best_layer(classification: pd.DataFrame, layers: Iterable[int]) -> int:
    """The layer among `layers` with the highest accuracy on `probe`."""
    return int(rank_for_reading(classification[classification["layer"].isin(layers)])["layer"].iloc[0])


def rank_for_steering(
    steering: pd.DataFrame, classification: pd.DataFrame, max_perplexity_ratio: float
) -> pd.DataFrame:
    """One `probe` row per method, the best first. Rows that classify at chance or reduce fluency come last."""
    probe = steering.query("split == 'probe' and method != 'Random'")
    # A vector that only lowers the output entropy also favours the likelier text of each pair.
    above_chance = classification.query("split == 'probe' and ci_low > 0.5").set_index(["method", "layer"])
    reads = probe.set_index(["method", "layer"]).index.isin(above_chance.index)
    reads |= probe["method"].to_numpy() == "Gradient"  # it is fitted to steer, and need not read
    # Repetitive text has low perplexity, so repetition has a separate limit.
    fluent = probe["perplexity_ratio"] <= max_perplexity_ratio
    fluent &= probe["repetition_gain"] <= MAX_REPETITION_GAIN
    # Of effects that differ by less than a point, as saturated ones do, the one with the least KL comes first.
    ranked = probe.assign(reads=reads, fluent=fluent, rounded_effect=probe["effect"].round(2)).sort_values(
        ["reads", "fluent", "rounded_effect", "kl"], ascending=[False, False, False, True], kind="stable"
    )
    return ranked.drop_duplicates("method")


def select_controlled_readers(controls: pd.DataFrame) -> pd.DataFrame:
    """The `surface` rows on `probe` of the directions that point the right way in every control."""
    probe = controls.query("split == 'probe' and method != 'Random'")
    lowest = probe.groupby(["method", "layer"])["accuracy"].transform("min")
    return probe[(probe["control"] == "surface") & (probe["ci_low"] > 0.5) & (lowest > 0.5)]
