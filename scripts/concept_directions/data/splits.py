"""Name, assign and sample the splits."""

import re
import unicodedata
import zlib
from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd

from concept_directions.data.limits import MIN_PAIRS_PER_SPLIT
from concept_directions.data.links import compute_link_ids, find_connected_components
from concept_directions.data.readers.sheets import quote_values
from concept_directions.errors import UserError

SPLIT_FRACTIONS = {"fit": 0.4, "probe": 0.3, "test": 0.3}
SPLIT_SYNONYMS = {"testing": "test"} | dict.fromkeys(["all", "train", "training"], "fit")
SPLIT_SYNONYMS |= dict.fromkeys(["val", "valid", "validation", "dev", "development"], "probe")


def normalize_split_name(name: str) -> str:
    """The canonical name of a split, safe in tables and file names. Training data is named `fit`."""
    name = unicodedata.normalize("NFKC", name).casefold()
    label = re.sub(r"[^a-z0-9]+", "_", name).strip("_")
    if (
        not label
        or len(label) > 40
        or any(character.isalnum() and not character.isascii() for character in name)
    ):
        label = f"{label[:30] or 'shift'}_{zlib.crc32(name.encode()):08x}"  # keeps the labels unique
    return SPLIT_SYNONYMS.get(label, label)


def sort_split_names(splits: Iterable[str]) -> list[str]:
    return [*SPLIT_FRACTIONS, *sorted(set(splits) - set(SPLIT_FRACTIONS))]


def compute_missing_fractions(given: Collection[str]) -> dict[str, float]:
    """How to divide the training pairs so that no split is missing."""
    fractions = {
        name: fraction for name, fraction in SPLIT_FRACTIONS.items() if name == "fit" or name not in given
    }
    if list(fractions) == ["fit", "probe"]:
        return {"fit": 0.5, "probe": 0.5}
    return {name: fraction / sum(fractions.values()) for name, fraction in fractions.items()}


def split_by_row(count: int, fractions: dict[str, float]) -> np.ndarray:
    ends = (np.cumsum(list(fractions.values()))[:-1] * count + 1e-6).astype(int)
    return np.repeat(list(fractions), np.diff([0, *ends, count]))


def split_linked(pairs: pd.DataFrame, fractions: dict[str, float], seed: int) -> np.ndarray:
    """Each pair's split, such that no link crosses two splits. It is "" for a pair that must be dropped for that."""
    # Sorting by text makes the result independent of the order of the rows.
    order = pairs.reset_index(drop=True).sort_values(["prompt", "positive", "negative"]).index.to_numpy()
    link_ids = compute_link_ids(pairs)
    components = pd.factorize(find_connected_components(link_ids)[order])[0]
    splits = _assign_components(components, fractions, seed)

    def get_min_split_size(assignment: np.ndarray) -> int:
        return min(int(np.sum(assignment == name)) for name in fractions)

    expected_count = min(fractions.values()) * len(pairs)
    if get_min_split_size(splits) < max(MIN_PAIRS_PER_SPLIT, expected_count / 3):
        splits = max(
            splits, _cut_components(link_ids.to_numpy()[order], fractions, seed), key=get_min_split_size
        )
    if get_min_split_size(splits) < MIN_PAIRS_PER_SPLIT <= expected_count and components.max() + 1 < len(
        pairs
    ):
        largest = np.sort(order[components == np.bincount(components).argmax()])
        raise _build_link_error(
            pairs.iloc[largest], link_ids.iloc[largest], len(pairs), get_min_split_size(splits)
        )
    return splits[np.argsort(order)]


def _assign_components(components: np.ndarray, fractions: dict[str, float], seed: int) -> np.ndarray:
    """Assign whole components, the largest first, each to the split that lacks the most pairs."""
    sizes = np.bincount(components)
    shuffled = np.random.default_rng(seed).permutation(len(sizes))
    deficits = {name: fraction * len(components) for name, fraction in fractions.items()}
    splits = np.empty(len(sizes), dtype=object)
    for component in shuffled[np.argsort(-sizes[shuffled], kind="stable")]:
        splits[component] = split = max(deficits, key=deficits.__getitem__)
        deficits[split] -= int(sizes[component])
    return splits[components]


def _cut_components(link_ids: np.ndarray, fractions: dict[str, float], seed: int) -> np.ndarray:
    """Assign pairs in random order, each to the split of its links, and drop those that would join two splits."""
    splits = np.full(len(link_ids), "", dtype=object)
    split_by_id: dict[int, str] = {}
    counts = dict.fromkeys(fractions, 0)
    for index in np.random.default_rng(seed).permutation(len(link_ids)):
        ids = link_ids[index].tolist()
        linked_splits = {split_by_id[link_id] for link_id in ids if link_id in split_by_id}
        if len(linked_splits) <= 1:
            split = min(linked_splits or fractions, key=lambda name: counts[name] / fractions[name])
            splits[index] = split
            counts[split] += 1
            split_by_id |= dict.fromkeys(ids, split)
    return splits


def _build_link_error(
    component: pd.DataFrame, link_ids: pd.DataFrame, pair_count: int, min_split_size: int
) -> UserError:
    ids = link_ids.to_numpy()
    rows, columns = np.nonzero(ids == np.bincount(ids.ravel()).argmax())
    pair, column = component.iloc[rows[0]], link_ids.columns[columns[0]]
    kind, advice = {
        "prompt": ("prompt", "Move a prompt that all rows share to `template`, add other prompts"),
        "group": ("group", "Use more and smaller groups"),
    }.get(column, ("text", "Add pairs with other texts"))
    return UserError(
        f"{pair['origin']}: the {kind} {quote_values(pair[column])} is in {len(set(rows)):,} pairs. Pairs that share a "
        f"text, prompt or group must stay in one split, and here {len(component):,} of {pair_count:,} are "
        f"linked, which leaves {min_split_size} for a split that needs {MIN_PAIRS_PER_SPLIT}. "
        f"{advice}, or assign the splits yourself in a `split` column."
    )


def sample_splits(pairs: pd.DataFrame, max_pairs: int, seed: int) -> pd.DataFrame:
    """Whole sampling units of each split, in the order of the file. A larger sample contains a smaller one."""
    samples = []
    for _, split in pairs.groupby("split"):
        units = pd.factorize(split["sampling_unit"])[0]
        shuffled = np.random.default_rng(seed).permutation(units.max() + 1)
        samples.append(split[np.isin(units, shuffled[np.bincount(units)[shuffled].cumsum() <= max_pairs])])
    return pd.concat(samples)
