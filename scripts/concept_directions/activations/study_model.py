"""A language model together with the way that one study reads it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd
from transformers import PreTrainedTokenizerBase

from concept_directions.conversations import add_instruction
from concept_directions.models.backend import Backend
from concept_directions.models.encoding import (
    EncodedText,
    Encoder,
    Position,
    check_lengths,
    find_length_error,
    get_context_length,
)

_BATCH_SIZE = 4096


@dataclass(frozen=True)
class StudyModel:
    backend: Backend
    tokenizer: PreTrainedTokenizerBase
    plan: Mapping[str, Any]  # from `plan_reading`

    @property
    def encoder(self) -> Encoder:
        return Encoder(self.tokenizer, self.plan["template"], self.plan["chat"])

    def encode_rows(self, texts: pd.DataFrame) -> list[EncodedText]:
        return encode_readable_rows(self.encoder, self.backend.config, self.plan["position"], texts)

    def encode_for_scoring(
        self, texts: list[str], prompts: list[str], instruction: str = ""
    ) -> list[EncodedText]:
        """A prompt keeps its template, since the reply follows it. A text without a prompt gets none."""
        encoder = self.encoder if any(prompts) else Encoder(self.tokenizer)
        return encoder.encode_texts(texts, [add_instruction(prompt, instruction) for prompt in prompts])

    def find_readable_texts(self, texts: pd.Series, prompts: pd.Series) -> list[bool]:
        """Whether each text fits the context and has the position that is read."""
        limit, encoded = (
            get_context_length(self.backend.config),
            self.encoder.encode_texts(list(texts), list(prompts)),
        )
        return [not find_length_error(item, limit, position=self.plan["position"]) for item in encoded]


def encode_readable_rows(
    encoder: Encoder, config: Any, position: Position, texts: pd.DataFrame
) -> list[EncodedText]:
    """`texts` has the columns text, prompt and origin. An unreadable text is refused by its origin."""
    names = texts["origin"].tolist()
    encoded = encoder.encode_texts(texts["text"].tolist(), texts["prompt"].tolist(), names)
    check_lengths(encoded, config, names, position=position)
    return encoded


def check_readable_rows(encoder: Encoder, config: Any, position: Position, texts: pd.DataFrame) -> None:
    """Refuses what `encode_readable_rows` would, in constant memory."""
    if not encoder.chat and not isinstance(position, int):
        # A token has at least one byte, so short texts need no tokenization. The other half of the context
        # is a margin for special tokens and Unicode normalization.
        text_bytes = sum(texts[column].str.encode("utf-8").str.len() for column in ("prompt", "text"))
        total_bytes = text_bytes * encoder.template.count("{text}") + len(encoder.template.encode())
        texts = texts[total_bytes > get_context_length(config) // 2]
    for start in range(0, len(texts), _BATCH_SIZE):
        encode_readable_rows(encoder, config, position, texts.iloc[start : start + _BATCH_SIZE])
