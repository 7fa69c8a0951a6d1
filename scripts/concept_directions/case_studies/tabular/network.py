"""A ReLU network with one logit. It uses NumPy, because importing torch takes longer than a small job."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from concept_directions.case_studies.tabular.encoding import Samples
from concept_directions.statistics.intervals import Floats
from concept_directions.storage.tensor_files import open_tensors, save_tensors

_FORMAT_NAME = "networks"


@dataclass(frozen=True, eq=False)
class Network:
    weights: list[Floats]  # each [inputs, outputs]
    biases: list[Floats]

    @classmethod
    def initialize_weights(
        cls, input_count: int, hidden_sizes: Sequence[int], rng: np.random.Generator
    ) -> Network:
        shapes = list(pairwise([input_count, *hidden_sizes, 1]))
        weights = [rng.uniform(-1, 1, shape) / np.sqrt(shape[0]) for shape in shapes]
        return cls(weights, [np.zeros(outputs) for _, outputs in shapes])

    @property
    def parameters(self) -> list[Floats]:
        return [*self.weights, *self.biases]

    @property
    def hidden_sizes(self) -> list[int]:
        return [len(bias) for bias in self.biases[:-1]]

    def compute_first_layer(self, inputs: Floats) -> Floats:
        """The pre-activations. A change of one feature is additive here, which saves the largest product."""
        return inputs @ self.weights[0] + self.biases[0]

    def compute_layers(self, first_layer: Floats) -> list[Floats]:
        """The pre-activations of every layer; the last holds the logits [n, 1]."""
        layers = [first_layer]
        for weight, bias in zip(self.weights[1:], self.biases[1:], strict=True):
            layers.append(np.maximum(layers[-1], 0) @ weight + bias)
        return layers

    def compute_margins(self, samples: Samples) -> Floats:
        """The logit of the true class; a sample is misclassified unless it is above 0."""
        return samples.signs * self.compute_layers(self.compute_first_layer(samples.inputs))[-1][:, 0]

    def compute_layer_gradients(self, samples: Samples) -> tuple[Floats, list[Floats], list[Floats]]:
        """The margins, the pre-activations, and the margins' gradients with respect to the latter."""
        layers = self.compute_layers(self.compute_first_layer(samples.inputs))
        gradients = [samples.signs[:, None]]
        for weight, layer in zip(self.weights[:0:-1], layers[-2::-1], strict=True):
            gradients.insert(0, gradients[0] @ weight.T * (layer > 0))
        return samples.signs * layers[-1][:, 0], layers, gradients

    def compute_input_gradients(self, samples: Samples) -> tuple[Floats, Floats]:
        """The margins [n], and their gradients with respect to the inputs [n, inputs]."""
        margins, _, gradients = self.compute_layer_gradients(samples)
        return margins, gradients[0] @ self.weights[0].T


def compute_cross_entropy(margins: Floats) -> Floats:
    return np.logaddexp(0, -margins)


def save_networks(networks: Mapping[str, list[Network]], path: str | Path) -> None:
    """`networks` maps each method to one network per training seed."""
    tensors = {
        f"{method}/{seed}/{index}": parameter
        for method, trained in networks.items()
        for seed, network in enumerate(trained)
        for index, parameter in enumerate(network.parameters)
    }
    depths = {method: [len(network.weights) for network in trained] for method, trained in networks.items()}
    save_tensors(path, _FORMAT_NAME, tensors, depths=depths)


def load_networks(path: str | Path) -> dict[str, list[Network]]:
    with open_tensors(path, _FORMAT_NAME) as (file, metadata):

        def read_network(prefix: str, depth: int) -> Network:
            parameters = [file.get_tensor(f"{prefix}/{index}") for index in range(2 * depth)]
            return Network(parameters[:depth], parameters[depth:])

        return {
            method: [read_network(f"{method}/{seed}", depth) for seed, depth in enumerate(depths)]
            for method, depths in metadata["depths"].items()
        }
