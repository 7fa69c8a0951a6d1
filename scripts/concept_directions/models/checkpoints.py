"""Detect the incomplete checkpoints that transformers loads without an error."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from torch import nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase
from transformers.quantizers import AutoHfQuantizer

from concept_directions.errors import UserError
from concept_directions.models.hub import list_weight_files
from concept_directions.storage.json_files import load_json

_FLOAT_DTYPES = {"F16", "BF16", "F32", "F64"}
# Constants that older releases of transformers saved, and scales that apply only to a quantized KV cache.
_UNUSED_BUFFER = re.compile(
    r"(masked_bias|(attn|attention)\.bias|mask|inv_freq|_cached|_extra_state|\.(q|k|v|kv)_scale)$"
)
_MIN_VOCABULARY_SIZE = 3  # a tokenizer without files has special tokens and at most a word-boundary marker


def get_quantization_config(config: Any) -> dict[str, Any] | None:
    return getattr(config, "quantization_config", None) or getattr(
        config.get_text_config(), "quantization_config", None
    )


def check_quantization(quantization: dict[str, Any]) -> None:
    """transformers skips a format that it does not know, and casts the unscaled weights."""
    is_named = {"quant_method", "load_in_4bit", "load_in_8bit"} & quantization.keys()
    if not (is_named and AutoHfQuantizer.supports_quant_method(quantization)):
        name = " ".join(
            str(quantization[key]) for key in ("quant_method", "quant_algo") if key in quantization
        )
        raise UserError(
            f"transformers does not support its quantization format ({name or 'no quant_method'}). "
            "Use the unquantized model."
        )
    # Only a missing package is an error here: the job that loads the weights may have other hardware.
    with suppress(RuntimeError, ValueError):
        AutoHfQuantizer.from_config(dict(quantization), pre_quantized=True).validate_environment(
            device_map=None
        )


def check_weight_files(directory: Path, *, is_quantized: bool) -> None:
    """Read only the headers of the files that transformers will load."""
    paths, index = list_weight_files(directory), directory / "model.safetensors.index.json"
    if directory / "model.safetensors" in paths:
        paths = [directory / "model.safetensors"]
    elif paths and index.is_file():
        paths = [directory / name for name in sorted(set(load_json(index)["weight_map"].values()))]
    dtypes: dict[str, str] = {}
    for path in paths:
        try:
            with safe_open(path, framework="pt") as file:
                dtypes |= {key: file.get_slice(key).get_dtype() for key in file.keys()}  # noqa: SIM118
        except (SafetensorError, FileNotFoundError) as error:
            raise UserError(f"its weights file {path} is missing, damaged or cut short.") from error
    scaled_modules = {key.rpartition(".")[0] for key in dtypes if "scale" in key.rpartition(".")[2]}
    for key, dtype in dtypes.items():
        if not key.endswith(".weight") or dtype in _FLOAT_DTYPES:
            continue
        if not is_quantized:
            raise UserError(
                f"{key} is quantized to {dtype}, but config.json has no `quantization_config`. "
                "Use the unquantized model."
            )
        if dtype.startswith("F8") and key.removesuffix(".weight") not in scaled_modules:
            raise UserError(f"{key} is quantized to {dtype}, but its scale is missing.")


def check_loading_report(
    model: PreTrainedModel, report: Mapping[str, Any], optional_modules: Collection[str]
) -> None:
    """Every parameter must come from the checkpoint, and every tensor of the checkpoint's blocks must be used."""
    for key, stored_shape, expected_shape in sorted(report["mismatched_keys"]):
        raise UserError(
            f"{key} has shape {tuple(stored_shape)}, but config.json implies {tuple(expected_shape)}."
        )
    for key in sorted(report["missing_keys"]):
        if not any(f".{name}." in f".{key}" for name in optional_modules):
            raise UserError(f"it is not a complete {type(model).__name__}: it has no weights for {key}.")
    # Outside the blocks, unused tensors are the heads of other tasks and the encoders of other modalities.
    stacks = {
        name: module
        for root in (model, model.base_model)
        for name, module in root.named_modules()
        if isinstance(module, nn.ModuleList)
    }
    # Multi-token prediction blocks follow the decoder's blocks, and are used only for speculative decoding.
    has_draft_blocks = getattr(model.config.get_text_config(), "num_nextn_predict_layers", 0)
    for key in sorted(report["unexpected_keys"]):
        match = re.match(r"(.+?)\.(\d+)\.", key)
        if match and match[1] in stacks and not _UNUSED_BUFFER.search(key):
            if has_draft_blocks and int(match[2]) >= len(stacks[match[1]]):
                continue
            raise UserError(
                f"{type(model).__name__} does not use its tensor {key}, so config.json does not describe the "
                "weights' architecture or quantization."
            )


def check_tokenizer(tokenizer: PreTrainedTokenizerBase, directory: Path, vocabulary_size: int | None) -> None:
    """Without its files, transformers builds an empty tokenizer of the model's type."""
    token_ids = set(tokenizer.get_vocab().values()) - set(tokenizer.added_tokens_decoder)
    if len(token_ids) < _MIN_VOCABULARY_SIZE:
        raise UserError(
            f"its tokenizer has no vocabulary. Save the tokenizer files, such as tokenizer.json, in {directory}."
        )
    has_merges = any((directory / name).is_file() for name in ("tokenizer.json", "merges.txt"))
    if tokenizer.vocab_files_names.get("merges_file") == "merges.txt" and not has_merges:
        raise UserError(f"its tokenizer needs tokenizer.json or merges.txt in {directory}.")
    if vocabulary_size and max(token_ids) >= vocabulary_size:
        raise UserError(
            f"its tokenizer has token ids up to {max(token_ids)}, but its vocab_size is {vocabulary_size}. "
            "The tokenizer files belong to another model."
        )
