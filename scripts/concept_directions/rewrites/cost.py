"""The cost of a rewrite: (1 − cosine similarity) × the ratio of the longer token count to the shorter."""

from collections.abc import Sequence

import numpy as np

from concept_directions.models.classifiers import TextModel

# An uncased embedder gives a change of case cost 0, which the solver would treat as a misclassified sample.
MIN_COST = 0.01


def compute_text_costs(embedder: TextModel, originals: Sequence[str], rewrites: Sequence[str]) -> np.ndarray:
    """0 for an unchanged text. Token counts come from `embedder`, so costs do not depend on the studied model."""
    texts = [*originals, *rewrites]
    before, after = np.split(embedder.compute_embeddings(texts).astype(float), 2)
    tokens = embedder.tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
    counts = np.array([max(len(row), 1) for row in tokens]).reshape(2, -1)
    costs = (1 - (before * after).sum(axis=1)) * counts.max(axis=0) / counts.min(axis=0)
    changed = [original != rewrite for original, rewrite in zip(originals, rewrites, strict=True)]
    return np.where(changed, np.maximum(costs, MIN_COST), 0.0)
