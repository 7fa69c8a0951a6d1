"""Moves of one feature alone, for which the cheapest flip is found exactly."""

import numpy as np

from concept_directions.case_studies.tabular.encoding import Feature, Samples
from concept_directions.case_studies.tabular.network import Network
from concept_directions.case_studies.tabular.training import Adversary
from concept_directions.statistics.intervals import Floats

SWITCH_COST = 2.0  # the squared distance between two one-hot vectors
_BREAKPOINT_EPSILON = 1e-9


def compute_flip_costs(network: Network, samples: Samples, feature: Feature) -> Floats:
    """[n]: 0 for a sample that is already misclassified, ∞ if no value of `feature` flips it."""
    is_correct = network.compute_margins(samples) > 0
    costs, attacked = np.zeros(len(is_correct)), samples.take_rows(is_correct)
    if feature.categories:
        flips = (_compute_category_margins(network, attacked, feature) <= 0).any(axis=1)
        costs[is_correct] = np.where(flips, SWITCH_COST, np.inf)
    else:
        distances = np.full(is_correct.sum(), np.inf)
        for direction in (1, -1):
            distances = _trace_ray(
                network, attacked, direction * network.weights[0][feature.start], distances
            )
        costs[is_correct] = distances**2
    return costs


def build_feature_adversary(feature: Feature, strength: float) -> Adversary:
    """For adversarial training. A number moves by up to `strength`; a category changes in that fraction of rows."""

    def shift_number(network: Network, samples: Samples, rng: np.random.Generator) -> Samples:
        shifts = strength * np.linspace(-1, 1, 5)
        changes = np.outer(shifts, network.weights[0][feature.start])
        margins = _compute_shifted_margins(
            network, network.compute_first_layer(samples.inputs), samples.signs, changes
        )
        inputs = samples.inputs.copy()
        inputs[:, feature.start] += shifts[margins.argmin(axis=1)]
        return samples._replace(inputs=inputs)

    def switch_category(network: Network, samples: Samples, rng: np.random.Generator) -> Samples:
        is_switched = rng.random(len(samples.signs)) < strength
        worst = _compute_category_margins(network, samples.take_rows(is_switched), feature).argmin(axis=1)
        inputs = samples.inputs.copy()
        inputs[is_switched, feature.inputs] = np.eye(len(feature.categories))[worst]
        return samples._replace(inputs=inputs)

    return switch_category if feature.categories else shift_number


def _compute_category_margins(network: Network, samples: Samples, feature: Feature) -> Floats:
    """[n, categories], ∞ where the change is not allowed: a row may only join or leave a single category."""
    one_hot, changes = samples.inputs[:, feature.inputs], network.weights[0][feature.inputs]
    base = network.compute_first_layer(samples.inputs) - one_hot @ changes
    if not feature.category:
        return _compute_shifted_margins(network, base, samples.signs, changes)
    category_index = feature.categories.index(feature.category)
    is_member = one_hot[:, category_index] == 1
    margins = np.where(one_hot == 1, network.compute_margins(samples)[:, None], np.inf)
    margins[:, [category_index]] = _compute_shifted_margins(
        network, base, samples.signs, changes[[category_index]]
    )
    margins[is_member] = _compute_shifted_margins(network, base[is_member], samples.signs[is_member], changes)
    return margins


def _compute_shifted_margins(network: Network, first_layer: Floats, signs: Floats, changes: Floats) -> Floats:
    return np.column_stack(
        [signs * network.compute_layers(first_layer + change)[-1][:, 0] for change in changes]
    )


def _trace_ray(network: Network, samples: Samples, change: Floats, nearest: Floats) -> Floats:
    """The distance to the first flip along a ray, where it is below `nearest`.

    The network is piecewise linear, so this steps from one ReLU breakpoint to the next.
    """
    start, nearest = network.compute_first_layer(samples.inputs), nearest.copy()
    rows, offsets = np.arange(len(start)), np.zeros(len(start))
    while len(rows):
        *hidden, logits = network.compute_layers(start[rows] + offsets[:, None] * change)
        slopes, to_breakpoint = change[None, :], np.full(len(rows), np.inf)
        with np.errstate(divide="ignore", invalid="ignore"):
            for layer, weight in zip(hidden, network.weights[1:], strict=True):
                to_zero = -layer / slopes
                to_breakpoint = np.minimum(to_breakpoint, np.where(to_zero >= 0, to_zero, np.inf).min(axis=1))
                slopes = (slopes * (layer > 0)) @ weight
            margins, decline_rates = samples.signs[rows] * logits[:, 0], -samples.signs[rows] * slopes[:, 0]
            to_flip = np.where(margins <= 0, 0, np.where(decline_rates > 0, margins / decline_rates, np.inf))
        is_flipped = to_flip <= to_breakpoint
        nearest[rows[is_flipped]] = np.minimum(nearest[rows], offsets + to_flip)[is_flipped]
        offsets = (offsets + to_breakpoint) * (1 + _BREAKPOINT_EPSILON) + _BREAKPOINT_EPSILON
        is_active = ~is_flipped & (offsets < nearest[rows])
        rows, offsets = rows[is_active], offsets[is_active]
    return nearest
