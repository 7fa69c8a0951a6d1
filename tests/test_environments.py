"""The conda environments and the Slurm profile, as far as they can be checked without conda and Slurm."""

import json
import re
import subprocess
import sys

import pytest
import yaml
from packaging.utils import canonicalize_name
from snakemake.iocontainers import Wildcards

from cluster.environments import ROOT, list_rules
from concept_directions.workflow import resources

ENVIRONMENTS = sorted(path.stem for path in ROOT.glob("envs/*.yaml"))
PIP_NAME_OF_MODULE = {"sklearn": "scikit-learn", "yaml": "pyyaml", "markupsafe": "jinja2"}
NEEDED_BUT_NOT_IMPORTED = {
    "data": {"tqdm"},  # pooch's progress bar
    "model": {"accelerate", "protobuf", "sentencepiece"},  # transformers imports them
}
IMPORTED_BUT_NOT_NEEDED = {
    "analysis": {"torch", "transformers"},  # only inside `identify_model`
    "plots": {"torch", "transformers"},  # only inside `identify_model`
}


def parse_pins(entries):
    return {
        canonicalize_name(name): version for name, version in (re.split("==?", entry) for entry in entries)
    }


def read_pins(environment):
    specification = yaml.safe_load((ROOT / f"envs/{environment}.yaml").read_text())
    assert specification["channels"] == ["conda-forge"]
    *conda_entries, pip_section = specification["dependencies"]
    return parse_pins([*conda_entries, *pip_section["pip"]])


@pytest.mark.parametrize("environment", ENVIRONMENTS)
def test_an_environment_has_the_versions_of_the_run_script(environment):
    constraints = parse_pins((ROOT / "envs/constraints.txt").read_text().splitlines()[1:])
    pins = read_pins(environment)
    assert pins.pop("python").startswith((ROOT / ".python-version").read_text().strip() + ".")
    del pins["pip"]
    assert pins == {name: constraints[name] for name in pins}


def test_these_tests_find_the_rule_of_every_script():
    assert {rule.script for rule in list_rules().values()} == set(ROOT.resolve().glob("scripts/*.py"))


@pytest.mark.parametrize("environment", ENVIRONMENTS)
def test_an_environment_holds_what_its_rules_import_and_nothing_else(environment):
    imported = {
        canonicalize_name(PIP_NAME_OF_MODULE.get(module, module))
        for rule in list_rules().values()
        if rule.environment == environment
        for module in rule.third_party_modules
    }
    added, spared = (
        reasons.get(environment, set()) for reasons in (NEEDED_BUT_NOT_IMPORTED, IMPORTED_BUT_NOT_NEEDED)
    )
    assert spared <= imported and not added & imported, "an exception is out of date"
    assert set(read_pins(environment)) - {"python", "pip"} == (imported | added) - spared


def test_the_slurm_profile_groups_only_rules_that_are_submitted():
    profile = yaml.safe_load((ROOT / "profiles/slurm/config.yaml").read_text())
    assert set(profile["groups"]) <= {name for name, rule in list_rules().items() if not rule.local}
    assert set(profile["group-components"]) <= set(profile["groups"].values())


@pytest.mark.parametrize(("name", "cluster"), [("slurm", True), ("default", False)])
def test_only_the_slurm_profile_means_a_cluster(name, cluster):
    profile = yaml.safe_load((ROOT / f"profiles/{name}/config.yaml").read_text())
    assert resources.is_on_cluster(profile.get("set-resource-scopes")) == cluster


def test_a_cluster_gets_one_gpu_unless_told_otherwise():
    assert [resources.resolve_gpu_count(setting, cluster=True) for setting in ("auto", 0, 2)] == [1, 0, 2]


@pytest.mark.parametrize("gpus", [0, 1])
def test_requests_grow_with_the_model_the_data_and_the_attempt(tmp_path, gpus):
    def request(weight_bytes=10**10, pair_bytes=10**6, shards="1", attempt=1):
        record, pairs = tmp_path / "files.json", tmp_path / "pairs.parquet"
        record.write_text(json.dumps({"weight_bytes": weight_bytes}))
        pairs.write_bytes(bytes(pair_bytes))
        job = Wildcards(fromdict={"shards": shards}), [str(record), str(pairs)], attempt
        return [resources.request_model(gpus)[name](*job) for name in ("mem_mb", "runtime")]

    memory, minutes = request()
    for more_memory, more_minutes in (request(weight_bytes=10**11), request(pair_bytes=10**7)):
        assert more_memory > memory and more_minutes > minutes
    assert request(shards="4")[1] < minutes
    assert request(attempt=2) == [2 * memory, 2 * minutes]


@pytest.mark.parametrize("conda", [True, False])
def test_a_conda_job_does_not_see_the_packages_beside_snakemake(tmp_path, conda):
    lent = tmp_path / "site-packages"
    (lent / "optional_library").mkdir(parents=True)
    (tmp_path / ("conda-meta" if conda else "lib")).mkdir()
    script = (
        f"import sys; snakemake = None; sys.prefix = {str(tmp_path)!r}; sys.path.append({str(lent)!r})\n"
        "import concept_directions.workflow.job, yaml, optional_library"
    )
    errors = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert ("No module named 'optional_library'" in errors) if conda else not errors
