"""Rank the features, train adversarially against one of them, and compare the result with ERM."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from concept_directions.case_studies.tabular.encoding import EncodedTable, Feature
from concept_directions.case_studies.tabular.feature_attack import build_feature_adversary
from concept_directions.case_studies.tabular.group_accuracy import compare_accuracy
from concept_directions.case_studies.tabular.network import Network
from concept_directions.case_studies.tabular.ranking import (
    build_ranking,
    find_feature,
    find_least_stable,
    score_feature,
)
from concept_directions.case_studies.tabular.selection import Selection, select_strength
from concept_directions.case_studies.tabular.training import Objective

if TYPE_CHECKING:
    from concept_directions.config import Settings


def rank_features(
    networks: list[Network], data: EncodedTable, group_column: str | None, settings: "Settings"
) -> dict[str, pd.DataFrame]:
    """The ranking and the intervention's tables by name. `networks` holds an ERM network per training seed."""
    ranking = build_ranking(networks, data, group_column, settings)
    title = settings.tabular.intervene_on
    feature = find_feature(title, data.features) if title else find_least_stable(ranking, data.features)
    retrained, candidates = train_adversarially(data, networks[0], feature, settings)

    is_correct, scores = [], []
    for stage, trained in (("before", networks), ("after", retrained)):
        is_correct.append(np.array([network.compute_margins(data.test) > 0 for network in trained]))
        scores.append(score_feature(trained, data.test, feature, settings).assign(stage=stage))
    before, after = is_correct
    accuracy = compare_accuracy(
        before, after, data.test_groups, min_group_rows=settings.tabular.min_group_rows
    )
    return {
        "feature_stability": ranking,
        "intervention_selection": candidates,
        "intervention_accuracy": accuracy,
        "intervention_stability": pd.concat(scores).assign(chosen_by="user" if title else "ranking"),
    }


def train_adversarially(
    data: EncodedTable, baseline: Network, feature: Feature, settings: "Settings"
) -> Selection:
    """Select the entry of `tabular.strengths` that makes `feature` most stable on validation data."""
    strengths = settings.tabular.strengths
    return select_strength(
        data,
        baseline,
        list({min(strength, 1.0) for strength in strengths}) if feature.categories else strengths,
        lambda strength: Objective(build_feature_adversary(feature, strength)),
        lambda network: score_feature([network], data.validation, feature, settings)["score"].item(),
        settings,
    )
