"""Decide how the texts are read, and refuse what cannot work, before any weights load."""

import re
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from transformers import PretrainedConfig, PreTrainedTokenizerBase

from concept_directions.activations.study_model import check_readable_rows
from concept_directions.activations.texts import DistinctTexts
from concept_directions.errors import UserError
from concept_directions.models.chat_templates import TEMPLATE_DATE
from concept_directions.models.encoding import Encoder, Position

if TYPE_CHECKING:
    from concept_directions.config import Settings


def resolve_reading(
    pairs: pd.DataFrame, tokenizer: PreTrainedTokenizerBase, settings: "Settings"
) -> dict[str, Any]:
    """The settings `template`, `chat_template` and `position`, with `auto` resolved."""
    has_prompts = bool((pairs["prompt"] != "").any())
    chat = bool(
        has_prompts and tokenizer.chat_template
        if settings.chat_template == "auto"
        else settings.chat_template
    )
    position = choose_default_position(pairs) if settings.position == "auto" else settings.position
    plan = {"template": settings.template, "chat": chat, "position": position}
    return plan | ({"chat_template_date": TEMPLATE_DATE.isoformat()} if chat else {})


def plan_reading(
    pairs: pd.DataFrame, tokenizer: PreTrainedTokenizerBase, config: PretrainedConfig, settings: "Settings"
) -> dict[str, Any]:
    """Refuses, by its row, any text that the model cannot read."""
    plan, texts = resolve_reading(pairs, tokenizer, settings), DistinctTexts.from_pairs(pairs).table
    check_readable_rows(Encoder(tokenizer, settings.template, plan["chat"]), config, plan["position"], texts)
    shape = config.get_text_config()
    return plan | {"texts": len(texts), "layers": shape.num_hidden_layers, "hidden": shape.hidden_size}


def choose_default_position(pairs: pd.DataFrame) -> Position:
    """A reply's last token is usually punctuation, so read its mean or, in "(A)", the letter."""
    if not (pairs["prompt"] != "").any():
        return "last"
    replies = pd.concat([pairs["positive"], pairs["negative"]]).unique()
    return -1 if all(re.fullmatch(r"\(?[A-Za-z0-9]\)", reply) for reply in replies) else "mean"


def check_disk_space(plan: dict[str, Any], directory: Path) -> None:
    # The shards and the merged layers exist side by side for a moment.
    needed = 2 * plan["texts"] * plan["layers"] * plan["hidden"] * np.float32().itemsize
    replaced = sum(file.stat().st_size for file in directory.glob("activations/*"))
    free = shutil.disk_usage(directory).free + replaced
    if needed > free:
        raise UserError(
            f"This study needs about {needed / 1e9:.1f} GB for its activations, and the disk of {directory} has "
            f"{free / 1e9:.1f} GB free. Free some space, or set `max_pairs`."
        )
