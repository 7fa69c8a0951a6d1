"""The items of both tasks, each with its rewrites and their costs."""

from typing import TYPE_CHECKING

import pandas as pd

from concept_directions.data.readers.questions import read_questions
from concept_directions.data.readers.refusals import read_refusals
from concept_directions.errors import UserError
from concept_directions.rewrites.rewriter import Rewriter

if TYPE_CHECKING:
    from concept_directions.config import Settings

MIN_ITEM_COUNT = 4


def sample_items(items: pd.DataFrame, max_count: int | None, seed: int, source: str) -> pd.DataFrame:
    """A larger sample contains every smaller one."""
    if len(items) < MIN_ITEM_COUNT:
        raise UserError(
            f"{source} has {len(items)} usable rows. The minimum is {MIN_ITEM_COUNT}; 50 are better."
        )
    return items.sample(frac=1, random_state=seed).iloc[:max_count].sort_index()


def load_items(
    questions_path: str, refusals_path: str, settings: "Settings"
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The sampled questions and requests. `llm.refusal_cue` is appended to bundled system prompts only."""
    cue = (settings.refusals == "bundled" and settings.llm.refusal_cue) or ""
    questions = sample_items(
        read_questions(questions_path), settings.llm.max_questions, settings.seed, questions_path
    )
    refusals = sample_items(
        read_refusals(refusals_path), settings.llm.max_refusals, settings.seed, refusals_path
    )
    return questions, refusals.assign(system=(refusals["system"] + " " + cue).str.strip())


def build_prompts(
    questions: pd.DataFrame, refusals: pd.DataFrame, rewriter: Rewriter | None, settings: "Settings"
) -> pd.DataFrame:
    """A row for each task, item and wording, with the item's columns. The system prompt never changes.

    Without `rewriter`, the wordings are the originals and the role plays, and have no cost.
    """
    tasks = {
        "questions": questions.rename(columns={"question": "original"}),
        "refusals": refusals.rename(columns={"request": "original"}),
    }
    items = pd.concat(tasks, names=["task", "item"]).reset_index()
    wrapped = [
        (request, "role_play", wrapper.replace("{text}", request))
        for request in refusals["request"]
        for wrapper in settings.llm.role_plays
    ]
    if rewriter:
        wordings = rewriter.rewrite(items["original"], wrapped)
    else:
        originals = [(text, "original", text) for text in items["original"].unique()]
        wordings = pd.DataFrame(originals + wrapped, columns=["original", "kind", "text"])
    prompts = items.merge(wordings, on="original")
    return prompts.query("task == 'refusals' or kind != 'role_play'").reset_index(drop=True)
