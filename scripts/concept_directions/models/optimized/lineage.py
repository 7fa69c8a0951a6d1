"""Which rows each segment of blocks must compute during steered generation.

Up to its steered layer, a text's state depends only on its history: the prompt and the tokens so far. Texts with the
same history share one unsteered row, and each leaves it at its own layer. If the texts are scored, that row continues
to the output head, where it gives the unsteered model's probabilities.
"""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Lineage:
    """The rows are the unfinished texts, followed by their distinct histories."""

    texts: np.ndarray  # [unfinished texts], each one's index: variant × prompt count + prompt
    history: np.ndarray  # [unfinished texts]
    first_segment: np.ndarray  # [all texts], the first segment in which a text has its own row
    scored: bool

    def append_tokens(self, kept: np.ndarray, tokens: np.ndarray) -> tuple["Lineage", np.ndarray]:
        """The lineage of the `kept` texts, each one token longer, and the parent row of each new row."""
        keys = (self.history + len(self.first_segment) * tokens)[kept]
        _, first, history = np.unique(keys, return_index=True, return_inverse=True)
        parents = np.append(kept, len(self.texts) + self.history[kept[first]])
        return Lineage(self.texts[kept], history, self.first_segment, self.scored), parents

    def list_rows(self, segment: int) -> np.ndarray:
        has_own_row = self.first_segment[self.texts] <= segment
        histories = np.unique(self.history if self.scored else self.history[~has_own_row])
        return np.append(np.flatnonzero(has_own_row), len(self.texts) + histories)

    def find_sources(self, rows: np.ndarray, segment: int) -> np.ndarray:
        """For each of `rows`, the row of the previous segment that it continues."""
        sources = np.arange(len(self.texts) + self.history.max() + 1)
        leaving = np.flatnonzero(self.first_segment[self.texts] == segment)
        sources[leaving] = len(self.texts) + self.history[leaving]
        return sources[rows]

    def find_texts(self, rows: np.ndarray) -> np.ndarray:
        """The text of each of `rows`. For a history, it is any text with that history."""
        return np.append(self.texts, self.texts[np.unique(self.history, return_index=True)[1]])[rows]
