"""A study's activations, in memory or on disk: parts during the extraction, then one file per layer."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from concept_directions.errors import UserError
from concept_directions.storage.tensor_files import open_tensors, save_tensors


@dataclass(frozen=True)
class LayerActivations:
    activations: np.ndarray  # [texts, hidden], float32
    positive: np.ndarray  # [pairs], rows of `activations`
    negative: np.ndarray

    def get_sides(self, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The positive and the negative activations of the rows `pairs`, each [pairs, hidden]."""
        return self.activations[self.positive[pairs]], self.activations[self.negative[pairs]]

    def compute_differences(self, pairs: np.ndarray) -> np.ndarray:
        positive, negative = self.get_sides(pairs)
        return np.subtract(positive, negative, out=positive)

    def compute_projections(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each vector's dot product with the positive and with the negative texts, each [vectors, pairs]."""
        products = vectors @ self.activations.T
        return products[:, self.positive], products[:, self.negative]


@dataclass(frozen=True)
class Activations:
    """`activations[layer]` loads one layer."""

    provenance: Mapping[str, Any]  # from `Backend.describe_model`
    load_layer: Callable[[int], LayerActivations]

    @property
    def layers(self) -> range:
        return range(self.provenance["model"]["layers"])

    def __getitem__(self, layer: int) -> LayerActivations:
        return self.load_layer(layer)

    def select_pairs(self, rows: np.ndarray) -> "Activations":
        def load_layer(layer: int) -> LayerActivations:
            whole = self[layer]
            return LayerActivations(whole.activations, whole.positive[rows], whole.negative[rows])

        return Activations(self.provenance, load_layer)


def save_activations(activations: Activations, directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    for layer in activations.layers:
        path = _get_layer_path(directory, layer)
        save_tensors(path, "activations", vars(activations[layer]), layer=layer, **activations.provenance)


def load_activations(directory: str | Path) -> Activations:
    def load_layer(layer: int) -> LayerActivations:
        with open_tensors(_get_layer_path(directory, layer), "activations") as (file, _):
            values, positive, negative = map(file.get_tensor, ("activations", "positive", "negative"))
        return LayerActivations(
            values.astype(np.float32, copy=False), positive, negative
        )  # 0.1.0 stored bfloat16

    return Activations(_load_provenance(_get_layer_path(directory, 0), "activations"), load_layer)


def save_part(directory: Path, first_row: int, values: np.ndarray, provenance: Mapping[str, Any]) -> None:
    """`values` is [layers, texts, hidden]."""
    tensors = {str(layer): rows for layer, rows in enumerate(values)}
    save_tensors(directory / f"{first_row:09}.safetensors", "activation part", tensors, **provenance)


def load_parts(directories: Iterable[str | Path], positive: np.ndarray, negative: np.ndarray) -> Activations:
    paths = [path for directory in directories for path in Path(directory).glob("*.safetensors")]
    paths.sort(key=lambda path: path.name)

    def load_rows(path: Path, layer: int) -> np.ndarray:
        with open_tensors(path, "activation part") as (file, _):
            return file.get_tensor(str(layer))

    def load_layer(layer: int) -> LayerActivations:
        values = np.concatenate([load_rows(path, layer) for path in paths])
        if len(values) != max(positive.max(), negative.max()) + 1:
            raise UserError(f"Activations are missing from {paths[0].parents[1]}. Delete it and run again.")
        return LayerActivations(values, positive, negative)

    return Activations(_load_provenance(paths[0], "activation part"), load_layer)


def _load_provenance(path: Path, kind: str) -> dict[str, Any]:
    with open_tensors(path, kind) as (_, metadata):
        return {key: metadata[key] for key in ("model", "runtime")}


def _get_layer_path(directory: str | Path, layer: int) -> Path:
    return Path(directory, f"layer_{layer:03}.safetensors")
