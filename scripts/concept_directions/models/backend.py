"""The interface through which all code outside `models` runs a language model."""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from concept_directions.models.encoding import EncodedText, Position
from concept_directions.models.interventions import LinearEraser
from concept_directions.models.sequences import Tokens

# Takes a model and changes its forward pass while active, as `partial(steer, layer=3, vector=vector)` does.
type Intervention = Callable[[Any], AbstractContextManager]
# Takes the indices of the texts in the rows of a batch, so that each row can get a vector of its own.
type ListInterventions = Callable[[np.ndarray], Sequence[Intervention]]
# Takes a layer, its activations [tokens, hidden] without each text's first, and those [texts, hidden] that are read.
type FitEraser = Callable[[int, np.ndarray, np.ndarray], LinearEraser]


@dataclass(frozen=True)
class Steering:
    """Each variant adds one vector per prompt to the output of one layer."""

    layers: Sequence[int]  # [variants], ascending
    vectors: np.ndarray  # [variants, prompts, hidden]

    def __post_init__(self) -> None:
        if len(self.layers) != len(self.vectors) or list(self.layers) != sorted(self.layers):
            raise ValueError("`layers` must have one entry per variant in `vectors`, in ascending order.")


@dataclass(frozen=True)
class GenerationOutput:
    tokens: list[list[list[int]]]  # [variant][prompt], including any end token
    log_likelihoods: np.ndarray  # [variants, prompts], under the unsteered model; 0 unless `scored`


@dataclass(frozen=True)
class Likelihoods:
    total: np.ndarray  # [texts], the sum of log-probabilities
    tokens: np.ndarray  # [texts], the number of scored tokens

    @property
    def per_token(self) -> np.ndarray:
        return self.total / np.maximum(self.tokens, 1)


class Backend(Protocol):
    """Results do not depend on the batching, beyond rounding. A backend never modifies the model that it was given."""

    @property
    def config(self) -> Any:
        """The model's transformers configuration."""

    def describe_model(self) -> dict[str, Any]:
        """The model's identity under `model`, and the device, dtype and library versions under `runtime`."""

    def read_activations(
        self,
        encoded: Sequence[EncodedText],
        position: Position,
        intervention: Intervention = nullcontext,
        on_progress: Callable[[int], object] = int,
        layer_count: int | None = None,
    ) -> np.ndarray:
        """Float32 [layers, texts, hidden]. `on_progress` receives the number of texts in each finished batch.

        With `layer_count`, the model stops after that many layers.
        """

    def read_later_layers(
        self,
        encoded: Sequence[EncodedText],
        position: Position,
        interventions: Sequence[Intervention],
        layer: int,
    ) -> np.ndarray:
        """[interventions, layers from `layer` on, texts, hidden]. No intervention may act on an earlier layer."""

    def project_tokens(
        self, encoded: Sequence[EncodedText], layer: int, vector: np.ndarray
    ) -> list[np.ndarray]:
        """The dot product of `vector` with each activation of `tokens[start:end]`. The model stops at `layer`."""

    def scrub_layers(
        self, encoded: Sequence[EncodedText], position: Position, layers: Sequence[int], fit_eraser: FitEraser
    ) -> None:
        """Run all texts at once. In each of `layers`, apply what `fit_eraser` returns, as `apply_erasers` would."""

    def score_likelihoods(
        self,
        encoded: Sequence[EncodedText],
        interventions: Sequence[Intervention] = (nullcontext,),
        layer: int = 0,
        *,
        label: str = "Scoring",
    ) -> list[Likelihoods]:
        """Of `tokens[start:end]`, under each intervention. None of them may act before the output of `layer`."""

    def measure_divergences(
        self, encoded: Sequence[EncodedText], list_interventions: ListInterventions, layer: int
    ) -> np.ndarray:
        """KL(unchanged ‖ changed) [interventions, texts], summed over the predictions of `tokens[start:end]`."""

    def compute_gradients(self, encoded: Sequence[EncodedText], pairs: np.ndarray) -> np.ndarray:
        """Of a pair's log-likelihood ratio with respect to a vector that is added to a layer: [layers, pairs, hidden].

        `pairs` [pairs, 2] holds indices of `encoded`, the numerator's first. Raises `RuntimeError` for a model that
        has no backward pass.
        """

    def generate_tokens(
        self,
        prompts: Sequence[Tokens],
        token_count: int,
        steering: Steering | None = None,
        *,
        seed: int | None = None,
        scored: bool = False,
        stop_tokens: Collection[int] = (),
        label: str = "Generating",
        intervention: Intervention = nullcontext,
    ) -> GenerationOutput:
        """Greedy unless `seed` is given. A text ends at the model's end token or at one of `stop_tokens`."""


def append_continuations(
    prompts: Sequence[Tokens], variants: Sequence[Sequence[Tokens]]
) -> list[EncodedText]:
    """The texts of each variant in turn, each after its prompt."""
    return [
        EncodedText([*prompt, *tokens], len(prompt), len(prompt) + len(tokens))
        for variant in variants
        for prompt, tokens in zip(prompts, variant, strict=True)
    ]
