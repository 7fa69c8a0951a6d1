"""The direction methods. Each takes one layer's standardized pairs and points towards the positive side."""

from collections.abc import Callable, Sequence

import numpy as np

from concept_directions.directions.logistic import PUBLISHED_C, fit_logistic
from concept_directions.directions.stable import fit_stable
from concept_directions.directions.standardized import StandardizedPairs, Vector
from concept_directions.directions.unsupervised import compute_first_component, compute_two_means
from concept_directions.errors import UserError

RANDOM_DRAW_COUNT = 10


class NotApplicable(Exception):
    """The method is skipped, and the report gives this reason."""


def fit_one_prompt(pairs: StandardizedPairs) -> Vector:
    """The difference between two contrasting words, each put in the template."""
    if pairs.words is None:
        raise NotApplicable("It needs two contrasting words, and the setting `words` names none.")
    return (pairs.words[0] - pairs.words[1]) / pairs.scale


def fit_pca(pairs: StandardizedPairs) -> Vector:
    """The first principal component of the single texts."""
    return pairs.orient_vectors(compute_first_component(pairs.single_texts, pairs.create_rng()))


def fit_pca_of_differences(pairs: StandardizedPairs) -> Vector:
    """Not centred: with both orders of each pair the mean is zero, and centring one order loses the concept."""
    return pairs.orient_vectors(compute_first_component(pairs.oriented_differences, pairs.create_rng()))


def fit_k_means(pairs: StandardizedPairs) -> Vector:
    """The difference between the centres of two clusters of single texts."""
    return pairs.orient_vectors(compute_two_means(pairs.single_texts, pairs.create_rng()))


def fit_class_means(pairs: StandardizedPairs) -> Vector:
    """Mean of the differences, each oriented from the negative to the positive text."""
    return pairs.mean_difference


def fit_logistic_regression(pairs: StandardizedPairs) -> Vector:
    """The weights of a classifier that tells which text of a pair is the positive one."""
    return fit_logistic(pairs.gram, np.array([PUBLISHED_C]))[0]


def fit_gradient(pairs: StandardizedPairs) -> Vector:
    """The gradient of the pairs' log-likelihood difference with respect to a steering vector."""
    if isinstance(pairs.gradient, str):
        raise NotApplicable(pairs.gradient)
    return pairs.gradient / pairs.scale


def draw_random_directions(pairs: StandardizedPairs) -> Vector:
    """Several Gaussian draws, whose results are averaged."""
    return pairs.orient_vectors(pairs.create_rng().standard_normal((RANDOM_DRAW_COUNT, len(pairs.scale))))


METHODS: dict[str, Callable[[StandardizedPairs], Vector]] = {
    "OnePrompt": fit_one_prompt,
    "PCA": fit_pca,
    "PCA_diffs": fit_pca_of_differences,
    "K-Means": fit_k_means,
    "ClassMeans": fit_class_means,
    "LogReg": fit_logistic_regression,
    "Stable": fit_stable,
    "Gradient": fit_gradient,
    "Random": draw_random_directions,
}


def select_methods(names: Sequence[str] | None) -> list[str]:
    """All by default, and always Random, against which the others are judged."""
    for name in names or []:
        if name not in METHODS:
            raise UserError(f"There is no method `{name}`. The methods are {', '.join(METHODS)}.")
    if names and not set(names) - {"Random", "OnePrompt"}:
        raise UserError("`methods` needs at least one method that learns from the pairs, such as ClassMeans.")
    selected = {*(names or METHODS), "Random"}
    if selected <= {
        "Gradient",
        "OnePrompt",
        "Random",
    }:  # the verdicts need a direction that reads the concept
        selected.add("ClassMeans")
    return [name for name in METHODS if name in selected]
