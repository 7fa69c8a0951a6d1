import os
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from gguf import GGUFReader

from concept_directions.directions.control_vector import save_control_vector
from concept_directions.directions.store import Direction, Directions
from concept_directions.models.identity import ModelIdentity
from workflow_runs import ROOT


def test_the_command_from_a_wheel_runs_the_workflow_in_any_directory(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    [wheel] = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    [entry_points] = tmp_path.glob("site/*.dist-info/entry_points.txt")
    assert "concept-directions = concept_directions.cli:main" in entry_points.read_text()

    def run_command(*arguments):
        done = subprocess.run(
            [sys.executable, "-m", "concept_directions.cli", *arguments],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    assert str(tmp_path / "site") in run_command("pairs")
    assert (tmp_path / "results/everyday/pairs.parquet").is_file()
    assert "Llama-2-7b-chat-hf" in run_command("--dry-run", "--configfile", "presets/published.yaml")


def export_vector(tmp_path, *entries):
    model = ModelIdentity("lab/model", "llama", 4, 3, [], [])
    save_control_vector(
        Directions(list(entries), [], model, {"verdicts": {"steering": "Why."}}), tmp_path / "v.gguf"
    )
    return GGUFReader(tmp_path / "v.gguf")


def test_the_control_vector_is_named_after_its_block_and_holds_the_strength(tmp_path):
    write = np.array([1, 2, 3], np.float32)
    file = export_vector(tmp_path, Direction("ClassMeans", 2, write, write, 0.0, 0.5, "steering"))
    assert {tensor.name: tensor.data.tolist() for tensor in file.tensors} == {"direction.2": [0.5, 1, 1.5]}
    keys = ["general.architecture", "controlvector.model_hint", "controlvector.layer_count"]
    assert [file.fields[key].contents() for key in keys] == ["controlvector", "llama", 1]


@pytest.mark.parametrize(
    ("layers", "reason"), [([], "No usable direction for steering. Why."), ([0], "layer 0")]
)
def test_without_a_vector_to_hold_the_file_says_why(tmp_path, layers, reason):
    file = export_vector(
        tmp_path, *(Direction("PCA", layer, np.ones(3), np.ones(3), 0.0, use="steering") for layer in layers)
    )
    assert not file.tensors and reason in file.fields["general.description"].contents()
