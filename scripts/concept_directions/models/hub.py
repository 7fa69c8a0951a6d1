"""Fetch a model once and pin it, so that later jobs can run offline."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from huggingface_hub.errors import (
    GatedRepoError,
    HFValidationError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)

from concept_directions.errors import UserError
from concept_directions.storage.json_files import load_json, save_json

ADAPTER_CONFIG = "adapter_config.json"
# Formats that are dequantized on loading, since their kernels come from the hub, and the growth in bytes.
DEQUANTIZED_SIZE_FACTORS = {"fp8": 2, "mxfp4": 4}
_SMALL_FILES = ["*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken"]


@dataclass(frozen=True)
class ModelFiles:
    name: str
    directory: str
    revision: str  # the hub's commit, or a fingerprint of a local directory
    weight_bytes: int
    remote_code: bool
    pickled_weights: bool  # allowed; safetensors are preferred where both exist
    base: "ModelFiles | None" = None  # for an adapter without base weights in its own directory

    @property
    def base_directory(self) -> Path:
        """The directory with config.json and the full weights."""
        return Path((self.base or self).directory)

    @property
    def has_adapter(self) -> bool:
        return Path(self.directory, ADAPTER_CONFIG).is_file()

    def to_record(self) -> dict[str, Any]:
        """The stored key of `directory` is `folder`."""
        record = {"folder" if key == "directory" else key: value for key, value in vars(self).items()}
        return record | {"base": self.base and self.base.to_record()}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "ModelFiles":
        fields = {"directory" if key == "folder" else key: value for key, value in record.items()}
        if fields.get("base"):
            fields["base"] = cls.from_record(fields["base"])
        return cls(**fields)

    def save(self, path: str | Path) -> None:
        save_json(self.to_record(), path)

    @classmethod
    def load(cls, path: str | Path) -> "ModelFiles":
        files = cls.from_record(load_json(path))
        for required in [
            files.base_directory / "config.json",
            *([Path(files.directory, ADAPTER_CONFIG)] if files.base else []),
        ]:
            if not required.is_file():
                raise UserError(
                    f"The files of {files.name} have gone from {required.parent}. Delete {path} and run again."
                )
        return files


def fetch_model(
    name: str, *, fingerprint: str = "", remote_code: bool = False, pickled_weights: bool = False
) -> ModelFiles:
    """`name` is a directory, a hub id, or a hub id with `@revision`, of a model or a PEFT adapter."""
    directory, is_local = _fetch_directory(name, remote_code, pickled_weights)
    files = ModelFiles(
        directory.name if is_local else name.partition("@")[0],
        str(directory),
        fingerprint if is_local else directory.name,
        0,
        remote_code,
        pickled_weights,
    )
    if files.has_adapter:
        suffixes = ["safetensors", "bin"] if pickled_weights else ["safetensors"]
        if not any((directory / f"adapter_model.{suffix}").is_file() for suffix in suffixes):
            raise _build_pickle_error(f"The adapter {name}")
    elif any(directory.glob("adapter_model.*")):
        raise UserError(f"{name} has adapter weights but no {ADAPTER_CONFIG}.")
    if files.has_adapter and not any(list_weight_files(directory, pickled) for pickled in (False, True)):
        base = _fetch_base_model(files)
        return replace(files, weight_bytes=base.weight_bytes, base=base)
    if not (directory / "config.json").is_file():
        raise UserError(f"{name} is not a Hugging Face model: it has no config.json.")
    pickled = pickled_weights and not list_weight_files(directory)
    if not (weights := list_weight_files(directory, pickled)):
        raise _build_pickle_error(name)
    quantization = _read_config(directory / "config.json").get("quantization_config") or {}
    size = sum(file.stat().st_size for file in weights)
    return replace(
        files, weight_bytes=size * DEQUANTIZED_SIZE_FACTORS.get(quantization.get("quant_method", ""), 1)
    )


def list_weight_files(directory: Path, pickled: bool = False) -> list[Path]:
    """The full weights, without an adapter's."""
    paths = directory.glob("pytorch_model*.bin" if pickled else "*.safetensors")
    return sorted(path for path in paths if not path.name.startswith("adapter_model"))


def _build_pickle_error(name: str) -> UserError:
    return UserError(
        f"{name} has no safetensors weights. If it has pickled ones and you trust them, list it under "
        "`allow_pickled_weights`."
    )


def _read_config(path: Path) -> dict[str, Any]:
    try:
        return dict(load_json(path))
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is not a valid JSON object: {error}") from error


def _fetch_directory(name: str, remote_code: bool, pickled_weights: bool) -> tuple[Path, bool]:
    """Return the directory, and whether it is the user's own."""
    if Path(name).expanduser().is_dir():
        return Path(name).expanduser().resolve(), True
    patterns = [*_SMALL_FILES, "*.safetensors", *(["*.py"] if remote_code else [])]
    directory = _download(name, patterns)
    if pickled_weights and not list_weight_files(directory):
        directory = _download(name, [*patterns, "pytorch_model*.bin", "adapter_model.bin"])
    return directory, False


def _fetch_base_model(adapter: ModelFiles) -> ModelFiles:
    config = _read_config(Path(adapter.directory, ADAPTER_CONFIG))
    name, context = config.get("base_model_name_or_path"), f"{adapter.name} is an adapter"
    if not name:
        raise UserError(f"{context}, and its {ADAPTER_CONFIG} has no `base_model_name_or_path`.")
    path = Path(name).expanduser()
    if not path.is_dir() and name.startswith((".", "/", "~")):
        raise UserError(f"{context} of {name}, which is not a directory. Correct it in {ADAPTER_CONFIG}.")
    if not path.is_dir() and config.get("revision"):
        name = f"{name}@{config['revision']}"
    try:
        if (
            _fetch_directory(name, adapter.remote_code, adapter.pickled_weights)[0] / ADAPTER_CONFIG
        ).is_file():
            raise UserError("That has an adapter too: merge it into its weights first.")
        return fetch_model(
            name,
            fingerprint=adapter.revision,  # covers the files of a local base model
            remote_code=adapter.remote_code,
            pickled_weights=adapter.pickled_weights,
        )
    except UserError as error:
        raise UserError(f"{context} of {name}. {error}") from error


def _download(name: str, patterns: list[str]) -> Path:
    repository, _, revision = name.partition("@")
    try:
        return Path(
            snapshot_download(
                repository,
                revision=revision or None,
                allow_patterns=patterns,
                ignore_patterns=["*/*", "consolidated*"],  # other copies of the same weights
            )
        )
    except GatedRepoError:
        problem = f"is gated. Accept its terms at huggingface.co/{repository}, then run `hf auth login`"
    except (RepositoryNotFoundError, HFValidationError):
        problem = "is neither a directory nor a model on the hub. Check the name; for a private one run `hf auth login`"
    except RevisionNotFoundError:
        problem = f"has no revision {revision!r}"
    except Exception as error:  # the hub's own message can quote request headers, a token among them
        if isinstance(error, OSError) and error.errno:
            raise
        problem = (
            f"could not be downloaded ({type(error).__name__}). Check the name, the connection and that you have "
            "access (`hf auth login`), or give a local directory"
        )
    raise UserError(f"The model {name} {problem}.")


def load_model_records(inputs: Any) -> dict[str, ModelFiles]:
    """By role, from a rule's `inputs`. A model that is not used has no path there."""
    roles = ("model", "judge", "embedder", "paraphraser", "entailment")
    return {role: ModelFiles.load(path) for role in roles if (path := inputs.get(role))}
