"""Which vector to steer with, and whether it changes what the model writes or answers."""

import numpy as np
import pandas as pd

from concept_directions.evaluation.fitted_study import Row
from concept_directions.evaluation.selection import rank_for_steering
from concept_directions.evaluation.verdicts import decide_verdict, describe_test_result, get_test_row

MIN_FLIP_RATE = 0.1
_JUDGE_ADVICE = "Set `hypothesis` to a sentence that describes the positive side, or `judge` to a classifier."


def recommend_steering(
    steering: pd.DataFrame, baselines: pd.DataFrame, readers: pd.DataFrame, max_perplexity_ratio: float
) -> Row:
    """`readers` has the `probe` rows of the directions that read the concept."""
    best = rank_for_steering(steering, readers, max_perplexity_ratio).iloc[0]
    if np.isnan(best["kl_budget"]):
        matched_rows = steering[steering["kl_budget"].isna() & (steering["strength"] == best["strength"])]
    else:
        matched_rows = steering[steering["kl_budget"] == best["kl_budget"]]
    test, random = (
        get_test_row(matched_rows, method, best["layer"]) for method in (best["method"], "Random")
    )
    baseline = baselines.query("split == 'test'").set_index("method").reindex(["TestSet", "Instruction"])
    judge, instruction = baseline.loc["TestSet"], baseline.loc["Instruction"]
    row = describe_test_result("steering", matched_rows, best, "win_rate") | {"baseline": 0.5}
    row |= dict(test[["strength", "kl", "kl_budget", "scorer", "prompts", "perplexity_ratio"]]) | {
        "random_effect": random["effect"]
    }
    for suffix in ("", "_low", "_high"):
        row |= {name + suffix: test[name + suffix] for name in ("effect", "flip_rate", "wrong_way_rate")}
        row[f"instruction_effect{suffix}"] = instruction[f"effect{suffix}"]
        row[f"judge_accuracy{suffix}"] = judge[f"ci{suffix}" if suffix else "win_rate"]
    judge_advice = _JUDGE_ADVICE if judge["win_rate"] < 0.8 else "Use more test pairs and `steering_prompts`."
    strengths = "`steering.doses`" if np.isnan(best["kl_budget"]) else "`steering.further_kl_budgets`"
    return row | decide_verdict(
        "It has the largest effect on the probe prompts, among those that keep the text fluent.",
        (
            test["scorer"] != "likelihood",
            f"Behaviour could not be judged, because `judge` is `none`. Remove that setting. {_JUDGE_ADVICE}",
        ),
        (
            test["scorer"] != "trained_judge" or judge["ci_low"] > 0.5,
            f"Behaviour could not be judged: the judge that was trained on your pairs orders {judge['win_rate']:.0%} "
            f"of {judge['prompts']:.0f} test pairs correctly, which does not beat chance reliably. {judge_advice}",
        ),
        (best["reads"], "No direction in the steered layers reads the concept. Try other `layers`."),
        (
            best["fluent"],
            "Every direction costs too much fluency. Try a lower `steering.kl_budget` or `steering.strength`.",
        ),
        (
            test["effect_low"] > 0 and test["effect"] > random["effect"],
            "The best direction on probe does not beat Random on test. Try larger "
            f"{strengths}, other `layers` or more `steering.test_prompts`.",
        ),
        (
            test["flip_rate"] >= MIN_FLIP_RATE,
            f"It moves the scores, but changes the outcome on fewer than {MIN_FLIP_RATE:.0%} of the test prompts. "
            f"Try larger {strengths} or other `layers`.",
        ),
    )
