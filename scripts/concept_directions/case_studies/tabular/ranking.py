"""Rank features, and single categories, by the stability when only they may change."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from concept_directions.case_studies.tabular.encoding import EncodedTable, Feature, Samples
from concept_directions.case_studies.tabular.feature_attack import compute_flip_costs
from concept_directions.case_studies.tabular.network import Network
from concept_directions.case_studies.tabular.seeds import average_over_seeds, summarize_stability
from concept_directions.data.readers.sheets import normalize_column_name, normalize_value, quote_values
from concept_directions.errors import UserError
from concept_directions.progress import show_progress
from concept_directions.solver.score import stability_score
from concept_directions.statistics.intervals import Links, estimate_proportion

if TYPE_CHECKING:
    from concept_directions.config import Settings


def score_feature(
    networks: Sequence[Network], samples: Samples, feature: Feature | None, settings: "Settings"
) -> pd.DataFrame:
    """One row, averaged over `networks`. `reach` is the error rate when every possible flip is made.

    With `feature=None`, samples can only be reweighted, which bounds every feature's score from above.
    """
    samples = samples.take_rows(slice(settings.tabular.scored_rows))
    if feature:
        costs = np.array([compute_flip_costs(network, samples, feature) for network in networks])
    else:
        costs = np.where([network.compute_margins(samples) > 0 for network in networks], np.inf, 0)
    reach = np.clip(
        average_over_seeds(estimate_proportion(costs < np.inf, Links.create_independent(costs.shape[1]))),
        0,
        1,
    )
    criterion: dict = {"r": settings.tabular.risk, "divergence": settings.tabular.divergence}
    criterion["theta1"], criterion["theta2"] = settings.tabular.feature_thetas
    return summarize_stability(
        [stability_score(row, **criterion) for row in costs],
        feature=feature.name if feature else "",
        category=feature.category if feature else "",
        kind=feature.kind if feature else "none",
        **criterion,
    ).assign(reach=reach[0], reach_low=reach[1], reach_high=reach[2])


def build_ranking(
    networks: Sequence[Network], data: EncodedTable, group_column: str | None, settings: "Settings"
) -> pd.DataFrame:
    """Least stable first, on the validation split (for selection) and on the test split (for reporting).

    All changes of category cost the same, so all categories with enough flips to reach r have the same R.
    Ties go to the larger `reach`, which matches the order at a larger r.
    """
    tables = []
    for split, samples in (("validation", data.validation), ("test", data.test)):
        features = show_progress(f"Features ({split})", [*_expand_features(data.features), None])
        rows = [score_feature(networks, samples, feature, settings) for feature in features]
        table = pd.concat(rows, ignore_index=True)
        table = table.iloc[np.lexsort([-table["reach"], table["score"].round(12)])]
        # Single categories are ranked among themselves, as none can be less stable than its feature.
        rank = table[table["kind"] != "none"].groupby(table["kind"] == "category").cumcount() + 1
        tables.append(table.assign(split=split, rank=rank))
    ranking = pd.concat(tables, ignore_index=True)
    group_key = group_column and normalize_column_name(group_column)
    return ranking.assign(is_group=ranking["feature"].map(normalize_column_name) == group_key)


def find_least_stable(ranking: pd.DataFrame, features: Sequence[Feature]) -> Feature:
    """Uses the validation rows only, so that the selection does not bias the test of an intervention."""
    name = ranking.query("split == 'validation' and kind != 'category' and rank == 1")["feature"].item()
    return next(feature for feature in features if feature.name == name)


def find_feature(title: str, features: Sequence[Feature]) -> Feature:
    """`title` is the value of `tabular.intervene_on`."""
    candidates = _expand_features(features)
    for feature in candidates:
        if normalize_value(feature.title) == normalize_value(title):
            return feature
    raise UserError(
        f"`tabular.intervene_on` is {quote_values(title)}, but it must be a feature, or a category of one "
        f"with three or more: {quote_values(*(feature.title for feature in candidates), max_count=100)}."
    )


def _expand_features(features: Sequence[Feature]) -> list[Feature]:
    return [expanded for feature in features for expanded in feature.expand_categories()]
