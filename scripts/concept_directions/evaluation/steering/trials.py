"""Generate the steered texts. A trial is one prompt under one condition and one sign."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import product
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from concept_directions.activations.study_model import StudyModel
from concept_directions.conversations import format_prompt
from concept_directions.directions.store import Directions
from concept_directions.evaluation.steering.calibration import calibrate_strengths
from concept_directions.evaluation.steering.encoders import (
    INSTRUCTION_COLUMNS,
    build_generation_encoder,
    encode_openings,
    serialize_openings,
)
from concept_directions.evaluation.steering.fluency import compute_repetition
from concept_directions.evaluation.steering.vectors import Condition, build_steering_vectors
from concept_directions.models.backend import GenerationOutput, Steering, append_continuations
from concept_directions.models.encoding import EncodedText, Encoder

if TYPE_CHECKING:
    from concept_directions.config import Settings

SIGNS = (1, -1)
_MAX_CALIBRATION_TEXT_COUNT = 32


def generate_trials(
    model: StudyModel,
    prompts: pd.DataFrame,
    directions: Directions,
    conditions: Sequence[Condition],
    settings: "Settings",
) -> pd.DataFrame:
    """All layers, methods, strengths and signs of a prompt share a batch."""
    if not conditions:
        return pd.DataFrame()
    get_layer = attrgetter("layer")
    pending = sorted((condition for condition in conditions if condition.kl is None), key=get_layer)
    calibrated = [condition for condition in conditions if condition.kl is not None]
    calibrated += calibrate_conditions(model, prompts, directions, pending, settings) if pending else []
    tables = []
    for split, members in prompts.groupby("split", sort=False):
        variants = list(
            product(sorted((item for item in calibrated if split in item.splits), key=get_layer), SIGNS)
        )
        if variants:
            draws = [sign * build_steering_vectors(directions, item, settings) for item, sign in variants]
            vectors = np.array([rows[members.index % len(rows)] for rows in draws])
            steering = Steering([item.layer for item, _ in variants], vectors)
            labels = [asdict(item) | {"sign": sign} for item, sign in variants]
            tables.append(_generate_table(model, members, steering, labels, settings).drop(columns="splits"))
    return pd.concat(tables, ignore_index=True).astype({"kl_budget": float})


def calibrate_conditions(
    model: StudyModel,
    prompts: pd.DataFrame,
    directions: Directions,
    conditions: Sequence[Condition],
    settings: "Settings",
) -> list[Condition]:
    """Measure each condition's KL on unsteered continuations of `probe` prompts, and meet its budget if it has one."""
    probe = prompts[prompts["split"] == "probe"].head(_MAX_CALIBRATION_TEXT_COUNT)
    _, openings, output = _generate_texts(model, probe, None, settings)
    # The prompts alternate between the signs. Where they are few, each gets both.
    repeat_count = 2 if len(probe) <= _MAX_CALIBRATION_TEXT_COUNT // 2 else 1
    indices = np.arange(len(probe)).repeat(repeat_count)
    texts, signs = (
        append_continuations(openings, output.tokens),
        np.resize(np.float32(SIGNS), (len(indices), 1)),
    )
    draws = [build_steering_vectors(directions, replace(item, strength=1), settings) for item in conditions]
    strengths, divergences = calibrate_strengths(
        model.backend,
        [texts[index] for index in indices],
        Steering(
            [item.layer for item in conditions],
            np.array([signs * rows[indices % len(rows)] for rows in draws]),
        ),
        np.array([item.strength for item in conditions]),
        np.array([item.kl_budget for item in conditions], float),
    )
    return [
        replace(item, strength=strength, kl=kl)
        for item, strength, kl in zip(conditions, strengths.tolist(), divergences.tolist(), strict=True)
    ]


def generate_baselines(model: StudyModel, prompts: pd.DataFrame, settings: "Settings") -> pd.DataFrame:
    """The unsteered text under both signs; and as the two signs, each prompt's own pair and the two instructions."""
    labels = {"layer": -1, "strength": 0.0, "sign": 1, "method": "Unsteered"}

    def generate_unsteered(labels: dict[str, Any], instruction: str = "") -> pd.DataFrame:
        # Split by split, as the steered texts are, so that sampling gives a prompt the same draws.
        parts = (
            [rows for _, rows in prompts.groupby("split", sort=False)]
            if settings.steering.sample
            else [prompts]
        )
        return pd.concat(
            _generate_table(model, rows, None, [labels], settings, instruction) for rows in parts
        )

    table = generate_unsteered(labels)
    unsteered = pd.concat([table.assign(sign=sign) for sign in SIGNS], ignore_index=True)
    texts = [*prompts["positive"], *prompts["negative"]]
    encoded = model.encode_for_scoring(texts, prompts["prompt"].tolist() * len(SIGNS))
    [likelihoods] = model.backend.score_likelihoods(encoded, label="Perplexity")
    fluency = _measure_fluency(encoded, likelihoods.total) | {"tokens": likelihoods.tokens}
    test_set = unsteered.assign(method="TestSet", opening="", continuation=texts, **fluency)
    instructed = [
        generate_unsteered(labels | {"sign": sign, "method": "Instruction"}, instruction)
        for sign, column in INSTRUCTION_COLUMNS.items()
        if (instruction := prompts[column].iloc[0])
    ]
    return pd.concat([unsteered, test_set, *instructed], ignore_index=True)


def _generate_texts(
    model: StudyModel,
    prompts: pd.DataFrame,
    steering: Steering | None,
    settings: "Settings",
    instruction: str = "",
) -> tuple[Encoder, list[list[int]], GenerationOutput]:
    encoder = build_generation_encoder(model.tokenizer, model.plan, prompts)
    openings = encode_openings(encoder, model.backend.config, prompts, settings.steering.tokens, instruction)
    seed = settings.seed if settings.steering.sample else None
    output = model.backend.generate_tokens(
        openings,
        settings.steering.tokens,
        steering,
        seed=seed,
        scored=True,
        label="Steering" if steering else "Unsteered",
    )
    return encoder, openings, output


def _generate_table(
    model: StudyModel,
    prompts: pd.DataFrame,
    steering: Steering | None,
    labels: list[dict[str, Any]],
    settings: "Settings",
    instruction: str = "",
) -> pd.DataFrame:
    encoder, openings, output = _generate_texts(model, prompts, steering, settings, instruction)
    columns = prompts[["split"]].reset_index(names="prompt_id")
    columns["opening"] = [format_prompt(prompt) for prompt in serialize_openings(prompts)]
    columns["is_reply"] = (prompts["prompt"] != "").to_numpy() | encoder.chat
    trials = pd.DataFrame(labels).merge(columns, how="cross")
    answers = encoder.decode_answers(
        openings * len(labels), [tokens for rows in output.tokens for tokens in rows]
    )
    if not encoder.chat:  # after its reply, a base model generates the user's next turn
        answers = [
            answer.partition("\nUser:")[0] if is_reply else answer
            for answer, is_reply in zip(answers, trials["is_reply"], strict=True)
        ]
    encoded = append_continuations(openings, output.tokens)
    return trials.assign(continuation=answers, **_measure_fluency(encoded, output.log_likelihoods.ravel()))


def _measure_fluency(encoded: Sequence[EncodedText], log_likelihoods: np.ndarray) -> dict[str, Any]:
    spans = [item.tokens[item.start : item.end] for item in encoded]
    return {
        "log_likelihood": log_likelihoods,
        "tokens": list(map(len, spans)),
        "repetition": list(map(compute_repetition, spans)),
    }
