"""How far must the activations shift before the direction fails?"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from concept_directions.evaluation.fitted_study import FittedStudy, Row, group_by_method
from concept_directions.evaluation.stability.sweeps import Sweep


def build_stability_table(study: FittedStudy, costs: Sequence[str], sweep: Sweep) -> pd.DataFrame:
    def evaluate_layer(layer: int) -> Iterator[Row]:
        margins = study.compute_margins(layer)
        spread = compute_margin_spread(study, margins)
        # The length of one unit of each cost, in standardized distance along the direction.
        units = {"euclidean": np.ones_like(spread), "mahalanobis": spread}
        for method, mask in group_by_method(
            [entry.method for entry in study.directions.get_layer_entries(layer)]
        ):
            for split in ("probe", "test"):
                held_out, links = margins[mask][:, study.rows[split]], study.links[split]
                for cost in costs:
                    labels = {"method": method, "layer": layer, "split": split, "cost": cost}
                    flips = sweep.sweep_zero_one_loss((held_out / units[cost][mask]).clip(0) ** 2, links)
                    graded = sweep.sweep_hinge_loss(
                        held_out / spread[mask], (units[cost] / spread)[mask, 0], links
                    )
                    yield from (labels | row for row in (*flips, *graded))

    return study.tabulate_layers("Stability", evaluate_layer)


def compute_margin_spread(study: FittedStudy, margins: np.ndarray) -> np.ndarray:
    """[directions, 1]: the root mean square margin on `fit`, which is √(uᵀΣu)."""
    spread = np.sqrt(np.mean(margins[:, study.rows["fit"]] ** 2, axis=1, keepdims=True))
    return np.where(spread > 0, spread, 1)
