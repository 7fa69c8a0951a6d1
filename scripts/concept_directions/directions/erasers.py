"""Linear erasers, and the file of those that scrub a concept from the running model."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from concept_directions.models.identity import ModelIdentity, ModelVector
from concept_directions.storage.tensor_files import open_tensors, save_tensors


@dataclass(frozen=True, eq=False)
class Eraser:
    """x becomes x − (x·read − offset)·write, after which x·read equals `offset`.

    With several constraints, `read` and `write` are [constraints, hidden], and `offset` is [constraints].
    """

    read: np.ndarray
    write: np.ndarray
    offset: Any

    def __call__(self, activations: Any) -> np.ndarray:
        values, read, write = np.asarray(activations), np.atleast_2d(self.read), np.atleast_2d(self.write)
        return values - (values @ np.asarray(read).T - self.offset) @ np.asarray(write)

    def bind_model(self, model: ModelIdentity) -> "Eraser":
        """A copy that `ablate` and `apply_erasers` refuse for another model."""
        return Eraser(
            ModelVector.from_values(self.read, model), ModelVector.from_values(self.write, model), self.offset
        )


@dataclass(frozen=True, eq=False)
class Erasers(Mapping[int, Eraser]):
    """`erasers[layer]`. Each was fitted on activations that had passed the earlier ones, so apply them together."""

    by_layer: dict[int, Eraser] = field(repr=False)
    model: ModelIdentity = field(repr=False)
    usable: bool = True
    reason: str = ""

    def __getitem__(self, layer: int) -> Eraser:
        return self.by_layer[layer].bind_model(self.model)

    def __iter__(self) -> Iterator[int]:
        return iter(self.by_layer)

    def __len__(self) -> int:
        return len(self.by_layer)

    def save(self, path: str | Path) -> None:
        metadata = {"model": asdict(self.model), "usable": self.usable, "reason": self.reason}
        save_tensors(path, "erasers", pack_erasers(self), **metadata)


def load_erasers(path: str | Path) -> Erasers:
    """Load erasers.safetensors. `usable` and `reason` hold the study's verdict on them."""
    with open_tensors(path, "erasers") as (file, metadata):
        model = ModelIdentity(**metadata["model"])
        return Erasers(unpack_erasers(file, model), model, metadata["usable"], metadata["reason"])


def pack_erasers(erasers: Mapping[int, Eraser]) -> dict[str, np.ndarray]:
    return {
        f"eraser.{index}.{name}": np.array(values, np.float32)
        for index, eraser in erasers.items()
        for name, values in vars(eraser).items()
    }


def unpack_erasers(file: Any, model: ModelIdentity) -> dict[int, Eraser]:
    """The inverse of `pack_erasers`, from an open safetensors file."""
    indices = sorted({int(key.split(".")[1]) for key in file.keys() if key.startswith("eraser.")})  # noqa: SIM118
    return {
        index: Eraser(
            *(file.get_tensor(f"eraser.{index}.{name}") for name in ("read", "write", "offset"))
        ).bind_model(model)
        for index in indices
    }
