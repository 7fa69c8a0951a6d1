"""The public function that reads the activations of texts, and the validation of its arguments."""

import re
import reprlib
from collections.abc import Iterable, Mapping, Sequence, Set
from numbers import Integral
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from concept_directions.conversations import BLANKS, Message, serialize_prompt
from concept_directions.errors import UserError
from concept_directions.models.encoding import EncodedText, Encoder, Position, check_lengths
from concept_directions.models.factory import create_backend

_ROLES = ("system", "developer", "user", "assistant", "tool")
_SURROGATE = re.compile("[\ud800-\udfff]")


def read_activations(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    texts: Sequence[str],
    *,
    template: str = "{text}",
    prompts: Sequence[str | Sequence[Message]] | None = None,
    chat_template: bool | None = None,
    position: Position = "last",
) -> Tensor:
    """Each block's output at each text's last token, or at `position`: float32 [layers, texts, hidden].

    With `prompts`, each text is the reply to its prompt: a string, which is one user message, or a list of
    messages. By default the tokenizer's chat template is used only if a prompt is a list of messages.
    Whitespace around texts and messages is removed, as it is in data files.
    """
    check_model_arguments(model, tokenizer)
    position = parse_position(position)
    if chat_template not in (None, True, False):
        raise UserError(f"`chat_template` must be True or False, not {reprlib.repr(chat_template)}.")
    texts, serialized, has_messages = parse_text_arguments(texts, prompts)
    if chat_template is None:
        chat_template = bool(tokenizer.chat_template) and has_messages

    encoded = Encoder(tokenizer, template, bool(chat_template)).encode_texts(texts, serialized)
    check_lengths(encoded, model.config, position=position)
    check_vocabulary(encoded, model.config)
    return torch.from_numpy(create_backend(model).read_activations(encoded, position))


def parse_text_arguments(texts: Any, prompts: Any) -> tuple[list[str], list[str], bool]:
    """The texts, their serialized prompts, and whether any prompt is a list of messages."""
    texts = [
        _check_string(text, f"texts[{index}]") for index, text in enumerate(_convert_to_list(texts, "texts"))
    ]
    for index, text in enumerate(texts):
        if not text.strip(BLANKS):
            raise UserError(f"`texts[{index}]` is empty.")
    prompts = [""] * len(texts) if prompts is None else _convert_to_list(prompts, "prompts")
    if len(prompts) != len(texts):
        raise UserError(f"`prompts` has {len(prompts):,} items, but `texts` has {len(texts):,}.")
    serialized = [
        _serialize_prompt_argument(prompt, f"prompts[{index}]") for index, prompt in enumerate(prompts)
    ]
    return texts, serialized, not all(isinstance(item, str) for item in prompts)


def check_vocabulary(encoded: Sequence[EncodedText], config: Any) -> None:
    max_token_id = max((max(item.tokens) for item in encoded), default=0)
    if max_token_id >= (vocabulary_size := config.get_text_config().vocab_size):
        raise UserError(
            f"`tokenizer` does not belong to `model`: it gives token {max_token_id:,}, and the model's "
            f"vocabulary has {vocabulary_size:,} tokens."
        )


def check_model_arguments(model: object, tokenizer: object) -> None:
    # Not PreTrainedModel: compiled models and adapters are wrappers around one.
    if not isinstance(model, nn.Module) or not hasattr(model, "config"):
        raise UserError(f"`model` must be a loaded transformers model, not {type(model).__name__}.")
    if not isinstance(tokenizer, PreTrainedTokenizerBase):
        raise UserError(f"`tokenizer` must be a transformers tokenizer, not {type(tokenizer).__name__}.")


def parse_position(position: Any) -> Position:
    if isinstance(position, str) and position in ("last", "mean"):
        return "last" if position == "last" else "mean"
    if isinstance(position, Integral) and not isinstance(position, bool) and int(position) <= 0:
        return int(position)
    raise UserError(
        f'`position` must be "last", "mean" or an offset of 0 or below, not {reprlib.repr(position)}.'
    )


def _convert_to_list(values: Any, name: str) -> list[Any]:
    is_ordered = isinstance(values, Iterable) and not isinstance(values, str | bytes | Mapping | Set)
    # Iterating over a DataFrame would yield its column names.
    if not is_ordered or getattr(values, "ndim", 1) != 1:
        actual = "one string" if isinstance(values, str) else type(values).__name__
        raise UserError(f"`{name}` must be a list, not {actual}.")
    return list(values)


def _check_string(value: Any, name: str) -> str:
    if not isinstance(value, str):
        raise UserError(f"`{name}` must be a string, not {reprlib.repr(value)}.")
    if _SURROGATE.search(value):
        raise UserError(f"`{name}` is not valid Unicode: it contains a lone surrogate.")
    return value


def _serialize_prompt_argument(prompt: Any, name: str) -> str:
    if isinstance(prompt, str):
        has_content = _check_string(prompt, name).strip(BLANKS)
        return serialize_prompt([{"role": "user", "content": prompt}] if has_content else [])
    if isinstance(prompt, Mapping) or not isinstance(prompt, Iterable):
        raise UserError(f"`{name}` must be a string or a list of messages, not {reprlib.repr(prompt)}.")
    messages = _convert_to_list(prompt, name)
    for index, message in enumerate(messages):
        if not isinstance(message, Mapping) or message.get("role") not in _ROLES:
            raise UserError(
                f"`{name}[{index}]` must be a dict with `content` and a `role` among {', '.join(_ROLES)}, "
                f"not {reprlib.repr(message)}."
            )
        _check_string(message.get("content"), f"{name}[{index}]['content']")
    return serialize_prompt(messages)
