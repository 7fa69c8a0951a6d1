"""A made-up study whose every name and text is hostile."""

from base64 import b64encode
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from concept_directions.reporting.images import EmbeddedImage
from concept_directions.reporting.provenance import describe_models, describe_study
from concept_directions.reporting.snippets import StudyFiles
from concept_directions.reporting.study import StudyReport, build_summary
from concept_directions.storage.json_files import save_json
from concept_directions.storage.results import Results

HOSTILE = "<script>document.title='hacked'</script></td><img src=x>\"'{{ 7*7 }} שלום \u202eabc " + "W" * 5000
# One white pixel.
PNG = bytes.fromhex(
    "89504e470d0a1a0a0000000d49484452000000010000000108000000003a7e9b55"
    "0000000a49444154789c63f80f00010101000b38f6140000000049454e44ae426082"
)
METHODS = ["OnePrompt", "PCA", "PCA_diffs", "K-Means", "ClassMeans", "LogReg", "Stable", "Random"]


def grid(scored, **levels):
    """Every combination of the levels, with random figures and intervals."""
    table = pd.DataFrame(product(*levels.values()), columns=list(levels))
    values = np.random.default_rng(0).uniform(0.2, 0.8, len(table))
    for name, interval in scored.items():
        table = table.assign(
            **{name: values, f"{interval}_low": values - 0.1, f"{interval}_high": values + 0.1}
        )
    return table


def make_tables(text, usable, layers):
    every = {"method": METHODS, "layer": range(layers), "split": ["probe", "test"]}
    steering = grid({"win_rate": "ci", "effect": "effect"}, **every | {"layer": [1]}, strength=[0.15]).assign(
        kl=0.05, perplexity=3.0, perplexity_ratio=1.1, repetition_gain=0.0
    )
    stability = grid(
        {"score": "ci"}, **every, cost=["euclidean"], loss=["zero_one"], theta2=[np.inf, 1], r=[0.3, 0.4]
    ).assign(clean_risk=0.1)
    stability.loc[stability["layer"] == 0, ["score", "ci_high"]] = np.inf
    answers = {"use": ["reading", "steering", "erasing"], "method": ["LogReg", "ClassMeans", "LEACE"]}
    answers |= {
        "layer": [2, 1, 0],
        "strength": [np.nan, 0.15, np.nan],
        "usable": usable,
        "reason": "A reason.",
    }
    scores = {"score": 0.87, "ci_low": 0.81, "ci_high": 0.92, "random": 0.56, "baseline": 0.5}
    estimates = ["effect", "instruction_effect", "flip_rate", "wrong_way_rate", "judge_accuracy"]
    steering_scores = {name + suffix: 0.25 for name in estimates for suffix in ("", "_low", "_high")}
    steering_scores |= {"random_effect": 0.01, "kl": 0.05, "scorer": "trained_judge", "prompts": 48}
    reading_scores = dict.fromkeys(
        ["auroc", "auroc_low", "auroc_high", "words_auroc", "threshold_accuracy"], 0.7
    ) | {"pairs": 48, "failure_count": 1, "limits": f"It fails on `{text[:100]}`."}
    estimates = ["scrubbed_auroc", "behaviour", "capability_change"]
    erasing_scores = {name + suffix: 0.5 for name in estimates for suffix in ("", "_low", "_high")}
    erasing_scores |= dict.fromkeys(["random_auroc", "unerased_auroc", "unerased_behaviour", "kl"], 0.9)
    erasing_scores |= {"pairs": 48, "stored_usable": np.ravel(usable)[-1], "stored_reason": "A reason."}
    return {
        "classification": grid(
            {"accuracy": "ci", "auroc": "auroc"}, **every | {"split": ["probe", "test", text]}
        ),
        "rewrite_accuracy": grid(
            {"accuracy": "ci"}, method=["LogReg"], layer=[2], kind=["original", "typo", "all"]
        ).assign(pairs=9),
        "controls": grid({"accuracy": "ci"}, **every, control=["surface"]),
        "steering": steering,
        "dose_response": steering.query("method == 'ClassMeans'"),
        "steering_baselines": steering.query("split == 'test'")
        .head(2)
        .assign(method=["Unsteered", "TestSet"]),
        "removal": grid(
            {"accuracy": "ci"}, **every | {"method": [*METHODS, "LEACE"]}, trained_on=["probe", "fit"]
        ),
        "stability": stability,
        "feature_stability": grid({}, method=["LogReg"], layer=[2], coordinate=[7]).assign(
            effective_coordinates=9.0, weight_share=0.2, accuracy_without=0.8, clean_risk=0.1
        ),
        "validation": grid(
            {"partial_correlation": "ci"}, measure=["euclidean"], shift=[text], verdict=["no evidence"]
        ).assign(directions=20, accuracy_correlation=0.5),
        "recommendations": pd.DataFrame(answers | scores).join(
            pd.DataFrame([reading_scores, steering_scores, erasing_scores])
        ),
        "monitoring": grid(
            {"accuracy": "ci", "auroc": "auroc"}, reader=["direction", "words"], split=["test", text]
        ).assign(pairs=48, recall_1=np.nan, recall_5=0.5, false_positive_rate_5=0.04),
        "environment_transfer": grid({"auroc": "auroc"}, **every | {"split": [f"test/{text}"]}).assign(
            pairs=24
        ),
        "steering_capability": grid({"change": "change"}, condition=["none", "added", "subtracted"]),
    }


def make_study(directory="results/mine/lm", text=HOSTILE, usable=True, layers=3, **settings):
    trials = grid(
        {"score": "ci"},
        method=["Unsteered", "ClassMeans"],
        layer=[0, 1],
        strength=[0.15, 0.4],
        sign=[1, -1],
        prompt_id=range(12),
    )
    labels = trials[["method", "layer", "strength", "sign", "prompt_id"]].astype("str").agg(" ".join, axis=1)
    direction = {"method": "LogReg", "layer": 2, "prompt": text}
    pair = {"weight": 2.0, "margin": -1.0} | dict.fromkeys(("positive", "negative", "origin"), text)
    flip = {"cost": 0.1, "side": "positive"} | dict.fromkeys(("kind", "original", "rewrite", "other"), text)
    provenance = describe_study(
        text,
        {
            "credit": f"Model-written. {text}",
            "template": text,
            "max_pairs": None,
            "seed": 0,
            "split": "linked",
        }
        | {
            "steering.rule": "norm_share",
            "steering.strength": 0.15,
            "instructions": [],
            "steering.tokens": 24,
            "steering.test_all": False,
        }
        | settings,
        describe_models({"model": {"name": text, "folder": "/home/user/lm", "revision": "0123abcd"}}),
        {"template": text, "chat": False, "position": "last", "layers": layers, "hidden": 32},
        {"device": "CPU", "dtype": "float32", "torch": "2", "transformers": "5"},
        {"left_out": {"OnePrompt": "It needs words."}},
    )
    steered = trials.assign(
        split=np.where(trials["prompt_id"] < 2, "probe", "test"),
        opening=trials["prompt_id"].astype("str") + text,
        continuation=labels + text,
        scorer="judge",
    )
    sides = grid({"score": "ci"}, pair=range(3), side=["positive", "negative"]).assign(prompt=text, text=text)
    texts = {
        "reading": sides.assign(tokens=[[text, "a", "b"]] * 6, token_scores=[[-1.0, 0.0, 2.0]] * 6),
        "scrubbing": pd.concat(
            sides.assign(method=name, context=text, continuation=name + text)
            for name in ("NoErasure", "Scrubbing")
        ),
    }
    texts |= {"steering": steered, "dose_response": pd.DataFrame()}
    texts |= {
        "leaned_on_pairs": pd.DataFrame([direction | pair]),
        "flipping_rewrites": pd.DataFrame([direction | flip]),
    }
    return StudyReport(
        files=StudyFiles(Path(directory), model_record="results/_models/lm/files.json"),
        results=Results(make_tables(text, usable, layers), texts),
        figures={
            name: EmbeddedImage(name, "data:image/png;base64," + b64encode(PNG).decode(), 1600, 600, text)
            for name in ("accuracy", "dose_response", "perplexity", "removal_test", "stability_layers")
        },
        check={
            "sha256": {text: "ab" * 32},
            "findings": [{"level": "warning", "message": f"Few pairs. {text}"}],
        },
        provenance=provenance,
    )


def save_study(results, name, **options):
    study, directory = make_study(f"results/{name}", **options), results / name
    directory.mkdir(parents=True)
    (directory / "report.html").write_bytes(study.render_html())
    save_json(build_summary(study.results, study.check, study.provenance), directory / "summary.json")


def save_figure(path, caption):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(PNG)
    path.with_suffix(".txt").write_text(caption, encoding="utf-8")


@pytest.fixture
def study():
    return make_study


@pytest.fixture
def add_study():
    return save_study


@pytest.fixture
def add_figure():
    return save_figure
