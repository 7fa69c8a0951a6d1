"""Select and group the example texts of a report."""

from typing import Any

import numpy as np
import pandas as pd

from concept_directions.conversations import format_prompt

_EXAMPLE_COUNT = 4
_LEVEL_COUNT = 3  # shades of each colour in page.css
_OUTLIER_LEVEL = 30


def assign_colour_levels(tokens: pd.DataFrame) -> pd.DataFrame:
    """Adds `level`, from `score`. Outliers get no colour: a text's first token can score far beyond all others."""
    deviations = tokens["score"].astype(float) - tokens["score"].median()
    levels = np.rint(deviations / max(deviations.abs().median(), 1e-12))
    return tokens.assign(
        level=levels.mask(levels.abs() > _OUTLIER_LEVEL, 0).clip(-_LEVEL_COUNT, _LEVEL_COUNT).astype(int)
    )


def list_reading_examples(texts: pd.DataFrame) -> list[list[dict[str, Any]]]:
    """The two texts of each pair, with their coloured tokens."""
    tokens = (
        texts[["tokens", "token_scores"]].set_axis(["token", "score"], axis=1).explode(["token", "score"])
    )
    coloured = [rows.to_dict("records") for _, rows in assign_colour_levels(tokens).groupby(level=0)]
    texts = texts.assign(tokens=coloured, prompt=texts["prompt"].map(format_prompt))
    return [sides.to_dict("records") for _, sides in texts.groupby("pair")]


def select_erasure_examples(texts: pd.DataFrame) -> list[dict[str, Any]]:
    """The first pairs. Each has the rows of its two sides, before and after erasure."""
    rows = texts.assign(prompt=texts["prompt"].map(format_prompt)).set_index(["pair", "method"]).sort_index()
    return [
        {
            stage: {row["side"]: row for row in rows.loc[[(pair, method)]].to_dict("records")}
            for stage, method in (("before", "NoErasure"), ("after", "Scrubbing"))
        }
        for pair in texts["pair"].unique()[: _EXAMPLE_COUNT // 2]
    ]


def select_steered_examples(trials: pd.DataFrame, choice: dict[str, Any]) -> list[dict[str, Any]]:
    """The first distinct test prompts by ID, with their unsteered trial and both trials steered by `choice`."""
    test = trials[trials["split"] == "test"]
    steered = test[
        (test["method"] == choice["method"])
        & (test["layer"] == choice["layer"])
        # `choice` is rounded to 6 significant digits, and `trials` to 6 decimals.
        & np.isclose(test["strength"], choice["strength"], atol=1e-6)
    ]
    sides = {
        "negative": steered[steered["sign"] == -1],
        "unsteered": test[(test["method"] == "Unsteered") & (test["sign"] == 1)],
        "positive": steered[steered["sign"] == 1],
    }
    trials_by_side = {
        name: {row["prompt_id"]: row for row in side.to_dict("records")} for name, side in sides.items()
    }
    prompts = sides["positive"].sort_values("prompt_id").drop_duplicates("opening").head(_EXAMPLE_COUNT)
    return [
        {"opening": opening, "sides": {name: rows[prompt_id] for name, rows in trials_by_side.items()}}
        for prompt_id, opening in zip(prompts["prompt_id"], prompts["opening"], strict=True)
    ]


def group_by_direction(table: pd.DataFrame | None) -> dict[tuple[str, int], list[dict[str, Any]]]:
    """Rows by method and layer, in the table's order, with prompts formatted for display."""
    groups: dict[tuple[str, int], list[dict[str, Any]]] = {}
    # DataFrame.groupby would fail on an empty table, which has no columns.
    for row in [] if table is None else table.to_dict("records"):
        if isinstance(row.get("prompt"), str):
            row["prompt"] = format_prompt(row["prompt"])
        groups.setdefault((row["method"], row["layer"]), []).append(row)
    return groups
