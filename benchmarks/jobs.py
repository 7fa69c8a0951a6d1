"""The workflow's jobs for fitting and removal, against its jobs for the activations of the same study."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from benchmarks.config import BenchmarkConfig
from benchmarks.timing import Comparison, Measurement, run_in_subprocess


def compare_jobs(config: BenchmarkConfig) -> Iterator[Comparison]:
    with tempfile.TemporaryDirectory() as directory:
        run_in_subprocess(_save_model, config, Path(directory, "model"))
        run_workflow(config, directory, ["removal"], {"model": "./model", "shards": 1})
        ours = _sum_job_times(directory, "fit_directions", "remove_directions")
        baseline = _sum_job_times(directory, "extract_shard", "merge_shards")
    yield Comparison(
        "Fitting and removal, all layers", "the activation jobs", ours, baseline, ("not compared", True)
    )


def run_workflow(
    config: BenchmarkConfig, directory: str, targets: list[str], settings: dict[str, Any]
) -> None:
    settings = settings | {key: getattr(config, key) for key in ("dtype", "data_dir", "max_pairs")}
    Path(directory, "study.yaml").write_text(yaml.safe_dump(settings | {"dataset": config.dataset_name}))
    command = [sys.executable, "-m", "concept_directions.cli", *targets, "--configfile", "study.yaml"]
    if (process := subprocess.run(command, cwd=directory, capture_output=True, text=True)).returncode:
        raise RuntimeError(f"The workflow failed:\n{process.stdout}{process.stderr}")


def _sum_job_times(directory: str, *rules: str) -> Measurement:
    paths = list(Path(directory, "results/_logs").rglob("*.tsv"))
    tables = {
        rule: pd.concat(pd.read_csv(path, sep="\t") for path in paths if rule in str(path)) for rule in rules
    }
    note = " + ".join(f"{rule} {table['s'].sum():.0f} s" for rule, table in tables.items())
    jobs = pd.concat(tables.values())
    return Measurement(jobs["s"].sum(), None, note, jobs["max_rss"].max())


def _save_model(config: BenchmarkConfig, directory: Path) -> None:
    for component in config.load_model():
        component.save_pretrained(directory)
