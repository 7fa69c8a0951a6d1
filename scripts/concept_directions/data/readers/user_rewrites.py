"""User-provided rewrites of the test texts."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from concept_directions.data.readers.complete_tables import read_complete_table
from concept_directions.data.readers.sheets import format_location, quote_values
from concept_directions.data.text_keys import compute_text_keys
from concept_directions.errors import UserError


def read_user_rewrites(path: Path | str, test_texts: Iterable[str]) -> list[tuple[str, str]]:
    """(test text, rewrite) for each row whose text is a test text: exactly or, failing that, by its key."""
    table = read_complete_table(path, ("text", "rewrite"))
    texts = dict.fromkeys(test_texts)
    spellings = defaultdict(list)
    for key, text in zip(compute_text_keys(texts), texts, strict=True):
        spellings[key].append(text)
    matches = [
        [text] if text in texts else spellings[key]
        for key, text in zip(compute_text_keys(table["text"]), table["text"], strict=True)
    ]
    unmatched = table[[not match for match in matches]]
    if len(unmatched):
        first = f"{format_location(path, unmatched.index[0])}: {quote_values(unmatched['text'].iloc[0])}"
        if len(unmatched) == len(table):
            raise UserError(
                f"{first} is not a text of the test split, and nor is any other in this file. Copy the texts "
                "from the rows of pairs.parquet whose split is test."
            )
        print(
            f"Warning: {len(unmatched):,} of {len(table):,} rewrites match no test text and are left out. "
            f"The first is {first}."
        )
    return [
        (text, rewrite) for match, rewrite in zip(matches, table["rewrite"], strict=True) for text in match
    ]
