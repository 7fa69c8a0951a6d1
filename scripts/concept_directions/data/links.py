"""Links between dependent pairs: a shared text, prompt or group."""

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from concept_directions.conversations import format_prompt
from concept_directions.data.multiple_choice import sort_options
from concept_directions.data.text_keys import compute_text_keys

SIDES = ["positive", "negative"]
TEXT_COLUMNS = [*SIDES, "prompt"]
MAX_CLOSED_SET_SIZE = 6
MAX_CLOSED_TABLE_SIZE = 32
MIN_CLOSED_SET_COVERAGE = 0.9
MIN_STOCK_REPLY_COUNT = 4
MIN_STOCK_REPLY_FRACTION = 0.1
MIN_DISTINCT_PARTNER_FRACTION = 0.8


def compute_link_ids(pairs: pd.DataFrame) -> pd.DataFrame:
    """Integer columns positive, negative, prompt and group. Two pairs are linked if they have an id in common.

    An empty prompt and a reply from a closed set get unique ids. Closed sets are recognized by their
    frequency, so pass the whole data set where possible, and select rows from the result.
    """
    count = len(pairs)
    codes, texts = pd.factorize(pd.concat([pairs["positive"], pairs["negative"]]))
    text_ids, keys = pd.factorize(pd.Series(compute_text_keys(texts)))
    text_ids = text_ids[codes].reshape(2, count)
    codes, prompts = pd.factorize(pairs["prompt"])
    prompt_keys = compute_text_keys(sort_options(format_prompt(prompt)) for prompt in prompts)
    prompt_ids = pd.factorize(pd.Series(prompt_keys))[0][codes]

    has_prompt = (pairs["prompt"] != "").to_numpy()
    is_closed = np.array([len(key) == 1 and key.isascii() for key in keys])  # option labels
    is_closed[_find_stock_replies(text_ids[:, has_prompt], prompt_ids[has_prompt])] = True
    ids = np.vstack([text_ids, 2 * count + prompt_ids, 3 * count + pd.factorize(pairs["group"])[0]])
    unlinked = np.vstack([is_closed[text_ids] & has_prompt, ~has_prompt, np.zeros(count, bool)])
    ids[unlinked] = 4 * count + np.arange(unlinked.sum())
    return pd.DataFrame(ids.T, index=pairs.index, columns=[*TEXT_COLUMNS, "group"])


def _find_stock_replies(reply_ids: np.ndarray, prompt_ids: np.ndarray) -> np.ndarray:
    """The ids of a closed set of answers (Yes and No), and of frequent replies to varied partners (refusals)."""
    table = pd.DataFrame(
        {"reply": reply_ids.ravel(), "partner": reply_ids[::-1].ravel(), "prompt": np.tile(prompt_ids, 2)}
    ).drop_duplicates(["reply", "prompt"])
    replies = table.groupby("reply")["partner"].agg(["size", "nunique"])
    replies = replies[replies["size"] >= MIN_STOCK_REPLY_COUNT]
    most_common = replies["size"].nlargest(MAX_CLOSED_SET_SIZE)
    is_closed_set = most_common.sum() >= MIN_CLOSED_SET_COVERAGE * len(table)
    fraction = replies["size"] / table["prompt"].nunique()
    # A frequent reply that recurs with the same partners is a repeated pair, which can be memorized.
    has_varied_partners = replies["nunique"] >= MIN_DISTINCT_PARTNER_FRACTION * replies["size"]
    is_stock = (fraction >= MIN_CLOSED_SET_COVERAGE) | (
        (fraction >= MIN_STOCK_REPLY_FRACTION) & has_varied_partners
    )
    if is_closed_set:
        is_stock[most_common.index[fraction[most_common.index] >= MIN_STOCK_REPLY_FRACTION]] = True
    return replies.index[is_stock].to_numpy()


def compute_row_ids(features: pd.DataFrame) -> np.ndarray:
    """Equal for table rows with equal features, unless the rows are a closed set, as with a few yes/no columns."""
    categories = features.select_dtypes(exclude="number")
    keys = features.copy()
    for name, column in categories.items():
        codes, values = pd.factorize(column)
        keys[name] = np.array(compute_text_keys(values))[codes]
    ids = keys.groupby(list(keys), sort=False).ngroup().to_numpy()
    # Where only a few rows occur, or most combinations of a few values, independent samples are equal by chance.
    distinct_count, combination_count = ids.max() + 1, keys.nunique().astype(float).prod()
    is_dense = combination_count <= min(2 * distinct_count, MAX_CLOSED_TABLE_SIZE)
    is_closed_set = is_dense or distinct_count <= MAX_CLOSED_SET_SIZE
    return np.arange(len(ids)) if is_closed_set else ids


def find_connected_components(link_ids: pd.DataFrame) -> np.ndarray:
    """For each pair, the index of its connected component in the graph of links."""
    count = len(link_ids)
    nodes = count + pd.factorize(link_ids.to_numpy().ravel())[0]
    edges = (np.repeat(np.arange(count), link_ids.shape[1]), nodes)
    graph = coo_array((np.ones(len(nodes), dtype=bool), edges), shape=(nodes.max() + 1,) * 2)
    return connected_components(graph, directed=False)[1][:count]


def get_training_splits(split: str) -> list[str]:
    """The splits that influence a direction, or its selection, before it is evaluated on `split`."""
    return ["fit"] if split == "probe" else ["fit", "probe"]


def find_overlap(link_ids: pd.DataFrame, splits: pd.Series) -> np.ndarray:
    """A mask of the held-out pairs that have an id in common with a pair of their training splits."""
    ids, overlap = link_ids.to_numpy(), np.zeros(len(splits), bool)
    for split, rows in (("probe", splits == "probe"), ("test", ~splits.isin(["fit", "probe"]))):
        overlap[rows] = np.isin(ids[rows], ids[splits.isin(get_training_splits(split))]).any(axis=1)
    return overlap
