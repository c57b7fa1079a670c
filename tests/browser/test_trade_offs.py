"""The trade-off page, in a real browser: in the static report, and in the dashboard."""

import re
import shlex

import pytest
from playwright.sync_api import expect

from orchestrator.analysis.picking.choice import Limit, pick
from orchestrator.analysis.picking.join import Join
from orchestrator.reports.run.html import render_html
from tests.browser.test_report_page import MARKUP, page  # noqa: F401
from tests.support import choices
from tests.support.coordinator import OWNER, TWO_CELLS, measured
from workers.protocol import SampleValue

pytestmark = pytest.mark.slow

NOISY = choices.RATES | {("Q8", 4): [16, 12, 22, 19, 14], ("Q8", 2): [15, 11, 20, 18, 13]}
RUN = choices.run(choices.speed(), choices.speed(NOISY, phone=MARKUP), choices.quality())


@pytest.fixture
def tab(page):  # noqa: F811
    """Any word in the console, such as a script that the policy refused, fails the test."""
    trouble = []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(error.stack))
    page.set_viewport_size({"width": 360, "height": 700})
    yield page
    assert trouble == []


@pytest.fixture
def report(tmp_path):
    (tmp_path / "r.html").write_bytes(render_html(RUN).encode("ascii", "xmlcharrefreplace"))
    return f"file://{tmp_path}/r.html"


def standings(tab, panel=0):
    rows = tab.locator(".trade-offs section:visible").nth(panel).locator("tbody tr").all_inner_texts()
    return dict(re.split(r"\s*\t\s*", row.strip())[:2] for row in rows)


def press(tab, *keys):
    for key in keys:
        tab.keyboard.press(key)


def test_the_keyboard_moves_limits_and_the_link_keeps_the_view(tab, report):
    tab.goto(report)
    verdict = tab.locator(".trade-offs h3").first
    expect(verdict).to_have_text("Best on s25: quant=Q4 threads=4")
    tab.get_by_label("Against").focus()
    press(tab, "Tab", "Tab", "Tab", *["ArrowLeft"] * 10)  # past the two controls of the speed's limit
    expect(verdict).to_have_text("Best on s25: quant=Q5 threads=4")
    assert standings(tab)["quant=Q4 threads=4"] == "perplexity is over 13"
    first = tab.locator(".trade-offs svg").first
    assert first.locator(".front title").all_text_contents() == ["quant=Q8 threads=4", "quant=Q5 threads=4"]
    line, best, out = (
        first.locator(one).first.bounding_box() for one in (".limit-line", ".best circle", ".out circle")
    )
    assert best["x"] < line["x"] < out["x"]

    press(tab, "Tab", "Tab", "Enter")  # to the other figures' limits
    tab.get_by_label("peak_memory_mb at most", exact=True).press_sequentially("800.5")
    expect(verdict).to_have_text("Best on s25: quant=Q5 threads=2")
    tab.get_by_label("Against").focus()
    tab.keyboard.type("peak")
    expect(tab.locator(".across").first).to_have_text("peak_memory_mb (← is better)")
    seen, address = tab.inner_text(".trade-offs section >> nth=0"), tab.url
    assert tab.get_by_role("link", name="A link to this view").evaluate("link => link.href") == address
    tab.goto("about:blank")
    tab.goto(address)
    assert tab.inner_text(".trade-offs section >> nth=0") == seen
    expect(tab.get_by_label("perplexity at most", exact=True)).to_have_value("13")

    tab.get_by_label("perplexity at most", exact=True).fill("1")
    expect(verdict).to_have_text("Nothing qualifies on s25")
    tab.get_by_role("button", name="Clear the limits").press("Enter")
    expect(verdict).to_have_text("Best on s25: quant=Q4 threads=4")
    tab.goto(f"{report}#best=nothing&where=perplexity<12")
    expect(tab.locator(".unread")).to_contain_text("nothing, perplexity<12")


@pytest.mark.parametrize(
    "view",
    ["best=decode_tps&where=perplexity<=10.1", "best=perplexity&against=file_size_mb&where=decode_tps>=17"],
)
def test_the_page_and_its_command_agree(tab, report, view):
    tab.goto(f"{report}#{view}")
    _, _, _, _, best, *where = shlex.split(tab.inner_text(".trade-offs pre"))
    words = {"best": "best", "too close to call": "close", "beaten": "beaten"}
    for panel, one in enumerate(pick(Join(RUN), best, list(map(Limit.parse, where[1::2])))):
        shown = {label: words.get(text.split(",")[0], "ruled_out") for label, text in standings(tab, panel).items()}
        assert shown == {row.label: row.outcome for row in one.rows}


def test_it_says_the_same_without_scripts(tab, report):
    tab.goto(report)
    with tab.context.browser.new_context(java_script_enabled=False) as context:
        plain = context.new_page()
        plain.goto(report)
        assert [standings(plain, panel) for panel in (0, 1)] == [standings(tab, panel) for panel in (0, 1)]
        assert plain.locator(".dot").count() == 12 and plain.locator(".front-line").count() == 4
        expect(plain.locator(".trade-offs form")).to_be_hidden()


def test_it_fits_360_px_in_the_dark_and_keeps_text_as_text(tab, report):
    tab.emulate_media(color_scheme="dark")
    tab.goto(f"{report}#where=file_size_mb<=600")
    assert MARKUP in tab.inner_text(".trade-offs") and tab.locator("img").count() == 0
    assert tab.evaluate("document.documentElement.scrollWidth") <= 360
    boxes = tab.locator(".trade-offs svg text").evaluate_all(
        "all => all.map(one => one.getBoundingClientRect().toJSON())"
    )
    assert boxes and all(box["left"] >= 0 and box["right"] <= 360 and box["height"] >= 11 for box in boxes)
    ink, ground = tab.locator(".dot.best text").first.evaluate(
        "text => [getComputedStyle(text).fill, getComputedStyle(document.body).backgroundColor]"
    )
    assert int(re.search(r"\d+", ground)[0]) < 50 < 200 < int(re.search(r"\d+", ink)[0])


def test_the_dashboard_has_it_once_the_run_has_ended(tab, coordinator):
    coordinator.submit(TWO_CELLS)
    attempt, _ = coordinator.take()
    tab.emulate_media(color_scheme="dark")
    tab.goto(f"{coordinator.url}/sign-in?next=runs/1")
    tab.fill("#token", OWNER)
    press(tab, "Enter")
    tab.get_by_role("link", name="Trade-offs").press("Enter")
    expect(tab.locator("#waiting")).to_be_visible()
    for index in (0, 1):
        result, figures = measured(index, "a"), {"gops": 5 + index, "energy_mj_per_token": 30 + 10 * index}
        samples = [SampleValue(launch=0, metric=name, value=value) for name, value in figures.items()]
        better = {"gops": "higher", "energy_mj_per_token": "lower"}
        cases = [result.cases[0].model_copy(update={"samples": samples, "better": better})]
        coordinator.call("POST", f"/attempts/{attempt}/results", result.model_copy(update={"cases": cases}))
    coordinator.finish(attempt)
    coordinator.run(1)
    expect(tab.locator(".trade-offs h3")).to_have_text("Best on Pixel: n=1", timeout=30_000)
    tab.get_by_label("energy_mj_per_token at most", exact=True).press_sequentially("35")
    tab.reload()
    expect(tab.locator(".trade-offs h3")).to_have_text("Best on Pixel: n=0")
    assert tab.evaluate("document.documentElement.scrollWidth") <= 360
