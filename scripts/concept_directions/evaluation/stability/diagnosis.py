"""How each leading direction fails: on which pairs, under which rewrites, through which coordinates."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from concept_directions.directions.store import Direction, Directions
from concept_directions.evaluation.fitted_study import FittedStudy, Row, build_interval_columns, score_margins
from concept_directions.evaluation.selection import rank_for_reading
from concept_directions.evaluation.stability.activation_cost import compute_margin_spread
from concept_directions.evaluation.stability.risks import STANDARD_RISK
from concept_directions.evaluation.stability.text_cost import RewrittenPairs
from concept_directions.solver.budget import compute_worst_case_weights
from concept_directions.solver.score import stability_score

MAX_ROW_COUNT = 10
KL_BUDGET = 0.1


def select_leading_directions(directions: Directions, tables: Mapping[str, pd.DataFrame]) -> list[Direction]:
    """The direction for reading, and then each other method in its most accurate layer."""
    rows = pd.concat([tables["reading_verdict"], rank_for_reading(tables["classification"])])
    return [directions[row.method][row.layer] for row in rows.drop_duplicates("method").itertuples()]


def find_worst_case_pairs(study: FittedStudy, leading: Sequence[Direction]) -> pd.DataFrame:
    """The test pairs with the most weight in the worst case, one per group. 0/1 loss would tie them; hinge does not."""
    test, tables = study.rows["test"], []
    for direction in leading:
        margins = study.compute_margins(direction.layer, [direction])
        relative = (margins / compute_margin_spread(study, margins))[0, test]
        weights = compute_worst_case_weights((1 - relative).clip(0), KL_BUDGET)
        table = study.pairs.iloc[test].assign(
            method=direction.method, layer=direction.layer, margin=relative, weight=weights
        )
        tables.append(table.sort_values("margin", kind="stable").drop_duplicates("group").head(MAX_ROW_COUNT))
    return pd.concat(tables)[
        ["method", "layer", "weight", "margin", "prompt", "positive", "negative", "origin"]
    ]


def find_flipping_rewrites(rewritten: RewrittenPairs, leading: Sequence[Direction]) -> pd.DataFrame:
    """The cheapest rewrites that turn a right answer into a wrong one, one per pair."""
    rewrites, tables = rewritten.rewrites, []
    pairs = rewritten.study.pairs.iloc[rewrites["pair"]].reset_index(drop=True)
    is_positive = rewrites["side"] == "positive"
    described = rewrites.rename(columns={"text": "rewrite"}).assign(
        prompt=pairs["prompt"],
        original=pairs["positive"].where(is_positive, pairs["negative"]),
        other=pairs["negative"].where(is_positive, pairs["positive"]),
    )
    for direction in leading:
        margins = rewritten.compute_margins(direction.layer, [direction])
        was_right = rewritten.compute_flip_costs(margins)[0, rewritten.sample[1]] > 0
        flips = described.assign(method=direction.method, layer=direction.layer, margin=margins[0])
        flips = flips[was_right & (margins[0] <= 0)].sort_values(["cost", "margin"], kind="stable")
        tables.append(flips.drop_duplicates("pair").head(MAX_ROW_COUNT))
    return pd.concat(tables)[
        ["method", "layer", "cost", "kind", "side", "prompt", "original", "rewrite", "other"]
    ]


def build_feature_table(study: FittedStudy, leading: Sequence[Direction]) -> pd.DataFrame:
    """Stability when only one coordinate may move, at θ = (1, ∞), for the coordinates where it is lowest."""
    return pd.DataFrame([row for direction in leading for row in _evaluate_coordinates(study, direction)])


def _evaluate_coordinates(study: FittedStudy, direction: Direction) -> Iterator[Row]:
    layer, scale = study.activations[direction.layer], study.directions.scales[direction.layer].scale
    [reader] = study.get_read_vectors(direction.layer, [direction])
    shares, differences = (reader * scale) ** 2, layer.compute_differences(study.rows["test"])
    sizes = np.abs(np.concatenate(layer.get_sides(study.rows["fit"]))).mean(axis=0)
    margins = differences @ reader
    # Along coordinate j alone each flip costs 1/u_j² times as much, and with θ2 = ∞ so does the score.
    whole = stability_score(margins.clip(0) ** 2, r=STANDARD_RISK, theta1=1, theta2=np.inf)
    estimate = np.array([whole.score, *whole.interval(study.links["test"])])
    for rank, coordinate in enumerate(
        np.argsort(-shares, kind="stable")[: min(MAX_ROW_COUNT, np.count_nonzero(shares))], 1
    ):
        margins = margins - differences[:, coordinate] * reader[coordinate]
        yield (
            {
                "method": direction.method,
                "layer": direction.layer,
                "rank": rank,
                "coordinate": int(coordinate),
            }
            | build_interval_columns("score", estimate / shares[coordinate])
            | {
                "clean_risk": whole.risk,
                "weight_share": shares[coordinate],
                "size_ratio": sizes[coordinate] / np.median(sizes),
                "accuracy_without": score_margins(margins).mean(),
                "effective_coordinates": 1 / (shares**2).sum(),
            }
        )
