"""A judge for data without one: logistic regression on sentence embeddings of the training pairs."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, PredefinedSplit

from concept_directions.directions.folds import build_linked_folds

_MAX_PAIR_COUNT, _FOLD_COUNT = 1000, 4

type TextFunction = Callable[[Sequence[str]], np.ndarray]


def train_judge(pairs: pd.DataFrame, embed_texts: TextFunction, seed: int) -> TextFunction:
    """A function from texts to the log-odds of the positive side. It sees only `fit`, and never the steered model."""
    training = pairs[pairs["split"] == "fit"].sample(frac=1, random_state=seed).head(_MAX_PAIR_COUNT)
    folds = build_linked_folds(training, _FOLD_COUNT, seed).argmax(axis=0)
    # The penalty is chosen by log loss, so that an effect on the probability means what it says.
    search = GridSearchCV(
        LogisticRegression(max_iter=1000),
        {"alpha": np.logspace(-3, 1, 5)},
        scoring="neg_log_loss",
        cv=PredefinedSplit(np.tile(folds, 2)),
    )
    search.fit(embed_texts([*training["positive"], *training["negative"]]), np.repeat([1, 0], len(training)))
    return lambda texts: search.decision_function(embed_texts(texts)).astype(float)
