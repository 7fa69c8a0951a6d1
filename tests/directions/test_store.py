import json
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import concept_directions
import planted
from concept_directions import load_directions
from concept_directions.errors import UserError


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return planted.build_study(signals=(0.0, 3.0))


@pytest.fixture
def path(study, tmp_path):
    study.directions.save(tmp_path / "directions.safetensors")
    return tmp_path / "directions.safetensors"


def test_vectors_work_on_raw_activations(study, path):
    direction = load_directions(path)["ClassMeans"][1]
    positive, negative = study.activations[1].get_sides(study.rows["fit"])
    assert planted.compute_cosine(direction.write, (positive - negative).mean(axis=0)) > 0.9999
    norms = np.linalg.norm(np.vstack([positive, negative]), axis=1)
    assert np.linalg.norm(direction.vector) == pytest.approx(0.15 * np.median(norms), rel=1e-4)
    positive, negative = study.activations[1].get_sides(study.rows["test"])
    assert np.mean(positive @ direction.read > direction.threshold) > 0.95
    assert np.mean(negative @ direction.read > direction.threshold) < 0.05


@pytest.mark.parametrize(
    ("method", "equalizes_means"), [("ClassMeans", True), ("LEACE", True), ("Random", False)]
)
def test_class_means_agree_after_erasure(study, path, method, equalizes_means):
    erase = load_directions(path)[method][1].eraser
    positive, negative = study.activations[1].get_sides(study.rows["fit"])
    mean_distance = np.linalg.norm((erase(positive) - erase(negative)).mean(axis=0))
    assert (mean_distance < 1e-3 * np.linalg.norm((positive - negative).mean(axis=0))) == equalizes_means
    assert erase(erase(positive)) == pytest.approx(erase(positive), abs=1e-2)


def test_inapplicable_method_is_omitted_with_its_reason(path):
    directions = load_directions(path)
    assert "OnePrompt" not in directions
    assert "`words`" in directions.notes["left_out"]["OnePrompt"]
    assert sum(entry.method == "Random" for entry in directions.get_layer_entries(0)) == 10


def test_loading_directions_and_scoring_stability_need_no_torch(path):
    code = f"import sys, concept_directions as c; c.load_directions({str(path)!r}); c.stability_score"
    code += "; print(*sys.modules)"
    source_directory = Path(concept_directions.__file__).parents[1]
    process = subprocess.run(
        [sys.executable, "-c", code], cwd=source_directory, capture_output=True, text=True, check=True
    )
    assert "torch" not in process.stdout.split()


def test_truncated_unrelated_or_newer_file_raises(path):
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(UserError, match="cut short"):
        load_directions(path)
    save_file({"x": np.zeros(1)}, path)
    with pytest.raises(UserError, match="not a directions file"):
        load_directions(path)
    save_file(
        {"x": np.zeros(1)}, path, {"concept_directions": json.dumps({"format": "directions", "version": 9})}
    )
    with pytest.raises(UserError, match="format version 9"):
        load_directions(path)


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_values_above_float16_range_round_trip(tmp_path, dtype):
    large = np.full((4, 3), 2.0**20).astype(dtype)
    activations = planted.build_activations(planted.build_pairs({"fit": 4}), [(large, -large)])
    assert (activations[0].compute_differences(np.arange(4)) == 2.0**21).all()


def test_saved_file_has_the_default_permissions(path):
    path.with_name("reference").touch()
    assert path.stat().st_mode == path.with_name("reference").stat().st_mode
