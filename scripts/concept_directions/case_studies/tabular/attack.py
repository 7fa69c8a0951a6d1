"""Attacks that move all inputs at once. They can miss the cheapest move, so R is an upper bound."""

import numpy as np
from scipy.spatial.distance import cdist

from concept_directions.case_studies.tabular.encoding import Samples
from concept_directions.case_studies.tabular.network import Network, compute_cross_entropy
from concept_directions.case_studies.tabular.training import Adversary
from concept_directions.statistics.intervals import Floats

RADII = 2 ** np.arange(-6, 6.1, 1 / 3)  # interpolating adjacent radii overestimates a cost by at most 1.4%
_SEARCH_STEPS = 40
_BISECTIONS = 16
_MAX_ANCHOR_ROWS = 500


def find_nearest_flips(
    network: Network, samples: Samples, rng: np.random.Generator, *, restart_count: int = 3
) -> Floats:
    """[n, inputs]: the shortest misclassifying move found; 0 if already misclassified, ∞ if none was found.

    One search starts at the sample, one at the nearest row predicted as the other class (which escapes
    flat regions and local minima), and `restart_count` more at random.
    """
    moves = np.zeros_like(samples.inputs)
    is_correct = network.compute_margins(samples) > 0
    if not is_correct.any():
        return moves
    attacked = samples.take_rows(is_correct)
    best = _search_boundary(network, attacked, np.zeros_like(attacked.inputs))
    for attempt in range(1 + restart_count):
        if attempt == 0:
            start = _move_to_other_class(network, attacked, samples.take_rows(slice(_MAX_ANCHOR_ROWS)))
        else:
            start = _normalize_rows(rng.normal(size=best.shape)) * np.nan_to_num(
                _compute_norms(best), posinf=1.0
            )
        candidate = _search_boundary(network, attacked, start, initial_step_size=1.0 if attempt else 0.3)
        best = np.where(_compute_norms(candidate) < _compute_norms(best), candidate, best)
    moves[is_correct] = _bisect_flips(network, attacked, best)
    return moves


def find_loss_candidates(network: Network, samples: Samples, flips: Floats) -> tuple[Floats, Floats]:
    """Costs and cross-entropies [n, K]: each sample unmoved, then at its highest loss within each of `RADII`."""
    towards_flip = _normalize_rows(np.nan_to_num(flips, posinf=0.0))
    moves = np.zeros_like(samples.inputs)
    costs, margins = [np.zeros(len(moves))], [network.compute_margins(samples)]
    for radius in RADII:
        extended, along_flip = radius * _normalize_rows(moves), radius * towards_flip
        is_better = network.compute_margins(_apply_moves(samples, along_flip)) < network.compute_margins(
            _apply_moves(samples, extended)
        )
        moves, lowest = _run_pgd(
            network, samples, np.where(is_better[:, None], along_flip, extended), radius, step_count=4
        )
        costs.append(np.sum(moves**2, axis=1))
        margins.append(lowest)
    return np.column_stack(costs), compute_cross_entropy(np.column_stack(margins))


def build_pgd_adversary(radius: float) -> Adversary:
    """For adversarial training: projected gradient descent in a Euclidean ball."""

    def perturb_samples(network: Network, samples: Samples, rng: np.random.Generator) -> Samples:
        return _apply_moves(
            samples, _run_pgd(network, samples, np.zeros_like(samples.inputs), radius, step_count=3)[0]
        )

    return perturb_samples


def _run_pgd(
    network: Network, samples: Samples, moves: Floats, radius: float, *, step_count: int
) -> tuple[Floats, Floats]:
    """Projected gradient descent within `radius`. Returns each sample's best move and its margin."""
    lowest, gradients = network.compute_input_gradients(_apply_moves(samples, moves))
    best = moves.copy()
    for step in range(step_count):
        moves = moves - radius / (1 + step) * _normalize_rows(gradients)
        moves *= radius / np.maximum(_compute_norms(moves), radius)
        margins, gradients = network.compute_input_gradients(_apply_moves(samples, moves))
        lower = margins < lowest
        best[lower], lowest[lower] = moves[lower], margins[lower]
    return best, lowest


def _search_boundary(
    network: Network, samples: Samples, moves: Floats, initial_step_size: float = 1.0
) -> Floats:
    """Rotate each move against the gradient; shorten it if it flips the sample, otherwise lengthen it.

    The length follows Newton's step to the boundary, with a decaying overshoot so that iterates still flip.
    It may at most double, because a full step in a nearly flat region would overshoot the nearest flip.
    """
    best, shortest = np.full_like(moves, np.inf), np.full((len(moves), 1), np.inf)
    for step_size in np.geomspace(initial_step_size, 0.02, _SEARCH_STEPS):
        margins, gradients = network.compute_input_gradients(_apply_moves(samples, moves))
        length = _compute_norms(moves)
        is_better = (margins <= 0) & (length < shortest)[:, 0]
        best[is_better], shortest[is_better] = moves[is_better], length[is_better]
        slope = np.maximum(_compute_norms(gradients), 1e-12)
        newton = np.clip(length + margins[:, None] / slope, 0.7 * length, 2 * length + 0.05)
        moves = (
            _normalize_rows(_normalize_rows(moves) - step_size * gradients / slope)
            * newton
            * (1 + 0.05 * step_size)
        )
    return best


def _move_to_other_class(network: Network, samples: Samples, anchors: Samples) -> Floats:
    predicted = np.sign(anchors.signs * network.compute_margins(anchors))
    distances = cdist(samples.inputs, anchors.inputs, "sqeuclidean")
    distances[samples.signs[:, None] == predicted] = np.inf
    return anchors.inputs[distances.argmin(axis=1)] - samples.inputs


def _bisect_flips(network: Network, samples: Samples, flips: Floats) -> Floats:
    """Shorten each flip along its ray to the decision boundary."""
    rays = np.nan_to_num(flips, posinf=0.0)
    scale = np.ones((len(flips), 1))
    for halving in range(1, _BISECTIONS + 1):
        shorter = scale - 0.5**halving
        scale = np.where(
            network.compute_margins(_apply_moves(samples, shorter * rays))[:, None] <= 0, shorter, scale
        )
    return scale * flips


def _apply_moves(samples: Samples, moves: Floats) -> Samples:
    return samples._replace(inputs=samples.inputs + moves)


def _compute_norms(moves: Floats) -> Floats:
    return np.sqrt(np.einsum("ij,ij->i", moves, moves))[:, None]


def _normalize_rows(moves: Floats) -> Floats:
    return moves / np.maximum(_compute_norms(moves), 1e-300)
