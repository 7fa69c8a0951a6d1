"""The post's study through `run_study` and through Snakemake, against the same steps in a plain script."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import batched, product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml

from benchmarks import baselines
from benchmarks.config import ROOT, BenchmarkConfig
from benchmarks.jobs import run_workflow
from benchmarks.timing import Comparison, measure_in_subprocess, time_call

LAYER_STEP, TOKEN_COUNT = 5, 40
# The fastest on a CPU in the other stages.
READING_BATCH_SIZE, GENERATION_BATCH_SIZE, SCORING_BATCH_SIZE = 16, 64, 8


def compare_study(config: BenchmarkConfig) -> Iterator[Comparison]:
    """All decode greedily and include imports and loading. Ours also computes intervals, controls and verdicts.

    The script runs every prompt in every layer, as the post does. Ours runs the test prompts only in
    each method's best layer.
    """
    pair_count, prompt_count = config.max_pairs or config.scale_count(1000), config.scale_count(32)
    config = replace(config, max_pairs=pair_count)
    settings = yaml.safe_load((ROOT / "presets/published.yaml").read_text())
    settings |= {"model": config.model, "judge": config.dataset["judge"], "split": config.split}
    probe_count = prompt_count // 3  # the default share
    settings["steering"] |= {"probe_prompts": probe_count, "test_prompts": prompt_count - probe_count}
    settings["steering"] |= {"sample": False, "test_all": False}
    baseline = measure_in_subprocess(time_call, _run_baseline_study, config, prompt_count)
    for interface, run in (("`run_study`", _run_in_memory), ("the workflow", _run_through_workflow)):
        ours = measure_in_subprocess(time_call, run, config, settings)
        accuracies = ours.output.query("split == 'test'").set_index(["method", "layer"])["accuracy"]
        error = (
            (accuracies - baseline.output).loc[["ClassMeans", "LogReg"]].abs().groupby(level=0).mean().max()
        )
        # In a small test split, the tolerance is one pair.
        agreement = f"accuracies within {error:.3f} on average", error < max(0.02, 1 / pair_count)
        stage = (
            f"The post's study through {interface}, {pair_count:,} pairs per split, {prompt_count} prompts"
        )
        yield Comparison(stage, "the same steps in a plain script", ours, baseline, agreement)


def _run_through_workflow(config: BenchmarkConfig, settings: dict[str, Any]) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as directory:
        run_workflow(config, directory, ["steering", "removal"], settings)
        [path] = Path(directory).glob("results/*/*/tables/classification.csv")
        return pd.read_csv(path)


def _run_in_memory(config: BenchmarkConfig, settings: dict[str, Any]) -> pd.DataFrame:
    from concept_directions import run_study
    from concept_directions.config import Settings
    from concept_directions.evaluation.fitted_study import FittedStudy
    from concept_directions.evaluation.removal.accuracy import evaluate_removal

    overrides = {key: value for key, value in settings.items() if key not in ("model", "dataset")}
    overrides |= {"data_dir": config.data_dir, "max_pairs": config.max_pairs}
    model, tokenizer = config.load_model()
    study = run_study(model, tokenizer, config.dataset_name, "steering", **overrides)
    evaluate_removal(FittedStudy(study.pairs, study.activations, study.directions), Settings())
    return study.tables["classification"]


def _run_baseline_study(config: BenchmarkConfig, prompt_count: int) -> pd.Series:
    """The test accuracies, by method and layer."""
    (model, tokenizer), judge, pairs = config.load_model(), config.load_judge(), config.load_pairs()
    prompts = config.sample_prompts(prompt_count)

    def read_texts(texts: pd.Series) -> np.ndarray:
        batches = batched(tokenizer(config.apply_template(texts))["input_ids"], READING_BATCH_SIZE)
        return np.concatenate([baselines.read_last_tokens(model, tokenizer, batch) for batch in batches], 1)

    def run_steering(layer: int, vectors: list[np.ndarray]) -> None:
        rows, row_vectors = prompts * len(vectors), np.repeat(vectors, len(prompts), axis=0)
        generated = baselines.generate_with_hook(
            model, tokenizer, rows, layer, row_vectors, TOKEN_COUNT, GENERATION_BATCH_SIZE
        )
        continuations = list(zip(tokenizer(rows)["input_ids"], generated, strict=True))
        baselines.compute_log_likelihoods(model, tokenizer, continuations, SCORING_BATCH_SIZE)
        sequences = [prompt + tokens for prompt, tokens in continuations]
        baselines.judge_texts(
            *judge, tokenizer.batch_decode(sequences, skip_special_tokens=True), READING_BATCH_SIZE
        )

    activations = {
        split: (read_texts(rows["positive"]), read_texts(rows["negative"]))
        for split, rows in pairs.groupby("split")
    }
    accuracies: dict[tuple[str, int], float] = {}
    for layer, (positive_word, negative_word) in enumerate(read_texts(config.dataset["words"])):
        directions, scaler = baselines.fit_methods(*(side[layer] for side in activations["fit"]))
        directions["OnePrompt"] = (positive_word - negative_word) / scaler.scale_
        differences = {
            split: (positive[layer] - negative[layer]) / scaler.scale_
            for split, (positive, negative) in activations.items()
        }
        accuracies |= {
            (name, layer): np.mean(differences["test"] @ vector > 0) for name, vector in directions.items()
        }
        if layer % LAYER_STEP == 0:
            units = {name: vector / np.linalg.norm(vector) for name, vector in directions.items()}
            _run_removal(differences, [*units.values(), 0 * units["PCA"]])
            steered = [
                unit for name, unit in units.items() if name == "Random 0" or not name.startswith("Random")
            ]
            norm = np.linalg.norm(directions["ClassMeans"]) / 2
            run_steering(layer, [sign * norm * unit for unit, sign in product(steered, (1, -1))])
    return pd.Series(accuracies).rename_axis(["method", "layer"])


def _run_removal(differences: dict[str, np.ndarray], unit_vectors: list[np.ndarray]) -> None:
    import torch

    vars(torch.jit)["script"] = lambda function: function  # concept-erasure predates torch 2.16
    from concept_erasure import LeaceEraser

    splits = differences["probe"], differences["test"]
    for vector in unit_vectors:
        baselines.compute_probe_accuracy(*(rows - np.outer(rows @ vector, vector) for rows in splits))
    eraser = LeaceEraser.fit(
        *(torch.tensor(array).double() for array in baselines.randomize_signs(differences["fit"]))
    )
    baselines.compute_probe_accuracy(*(eraser(torch.tensor(rows).double()).numpy() for rows in splits))
