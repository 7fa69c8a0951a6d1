"""What must hold after a run on Slurm. Each check yields its failures."""

import os
import re
import subprocess

import pandas as pd
import yaml

from cluster.environments import ROOT, list_rules, list_top_level_imports

# Shard and thread counts differ between the two runs, which changes the rounding.
TOLERANCE = {"rtol": 1e-3, "atol": 1e-4}
JOB_COUNTS = {"extract_shard": 3, "generate_steered": 2}
FAILING_RULE = "read_words"
# These rules need the tokenizer but not the weights.
TOKENIZER_RULES = {"plan_study", "plan_steering", "check_rewrites", "check_llm_prompts"}


def check_environments_are_complete(conda_prefix):
    """Also for the rules that this run does not reach."""
    for name in sorted({rule.environment for rule in list_rules().values()}):
        expected = (ROOT / f"envs/{name}.yaml").read_text()
        [directory] = [
            path.with_suffix("") for path in conda_prefix.glob("*.yaml") if path.read_text() == expected
        ]
        scripts = [rule.script for rule in list_rules().values() if rule.environment == name]
        code = [f"import sys; sys.path.insert(0, {str(ROOT / 'scripts')!r})"]
        code += [statement for script in scripts for statement in list_top_level_imports(script)]
        process = subprocess.run(
            [directory / "bin/python", "-IBc", "\n".join(code)], capture_output=True, text=True
        )
        if process.returncode:
            yield f"{name}: {process.stderr.strip().splitlines()[-1]}"


def check_only_model_rules_get_a_gpu(jobs):
    model_rules = {
        name for name, rule in list_rules().items() if rule.environment == "model"
    } - TOKENIZER_RULES
    for job in jobs:
        got = (job.gpus, "CUDA_VISIBLE_DEVICES" in job.environment, job.fields["Partition"])
        for rule in job.rules:
            if got != ((1, True, "gpu") if rule in model_rules else (0, False, "cpu")):
                yield f"{rule} had (GPUs, a visible device, partition) = {got}"
    if not any(model_rules.intersection(job.rules) for job in jobs):
        yield "no model rule ran"


def check_downloads_are_local_and_jobs_offline(jobs):
    for job in jobs:
        if downloads := {"download", "fetch_model"}.intersection(job.rules):
            yield f"{downloads} went to a compute node"
        if job.rules and job.environment.get("HF_HUB_OFFLINE") != "1":
            yield f"{job.rules} ran with the hub online"


def check_shards_and_steering_jobs_queue_concurrently(jobs):
    for rule, count in JOB_COUNTS.items():
        own = [
            job.fields for job in jobs if job.rules == [rule] and "confirmation" not in job.fields["Comment"]
        ]
        if len(own) != count:
            yield f"{rule} ran as {len(own)} jobs, not {count}"
        elif max(job["SubmitTime"] for job in own) >= min(job["EndTime"] for job in own):
            yield f"the jobs of {rule} were submitted one after another"


def check_small_jobs_are_grouped(jobs):
    groups = yaml.safe_load((ROOT / "profiles/slurm/config.yaml").read_text())["groups"]
    for job in jobs:
        if len(job.rules) == 1 and job.rules[0] in groups:
            yield f"{job.rules[0]} had a job to itself"
    if all(len(job.rules) < 2 for job in jobs):
        yield "no job was shared"


def check_retry_doubles_resources(jobs):
    attempts = [job for job in jobs if job.fields["Comment"].startswith(f"rule_{FAILING_RULE}_")]
    failed = [job.fields["Comment"] for job in jobs if job.fields["JobState"] != "COMPLETED"]
    if len(attempts) != 2 or len(failed) != 1:
        yield f"only the first attempt of {FAILING_RULE} should fail, but these did: {failed}"
        return
    first, second = ((_parse_megabytes(job), pd.Timedelta(job.fields["TimeLimit"])) for job in attempts)
    if second != (2 * first[0], 2 * first[1]):
        yield f"{FAILING_RULE} asked for {first}, then {second}"


def check_tables_match(cluster, local):
    names, local_names = (
        {os.path.relpath(path, directory) for path in directory.glob("results/**/tables/*.csv")}
        for directory in (cluster, local)
    )
    if not names or names != local_names:
        yield f"the runs made {len(names)} and {len(local_names)} tables; only one has {sorted(names ^ local_names)}"
    for name in sorted(names & local_names):
        try:
            pd.testing.assert_frame_equal(pd.read_csv(cluster / name), pd.read_csv(local / name), **TOLERANCE)
        except AssertionError as error:
            yield f"{name}: {str(error).splitlines()[0]}. {str(error).splitlines()[-1][:200]}"


def _parse_megabytes(job):
    amount, unit = re.fullmatch(r"([\d.]+)([MG])", job.fields["MinMemoryNode"]).groups()
    return float(amount) * (1024 if unit == "G" else 1)
