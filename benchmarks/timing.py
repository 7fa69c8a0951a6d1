"""Measure each implementation in a new process, so that its warm-up and its peak memory are included."""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

type Agreement = tuple[str, bool | np.bool]  # a description of the difference, and whether it is in tolerance


@dataclass
class Measurement:
    seconds: float
    output: Any
    note: str = ""
    megabytes: float = 0.0


@dataclass(frozen=True)
class Comparison:
    stage: str
    baseline_name: str
    ours: Measurement
    baseline: Measurement
    agreement: Agreement


def time_call(function: Callable[..., Any], *arguments: Any) -> Measurement:
    start = time.perf_counter()
    output = function(*arguments)
    return Measurement(time.perf_counter() - start, output)


def time_at_best_batch_size(
    run_trial: Callable[[int], int], run: Callable[[int], Any], batch_sizes: Iterable[int]
) -> Measurement:
    """`run_trial` processes a few items at a batch size and returns their count. Trials are not included."""
    best_size, best_rate = 0, 0.0
    for index, batch_size in enumerate(batch_sizes):
        if index == 0:
            run_trial(batch_size)  # warm-up
        trial = time_call(run_trial, batch_size)
        if (rate := trial.output / trial.seconds) > best_rate:
            best_size, best_rate = batch_size, rate
        elif rate < 0.95 * best_rate:
            break
    measurement = time_call(run, best_size)
    measurement.note = f"batch {best_size}"
    return measurement


def run_in_subprocess(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(function, *arguments).result()


def measure_in_subprocess(measure: Callable[..., Measurement], *arguments: Any) -> Measurement:
    return run_in_subprocess(_add_peak_memory, measure, arguments)


def _add_peak_memory(measure: Callable[..., Measurement], arguments: tuple) -> Measurement:
    measurement = measure(*arguments)
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    measurement.megabytes = peak / (1e6 if sys.platform == "darwin" else 1e3)
    return measurement
