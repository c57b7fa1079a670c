"""The HTML report, in a real browser."""

import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import sync_playwright

from orchestrator.reports.charts import line_chart
from tests.support.helpers import require
from tests.support.projects import CONFIG

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)></pre>[red]{{7*7}}"


@pytest.fixture
def page():
    browser_path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    require(browser_path, "chromium")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=browser_path) as browser:
        yield browser.new_page(viewport={"width": 380, "height": 800})


def test_the_page_leads_with_the_decision_charts_the_samples_and_keeps_text_as_text(project, page):
    config = CONFIG.replace(
        "measure:", "  npu: {build: tool, runtime: command, with: {run: x}, phones: {soc: z9}}\nmeasure:"
    )
    project.commit({"phonerack.yml": config, "tool.sh": f"echo GOPS=70; printf '{MARKUP}\\033]0;x\\007'"}, MARKUP)
    result = project.run("--base", "HEAD~1", "--virtual", 1, expect=1)
    trouble = []
    page.on("console", trouble.append)
    page.on("request", lambda request: request.is_navigation_request() or trouble.append(request))
    page.goto(f"file://{result['report']}")

    assert page.inner_text("body").startswith("Failed: gops is 30.0% worse than the base [main on virtual-flagship].")
    launches = result["jobs"][0]["cases"][0]["comparisons"][0]["launches"]
    heights = {
        side: page.locator(f"main > .charts .{side} circle").evaluate_all("all => all.map(c => c.cy.baseVal.value)")
        for side in ("base", "head")
    }
    assert len(heights["base"]) + len(heights["head"]) == launches
    assert max(heights["base"]) < min(heights["head"])  # higher on the page
    assert page.inner_text("h2:text('Not tested') + ul") == "suite npu: no phone matches soc: z9"
    page.click("summary")
    assert page.locator("details figcaption b").all_inner_texts() == ["Temperature, °C", "Fastest cores, MHz"]
    assert "files that differ: tool.sh" in page.inner_text("h2:text('How the sides compared') + ul")
    assert MARKUP in page.inner_text("header") and MARKUP in page.inner_text("details")
    assert (page.locator("img, script").count(), trouble) == (0, [])
    assert page.evaluate("document.documentElement.scrollWidth") <= 380

    terminal = project.phonerack("report").stdout + project.phonerack("logs").stdout
    assert "[red]" in terminal and "\x1b" not in terminal


FINITE = st.floats(allow_nan=False, allow_infinity=False)


@given(st.lists(FINITE, max_size=5), st.lists(FINITE, min_size=1, max_size=5))
def test_any_samples_fit_in_the_chart(base, head):
    lines = {name: [(x, y, False) for x, y in enumerate(side)] for name, side in (("base", base), ("head", head))}
    marks = [mark for line in line_chart.plot(lines, "").lines.values() for mark in line]
    assert len(marks) == len(base) + len(head)
    assert all(
        line_chart.TOP <= mark.y <= line_chart.BOTTOM and line_chart.LEFT <= mark.x <= line_chart.RIGHT
        for mark in marks
    )
