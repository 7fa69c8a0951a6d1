"""Time this project and each baseline, check that their outputs agree, and print the ratios."""

import argparse
import os
import sys
from pathlib import Path

from benchmarks.activations import compare_dataset_activations, compare_unshared_activations
from benchmarks.calibration import compare_calibration
from benchmarks.config import RANDOM_MODELS, BenchmarkConfig
from benchmarks.fitting import compare_fitting, compare_hooks
from benchmarks.jobs import compare_jobs
from benchmarks.linear import compare_linear_methods
from benchmarks.monitor import compare_scaling, compare_scores
from benchmarks.precision import compare_precisions
from benchmarks.shortcuts import compare_shortcuts
from benchmarks.solver import compare_solvers
from benchmarks.steering import compare_row_vectors, compare_steering
from benchmarks.study import compare_study
from benchmarks.timing import Measurement

STAGES = {
    "activations": compare_dataset_activations,
    "unshared": compare_unshared_activations,
    "fitting": compare_fitting,
    "scores": compare_scores,
    "scaling": compare_scaling,
    "hooks": compare_hooks,
    "calibration": compare_calibration,
    "precision": compare_precisions,
    "steering": compare_steering,
    "row_vectors": compare_row_vectors,
    "jobs": compare_jobs,
    "linear": compare_linear_methods,
    "solver": compare_solvers,
    "study": compare_study,
    "shortcuts": compare_shortcuts,
}
GPU_STAGES = ("row_vectors", "jobs")  # too slow for a CPU


def _format_measurement(measurement: Measurement) -> str:
    seconds, megabytes = measurement.seconds, measurement.megabytes
    duration = f"{seconds:.3g} s" if seconds < 100 else f"{seconds:,.0f} s"
    return ", ".join(filter(None, [duration, f"{megabytes:,.0f} MB" if megabytes else "", measurement.note]))


def main() -> None:
    parser = argparse.ArgumentParser("benchmarks/run", description=__doc__)
    parser.add_argument(
        "--stages", nargs="+", choices=STAGES, default=[name for name in STAGES if name not in GPU_STAGES]
    )
    parser.add_argument(
        "--model",
        default="HuggingFaceTB/SmolLM2-135M-Instruct",
        help=f"or {' or '.join(RANDOM_MODELS)}, which need no download",
    )
    parser.add_argument("--dtype", default="auto", choices=["auto", "bfloat16", "float16", "float32"])
    parser.add_argument(
        "--data-dir",
        type=lambda path: str(Path(path).resolve()),
        help="the directory that contains ETHICS; without it the bundled data is used",
    )
    parser.add_argument("--max-pairs", type=int, help="the maximum number of pairs per split")
    parser.add_argument(
        "--scale", type=float, default=1.0, help="multiplies the sample sizes; raise it on a GPU"
    )
    options = vars(parser.parse_args())
    stages, config, all_agree = options.pop("stages"), BenchmarkConfig(**options), True
    os.environ["TQDM_DISABLE"] = "1"
    print(f"{config}, {os.cpu_count()} cores\n")
    print(f"| Stage | Against | Ratio | Ours | Baseline | Outputs |\n{'|---' * 6}|", flush=True)
    for stage in stages:
        if stage in ("precision", "study") and config.model in RANDOM_MODELS:
            continue  # random weights encode no concept, and the workflow needs a model's files
        for comparison in STAGES[stage](config):
            difference, is_in_tolerance = comparison.agreement
            cells = [
                comparison.stage,
                comparison.baseline_name,
                f"{comparison.baseline.seconds / comparison.ours.seconds:,.2f}×",
                _format_measurement(comparison.ours),
                _format_measurement(comparison.baseline),
                difference if is_in_tolerance else f"DISAGREE: {difference}",
            ]
            print(f"| {' | '.join(cells)} |", flush=True)
            all_agree &= bool(is_in_tolerance)
    sys.exit(0 if all_agree else 1)


if __name__ == "__main__":
    main()
