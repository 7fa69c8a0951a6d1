import numpy as np
import pytest
import torch

from concept_directions.case_studies.tabular.attack import (
    build_pgd_adversary,
    find_loss_candidates,
    find_nearest_flips,
)
from concept_directions.case_studies.tabular.encoding import Feature, Samples
from concept_directions.case_studies.tabular.feature_attack import build_feature_adversary, compute_flip_costs
from concept_directions.case_studies.tabular.network import Network, compute_cross_entropy
from concept_directions.case_studies.tabular.training import Objective

NORMAL = np.array([3.0, -4.0, 0.0])
# relu(z) − relu(−z) = z, so this is the linear model NORMAL·x + 1, with a ReLU breakpoint on its boundary.
LINEAR = Network(
    [np.column_stack([NORMAL, -NORMAL]), np.array([[1.0], [-1.0]])], [np.array([1.0, -1.0]), np.zeros(1)]
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def draw_samples(rng, rows, inputs):
    return Samples(rng.normal(size=(rows, inputs)), rng.choice([-1.0, 1.0], rows))


def compute_logits(network, inputs):
    return network.compute_margins(Samples(inputs, np.ones(len(inputs))))


def build_nonlinear_problem(rng, inputs, rows=40):
    """A random network whose boundary runs through the samples, all of which it classifies correctly."""
    network = Network.initialize_weights(inputs, [12, 12], rng)
    for bias in network.biases:
        bias += rng.normal(scale=0.3, size=bias.shape)
    points = rng.normal(size=(rows, inputs))
    network.biases[-1] -= np.median(compute_logits(network, points))
    return network, Samples(points, np.sign(compute_logits(network, points)))


@pytest.mark.parametrize("tilt", [0.0, 2.0])
def test_gradients_match_autograd(rng, tilt):
    network, samples = build_nonlinear_problem(rng, 3)[0], draw_samples(rng, 30, 3)
    parameters = [torch.tensor(parameter, requires_grad=True) for parameter in network.parameters]
    (w1, w2, w3, b1, b2, b3), inputs = parameters, torch.tensor(samples.inputs, requires_grad=True)
    margins = torch.tensor(samples.signs) * (((inputs @ w1 + b1).relu() @ w2 + b2).relu() @ w3 + b3)[:, 0]
    losses = torch.nn.functional.softplus(-margins)
    value = (tilt * losses).exp().mean().log() / tilt if tilt else losses.mean()

    objective = Objective(tilt=tilt)
    assert objective.compute_loss(network, samples, rng) == pytest.approx(value.item())
    expected = torch.autograd.grad(value, parameters, retain_graph=True)
    for actual, reference in zip(objective.compute_gradients(network, samples, rng), expected, strict=True):
        np.testing.assert_allclose(actual, reference, atol=1e-12)
    input_gradients = torch.autograd.grad(margins.sum(), inputs)[0]
    np.testing.assert_allclose(network.compute_input_gradients(samples)[1], input_gradients, atol=1e-12)


def test_a_linear_model_has_its_closed_form_distances_and_losses(rng):
    samples = draw_samples(rng, 50, 3)
    margins = samples.signs * (samples.inputs @ NORMAL + 1)
    flips = find_nearest_flips(LINEAR, samples, rng)
    np.testing.assert_allclose(np.linalg.norm(flips, axis=1), np.maximum(margins, 0) / 5, rtol=1e-3)
    costs, losses = find_loss_candidates(LINEAR, samples, flips)
    np.testing.assert_allclose(
        losses, compute_cross_entropy(margins[:, None] - 5 * np.sqrt(costs)), rtol=1e-6
    )
    assert costs[:, -1] == pytest.approx(64**2)
    np.testing.assert_allclose(
        LINEAR.compute_margins(build_pgd_adversary(0.5)(LINEAR, samples, rng)), margins - 2.5
    )

    np.testing.assert_allclose(
        compute_flip_costs(LINEAR, samples, Feature("b", 1)), np.maximum(margins, 0) ** 2 / 16
    )
    assert np.array_equal(
        compute_flip_costs(LINEAR, samples, Feature("c", 2)), np.where(margins > 0, np.inf, 0)
    )
    shifted = build_feature_adversary(Feature("b", 1), 0.5)(LINEAR, samples, rng)
    np.testing.assert_allclose(shifted.inputs - samples.inputs, np.outer(samples.signs, [0, 0.5, 0]))


@pytest.mark.parametrize("seed", range(4))
def test_the_attack_matches_brute_force_in_two_dimensions(seed):
    rng = np.random.default_rng(seed)
    network, samples = build_nonlinear_problem(rng, 2)
    axis = np.arange(-5, 5, 0.02)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    values = compute_logits(network, grid)
    nearest = [
        np.hypot(*(grid[sign * values <= 0] - point).T).min() for point, sign in zip(*samples, strict=True)
    ]

    flips = find_nearest_flips(network, samples, rng)
    assert (network.compute_margins(samples._replace(inputs=samples.inputs + flips)) <= 0).all()
    np.testing.assert_allclose(np.linalg.norm(flips, axis=1), nearest, atol=0.03)


def test_a_constant_model_cannot_be_flipped(rng):
    constant = Network([np.zeros((3, 2)), np.zeros((2, 1))], [np.zeros(2), np.ones(1)])
    samples = draw_samples(rng, 20, 3)
    flips = find_nearest_flips(constant, samples, rng)
    assert np.array_equal(np.sum(flips**2, axis=1), np.where(samples.signs > 0, np.inf, 0))
    assert np.isfinite(find_loss_candidates(constant, samples, flips)).all()


def test_flips_along_a_number_match_a_grid_search(rng):
    network, samples = build_nonlinear_problem(rng, 3)
    shifts = np.arange(-8, 8, 0.002)
    distances = np.sqrt(compute_flip_costs(network, samples, Feature("a", 0)))
    for point, sign, distance in zip(*samples, distances, strict=True):
        is_misclassified = sign * compute_logits(network, point + np.outer(shifts, [1, 0, 0])) <= 0
        assert min(distance, 8) == pytest.approx(np.abs(shifts[is_misclassified]).min(initial=8), abs=0.002)
    assert (distances < 8).sum() > 10


def test_a_single_category_is_only_joined_or_left(rng):
    # The logit is 1 for a and b, −1 for c and −0.5 for d. The last row is already misclassified.
    network = Network([np.array([[1.0], [1], [-1], [-0.5]])], [np.zeros(1)])
    samples = Samples(np.eye(4)[[0, 1, 2, 3, 0]], np.array([1.0, 1, -1, -1, -1]))
    whole, _, _, only_c, _ = Feature("letter", 0, tuple("abcd")).expand_categories()
    assert list(compute_flip_costs(network, samples, whole)) == [2, 2, 2, 2, 0]
    assert list(compute_flip_costs(network, samples, only_c)) == [2, 2, 2, np.inf, 0]
    assert list(build_feature_adversary(only_c, 1.0)(network, samples, rng).inputs.argmax(axis=1)) == [
        2,
        2,
        0,
        3,
        0,
    ]
