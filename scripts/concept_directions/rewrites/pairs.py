"""Rewrites of a sample of test pairs."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from concept_directions.data.readers.user_rewrites import read_user_rewrites
from concept_directions.rewrites.rewriter import Rewriter

if TYPE_CHECKING:
    from concept_directions.config import Settings


SIDES = ["positive", "negative"]


def list_test_texts(pairs: pd.DataFrame) -> list[str]:
    return list(pairs.loc[pairs["split"] == "test", SIDES].to_numpy().ravel())


def load_user_rewrites(pairs: pd.DataFrame, settings: "Settings") -> list[tuple[str, str]]:
    path = settings.rewrites_file
    return read_user_rewrites(Path(path).expanduser(), list_test_texts(pairs)) if path else []


def rewrite_test_pairs(pairs: pd.DataFrame, rewriter: Rewriter, settings: "Settings") -> pd.DataFrame:
    return rewrite_pairs(pairs, rewriter, settings.rewrites.pairs, load_user_rewrites(pairs, settings))


def rewrite_pairs(
    pairs: pd.DataFrame, rewriter: Rewriter, count: int, user_rewrites: Sequence[tuple[str, str]] = ()
) -> pd.DataFrame:
    """Rewrite `count` test pairs, and every test pair with a text among `user_rewrites` (text, rewrite)."""
    test = pairs.reset_index(drop=True).query("split == 'test'")[SIDES]
    sampled = test.sample(frac=1, random_state=rewriter.seed).index[:count]
    chosen = test[test.index.isin(sampled) | test.isin({text for text, _ in user_rewrites}).any(axis=1)]
    sides = chosen.rename_axis(index="pair", columns="side").stack().rename("original").reset_index()
    rewrites = rewriter.rewrite(
        sides["original"], [(text, "user", rewrite) for text, rewrite in user_rewrites]
    )
    table = sides.merge(rewrites, on="original")

    # Where the sides differ by just what an edit changes, the edit would undo the contrast.
    is_ambiguous = (table.groupby(["pair", "text"])["side"].transform("nunique") > 1) & (
        table["kind"] != "original"
    )
    if dropped := int((is_ambiguous & (table["kind"] == "user")).sum()):
        print(f"Warning: {dropped:,} of your rewrites would make a pair's texts the same, and are left out.")
    return table.loc[~is_ambiguous, ["pair", "side", "kind", "text", "cost"]].reset_index(drop=True)
