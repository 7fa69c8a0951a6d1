"""Check that a model can read the user's own rewrites, before its weights load."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from transformers import PreTrainedTokenizerBase

from concept_directions.activations.plan import resolve_reading
from concept_directions.activations.study_model import encode_readable_rows
from concept_directions.data.readers.complete_tables import read_complete_table
from concept_directions.data.readers.sheets import format_location
from concept_directions.models.encoding import Encoder
from concept_directions.rewrites.pairs import SIDES, load_user_rewrites

if TYPE_CHECKING:
    from concept_directions.config import Settings


def check_user_rewrites(
    pairs: pd.DataFrame, tokenizer: PreTrainedTokenizerBase, config: Any, settings: "Settings"
) -> None:
    """Each rewrite is checked under every test prompt of its text."""
    if not settings.rewrites_file:
        return
    path, plan = Path(settings.rewrites_file).expanduser(), resolve_reading(pairs, tokenizer, settings)
    rows = {text: row for row, text in read_complete_table(path, ("text", "rewrite"))["rewrite"].items()}
    texts = pairs[pairs["split"] == "test"].melt(["prompt", "origin"], SIDES, value_name="original")
    texts = texts.merge(pd.DataFrame(load_user_rewrites(pairs, settings), columns=["original", "text"]))
    texts["origin"] = [
        f"{format_location(path, rows[row.text])}, a rewrite of {row.origin}" for row in texts.itertuples()
    ]
    encode_readable_rows(Encoder(tokenizer, plan["template"], plan["chat"]), config, plan["position"], texts)
