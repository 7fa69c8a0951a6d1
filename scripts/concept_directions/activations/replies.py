"""Pairs from two instructions: the model answers each question under both."""

from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
from transformers import PreTrainedTokenizerBase

from concept_directions.conversations import add_instruction, serialize_prompt
from concept_directions.data.limits import MIN_PAIRS_PER_SPLIT
from concept_directions.data.readers.open_questions import read_open_questions
from concept_directions.data.text_keys import compute_text_keys
from concept_directions.errors import UserError
from concept_directions.models.backend import Backend
from concept_directions.models.encoding import Encoder, check_lengths
from concept_directions.models.sequences import count_shared_prefix

if TYPE_CHECKING:
    from concept_directions.config import Settings

_MAX_SHARED_FRACTION = 0.8  # of the shorter reply
_MIN_PAIR_COUNT = 5 * MIN_PAIRS_PER_SPLIT


def generate_reply_pairs(
    backend: Backend, tokenizer: PreTrainedTokenizerBase, path: Path, settings: "Settings"
) -> pd.DataFrame:
    """The columns prompt, positive and negative. The prompt is the question alone, without any instruction."""
    questions = read_open_questions(path)
    if settings.max_pairs:  # `fit` and `test` get less than half of the pairs each
        questions = questions.sample(frac=1, random_state=settings.seed).head(5 * settings.max_pairs)
    chat = bool(tokenizer.chat_template if settings.chat_template == "auto" else settings.chat_template)
    encoder, names = Encoder(tokenizer, settings.template, chat), questions["origin"].tolist()
    prompts = [serialize_prompt([{"role": "user", "content": text}]) for text in questions["question"]]
    pairs = pd.DataFrame({"prompt": questions["question"]})
    for side, instruction in zip(("positive", "negative"), settings.instructions, strict=True):
        encoded = encoder.encode_prompts([add_instruction(prompt, instruction) for prompt in prompts], names)
        check_lengths(encoded, backend.config, names, new_tokens=settings.reply_tokens)
        tokens = [item.tokens for item in encoded]
        [replies] = backend.generate_tokens(tokens, settings.reply_tokens, label="Replies").tokens
        pairs[side] = [reply.strip() for reply in encoder.decode_answers(tokens, replies)]
    different = drop_equal_replies(pairs)
    summary = f"The replies to {len(different):,} of {len(pairs):,} questions differ between the two `instructions`."
    if len(different) < _MIN_PAIR_COUNT:
        raise UserError(
            f"{summary} A study needs {_MIN_PAIR_COUNT}. Use more questions, instructions that contrast more, or a "
            "model that follows instructions."
        )
    print(summary)
    return different


def drop_equal_replies(pairs: pd.DataFrame) -> pd.DataFrame:
    """Drops a pair with an empty reply, or whose replies agree until near the end of the shorter one."""
    keys = zip(compute_text_keys(pairs["positive"]), compute_text_keys(pairs["negative"]), strict=True)
    return pairs[
        [count_shared_prefix(*sides) < _MAX_SHARED_FRACTION * min(map(len, sides)) for sides in keys]
    ]
