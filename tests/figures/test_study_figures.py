import subprocess
import sys

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex, to_rgba_array
from matplotlib.image import imread
from scipy.spatial.distance import pdist

import planted
from concept_directions.evaluation.classification import build_classification_table, build_cosine_table
from concept_directions.evaluation.removal.accuracy import build_removal_table
from concept_directions.evaluation.removal.shift import build_removal_shift_table
from concept_directions.evaluation.stability.activation_cost import build_stability_table
from concept_directions.evaluation.stability.diagnosis import build_feature_table, select_leading_directions
from concept_directions.evaluation.stability.sweeps import Sweep
from concept_directions.evaluation.stability.validation import build_validation_points, build_validation_table
from concept_directions.evaluation.transfer import build_depth_table, build_transfer_table
from concept_directions.reporting.figures.panels import create_grid, draw_score_curves, get_method_style
from concept_directions.reporting.figures.registry import FIGURES, save_figures
from concept_directions.reporting.figures.style import GREY, PALETTE

# The simulation of Machado, Oliveira and Fernandes (2009), on linear RGB.
COLOUR_VISION = {
    "protanopia": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deuteranopia": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "tritanopia": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
}
FIGURE_NAMES = [
    "accuracy",
    "cosine",
    "removal_control",
    "removal_shift",
    "stability_layers",
    "stability_sweeps",
    "feature_stability",
    "validation",
    "depth",
    "transfer",
]


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    """Includes a layer with scores of 0, an unregistered method, and a name that is invalid mathtext."""
    study = planted.build_study(size=80)
    accuracy = build_classification_table(study)
    scores = build_stability_table(study, ["euclidean"], Sweep(["kl"], [0.3], 3))
    points = build_validation_points(scores, accuracy, {})
    names = ["one", r"$\two$"]
    tables = {
        "classification": accuracy,
        "cosine": build_cosine_table(study),
        "removal": build_removal_table(study, 0),
        "removal_shift": build_removal_shift_table(study, [1], [0.1], 0),
        "stability": scores,
        "feature_stability": build_feature_table(
            study,
            select_leading_directions(
                study.directions, {"classification": accuracy, "reading_verdict": accuracy[:1]}
            ),
        ),
        "validation_points": points,
        "validation": build_validation_table(points),
        "depth": pd.concat(build_depth_table(accuracy).assign(dataset=name, model="lm") for name in names),
        "transfer": build_transfer_table(dict.fromkeys(names, study), dict.fromkeys(names, accuracy)).assign(
            model="lm"
        ),
    }
    return {name: table.replace("PCA", "Median") for name, table in tables.items()}


@pytest.mark.parametrize("name", FIGURE_NAMES)
def test_a_method_keeps_its_color_and_no_legend_covers_data(tables, name):
    figure, caption = FIGURES[name](tables)
    figure.draw_without_rendering()
    assert caption.endswith(".") and not any(axes.get_legend() for axes in figure.axes)
    for legend in figure.legends:
        box = legend.get_window_extent()
        assert box.x0 >= 0 and box.x1 <= figure.bbox.x1
        assert not any(box.overlaps(axes.get_tightbbox()) for axes in figure.axes)
    for line in (line for axes in figure.axes for line in axes.lines):
        if line.get_label() in set(tables["removal"]["method"]):
            assert line.get_color() == get_method_style(line.get_label())["color"]


def test_save_figures_applies_the_style_and_restores_rcparams(tables, tmp_path):
    directory = tmp_path / "study/figures"
    with mpl.rc_context({"savefig.dpi": 50, "font.size": 20, "pdf.fonttype": 3}):
        expected = mpl.rcParams.copy()
        save_figures(["depth"], tables, directory)
        figure, caption = FIGURES["depth"](tables)
        assert dict.items(mpl.rcParams) == dict.items(expected)  # indexing would resolve the backend
    assert figure.axes[0].yaxis.label.get_fontsize() == 9
    assert imread(directory / "depth.png").shape[1] == pytest.approx(160 * figure.get_figwidth(), abs=1)
    assert b"/Type3" not in (directory / "depth.pdf").read_bytes()
    assert (directory / "depth.txt").read_text(encoding="utf-8") == caption + "\n"


def test_importing_the_registries_changes_no_rcparams_and_selects_no_backend():
    code = """
import matplotlib as mpl
expected = mpl.rcParams.copy()
import concept_directions.reporting.figures.registry
import concept_directions.reporting.figures.case_studies.registry
assert dict.items(mpl.rcParams) == dict.items(expected)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_no_two_methods_share_a_color(tables):
    methods = {*tables["removal"]["method"], "PCA", "OnePrompt"}
    assert len({to_hex(get_method_style(method)["color"]) for method in methods}) == len(methods) == 11


def test_a_curve_and_its_band_are_the_tables_test_rows(tables):
    axes = FIGURES["accuracy"](tables)[0].axes[0]
    index = [line.get_label() for line in axes.lines].index("LogReg")
    rows = tables["classification"].query("method == 'LogReg' and split == 'test'")
    assert axes.lines[index].get_xydata() == pytest.approx(rows[["layer", "accuracy"]].to_numpy())
    assert set(axes.collections[index].get_paths()[0].vertices[:, 1]) == {*rows["ci_low"], *rows["ci_high"]}


def test_an_infinite_score_is_shown_above_all_others():
    scores = [0, 0.5, np.inf]
    table = pd.DataFrame({"method": "PCA", "r": [1, 2, 3], "score": scores, "ci_low": 0.0, "ci_high": np.inf})
    _, [[axes]] = create_grid()
    draw_score_curves(axes, table, "r")
    finite, [(r, height)] = (line.get_xydata() for line in axes.lines)
    assert finite[:2].tolist() == [[1, 0], [2, 0.5]] and r == 3
    assert (
        axes.get_yticks()[-2] < height < axes.get_ylim()[1] and axes.get_yticklabels()[-1].get_text() == "∞"
    )


@pytest.mark.parametrize("deficiency", COLOUR_VISION)
def test_colour_blind_readers_can_tell_the_palette_apart(deficiency):
    srgb = to_rgba_array([*PALETTE, GREY])[:, :3]
    linear = np.where(srgb <= 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)
    to_xyz = np.array([[0.4339, 0.3762, 0.1899], [0.2126, 0.7152, 0.0722], [0.0177, 0.1095, 0.8728]])
    x, y, z = np.cbrt(to_xyz @ (np.array(COLOUR_VISION[deficiency]) @ linear.T).clip(0, 1))
    assert (
        pdist(np.c_[116 * y, 500 * (x - y), 200 * (y - z)]).min() > 10
    )  # in CIELAB, where 2 is just noticeable
