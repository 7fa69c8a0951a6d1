import os
import resource
import shutil
import signal
import subprocess
import threading
import time
from collections import namedtuple
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import tiny_models
from concept_directions.activations.plan import check_disk_space
from concept_directions.errors import UserError
from workflow_runs import Project

TARGETS = [f"results/everyday/lm/tables/{name}.csv" for name in ("classification", "steering")]
TOKEN = "hf_" + "s3cret" * 6


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    steering = {
        "tokens": 4,
        "test_prompts": 8,
        "probe_prompts": 6,
        "test_all": True,
        "doses": [],
    }  # no confirmation jobs
    project = Project.create(
        tmp_path_factory.mktemp("faults"), shards=2, words=[], methods=["ClassMeans"], steering=steering
    )
    project.run(*TARGETS)
    return project


def kill_during(project, ready):
    """SIGKILL the whole run as soon as `ready()`."""
    run = subprocess.Popen(project.build_command(*TARGETS), start_new_session=True, stderr=subprocess.DEVNULL)
    while not ready():
        assert run.poll() is None
        time.sleep(0.002)
    os.killpg(run.pid, signal.SIGKILL)
    run.wait()
    project.run("--unlock")


def test_a_run_killed_three_times_ends_with_the_same_tables_and_redoes_no_shard(finished, tmp_path):
    project = Project(finished.checkout, tmp_path, finished.models)
    shutil.copy(finished.directory / "tiny.yaml", tmp_path)
    logs = tmp_path / "results/_logs/everyday/lm"
    # A job opens its log as it starts to work, and its timing is written when it has finished.
    kill_during(project, lambda: len(list(logs.glob("extract_shard/*.log"))) == 2)
    [shard_log] = [timing.with_suffix(".log") for timing in logs.glob("extract_shard/*.tsv")]
    written = shard_log.stat().st_mtime_ns
    kill_during(project, (logs / "fit_directions.log").exists)
    kill_during(project, (logs / "generate_steered/0.log").exists)
    project.run(*TARGETS)
    assert project.read_tables() == finished.read_tables()
    assert shard_log.stat().st_mtime_ns == written


def test_a_full_disk_is_named_and_leaves_no_half_written_file(finished, tmp_path):
    project = finished.copy(tmp_path)
    directions = project.directory / "results/everyday/lm/directions.safetensors"
    whole = directions.read_bytes()
    directions.unlink()
    # The limit is set once the job runs, since Snakemake's own files are larger than this one.
    (tmp_path / "sitecustomize.py").write_text(
        "import resource, sys\n"
        "if any(argument.endswith('fit_directions.py') for argument in sys.orig_argv):\n"
        f"    resource.setrlimit({resource.RLIMIT_FSIZE}, ({len(whole) // 2},) * 2)\n"
    )
    target = "results/everyday/lm/directions.safetensors"
    assert "The disk is full" in project.run_failing(target, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert not directions.exists()
    project.run(target)
    assert directions.read_bytes() == whole


def test_a_truncated_cached_file_is_named_and_never_used(finished, tmp_path):
    project = finished.copy(tmp_path)
    layer = project.directory / "results/everyday/lm/activations/layer_001.safetensors"
    os.truncate(layer, layer.stat().st_size - 100)
    message = project.run_failing("results/everyday/lm/tables/removal.csv")
    assert "layer_001.safetensors is missing, damaged or cut short" in message
    assert "removal.csv" not in project.read_tables()


def test_a_failed_job_marks_the_study_and_still_reruns_with_the_corrected_setting(finished, tmp_path):
    project = finished.copy(tmp_path)
    study = project.directory / "results/everyday/lm"
    # A report and vectors without manifests, as release 0.2.1 stored them.
    (study / "report.html").write_text("<main></main>")
    shutil.copy(study / "directions.safetensors", study / "recommended.safetensors")
    target = "results/everyday/lm/tables/steering.csv"
    project.run_failing(target, "--config", "layers=[7]")
    assert "stale" in (study / "report.html").read_text()
    assert not (study / "recommended.safetensors").exists()
    assert "generate_steered" in project.list_pending_rules(target, "--config", "layers=[1]")


def test_a_comment_in_a_script_or_module_reruns_nothing(finished):
    for name in ("classify.py", "concept_directions/storage/tables.py"):
        with (finished.checkout / "scripts" / name).open("a") as file:
            file.write("# A comment.\n")
    assert not finished.list_pending_rules(*TARGETS)


def test_a_study_too_large_for_the_disk_is_refused_with_its_size(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(5e9))
    check_disk_space({"texts": 1000, "layers": 32, "hidden": 4096}, tmp_path)
    with pytest.raises(UserError, match=r"needs about 31\.5 GB .* has 5\.0 GB free"):
        check_disk_space({"texts": 30_000, "layers": 32, "hidden": 4096}, tmp_path)


def test_a_gated_model_is_explained_and_the_token_goes_nowhere_but_the_hub(finished, tmp_path):
    seen = []

    class GatedHub(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(self.headers["Authorization"])
            self.send_response(403)
            self.send_header("X-Error-Code", "GatedRepo")
            self.send_header("X-Error-Message", f"Refused {seen[-1]}")
            self.end_headers()

        do_HEAD = do_GET

    project = finished.copy(tmp_path)
    with HTTPServer(("127.0.0.1", 0), GatedHub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{hub.server_port}"
        env = os.environ | {
            "HF_ENDPOINT": address,
            "HF_TOKEN": TOKEN,
            "HF_HUB_OFFLINE": "0",
            "HF_HOME": str(tmp_path / "hub"),
        }
        terminal = project.run("classification", "--config", "model=lab/gated", fails=True, env=env)
        hub.shutdown()
    assert f"Bearer {TOKEN}" in seen
    assert "The model lab/gated is gated" in terminal and TOKEN not in terminal
    assert not [
        path
        for path in project.directory.rglob("*")
        if path.is_file() and TOKEN.encode() in path.read_bytes()
    ]


def test_files_with_one_stem_or_new_content_never_share_results(finished, tmp_path):
    project = finished.copy(tmp_path)
    name = "my {odd} $(pairs); v1.csv"
    files = [project.directory / directory / name for directory in ("one", "two")]

    def write(file, word):
        file.parent.mkdir(exist_ok=True)
        file.write_text("positive,negative\n" + "".join(f"{word} {n}.,Bad {n}.\n" for n in range(30)))
        os.utime(file, (1e9, 1e9))  # an old date, as after unpacking an archive

    for file, word in zip(files, ("Good", "Fine"), strict=True):
        write(file, word)
        project.run("pairs", "--config", f"dataset={file}")
    assert len(list(project.directory.glob("results/my_odd_pairs_v1*/pairs.parquet"))) == 2
    assert not project.list_pending_rules("pairs", "--config", f"dataset={files[0]}")
    write(files[0], "Nice")
    assert "make_pairs" in project.list_pending_rules("pairs", "--config", f"dataset={files[0]}")


def test_model_directories_with_one_name_or_new_weights_never_share_results(finished, tmp_path):
    other = tiny_models.save_model(tiny_models.build_language_model(seed=1), tmp_path / "lm")
    terminal = finished.run("--dry-run", "classification", "--config", f"model={other}")
    assert "results/everyday/lm-" in terminal and "results/everyday/lm/" not in terminal
    project = finished.copy(tmp_path)
    shutil.rmtree(project.directory / "results/_models")
    assert "results/everyday/lm/" not in project.run("-n", "classification", "--config", f"model={other}")
    assert "results/everyday/lm-" not in project.run("-n", "--forceall", "classification")
    # Last in this file, since it outdates the shared run.
    shutil.copy2(other / "model.safetensors", finished.models / "lm")
    assert "extract_shard" in finished.list_pending_rules("classification")
