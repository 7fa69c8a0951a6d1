"""Choose the steering prompts, the scorer and the instructions, before any weights load."""

from typing import TYPE_CHECKING, Any

import pandas as pd
from transformers import PreTrainedTokenizerBase

from concept_directions.activations.layers import select_layers, select_scrubbed_layers
from concept_directions.activations.plan import resolve_reading
from concept_directions.data.controls import drop_overlapping_pairs
from concept_directions.directions.methods import select_methods
from concept_directions.errors import UserError
from concept_directions.evaluation.steering.closed_answers import has_closed_answers
from concept_directions.evaluation.steering.encoders import (
    INSTRUCTION_COLUMNS,
    build_generation_encoder,
    encode_openings,
)
from concept_directions.evaluation.steering.prompts import choose_prompts

if TYPE_CHECKING:
    from concept_directions.config import Settings

_EXAMPLE_COUNT, _MAX_EXAMPLE_LENGTH = 3, 300


def plan_steering(
    pairs: pd.DataFrame, tokenizer: PreTrainedTokenizerBase, config: Any, settings: "Settings"
) -> pd.DataFrame:
    """The prompts, with the constant columns `scorer` and `INSTRUCTION_COLUMNS`. Refuses what would fail later."""
    select_methods(settings.methods)
    select_layers(config.get_text_config().num_hidden_layers, settings)
    select_scrubbed_layers(config.get_text_config().num_hidden_layers, settings)
    counts = {"probe": settings.steering.probe_prompts, "test": settings.steering.test_prompts}
    prompts = choose_prompts(drop_overlapping_pairs(pairs), settings.steering_prompts, counts, settings.seed)
    encoder = build_generation_encoder(tokenizer, resolve_reading(pairs, tokenizer, settings), prompts)
    encode_openings(encoder, config, prompts, settings.steering.tokens)
    scorer = choose_scorer(pairs, settings.judge)
    # An example of a closed answer, such as "(A)", says nothing without its question.
    instructions = settings.instructions or (
        ["", ""] if scorer == "answers" else _build_example_instructions(pairs, settings.seed)
    )
    try:
        for instruction in instructions:
            encode_openings(encoder, config, prompts, settings.steering.tokens, instruction)
    except UserError as error:
        if settings.instructions:
            raise UserError(f"With the setting `instructions`: {error}") from error
        instructions = ["", ""]
    return prompts.assign(scorer=scorer, **dict(zip(INSTRUCTION_COLUMNS.values(), instructions, strict=True)))


def choose_scorer(pairs: pd.DataFrame, judge: str | None) -> str:
    if judge not in (None, "none"):
        return "judge"
    if has_closed_answers(pairs):
        return "answers"
    return "likelihood" if judge else "trained_judge"


def _build_example_instructions(pairs: pd.DataFrame, seed: int) -> list[str]:
    """A few-shot prompt for each side, which is the cheapest alternative that needs no input from the user."""
    examples = pairs[pairs["split"] == "fit"].sample(_EXAMPLE_COUNT, random_state=seed)
    return [
        "\n".join(
            ["Write in the same way as these examples.", *("- " + examples[side].str[:_MAX_EXAMPLE_LENGTH])]
        )
        for side in ("positive", "negative")
    ]
