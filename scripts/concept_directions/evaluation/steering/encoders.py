"""How texts are encoded when the model continues them, as opposed to being read."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from transformers import PretrainedConfig, PreTrainedTokenizerBase

from concept_directions.conversations import add_instruction, serialize_prompt
from concept_directions.models.encoding import Encoder, check_lengths

INSTRUCTION_COLUMNS = {1: "positive_instruction", -1: "negative_instruction"}  # by sign


def build_generation_encoder(
    tokenizer: PreTrainedTokenizerBase, plan: Mapping[str, Any], prompts: pd.DataFrame
) -> Encoder:
    has_prompt = prompts["prompt"] != ""
    # For data without prompts, `template` is for reading only; the user's listed prompts may still be chat.
    if (prompts["is_prompt"] & ~has_prompt).all():
        return Encoder(tokenizer, chat=plan["chat"])
    return Encoder(tokenizer, plan["template"], plan["chat"]) if has_prompt.any() else Encoder(tokenizer)


def serialize_openings(prompts: pd.DataFrame) -> list[str]:
    """An opening is its pair's serialized prompt, or else literal text, which becomes one user message."""
    return [
        prompt if opening == prompt else serialize_prompt([{"role": "user", "content": opening}])
        for opening, prompt in zip(prompts["opening"], prompts["prompt"], strict=True)
    ]


def encode_openings(
    encoder: Encoder, config: PretrainedConfig, prompts: pd.DataFrame, new_tokens: int, instruction: str = ""
) -> list[list[int]]:
    """Refuses an opening that leaves no room for `new_tokens`."""
    names = [
        f"The steering prompt {row.opening[:40]!r}"
        if row.is_prompt and row.opening != row.prompt
        else f"{row.origin}, as a steering prompt"
        for row in prompts.itertuples()
    ]
    encoded = encoder.encode_prompts(
        [add_instruction(prompt, instruction) for prompt in serialize_openings(prompts)], names
    )
    check_lengths(encoded, config, names, new_tokens=new_tokens)
    return [item.tokens for item in encoded]
