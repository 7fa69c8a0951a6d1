"""Run a study on a one-node Slurm under conda, and compare it with a local run."""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import yaml
from pooch import file_hash

from cluster import checks, slurm
from cluster.environments import ROOT

# Both ports lie inside the network namespace. Nothing listens on the hub's.
DATA_PORT, HUB_URL = 8000, "http://127.0.0.1:8001"
# Each job parses the settings again, and an intermediate shell would alter each of these characters.
TEMPLATE = 'template=It\'s "$HOME" or `not`:\\n{text}'
SITE_PROFILE = {
    "slurm-status-command": "squeue",  # there is no accounting
    "slurm-no-account": True,
    "slurm-partition-config": "partitions.yaml",
    "slurm-keep-successful-logs": True,
    "slurm-init-seconds-before-status-checks": 10,
    "seconds-between-status-checks": 10,
}
PARTITIONS = {"partitions": {"cpu": {"max_gpu": 0}, "gpu": {"max_gpu": 2}}}
TIMEOUT_SECONDS = 1800


def main():
    parser = argparse.ArgumentParser(prog="tests/cluster/run", description=__doc__)
    parser.add_argument(
        "--conda-prefix", type=Path, help="keep the conda environments here, to use them again"
    )
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that child processes are stopped
    if arguments.inside:
        return run_and_check(arguments.inside, arguments.conda_prefix)
    if missing := [program for program in [*slurm.PROGRAMS, "conda"] if not shutil.which(program)]:
        return f"These programs are missing: {', '.join(missing)}. See CONTRIBUTING.md."
    if os.geteuid():
        return "Slurm and its namespaces need root."

    directory = Path(tempfile.mkdtemp(prefix="cluster-"))
    conda_prefix = (arguments.conda_prefix or directory / "conda").resolve()
    print(f"Working in {directory}, which stays if anything fails.", flush=True)
    create_project(directory)
    # This step needs the network, so it runs outside the namespaces.
    run_snakemake(directory, "cluster", *build_conda_arguments(conda_prefix), "--conda-create-envs-only")
    command = [sys.executable, "-m", "cluster.study", "--inside", directory, "--conda-prefix", conda_prefix]
    if subprocess.run([*slurm.UNSHARE_COMMAND, *command]).returncode:
        return f"Failed. The logs are in {directory}."
    shutil.rmtree(directory)
    return 0


def create_project(directory):
    """The data comes from a download, and the model from the hub's cache."""
    from transformers.utils.logging import disable_progress_bar  # slow, so only where it is needed

    from workflow_runs import Project

    disable_progress_bar()

    url = f"http://127.0.0.1:{DATA_PORT}/everyday.csv"
    download = {"url": url, "sha256": file_hash(ROOT / "resources/everyday.csv"), "name": "everyday.csv"}
    project = Project.create(
        directory,
        model="tiny/lm",
        downloads={"loopback": [download]},
        max_pairs=60,
        dtype="float32",
        shards=checks.JOB_COUNTS["extract_shard"],
        steering_jobs=checks.JOB_COUNTS["generate_steered"],
    )
    settings = yaml.safe_load((project.directory / "tiny.yaml").read_text())
    settings["datasets"]["everyday"]["source"] = "loopback"
    (directory / "settings.yaml").write_text(yaml.safe_dump(settings))

    repository, commit = directory / "hub/models--tiny--lm", "0" * 40
    shutil.copytree(project.models / "lm", repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    (directory / "site").mkdir()
    (directory / "site/config.yaml").write_text(yaml.safe_dump(SITE_PROFILE))
    (directory / "site/partitions.yaml").write_text(yaml.safe_dump(PARTITIONS))


def run_and_check(directory, conda_prefix):
    slurm.enter_namespaces()
    serve_data()
    with slurm.start_slurm(directory / "slurm", failing_rule=checks.FAILING_RULE):
        profiles = ["--profile", "profiles/slurm", "--profile", directory / "site"]
        run_snakemake(directory, "cluster", *profiles, *build_conda_arguments(conda_prefix), "--cores", "2")
        jobs = slurm.list_submitted_jobs(directory / "slurm")
    run_snakemake(directory, "local")
    print(f"{sum(len(job.rules) for job in jobs)} jobs ran in {len(jobs)} submissions.")
    return report_results(
        checks.check_environments_are_complete(conda_prefix),
        checks.check_only_model_rules_get_a_gpu(jobs),
        checks.check_downloads_are_local_and_jobs_offline(jobs),
        checks.check_shards_and_steering_jobs_queue_concurrently(jobs),
        checks.check_small_jobs_are_grouped(jobs),
        checks.check_retry_doubles_resources(jobs),
        checks.check_tables_match(
            get_run_directory(directory, "cluster"), get_run_directory(directory, "local")
        ),
    )


def report_results(*results):
    failed = False
    for result in results:
        failures = list(result)
        failed |= bool(failures)
        print(
            "FAILED" if failures else "ok    ",
            result.__name__.removeprefix("check_").replace("_", " "),
            flush=True,
        )
        print("".join(f"         {failure}\n" for failure in failures), end="")
    return int(failed)


def serve_data():
    handler = partial(SimpleHTTPRequestHandler, directory=ROOT / "resources")
    threading.Thread(target=HTTPServer(("127.0.0.1", DATA_PORT), handler).serve_forever, daemon=True).start()


def build_conda_arguments(prefix):
    return ["--sdm", "conda", "--conda-prefix", prefix]


def get_run_directory(directory, name):
    return directory / f"André's {name} run"


def run_snakemake(directory, name, *arguments):
    """As `./run` does, in the copy of the checkout."""
    command = [sys.executable, "-m", "concept_directions.cli", "directions", *arguments]
    command += [
        "--directory",
        get_run_directory(directory, name),
        "--configfile",
        directory / "settings.yaml",
        "--config",
        TEMPLATE,
    ]
    overrides = {
        "PYTHONPATH": str(directory / "checkout/scripts"),
        "HF_HUB_CACHE": str(directory / "hub"),
        "HF_ENDPOINT": HUB_URL,
    }
    inherited = {key: value for key, value in os.environ.items() if not key.startswith(("HF_", "CUDA_"))}
    with (directory / f"{name}.log").open("a") as log:
        process = subprocess.run(
            command,
            cwd=directory / "checkout",
            env=inherited | overrides,
            stdout=log,
            stderr=log,
            timeout=TIMEOUT_SECONDS,
        )
    if process.returncode:
        sys.exit(f"Snakemake failed. See {log.name}.")


if __name__ == "__main__":
    sys.exit(main())
