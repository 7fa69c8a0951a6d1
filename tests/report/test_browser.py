"""The report and the index in Chromium, with long and hostile names and texts."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from concept_directions.reporting.index import write_index

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
HEIGHT = 800
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")


@pytest.fixture(scope="module")
def chromium_browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def open_page(chromium_browser, tmp_path, add_study):
    errors = []

    def open_at_width(name, width, **options):
        add_study(tmp_path, "mine/lm", layers=4, **options)
        write_index(tmp_path)
        page = chromium_browser.new_page(viewport={"width": width, "height": HEIGHT})
        page.on("pageerror", lambda error: errors.append(error))
        page.goto((tmp_path / name).as_uri())
        return page

    yield open_at_width
    assert not errors


def focus_by_keyboard(page, selector):
    for _ in range(200):
        page.keyboard.press("Tab")
        if page.evaluate("selector => document.activeElement.matches(selector)", selector):
            return
    pytest.fail(f"The Tab key does not reach {selector}.")


@pytest.mark.parametrize("width", [400, 1300])
@pytest.mark.parametrize("name", ["mine/lm/report.html", "index.html"])
def test_nothing_overflows_and_no_injected_script_runs(open_page, name, width):
    page = open_page(name, width)
    page.eval_on_selector_all("details", "folds => folds.forEach(fold => fold.open = true)")
    page.evaluate("""() => document.body.append(
        Object.assign(document.createElement("script"), {textContent: "document.title = 'hacked'"}))""")
    # On a narrow screen, tables and figures scroll within their own regions.
    selector = "html, .card, .example, pre" + ", .scroll, .picture" * (width > 1000)
    overflowing = "all => all.filter(item => item.scrollWidth > item.clientWidth).map(item => item.className)"
    assert page.eval_on_selector_all(selector, overflowing) == []
    assert page.title() != "hacked"


def test_the_first_screen_has_every_answer(open_page):
    page = open_page("mine/lm/report.html", 1300, text="plain")
    bottoms = page.eval_on_selector_all(
        ".card dl", "all => all.map(item => item.getBoundingClientRect().bottom)"
    )
    assert len(bottoms) == 3 and max(bottoms) < HEIGHT


@pytest.mark.parametrize("width", [400, 1300])
def test_the_table_opens_filters_and_sorts_by_keyboard(open_page, width):
    page = open_page("mine/lm/report.html", width)
    rows = page.locator("#overview tbody tr:visible")
    focus_by_keyboard(page, "#tests > summary")
    assert rows.count() == 0
    page.keyboard.press("Enter")
    assert rows.count() == 9 + 2  # 9 methods in the steered layer, 2 other recommendations
    focus_by_keyboard(page, "#layer-filter")
    page.keyboard.press("ArrowDown")
    focus_by_keyboard(page, "#overview th:last-child button")
    for descending in (True, False):
        page.keyboard.press("Enter")
        values = rows.evaluate_all("rows => rows.map(row => row.lastElementChild.dataset.value)")
        scores = list(map(float, values[:32]))
        assert scores == sorted(scores, reverse=descending) and float("inf") in scores
        assert values[32:] == [None] * 4  # LEACE has no stability
