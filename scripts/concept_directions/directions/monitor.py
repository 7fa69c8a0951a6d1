"""Score new texts with a direction."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from tokenizers.decoders import DecodeStream
from transformers import PreTrainedTokenizerBase

from concept_directions.activations.study_model import check_readable_rows, encode_readable_rows
from concept_directions.conversations import Message
from concept_directions.directions.store import READ_ARGUMENTS, Direction, ReadSettings
from concept_directions.errors import UserError
from concept_directions.models.backend import Backend
from concept_directions.models.encoding import (
    EncodedText,
    Encoder,
    Position,
)
from concept_directions.models.factory import create_backend
from concept_directions.models.identity import check_same_model
from concept_directions.models.reading import (
    check_model_arguments,
    check_vocabulary,
    parse_position,
    parse_text_arguments,
)
from concept_directions.progress import show_progress

_TEXTS_PER_PART = 1024
_log = logging.getLogger(__name__)

type Prompts = Sequence[str | Sequence[Message]] | None


def score_texts(
    model: Any,
    tokenizer: Any,
    direction: Direction,
    texts: Sequence[str],
    prompts: Prompts = None,
    **read_settings: Any,
) -> np.ndarray:
    """One score for each text, read as the direction's study read its texts. Above 0 means positive.

    With `prompts`, each text is the reply to its prompt. `template`, `chat_template` and `position` are needed only
    for a direction that does not record them.
    """
    table = _build_text_table(texts, prompts)
    return create_monitor(model, tokenizer, direction, read_settings).score_texts(table)


def score_tokens(
    model: Any,
    tokenizer: Any,
    direction: Direction,
    texts: Sequence[str],
    prompts: Prompts = None,
    **read_settings: Any,
) -> pd.DataFrame:
    """As `score_texts`, with one row for each token of each text: the columns text_index, token and score."""
    table = _build_text_table(texts, prompts)
    return create_monitor(model, tokenizer, direction, read_settings).score_tokens(table)


@dataclass(frozen=True)
class Monitor:
    """Its tables have the columns text, prompt and origin. The model runs only up to the direction's layer."""

    backend: Backend
    encoder: Encoder
    position: Position
    direction: Direction

    def score_texts(self, texts: pd.DataFrame) -> np.ndarray:
        fitted_on_replies = getattr(self.direction.read_settings, "has_prompts", None)
        if fitted_on_replies is not None and ((texts["prompt"] != "") != fitted_on_replies).any():
            kinds = ("texts without a prompt", "replies to a prompt")
            message = "This direction was tested on %s, so its verdict does not cover these %s."
            _log.warning(message, kinds[fitted_on_replies], kinds[not fitted_on_replies])
        scores, layer = np.empty(len(texts)), self.direction.layer
        for rows, encoded in self._encode_parts(texts):
            activations = self.backend.read_activations(encoded, self.position, layer_count=layer + 1)
            scores[rows] = activations[layer] @ np.asarray(self.direction.read) - self.direction.threshold
        return scores

    def score_tokens(self, texts: pd.DataFrame) -> pd.DataFrame:
        parts = [
            pd.DataFrame(
                {"text_index": np.zeros(0, int), "token": pd.Series(dtype="str"), "score": np.zeros(0)}
            )
        ]
        for rows, encoded in self._encode_parts(texts):
            projections = self.backend.project_tokens(
                encoded, self.direction.layer, np.asarray(self.direction.read)
            )
            columns = {
                "text_index": rows.repeat(list(map(len, projections))),
                "token": [
                    token for item in encoded for token in _decode_tokens(self.encoder.tokenizer, item)
                ],
                "score": np.concatenate(projections) - self.direction.threshold,
            }
            parts.append(pd.DataFrame(columns))
        return pd.concat(parts).sort_values("text_index", kind="stable", ignore_index=True)

    def _encode_parts(self, texts: pd.DataFrame) -> Iterator[tuple[np.ndarray, list[EncodedText]]]:
        """Sorted, so that texts with a shared prefix are in one part."""
        texts = texts.reset_index(drop=True)
        check_readable_rows(self.encoder, self.backend.config, self.position, texts)  # before any is scored
        texts = texts.sort_values(["prompt", "text"])
        with show_progress("Scores", total=len(texts)) as bar:
            for start in range(0, len(texts), _TEXTS_PER_PART):
                part = texts.iloc[start : start + _TEXTS_PER_PART]
                yield part.index.to_numpy(), self._encode_rows(part)
                bar.update(len(part))

    def _encode_rows(self, texts: pd.DataFrame) -> list[EncodedText]:
        encoded = encode_readable_rows(self.encoder, self.backend.config, self.position, texts)
        check_vocabulary(encoded, self.backend.config)
        return encoded


def create_monitor(model: Any, tokenizer: Any, direction: Direction, overrides: dict[str, Any]) -> Monitor:
    check_model_arguments(model, tokenizer)
    if not isinstance(direction, Direction):
        raise UserError(
            f'`direction` must be one direction, as from `.recommended("reading")`, not {type(direction).__name__}.'
        )
    check_same_model(getattr(direction.read, "model", None), model)
    if unknown := overrides.keys() - set(READ_ARGUMENTS):
        raise UserError(
            f"There is no argument `{min(unknown)}`. The read settings are {', '.join(READ_ARGUMENTS)}."
        )
    if direction.read_settings is None and len(overrides) < len(READ_ARGUMENTS):
        raise UserError(
            "This direction does not record how it is read, because an earlier release stored it. Pass `template`, "
            "`chat_template` and `position`, which its report lists under Settings."
        )
    settings = (
        replace(direction.read_settings, **overrides)
        if direction.read_settings
        else ReadSettings(**overrides)
    )
    encoder = Encoder(tokenizer, settings.template, settings.chat_template)
    return Monitor(create_backend(model), encoder, parse_position(settings.position), direction)


def _build_text_table(texts: Sequence[str], prompts: Prompts) -> pd.DataFrame:
    texts, serialized, _ = parse_text_arguments(texts, prompts)
    origins = [f"`texts[{index}]`" for index in range(len(texts))]
    return pd.DataFrame({"text": texts, "prompt": serialized, "origin": origins}, dtype="str")


def _decode_tokens(tokenizer: PreTrainedTokenizerBase, item: EncodedText) -> list[str]:
    """A character that spans several tokens belongs to the last of them."""
    if not tokenizer.is_fast:
        return tokenizer.convert_ids_to_tokens(item.tokens[item.start : item.end])
    stream, backend = DecodeStream(skip_special_tokens=False), tokenizer.backend_tokenizer
    return [stream.step(backend, token) or "" for token in item.tokens[: item.end]][item.start :]
