"""The resources that a job requests. Memory and time follow the size of its inputs, and double on each retry."""

import json
import platform
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

Resources = dict[str, Any]

# Counts the jobs that use a GPU. A limit on `gpu` itself would also cap the GPUs of one job on a cluster.
_GPU_JOBS = "gpu_jobs"
# Megabytes of weights times megabytes of stored text that pass in a minute. From two operations per weight
# and token and a million tokens per megabyte, at 30 TFLOPS on a GPU and 0.2 on CPUs.
_GPU_THROUGHPUT, _CPU_THROUGHPUT = 1800, 12


def is_on_cluster(resource_scopes: Mapping[str, str] | None) -> bool:
    """A cluster's profile gives each job GPUs of its own. Unlike a profile's `config`, that survives `--config`."""
    return (resource_scopes or {}).get(_GPU_JOBS) == "local"


def resolve_gpu_count(setting: int | str, *, cluster: bool = False) -> int:
    if isinstance(setting, int):
        return setting
    if cluster:  # the login node says nothing about the others
        return 1
    apple_silicon = (platform.system(), platform.machine()) == ("Darwin", "arm64")
    return int(
        apple_silicon or any(Path(path).exists() for path in ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd"))
    )


def request_light() -> Resources:
    return request_analysis(minutes=10)


def request_analysis(*, minutes: int = 20) -> Resources:
    """For jobs without a model. They hold a layer per thread, as float32 and in a few copies."""

    def estimate_memory(wildcards: Any, input: Any, threads: int, attempt: int) -> int:
        return _scale_for_attempt(2000 + 16 * threads * max(_list_megabytes(input), default=0), attempt)

    def estimate_runtime(wildcards: Any, input: Any, attempt: int) -> int:
        return _scale_for_attempt(minutes + sum(_list_megabytes(input)) / 100, attempt)

    return {"mem_mb": estimate_memory, "runtime": estimate_runtime}


def request_model(gpus: int, *, minutes: int = 20) -> Resources:
    """For jobs that load the models whose records are among their inputs."""

    def estimate_memory(wildcards: Any, input: Any, attempt: int) -> int:
        # Without a GPU, half-precision weights may double on loading.
        weights = (1.2 if gpus else 3.0) * _sum_weight_megabytes(input)
        working_memory = 4000 if gpus else 6000  # on a CPU it includes the KV cache
        return _scale_for_attempt(
            working_memory + weights + 16 * max(_list_megabytes(input), default=0), attempt
        )

    def estimate_runtime(wildcards: Any, input: Any, attempt: int) -> int:
        weights = _sum_weight_megabytes(input)
        reading = (
            weights * _sum_text_megabytes(wildcards, input) / (_GPU_THROUGHPUT if gpus else _CPU_THROUGHPUT)
        )
        return _scale_for_attempt(minutes * (1 + weights / (10_000 if gpus else 500)) + reading, attempt)

    one_node = {"nodes": 1} if gpus > 1 else {}  # Slurm may otherwise find the GPUs on several
    return {
        "gpu": gpus,
        _GPU_JOBS: min(gpus, 1),
        "mem_mb": estimate_memory,
        "runtime": estimate_runtime,
        **one_node,
    }


def _scale_for_attempt(amount: float, attempt: int) -> int:
    return int(amount) * 2 ** (attempt - 1)


def _list_megabytes(inputs: Iterable[str]) -> list[float]:
    paths = [Path(name) for name in inputs]
    files = [file for path in paths for file in (path.iterdir() if path.is_dir() else [path])]
    return [file.stat().st_size / 1e6 for file in files if file.is_file()]


def _sum_text_megabytes(wildcards: Any, inputs: Iterable[str]) -> float:
    """A shard reads its share of the texts. Other jobs read only a few of the pairs."""
    texts = [name for name in inputs if name.endswith((".parquet", ".jsonl"))]
    if shards := wildcards.get("shards"):
        return sum(_list_megabytes(texts)) / int(shards)
    return sum(_list_megabytes(name for name in texts if Path(name).name != "pairs.parquet"))


def _sum_weight_megabytes(inputs: Iterable[str]) -> float:
    records = [path for path in map(Path, inputs) if path.name == "files.json" and path.is_file()]
    return sum(json.loads(path.read_text(encoding="utf-8"))["weight_bytes"] for path in records) / 1e6
