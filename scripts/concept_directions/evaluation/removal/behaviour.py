"""Does the model still act on the concept? Either measure is a share of pairs, for which chance is one half."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import softmax

from concept_directions.activations.study_model import StudyModel
from concept_directions.data.links import SIDES, compute_link_ids
from concept_directions.evaluation.fitted_study import build_interval_columns, build_links, score_margins
from concept_directions.evaluation.steering.scoring import Scorer
from concept_directions.models.backend import Intervention
from concept_directions.models.encoding import Encoder, get_context_length
from concept_directions.statistics.intervals import estimate_mean, estimate_proportion

if TYPE_CHECKING:
    from concept_directions.config import Settings


def measure_behaviour(
    model: StudyModel,
    pairs: pd.DataFrame,
    conditions: Mapping[str, Intervention],
    layer: int,
    judge: Scorer | None,
    settings: "Settings",
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """One row for each condition, with its paired change from the first; and the score of each text.

    With a judge, the model continues both texts of a pair, and the continuation of the positive one should be the
    more positive. Without one, the model should find the positive answer the likelier.
    """
    pairs = pairs.sample(frac=1, random_state=settings.seed).head(
        settings.steering.test_prompts if judge else len(pairs)
    )
    sides = pairs.assign(pair=range(len(pairs))).melt(["pair", "prompt"], list(SIDES), "side", "text")
    trials = pd.DataFrame({"method": list(conditions)}).merge(sides, how="cross")
    encoded = model.encode_for_scoring(sides["text"].tolist(), sides["prompt"].tolist())
    if judge:
        token_count, has_prompts = settings.steering.tokens, (pairs["prompt"] != "").any()
        max_context_length = get_context_length(model.backend.config) - token_count
        # After a whole reply, a chat model would only end its turn.
        contexts = [
            item.tokens[: (item.start + item.end + 1) // 2 if has_prompts else item.end][-max_context_length:]
            for item in encoded
        ]
        texts = []
        for intervention in conditions.values():
            [tokens] = model.backend.generate_tokens(contexts, token_count, intervention=intervention).tokens
            texts += Encoder(model.tokenizer).decode_answers(contexts, tokens)
        trials["context"] = model.tokenizer.batch_decode(contexts, skip_special_tokens=True) * len(conditions)
        judged = judge(pd.DataFrame({"continuation": texts, "opening": "", "is_reply": True}))
        scores, trials = judged["rank_score"].to_numpy(), trials.join(judged[["continuation", "score"]])
    else:
        likelihoods = model.backend.score_likelihoods(encoded, list(conditions.values()), layer)
        scores = np.concatenate([values.total for values in likelihoods])
        trials["score"] = softmax(scores.reshape(len(conditions), 2, -1), axis=1).ravel()
    positive, negative = scores.reshape(len(conditions), 2, -1).swapaxes(0, 1)
    outcomes, links = score_margins(positive - negative), build_links(compute_link_ids(pairs))
    table = pd.DataFrame(
        {"method": name, "measure": "continuations" if judge else "answers", "pairs": len(pairs)}
        | build_interval_columns("behaviour", estimate_proportion(values, links), "behaviour")
        | build_interval_columns(
            "behaviour_change", estimate_mean(values - outcomes[0], links), "behaviour_change"
        )
        for name, values in zip(conditions, outcomes, strict=True)
    )
    return table, trials
