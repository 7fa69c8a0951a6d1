"""Token sequences as a tree in which each shared prefix occurs once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from concept_directions.models.sequences import Tokens, pad_sequences, round_up

# Matrix units process this many keys at a time, and are slow on a remainder.
KEY_BLOCK_SIZE = 32


@dataclass(frozen=True)
class PrefixTree:
    """Nodes in depth-first order."""

    tokens: np.ndarray  # [nodes]
    depth: np.ndarray  # [nodes], the token's position in its sequence
    owner: np.ndarray  # [nodes], the first sequence that passes through the node
    paths: np.ndarray  # [sequences, max_length], the node of each token

    @classmethod
    def from_sequences(cls, sequences: Sequence[Tokens], *, share: bool | np.ndarray = True) -> "PrefixTree":
        """Each sequence shares its prefix with the previous one, so sort `sequences` first.

        `share` can also hold one flag for each sequence after the first.
        """
        tokens, mask = pad_sequences(sequences)
        is_new = mask.copy()
        is_equal = (tokens[1:] == tokens[:-1]) & mask[:-1] & np.reshape(share, (-1, 1))
        is_new[1:] &= ~np.logical_and.accumulate(is_equal, axis=1)
        owner, depth = np.nonzero(is_new)
        paths = np.zeros(is_new.shape, np.int64)
        paths[is_new] = np.arange(len(owner))
        return cls(tokens[is_new], depth, owner, np.maximum.accumulate(paths, axis=0))

    def split_into_chunks(self, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Nodes [chunks, size], their candidate keys [chunks, keys], and the visibility mask [chunks, size, keys].

        In depth-first order a node's ancestors lie in its own chunk or on the path to that chunk's first node,
        so the cost of attention per node is independent of the tree's size. The last node pads the last chunk.
        """
        count = len(self.tokens)
        slots = np.arange(round_up(count, size)).reshape(-1, size)
        nodes = np.minimum(slots, count - 1)
        first = nodes[:, 0]
        levels = np.arange(round_up(self.depth[first].max() + size, KEY_BLOCK_SIZE) - size)
        keys = np.hstack([self.paths[self.owner[first]].take(levels, axis=1, mode="clip"), nodes])
        is_present = np.hstack([levels < self.depth[first, None], slots < count])
        key_depth = self.depth[keys][:, None, :]
        is_on_path = self.paths[self.owner[nodes][:, :, None], key_depth] == keys[:, None, :]
        return nodes, keys, is_present[:, None, :] & is_on_path & (key_depth <= self.depth[nodes][:, :, None])
