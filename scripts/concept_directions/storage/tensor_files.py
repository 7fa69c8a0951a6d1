"""Versioned safetensors files of NumPy arrays."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (registers bfloat16 with NumPy)
import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from concept_directions.errors import UserError

# 2 adds `matrix_samples` and `adapter_scale` to a model's identity; 3 adds read settings and erasers to directions.
VERSION = 3
_METADATA_KEY = "concept_directions"


def save_tensors(path: str | Path, kind: str, tensors: Mapping[str, np.ndarray], **metadata: Any) -> None:
    # One metadata key, since safetensors orders several at random and equal runs should give equal bytes.
    header = json.dumps({"format": kind, "version": VERSION, **metadata}, allow_nan=False)
    contiguous = {name: np.ascontiguousarray(array) for name, array in tensors.items()}
    # `save_file` would avoid the copy, but it creates the file with mode 0600 and raises no OSError on a full disk.
    Path(path).write_bytes(save(contiguous, {_METADATA_KEY: header}))


@contextmanager
def open_tensors(path: str | Path, kind: str) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Yield the open file and its metadata. Raises UserError if it is damaged or of another kind or version."""
    # A rule outputs the activations as one directory, so deleting one of its files would not rerun the rule.
    output = Path(path).parent if kind.startswith("activation") else path
    try:
        handle = safe_open(path, framework="np")
    except (SafetensorError, FileNotFoundError) as error:
        raise UserError(f"{path} is missing, damaged or cut short. Delete {output} and run again.") from error
    with handle as file:
        metadata = json.loads((file.metadata() or {}).get(_METADATA_KEY, "{}"))
        if metadata.get("format") != kind:
            raise UserError(f"{path} is not a {kind} file of concept-directions.")
        if metadata["version"] not in range(1, VERSION + 1):
            raise UserError(
                f"{path} has format version {metadata['version']}, and this release reads up to {VERSION}. "
                "Upgrade concept-directions."
            )
        yield file, metadata
