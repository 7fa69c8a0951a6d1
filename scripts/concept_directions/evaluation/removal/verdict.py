"""Whether the concept can be erased: from stored activations, and from the running model."""

import pandas as pd

from concept_directions.evaluation.fitted_study import Row
from concept_directions.evaluation.verdicts import (
    decide_verdict,
    describe_test_result,
    get_test_row,
    list_splits,
)

MAX_CAPABILITY_LOSS = 0.1
_MAX_ERASED_AUROC = 0.6


def recommend_stored_eraser(removal: pd.DataFrame, readers: pd.DataFrame) -> Row:
    removal = removal.query("trained_on == 'probe'")
    validated = removal.query("split == 'probe_cv'")
    before = validated.query("method == 'NoErasure'").set_index("layer")["accuracy"]
    candidates = validated.query("method not in ('NoErasure', 'Random')")
    in_concept_layer = candidates["layer"].isin(readers["layer"])  # another layer may hold only a confound
    if in_concept_layer.any():
        candidates = candidates[in_concept_layer]
    # The lowest accuracy alone would pick a layer that never held the concept.
    drop = candidates["layer"].map(before) - 0.5 - (candidates["accuracy"] - 0.5).abs()
    best = candidates.loc[drop.idxmax()]
    row = describe_test_result("erasing", removal, best, "accuracy")
    remainder = " Part of the concept remains." if row["ci_low"] > 0.5 else ""
    return (
        row
        | {"baseline": get_test_row(removal, "NoErasure", best["layer"])["accuracy"]}
        | decide_verdict(
            f"It removes the most accuracy under cross-validation within probe.{remainder}",
            (
                row["ci_high"] < row["random"],
                "The best eraser on probe removes no more than Random on test. Try more pairs.",
            ),
        )
    )


def decide_scrubbing_verdict(layers: pd.DataFrame, effects: pd.DataFrame, max_kl: float) -> Row:
    """By the layer in which a fresh classifier finds the most, after scrubbing."""
    tested = layers.query("split == 'test'")
    worst = tested.query("method == 'Scrubbing'").sort_values(["auroc", "layer"]).iloc[-1]
    unerased, random = (
        get_test_row(tested, method, worst["layer"])["auroc"] for method in ("NoErasure", "Random")
    )
    before, after, after_random = (
        effects.set_index("method").loc[name] for name in ("NoErasure", "Scrubbing", "Random")
    )
    row = {
        "scrubbed_layer": worst["layer"],
        "scrubbed_auroc": worst["auroc"],
        "scrubbed_auroc_low": worst["ci_low"],
        "scrubbed_auroc_high": worst["ci_high"],
        "unerased_auroc": unerased,
        "random_auroc": random,
        "pairs": worst["pairs"],
        "kl": after["kl"],
        "random_kl": after_random["kl"],
        "unerased_behaviour": before["behaviour"],
        "random_behaviour": after_random["behaviour"],
    }
    row |= {
        name + suffix: after[name + suffix]
        for name in ("behaviour", "capability_change")
        for suffix in ("", "_low", "_high")
    }
    if before["behaviour_low"] <= 0.5:
        behaviour = "The model's output shows too little of the concept to tell whether that changes."
    elif after["behaviour_change_high"] < 0 and after["behaviour"] < after_random["behaviour"]:
        behaviour = "The model's output also shows less of the concept."
    else:
        behaviour = (
            "The model's output is not reliably changed, so do not take this for removing a behaviour."
        )
    scrubbed = layers.query(f"method == 'Scrubbing' and split != 'test' and ci_low > {_MAX_ERASED_AUROC}")
    failures = scrubbed.groupby("split")["auroc"].max().sort_values(ascending=False).rename("`{}`".format)
    row["failure_count"] = len(failures)
    exceptions = f" It fails on {list_splits(failures)}." if len(failures) else ""
    row["limits"] = f"{exceptions} {behaviour}".strip()
    amount = "part of the concept" if worst["ci_low"] > 0.5 else "the concept"
    return row | decide_verdict(
        f"In the running model, scrubbing hides {amount} from a fresh linear classifier.{exceptions} {behaviour}",
        (
            worst["ci_high"] < random and worst["auroc"] - 0.5 <= (unerased - 0.5) / 2,
            f"In the running model, a fresh classifier still finds much of the concept in layer {worst['layer']}. "
            "More training pairs, a shorter `template` or a column `environment` may help.",
        ),
        (
            after["kl"] <= max_kl,
            f"Scrubbing changes unrelated text by a KL of {after['kl']:.2g}, above `removal.max_kl`. Try fewer "
            "`removal.scrubbed_layers`.",
        ),
        (
            after["capability_change"] >= -MAX_CAPABILITY_LOSS,
            "Scrubbing costs too much accuracy on unrelated questions. Try fewer `removal.scrubbed_layers`.",
        ),
    )
