"""The layers for the evaluations that are too costly to run in every layer."""

from typing import TYPE_CHECKING

from concept_directions.errors import UserError

if TYPE_CHECKING:
    from concept_directions.config import Settings

_DEFAULT_LAYER_COUNT = 5


def select_layers(layer_count: int, settings: "Settings") -> list[int]:
    _check_layers(settings.layers or [], layer_count, "layers")
    spaced = {
        layer_count * index // (_DEFAULT_LAYER_COUNT + 1) for index in range(1, _DEFAULT_LAYER_COUNT + 1)
    }
    return sorted(
        settings.layers or (range(0, layer_count, settings.layer_step) if settings.layer_step else spaced)
    )


def select_scrubbed_layers(layer_count: int, settings: "Settings") -> list[int]:
    """By default the last two thirds. Earlier layers seldom hold a concept, and erasing there only increases the KL."""
    layers = settings.removal.scrubbed_layers
    _check_layers(layers or [], layer_count, "removal.scrubbed_layers")
    return sorted(layers or range(layer_count // 3, layer_count))


def _check_layers(layers: list[int], layer_count: int, setting: str) -> None:
    for layer in layers:
        if not 0 <= layer < layer_count:
            raise UserError(
                f"The setting `{setting}` names layer {layer}, but this model has layers 0 to {layer_count - 1}."
            )
