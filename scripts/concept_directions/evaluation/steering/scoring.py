"""How positive each trial is: by a judge of the generated text, or by the model's preference between two answers."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import expit

from concept_directions.activations.study_model import StudyModel
from concept_directions.directions.store import Directions
from concept_directions.evaluation.steering.closed_answers import swap_answer_order
from concept_directions.evaluation.steering.encoders import INSTRUCTION_COLUMNS
from concept_directions.evaluation.steering.trained_judge import TextFunction, train_judge
from concept_directions.evaluation.steering.vectors import BASELINES, Condition, build_steering_vectors
from concept_directions.models.classifiers import TextModel
from concept_directions.models.hub import ModelFiles
from concept_directions.models.interventions import steer
from concept_directions.models.loading import Hardware, load_embedder, load_judge
from concept_directions.progress import show_progress

if TYPE_CHECKING:
    from concept_directions.config import Settings

# Adds the columns `score`, and `rank_score`, which orders trials whose probabilities round to 1.
type Scorer = Callable[[pd.DataFrame], pd.DataFrame]


def create_answer_scorer(
    model: StudyModel, prompts: pd.DataFrame, directions: Directions, settings: "Settings"
) -> Scorer:
    """For `prompts` whose scorer is the steered model itself."""
    score = score_by_answers if prompts["scorer"].iloc[0] == "answers" else score_by_likelihood
    return partial(score, model=model, prompts=prompts, directions=directions, settings=settings)


def create_judge(
    files: ModelFiles | None, pairs: pd.DataFrame, prompts: pd.DataFrame, settings: "Settings"
) -> Scorer | None:
    """The scorer of generated texts, or None if `prompts` names one that needs the steered model."""
    hardware, name = Hardware.from_settings(settings), prompts["scorer"].iloc[0]
    if files and name == "judge":
        return partial(score_by_judge, judge=load_judge(files, hardware), settings=settings)
    if files and name == "trained_judge":
        embedder = load_embedder(files, hardware)
        return partial(
            score_by_trained_judge, judge=train_judge(pairs, embedder.compute_embeddings, settings.seed)
        )
    return None


def score_by_judge(trials: pd.DataFrame, judge: TextModel, settings: "Settings") -> pd.DataFrame:
    """The judge reads a continued text from its beginning, but a reply without its prompt."""
    texts = (trials["opening"].mask(trials["is_reply"], "") + trials["continuation"]).tolist()
    hypotheses = [settings.hypothesis] * len(texts) if settings.hypothesis else None
    log_odds = judge.compute_log_odds(texts, str(settings.judge_label), hypotheses)
    return _assign_scores(trials, "judge", expit(log_odds), log_odds)


def score_by_trained_judge(trials: pd.DataFrame, judge: TextFunction) -> pd.DataFrame:
    """It reads the generated text alone, since an opening comes from one side of a pair."""
    log_odds = judge(trials["continuation"].tolist())
    return _assign_scores(trials, "trained_judge", expit(log_odds), log_odds)


def score_by_answers(
    trials: pd.DataFrame,
    model: StudyModel,
    prompts: pd.DataFrame,
    directions: Directions,
    settings: "Settings",
) -> pd.DataFrame:
    """The probability of the positive answer among the pair's two, averaged over both orders of the options."""
    swapped = swap_answer_order(prompts)
    orders = [prompts] if swapped.equals(prompts) else [prompts, swapped]
    log_odds = np.array(
        [
            _compute_preferences(trials, model, order, directions, settings, per_token=False)
            for order in orders
        ]
    )
    log_odds *= np.where(
        trials["method"] == "TestSet", trials["sign"], 1
    )  # its signs are a pair's two answers
    return _assign_scores(trials, "answers", expit(log_odds).mean(axis=0), log_odds.mean(axis=0))


def score_by_likelihood(
    trials: pd.DataFrame,
    model: StudyModel,
    prompts: pd.DataFrame,
    directions: Directions,
    settings: "Settings",
) -> pd.DataFrame:
    """The log-likelihood per token of the positive text minus that of the negative text. It is only a diagnostic."""
    scores = _compute_preferences(trials, model, prompts, directions, settings, per_token=True)
    scores *= np.where(trials["method"] == "TestSet", trials["sign"] / 2, 1)
    return _assign_scores(trials, "likelihood", scores, scores)


def _assign_scores(trials: pd.DataFrame, scorer: str, scores: np.ndarray, ranks: np.ndarray) -> pd.DataFrame:
    return trials.drop(columns="is_reply").assign(scorer=scorer, score=scores, rank_score=ranks)


def _compute_preferences(
    trials: pd.DataFrame,
    model: StudyModel,
    prompts: pd.DataFrame,
    directions: Directions,
    settings: "Settings",
    *,
    per_token: bool,
) -> np.ndarray:
    """The log-likelihood of each trial's positive text minus that of its negative text, under its condition."""
    prompt_ids, scores = trials["prompt_id"].to_numpy(), np.empty(len(trials))
    # Conditions that steer one layer on the same prompts share the blocks below it.
    batches: dict[tuple, list[tuple[np.ndarray, np.ndarray]]] = defaultdict(list)
    groups = trials.groupby(["method", "layer", "strength", "sign"], sort=False).indices
    for (method, layer, strength, sign), rows in groups.items():
        instruction = prompts[INSTRUCTION_COLUMNS[sign]].iloc[0] if method == "Instruction" else ""
        if method in BASELINES:
            layer, vectors = 0, np.zeros((1, directions.model.hidden), np.float32)
        else:
            vectors = build_steering_vectors(directions, Condition(method, layer, strength), settings)
        for draw in np.unique(prompt_ids[rows] % len(vectors)):
            draw_rows = rows[prompt_ids[rows] % len(vectors) == draw]
            batches[instruction, layer, *prompt_ids[draw_rows]].append((draw_rows, sign * vectors[draw]))
    for (instruction, layer, *indices), members in show_progress("Likelihoods", batches.items()):
        pairs = prompts.iloc[indices]
        texts = model.encode_for_scoring(
            [*pairs["positive"], *pairs["negative"]], pairs["prompt"].tolist() * 2, instruction
        )
        interventions = [partial(steer, layer=layer, vector=vector) for _, vector in members]
        likelihoods = model.backend.score_likelihoods(texts, interventions, layer)
        for (rows, _), values in zip(members, likelihoods, strict=True):
            scores[rows] = np.subtract(*(values.per_token if per_token else values.total).reshape(2, -1))
    return scores
