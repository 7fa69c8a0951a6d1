"""Directions in raw activation space, and their file."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from concept_directions.directions.erasers import Eraser, pack_erasers, unpack_erasers
from concept_directions.errors import UserError
from concept_directions.models.identity import ModelIdentity, ModelVector
from concept_directions.storage.json_files import load_json
from concept_directions.storage.tensor_files import open_tensors, save_tensors

DEFAULT_STRENGTH = 0.15
READ_ARGUMENTS = ("template", "chat_template", "position")
_SCALAR_FIELDS = ("method", "layer", "threshold", "strength", "use")
_OTHER_FORMAT_SIGNATURES = {
    b"GGUF": "a GGUF file, for llama.cpp and repeng",
    b"PK\x03\x04": "a ZIP archive, as torch.save and numpy.savez write",
    b"\x93NUMPY": "a NumPy array file",
    b"\x80": "a pickle file",
    b"PAR1": "a Parquet file",
    b"version h": "a Git LFS pointer",
}


@dataclass(frozen=True)
class ReadSettings:
    """The arguments with which `read_activations` reads a text as a study did."""

    template: str
    chat_template: bool
    position: Any
    has_prompts: bool | None = None  # whether the study's texts were replies; None if unknown

    @classmethod
    def from_plan(cls, plan: Mapping[str, Any]) -> "ReadSettings":
        return cls(plan["template"], plan["chat"], plan["position"])


@dataclass(frozen=True, eq=False)
class Direction:
    method: str
    layer: int
    read: np.ndarray  # unit length; a text is positive where activation·read > threshold
    write: np.ndarray  # as long as the layer's median activation, so strength·write steers at that strength
    threshold: float
    strength: float = DEFAULT_STRENGTH
    use: str | None = None  # reading, steering or erasing, where it is recommended
    read_settings: ReadSettings | None = None
    joint_eraser: Eraser | None = field(default=None, repr=False)  # of LEACE, with several environments

    @property
    def vector(self) -> np.ndarray:
        """The argument for `steer`. Its negative steers towards the negative class."""
        return self.strength * self.write

    @property
    def eraser(self) -> Eraser:
        if self.joint_eraser:
            return self.joint_eraser
        overlap = float(self.read @ self.write)
        return Eraser(self.read, self.write / overlap if overlap else 0 * self.write, self.threshold)


@dataclass(frozen=True, eq=False)
class LayerScale:
    scale: np.ndarray  # [hidden]; dividing by it gives standardized coordinates
    median_norm: float
    class_means_norm: float  # in standardized coordinates


@dataclass(frozen=True, eq=False)
class Directions(Mapping[str, dict[int, Direction]]):
    """`directions[method][layer]`. For Random, that is the first draw; `entries` has all draws."""

    entries: list[Direction] = field(repr=False)
    scales: list[LayerScale] = field(repr=False)
    model: ModelIdentity = field(repr=False)
    notes: dict[str, Any]

    def __getitem__(self, method: str) -> dict[int, Direction]:
        if by_layer := {entry.layer: entry for entry in reversed(self.entries) if entry.method == method}:
            return dict(sorted(by_layer.items()))
        raise KeyError(f"{method}: this file has {', '.join(self) or 'no directions'}")

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys(entry.method for entry in self.entries))

    def __len__(self) -> int:
        return len({entry.method for entry in self.entries})

    def get_layer_entries(self, layer: int, *, leace: bool = False) -> list[Direction]:
        """The entries of `layer`. LEACE is only an eraser, so it is excluded unless `leace` is set."""
        return [
            entry for entry in self.entries if entry.layer == layer and (leace or entry.method != "LEACE")
        ]

    def recommended(self, use: str) -> Direction:
        """The direction for `use`: reading, steering or erasing. Raises UserError if there is none."""
        if not isinstance(use, str):
            raise UserError(f"`use` must be reading, steering or erasing, not {use!r}.")
        for entry in self.entries:
            if entry.use == use:
                return entry
        reasons = self.notes.get("verdicts", {})
        raise UserError(
            f"No usable direction for {use}. {reasons[use]}"
            if use in reasons
            else "The uses are reading, steering and erasing, and recommended.safetensors holds their directions."
        )

    def save(self, path: str | Path) -> None:
        tensors = {
            name: np.array([getattr(entry, name) for entry in self.entries], np.float32).reshape(
                -1, self.model.hidden
            )
            for name in ("read", "write")
        }
        # For programs that have safetensors but not this library.
        for entry in self.entries:
            if entry.use in ("reading", "steering"):
                tensors[entry.use] = entry.read if entry.use == "reading" else entry.vector
        tensors |= pack_erasers(
            {index: entry.joint_eraser for index, entry in enumerate(self.entries) if entry.joint_eraser}
        )
        read_settings = next((entry.read_settings for entry in self.entries), None)
        save_tensors(
            path,
            "directions",
            tensors | {"scale": np.array([layer.scale for layer in self.scales])},
            entries=[{key: getattr(entry, key) for key in _SCALAR_FIELDS} for entry in self.entries],
            norms=[[layer.median_norm, layer.class_means_norm] for layer in self.scales],
            model=asdict(self.model),
            notes=self.notes,
            read_settings=read_settings and asdict(read_settings),
        )


def _check_file_format(path: str | Path) -> None:
    if not isinstance(path, str | PathLike):
        raise UserError(f"`path` must be a string or a path, not {type(path).__name__}.")
    expected = "`load_directions` reads a study's directions.safetensors or recommended.safetensors."
    if not Path(path).is_file():
        raise UserError(f"There is no file {path}. {expected}")
    with Path(path).open("rb") as file:
        header = file.read(9)
    # A safetensors file starts with the length of its JSON header, in 8 little-endian bytes.
    if b"\0\0\0\0{".startswith(header[4:]) and (len(header) > 4 or Path(path).suffix == ".safetensors"):
        return
    for signature, format_name in _OTHER_FORMAT_SIGNATURES.items():
        if header.startswith(signature):
            raise UserError(f"{path} is {format_name}. {expected}")
    raise UserError(
        f"{path} is not in the safetensors format. {expected} If the workflow wrote it, delete it and run again."
    )


def load_directions(path: str | Path) -> Directions:
    """Load directions.safetensors or recommended.safetensors. Using its vectors on another model is an error."""
    _check_file_format(path)
    with open_tensors(path, "directions") as (file, metadata):
        reads, writes, scales = map(file.get_tensor, ("read", "write", "scale"))
        model = ModelIdentity(**metadata["model"])
        erasers = unpack_erasers(file, model)
    recorded = (
        metadata["read_settings"]
        if "read_settings" in metadata
        else _recover_read_settings(Path(path), model)
    )
    entries = [
        Direction(
            read=ModelVector.from_values(read, model),
            write=ModelVector.from_values(write, model),
            read_settings=recorded and ReadSettings(**recorded),
            joint_eraser=erasers.get(index),
            **scalars,
        )
        for index, (scalars, read, write) in enumerate(zip(metadata["entries"], reads, writes, strict=True))
    ]
    layers = [LayerScale(scale, *norms) for scale, norms in zip(scales, metadata["norms"], strict=True)]
    return Directions(entries, layers, model, metadata["notes"])


def _recover_read_settings(path: Path, model: ModelIdentity) -> Any:
    """Before format version 3 they were recorded only in the study's provenance.json, beside the file."""
    with suppress(OSError, ValueError, KeyError):
        provenance = load_json(path.with_name("provenance.json"))
        if provenance["shape"] == {"layers": model.layers, "hidden": model.hidden}:
            return {name: provenance["settings"][name] for name in READ_ARGUMENTS}
    return None
