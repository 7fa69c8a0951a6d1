import ast
import re
from html import unescape

import pandas as pd
import pytest

from concept_directions.reporting.cards import build_cards, format_cards
from concept_directions.reporting.examples import assign_colour_levels, select_steered_examples
from concept_directions.reporting.overview import build_overview
from concept_directions.reporting.pages import render_page
from concept_directions.reporting.robustness import describe_stability
from concept_directions.reporting.study import build_summary


def get_section(page, name):
    return unescape(page.decode().partition(f'<section id="{name}">')[2].partition("</section>")[0])


def test_the_page_opens_with_the_answer_and_the_warnings(study):
    page = study(text="plain").render_html()
    assert re.search(rb'<section id="(\w+)"', page)[1] == b"answer"
    answer = get_section(page, "answer")
    for expected in (
        "Yes: ClassMeans in layer 1, strength 0.15",
        "Yes, but not everywhere: LogReg in layer 2<",
        "It fails on <code>plain</code>.",
        "A random direction orders 56%",
        "48 held-out prompts",
        "trained on your pairs",
        "Few pairs",
    ):
        assert expected in answer
    assert answer.count('class="example"') == 3
    assert "It needs words." in get_section(page, "details")


def test_one_figure_leads_each_test_and_the_others_are_folded(study):
    page = study(text="plain").render_html().decode()
    unfolded = re.sub(r'<details class="fold".*?</details>', "", page, flags=re.DOTALL)
    assert (page.count("<img"), unfolded.count("<img")) == (5, 4)


def test_without_a_usable_direction_nothing_reads_as_a_recommendation(study):
    page = study(text="plain", usable=False).render_html()
    answer = get_section(page, "answer")
    assert answer.count('"verdict">No<') == answer.count("A reason.") == 3
    assert not re.search("LogReg|ClassMeans|LEACE", answer)
    assert b"recommended" not in page and b'class="chosen"' not in page and b"<pre" not in page
    assert "rejected" in get_section(page, "steering")


def test_the_code_covers_just_the_usable_directions_and_quotes_any_text(study):
    text = "'); raise SystemExit  # \"\n."
    page = study(text=text, usable=[True, False, True]).render_html().decode()
    snippets = re.findall(r'<code class="snippet" data-use="(\w+)">(.*?)</code>', page, re.DOTALL)
    assert [use for use, _ in snippets] == ["reading", "erasing"]
    for _, code in snippets:
        assert text in {
            node.value for node in ast.walk(ast.parse(unescape(code))) if isinstance(node, ast.Constant)
        }


def test_users_text_stays_text(study):
    report = study()
    page = report.render_html().decode()
    assert page.count("<script") == 1 and "<img src=x" not in page
    assert "&lt;/td&gt;&lt;img src=x&gt;&#34;&#39;{{ 7*7 }}" in page
    assert "/home/user" not in page
    cards = build_cards(build_summary(report.results, report.check, report.provenance))
    assert "<script" not in render_page("notebook.html", cards=cards).decode()
    assert "\x1b" not in format_cards("\x1b[2J", cards)


def test_colours_follow_the_scores_and_ignore_an_outlier():
    tokens = pd.DataFrame({"score": [900.0, 10, 11, 12, 13, 9, 20]})
    assert assign_colour_levels(tokens)["level"].tolist() == [0, -1, 0, 0, 0, -2, 3]


def test_stability_is_explained_with_the_figures_of_the_direction_for_reading(study):
    tables = study(text="plain").results.tables
    tables["rewrite_accuracy"]["accuracy"] = [0.9, 0.6, 0.7]
    rewording, mix, *_ = describe_stability(tables, {"method": "LogReg", "layer": 2}).values()
    assert "from 0.90 to 0.70" in rewording and "`typo`, at 0.60" in rewording and "add some" in rewording
    assert "10% of all test pairs wrong" in mix and "4.0 times as common" in mix


def test_steered_texts_are_the_first_test_prompts_under_the_chosen_condition(study):
    trials = study(text="").results.texts["steering"].sample(frac=1, random_state=0)
    examples = select_steered_examples(trials, {"method": "ClassMeans", "layer": 1, "strength": 0.4})
    assert [example["opening"] for example in examples] == list("2345")
    negative, unsteered, positive = (side["continuation"] for side in examples[0]["sides"].values())
    assert (negative, positive) == ("ClassMeans 1 0.4 -1 2", "ClassMeans 1 0.4 1 2")
    assert unsteered.startswith("Unsteered")


@pytest.mark.parametrize(
    ("title", "table", "value", "where"),
    [
        ("Accuracy", "classification", "accuracy", "split == 'test'"),
        ("On hard", "classification", "accuracy", "split == 'hard'"),
        ("Effect", "steering", "effect", "split == 'test'"),
        ("Accuracy left", "removal", "accuracy", "split == 'test' and trained_on == 'probe'"),
        ("Euclidean cost", "stability", "score", "split == 'test' and theta2 == inf and r == 0.4"),
    ],
)
def test_each_column_shows_its_held_out_figure(study, title, table, value, where):
    tables = study(text="hard").results.tables
    [column] = [column for column in build_overview(tables, 0.4)["columns"] if column.title == title]
    [row] = tables[table].query(f"method == 'PCA' and layer == 1 and {where}").to_dict("records")
    assert column.cells["PCA", 1] == (row[value], row["ci_low"], row["ci_high"])


def test_no_rewrites_are_told_from_no_flips(study):
    report = study(text="plain")
    report.results.texts["flipping_rewrites"] = pd.DataFrame()
    assert b"No rewrite that was tried" in report.render_html()
    del report.results.texts["flipping_rewrites"]
    assert b"No rewrites were tried" in report.render_html()
