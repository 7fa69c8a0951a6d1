"""Load fetched models onto the best device, in the best precision."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
import transformers as hf
from transformers import AutoModelForCausalLM, PreTrainedModel, PreTrainedTokenizerBase
from transformers.utils import logging

from concept_directions.errors import UserError
from concept_directions.models.adapters import hide_adapter, load_adapter_config, merge_adapter
from concept_directions.models.checkpoints import (
    check_loading_report,
    check_quantization,
    check_tokenizer,
    check_weight_files,
    get_quantization_config,
)
from concept_directions.models.classifiers import TextModel
from concept_directions.models.hub import DEQUANTIZED_SIZE_FACTORS, ModelFiles, list_weight_files
from concept_directions.storage.json_files import load_json

if TYPE_CHECKING:
    from concept_directions.config import Settings


_TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json", "vocab.txt", "spiece.model")
# Beyond the caps that some models put on their logits, which a shift would not pass through.
_MAX_LOGIT_OFFSET = 50


@dataclass(frozen=True)
class Hardware:
    device: str = "auto"
    dtype: str = "auto"

    @classmethod
    def from_settings(cls, settings: "Settings") -> "Hardware":
        return cls(settings.device, settings.dtype)

    def resolve_device(self) -> tuple[torch.device, torch.dtype]:
        available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
        name = next(kind for kind in available if available[kind]) if self.device == "auto" else self.device
        if not available[name]:
            raise UserError(f"`device` is {name}, but torch finds no such device here.")
        if self.dtype != "auto":
            return torch.device(name), getattr(torch, self.dtype)
        return torch.device(name), torch.bfloat16 if _has_bfloat16(name) else torch.float32


def _has_bfloat16(device: str) -> bool:
    """In hardware: emulated bfloat16 is slower than float32."""
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device == "mps":
        return torch.backends.mps.is_macos_or_newer(14, 0)
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()


def load_config(files: ModelFiles, kind: Any = AutoModelForCausalLM) -> Any:
    """Check all that can be checked without reading the weights. `num_hidden_layers` counts `decoder_blocks`."""
    with _report_errors(files):
        config = _load_checked_config(files)
        _select_auto_class(config, kind)
    text_config = config.get_text_config()
    if skipped := getattr(text_config, "cross_attention_layers", None):
        text_config.num_hidden_layers -= len(skipped)
    return config


def load_tokenizer(files: ModelFiles) -> PreTrainedTokenizerBase:
    """An adapter's own tokenizer takes precedence over its base model's."""
    has_tokenizer = any(Path(files.directory, name).is_file() for name in _TOKENIZER_FILES)
    directory = Path(files.directory) if has_tokenizer else files.base_directory
    with _report_errors(files):
        config = _load_pretrained(hf.AutoConfig, files.base_directory, files)
        try:
            tokenizer = _load_pretrained(hf.AutoTokenizer, directory, files, config=config)
        except Exception as error:
            if any((directory / name).is_file() for name in _TOKENIZER_FILES):
                raise
            raise UserError(f"it has no tokenizer files, such as tokenizer.json ({error})") from error
        # An adapter may bring a larger embedding.
        vocabulary_size = None if files.has_adapter else getattr(config.get_text_config(), "vocab_size", None)
        check_tokenizer(tokenizer, directory, vocabulary_size)
        # Multimodal models may keep the template in their processor's file.
        if not tokenizer.chat_template and (path := directory / "chat_template.json").is_file():
            tokenizer.chat_template = load_json(path)["chat_template"]
    return tokenizer


def load_model(
    files: ModelFiles, hardware: Hardware, kind: Any = AutoModelForCausalLM
) -> tuple[PreTrainedModel, PreTrainedTokenizerBase]:
    """Raise `UserError` unless the tokenizer and every weight loaded. An adapter is merged into the weights."""
    device, dtype = hardware.resolve_device()
    tokenizer = load_tokenizer(files)
    with _report_errors(files), hide_adapter(files.base_directory) as directory:
        config = _load_checked_config(files)
        model, report = _load_pretrained(
            _select_auto_class(config, kind),
            directory,
            files,
            config=config,
            dtype=dtype,
            device_map="auto" if device.type == "cuda" else None,
            use_safetensors=bool(list_weight_files(directory)) or not files.pickled_weights,
            ignore_mismatched_sizes=True,  # reported by name below
            output_loading_info=True,
        )
        # Embeddings are means of the last hidden state, and do not use the pooler.
        optional_modules = ["pooler"] if kind is hf.AutoModel else []
        if files.has_adapter:
            optional_modules += getattr(load_adapter_config(files), "modules_to_save", None) or []
        check_loading_report(model, report, optional_modules)
        if files.has_adapter:
            model = merge_adapter(model, files)
    model.name_or_path = files.name
    model = model if device.type == "cuda" else model.to(device)
    if kind is AutoModelForCausalLM:
        prepare_for_generation(model, tokenizer)
    return model, tokenizer


def load_judge(files: ModelFiles, hardware: Hardware) -> TextModel:
    return TextModel(*load_model(files, hardware, hf.AutoModelForSequenceClassification))


def load_embedder(files: ModelFiles, hardware: Hardware) -> TextModel:
    """In float32, since it compares texts whose embeddings differ very little."""
    return TextModel(*load_model(files, replace(hardware, dtype="float32"), hf.AutoModel))


def prepare_for_generation(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> None:
    _add_end_token(model.generation_config, tokenizer)
    if model.dtype.itemsize == 2:
        _centre_logits(model)


@torch.no_grad()
def _centre_logits(model: PreTrainedModel) -> None:
    """GPT-2's logits lie near −100, where bfloat16 has steps of 0.5. A common shift changes no probability."""
    head = model.get_output_embeddings()
    if type(head) is torch.nn.Linear and not head.weight.is_meta:
        tokens = torch.arange(4, device=head.weight.device)[None] + head.out_features // 4
        if model(tokens).logits.float().mean(-1).abs().max() > _MAX_LOGIT_OFFSET:
            weight = head.weight.float()
            head.weight = torch.nn.Parameter((weight - weight.mean(0)).to(head.weight.dtype))


def _add_end_token(generation_config: hf.GenerationConfig, tokenizer: PreTrainedTokenizerBase) -> None:
    """Chat fine-tunes often name their end-of-turn token only in the tokenizer."""
    configured = generation_config.eos_token_id
    token_ids = [configured] if isinstance(configured, int) else list(configured or [])
    if tokenizer.eos_token_id not in (None, *token_ids):
        generation_config.eos_token_id = [*token_ids, tokenizer.eos_token_id]


def _load_checked_config(files: ModelFiles) -> Any:
    config = _load_pretrained(hf.AutoConfig, files.base_directory, files)
    if quantization := get_quantization_config(config):
        if quantization.get("quant_method") in DEQUANTIZED_SIZE_FACTORS:
            quantization["dequantize"] = True
        check_quantization(quantization)
    check_weight_files(files.base_directory, is_quantized=bool(quantization))
    if files.has_adapter:
        load_adapter_config(files)
    if config._attn_implementation not in (None, "eager", "sdpa"):  # the others resolve to hub kernels
        config._attn_implementation = None
    return config


def _select_auto_class(config: Any, kind: Any) -> Any:
    """A multimodal wrapper around a text decoder is a causal language model when it gets only text."""
    if kind is not AutoModelForCausalLM or kind.__name__ in getattr(config, "auto_map", {}):
        return kind
    is_encoder = type(config) in hf.MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False)
    if not (is_encoder or config.is_encoder_decoder):
        for auto_class, mapping in [
            (kind, hf.MODEL_FOR_CAUSAL_LM_MAPPING),
            (hf.AutoModelForImageTextToText, hf.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING),
            (hf.AutoModelForMultimodalLM, hf.MODEL_FOR_MULTIMODAL_LM_MAPPING),
        ]:
            if type(config) in mapping:
                return auto_class
    raise UserError(f"its model_type is {config.model_type}, which is not a decoder-only language model.")


def _load_pretrained(auto_class: Any, directory: Path, files: ModelFiles, **options: Any) -> Any:
    logging.disable_progress_bar()
    logging.set_verbosity_error()
    # By default transformers downloads and runs kernels from the hub, also during later forward passes.
    os.environ["USE_HUB_KERNELS"] = "NO"
    return auto_class.from_pretrained(
        str(directory), trust_remote_code=files.remote_code, local_files_only=True, **options
    )


@contextmanager
def _report_errors(files: ModelFiles) -> Iterator[None]:
    """Damaged and unsupported files raise many exception types. Name the model and the cause."""
    try:
        yield
    except Exception as error:
        hint = (
            " To allow that, list it under `allow_remote_code`." if "trust_remote_code" in str(error) else ""
        )
        cause = " ".join(line.strip() for line in str(error).strip().splitlines()[:2])[:500]
        raise UserError(f"{files.name} could not be loaded: {cause}{hint}") from error
