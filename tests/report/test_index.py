import shutil
from pathlib import Path

import pytest

from concept_directions.reporting import index
from concept_directions.reporting.index import write_index
from concept_directions.reporting.listing import is_indexed


def write_and_read_index(results_directory):
    write_index(results_directory)
    return (results_directory / "index.html").read_text(encoding="utf-8")


def test_studies_are_linked_with_their_answers_and_credits(tmp_path, add_study):
    add_study(tmp_path, "a #1/50%?", text="a")
    add_study(tmp_path, "b/lm", usable=False)
    page = write_and_read_index(tmp_path)
    assert 'href="./a%20%231/50%25%3F/report.html"' in page
    assert page.count('"verdict">No<') == 3
    assert page.count("ClassMeans in layer") == 1
    assert "Model-written. a<" in page
    assert page.count("<script") == 1


def test_variants_show_only_the_settings_that_differ(tmp_path, add_study):
    add_study(tmp_path, "mine/lm", text="mine")
    add_study(tmp_path, "mine-3fa9c1/lm", text="mine", max_pairs=77)
    page = write_and_read_index(tmp_path)
    assert page.count("max_pairs") == 2
    assert ">77<" in page
    assert "seed" not in page


def test_comparisons_and_case_studies_show_with_captions(tmp_path, add_study, add_figure):
    add_study(tmp_path, "mine/lm", text="mine")
    add_figure(tmp_path / "case_studies/llm/trivia/figures/ranking.png", "Ranks <b>")
    add_figure(tmp_path / "_comparisons/abc/figures/depth.png", "By depth")
    (tmp_path / "_comparisons/abc/tables").mkdir()
    (tmp_path / "_comparisons/abc/tables/depth.csv").write_text("dataset,model\nmine,lm\n")
    page = write_and_read_index(tmp_path)
    assert page.count('src="data:image/png') == 2
    for expected in ("Ranks &lt;b&gt;", "By depth", "mine: Model-written."):
        assert expected in page


def test_a_corrupt_summary_does_not_affect_other_studies(tmp_path, add_study):
    add_study(tmp_path, "a/lm", text="a")
    add_study(tmp_path, "b/lm", text="b")
    (tmp_path / "a/lm/summary.json").write_text('{"vers')
    page = write_and_read_index(tmp_path)
    assert "./a/lm/report.html" in page
    assert page.count("ClassMeans in layer") == 1


def test_is_indexed_detects_a_missing_index_or_deleted_study(tmp_path, add_study):
    add_study(tmp_path, "a/lm", text="a")
    assert not is_indexed(tmp_path)
    write_index(tmp_path)
    assert is_indexed(tmp_path)
    shutil.rmtree(tmp_path / "a")
    assert not is_indexed(tmp_path)


def test_the_index_includes_a_figure_added_during_rendering(tmp_path, add_figure, monkeypatch):
    render = index.render_index

    def render_then_add_figure(results_directory):
        page = render(results_directory)
        add_figure(results_directory / "case_studies/toy/figures/late.png", "Added concurrently")
        return page

    monkeypatch.setattr(index, "render_index", render_then_add_figure)
    assert "Added concurrently" in write_and_read_index(tmp_path)


@pytest.mark.parametrize("name", ["summary.json", "summary_with_scrubbing.json"])
def test_a_summary_of_format_version_1_is_shown(tmp_path, name):
    (study := tmp_path / "everyday/lm").mkdir(parents=True)
    (study / "report.html").touch()
    shutil.copy(Path(__file__).parents[1] / "formats/v1" / name, study / "summary.json")
    page = write_and_read_index(tmp_path)
    assert page.count('"verdict">Yes: ') == 3 and "cannot read" not in page
