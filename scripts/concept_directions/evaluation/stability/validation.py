"""Does stability on `probe` predict accuracy under real shift, beyond what accuracy on `probe` predicts?"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import ndtr, stdtrit

from concept_directions.evaluation.fitted_study import FittedStudy, Row, group_by_method
from concept_directions.evaluation.stability.risks import STANDARD_RISK

KEY_COLUMNS = ["method", "layer"]
# Neighbouring layers are nearly copies, so they are left out together.
BLOCK_COUNT = 10
MIN_DIRECTION_COUNT = 12


def compute_noise_accuracy(study: FittedStudy) -> pd.DataFrame:
    """The expected test accuracy under unit Gaussian noise. Euclidean stability predicts it by construction."""

    def evaluate_layer(layer: int) -> Iterator[Row]:
        chances = ndtr(study.compute_margins(layer)[:, study.rows["test"]])
        for method, mask in group_by_method(
            [entry.method for entry in study.directions.get_layer_entries(layer)]
        ):
            yield {"method": method, "layer": layer, "accuracy": chances[mask].mean()}

    return study.tabulate_layers("Noise", evaluate_layer)


def build_validation_points(
    stability: pd.DataFrame, classification: pd.DataFrame, others: dict[str, pd.DataFrame]
) -> pd.DataFrame:
    """One row per direction, measure of stability and shift. `test` is no shift, and so the control."""
    probe = stability[
        (stability["split"] == "probe") & (stability["divergence"] == stability["divergence"].iloc[0])
    ]
    moving = probe.query(f"loss == 'zero_one' and theta2 == inf and r == {STANDARD_RISK}")
    reweighting = probe.query("loss == 'hinge' and theta1 == inf").drop_duplicates(KEY_COLUMNS)
    scores = pd.concat(
        [moving.assign(measure=moving["cost"]), reweighting.assign(measure="hinge_reweighting")]
    )
    clean = classification.query("split == 'probe'").rename(columns={"accuracy": "probe_accuracy"})
    shifted = pd.concat(
        [classification.query("split not in ('fit', 'probe')").rename(columns={"split": "shift"})]
        + [table.assign(shift=name) for name, table in others.items()]
    )
    points = (
        scores[[*KEY_COLUMNS, "measure", "score"]]
        .merge(clean[[*KEY_COLUMNS, "probe_accuracy"]])
        .merge(shifted[[*KEY_COLUMNS, "shift", "accuracy"]])
    )
    return points.query("method != 'Random'")


def build_validation_table(points: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for (measure, shift), group in points.groupby(["measure", "shift"], sort=False):
        # A score of 0 only says that the clean risk is past r, which accuracy says too.
        used = group[group["score"] > 0]
        rows.append(
            {"measure": measure, "shift": shift, "directions": len(used)}
            | _estimate_partial_correlation(used)
        )
    return pd.DataFrame(rows)


def _estimate_partial_correlation(points: pd.DataFrame) -> Row:
    """By the jackknife over blocks of layers, on Fisher's scale."""
    layers = np.unique(points["layer"])
    blocks = np.array_split(layers, max(1, min(BLOCK_COUNT, len(layers))))
    row = dict.fromkeys(("accuracy_correlation", "partial_correlation", "ci_low", "ci_high"), np.nan)
    if len(points) < MIN_DIRECTION_COUNT or len(blocks) < 3:
        return row | {"verdict": "too few directions"}
    parts = [points, *(points[~points["layer"].isin(block)] for block in blocks)]
    whole, *others = np.arctanh(
        np.clip([compute_partial_rank_correlation(part) for part in parts], -0.9999, 0.9999)
    )
    reach = stdtrit(len(blocks) - 1, 0.975) * np.sqrt((len(blocks) - 1) * np.var(others))
    partial, low, high = np.tanh([whole, whole - reach, whole + reach])
    plain = _compute_correlation(*points[["probe_accuracy", "accuracy"]].rank().to_numpy().T)
    verdict = "predicts" if low > 0 else "predicts the reverse" if high < 0 else "no evidence"
    return dict(zip(row, (plain, partial, low, high), strict=True)) | {"verdict": verdict}


def compute_partial_rank_correlation(points: pd.DataFrame) -> float:
    """Spearman's correlation of `score` with `accuracy`, given `probe_accuracy`."""
    ranks = points[["score", "accuracy", "probe_accuracy"]].rank().to_numpy()
    given = np.column_stack([np.ones(len(ranks)), ranks[:, 2]])
    return _compute_correlation(*(ranks[:, :2] - given @ np.linalg.lstsq(given, ranks[:, :2])[0]).T)


def _compute_correlation(first: np.ndarray, second: np.ndarray) -> float:
    return (
        float(np.corrcoef(first, second)[0, 1])
        if len(first) > 2 and min(first.std(), second.std()) > 1e-9
        else 0.0
    )
