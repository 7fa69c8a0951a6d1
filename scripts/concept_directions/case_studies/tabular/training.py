"""Train a network by plain, adversarial or tilted risk minimisation."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logsumexp

from concept_directions.case_studies.tabular.encoding import EncodedTable, Samples
from concept_directions.case_studies.tabular.network import Network, compute_cross_entropy
from concept_directions.statistics.intervals import Floats

Adversary = Callable[[Network, Samples, np.random.Generator], Samples]

BATCH_SIZE = 256
LEARNING_RATE = 3e-3
VALIDATION_INTERVAL = 25
EARLY_STOPPING_CHECKS = 8  # validation checks without a better validation loss
MAX_STEPS = 4000
MAX_VALIDATION_ROWS = 2000


@dataclass(frozen=True)
class Objective:
    """Cross-entropy after the adversary's move, averaged as log(mean(exp(tilt·loss)))/tilt. The default is ERM."""

    adversary: Adversary | None = None
    tilt: float = 0.0

    def compute_loss(self, network: Network, samples: Samples, rng: np.random.Generator) -> float:
        losses = compute_cross_entropy(network.compute_margins(self._perturb_samples(network, samples, rng)))
        return float(
            logsumexp(self.tilt * losses, b=1 / len(losses)) / self.tilt if self.tilt else losses.mean()
        )

    def compute_gradients(self, network: Network, samples: Samples, rng: np.random.Generator) -> list[Floats]:
        """In the order of the network's parameters."""
        samples = self._perturb_samples(network, samples, rng)
        margins, layers, layer_gradients = network.compute_layer_gradients(samples)
        losses = compute_cross_entropy(margins)
        weights = np.exp(self.tilt * (losses - losses.max()))
        margin_gradients = -expit(-margins) * weights / weights.sum()
        layer_gradients = [margin_gradients[:, None] * gradient for gradient in layer_gradients]
        layer_inputs = [samples.inputs, *(np.maximum(layer, 0) for layer in layers[:-1])]
        weight_gradients = [
            inputs.T @ gradient for inputs, gradient in zip(layer_inputs, layer_gradients, strict=True)
        ]
        return [*weight_gradients, *(gradient.sum(axis=0) for gradient in layer_gradients)]

    def _perturb_samples(self, network: Network, samples: Samples, rng: np.random.Generator) -> Samples:
        return self.adversary(network, samples, rng) if self.adversary else samples


def train_network(
    data: EncodedTable, hidden_sizes: Sequence[int], objective: Objective, seed: Sequence[int]
) -> Network:
    """Adam with early stopping on the validation objective.

    A seed gives the same initial weights and the same batches under every objective, so comparisons are paired.
    """
    rng, adversary_rng = np.random.default_rng(seed).spawn(2)
    row_count, input_count = data.train.inputs.shape
    network = Network.initialize_weights(input_count, hidden_sizes, rng)
    moments = [np.zeros((2, *parameter.shape)) for parameter in network.parameters]
    validation = data.validation.take_rows(slice(MAX_VALIDATION_ROWS))
    best, best_loss, best_step = network, np.inf, 0
    for step in range(1, MAX_STEPS + 1):
        batch = data.train.take_rows(rng.integers(row_count, size=min(BATCH_SIZE, row_count)))
        _apply_adam_step(
            network.parameters, objective.compute_gradients(network, batch, adversary_rng), moments, step
        )
        if step % VALIDATION_INTERVAL == 0:
            # The same random moves at every check, so that only the network differs.
            if (loss := objective.compute_loss(network, validation, np.random.default_rng(seed))) < best_loss:
                best, best_loss, best_step = deepcopy(network), loss, step
            if step - best_step >= EARLY_STOPPING_CHECKS * VALIDATION_INTERVAL:
                break
    return best


def _apply_adam_step(
    parameters: list[Floats], gradients: list[Floats], moments: list[Floats], step: int
) -> None:
    rate = LEARNING_RATE * np.sqrt(1 - 0.999**step) / (1 - 0.9**step)
    for parameter, gradient, (mean, square) in zip(parameters, gradients, moments, strict=True):
        mean += 0.1 * (gradient - mean)
        square += 0.001 * (gradient**2 - square)
        parameter -= rate * mean / (np.sqrt(square) + 1e-8)
