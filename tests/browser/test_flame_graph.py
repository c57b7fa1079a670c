"""The flame graph, in a real browser."""

import json
import re

import pytest
from playwright.sync_api import expect

from orchestrator.reports.run.html import render_html
from tests.browser.test_report_page import MARKUP, page  # noqa: F401
from tests.support import views
from tests.support.coordinator import OWNER, measured
from tests.support.traces import profile_of

pytestmark = pytest.mark.slow

NAME = f"</script>{MARKUP}'"
BASE = {("matvec", "attend", "main"): 2000, ("softmax", "attend", "main"): 900, (NAME, "main"): 900, ("old",): 700}
PROFILE = profile_of(
    BASE, {stack: n * (3 if "softmax" in stack else 1) for stack, n in BASE.items() if stack != ("old",)}
)


def contrast(page, box):  # noqa: F811
    """That of a box's label against its fill, by WCAG's formula."""
    colours = box.evaluate("""box => [getComputedStyle(box.querySelector('rect')).fill,
        getComputedStyle(box.querySelector('div')).color].map(colour => {
            const pen = new OffscreenCanvas(1, 1).getContext('2d'); pen.fillStyle = colour; pen.fillRect(0, 0, 1, 1);
            return [...pen.getImageData(0, 0, 1, 1).data]; })""")
    light = [sum(w * (c / 255) ** 2.2 for w, c in zip((0.2126, 0.7152, 0.0722), one, strict=False)) for one in colours]
    return (max(light) + 0.05) / (min(light) + 0.05), colours[0]


@pytest.mark.parametrize(("where", "scheme"), [("file", "dark"), ("file", "light"), ("dashboard", "dark")])
def test_it_zooms_searches_and_downloads_at_360_px(page, tmp_path, request, where, scheme):  # noqa: F811
    trouble = []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(error.stack))
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme=scheme)
    if where == "file":
        text = render_html(views.run(views.job(views.case("tg64", "worse", -0.3, profile=PROFILE))))
        (tmp_path / "r.html").write_bytes(text.encode("ascii", "xmlcharrefreplace"))
        page.goto(f"file://{tmp_path}/r.html")
    else:
        coordinator = request.getfixturevalue("coordinator")
        coordinator.submit()
        attempt, _ = coordinator.take()
        result = measured(0, "a")
        cases = [result.cases[0].model_copy(update={"profile": PROFILE})]
        coordinator.call("POST", f"/attempts/{attempt}/results", result.model_copy(update={"cases": cases}))
        coordinator.report(attempt, 1)
        coordinator.finish(attempt)
        coordinator.run()
        page.set_extra_http_headers({"Authorization": f"Bearer {OWNER}"})
        page.goto(f"{coordinator.url}/runs/1")

    def box(name):
        return page.locator(".flame g").filter(
            has=page.locator("title", has_text=re.compile(f"^{re.escape(name).replace('/', '.')}:"))
        )

    expect(box("softmax").locator("div")).to_have_text("softmax")
    (ratio, (red, _, blue, _)), (_, grey) = contrast(page, box("softmax")), contrast(page, box("matvec"))
    assert (ratio >= 4.5, red > blue + 60, abs(grey[0] - grey[2]) < 25) == (True, True, True)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert (page.locator("main img").count(), NAME in page.inner_text(".profile table")) == (0, True)

    whole = box("all").locator("rect").get_attribute("width")
    box("softmax").locator("rect").click()
    expect(box("softmax").locator("rect")).to_have_attribute("width", whole)
    expect(page.locator(".flame .details")).to_have_text("softmax: 2,700 ms, and 900 ms in base (+1,800 ms)")
    page.click("text=Reset zoom")
    page.fill(".flame input", "(1)><")
    expect(page.locator(".flame .details")).to_have_text("Found: 900 ms")
    expect(box("old")).to_have_count(0)
    page.select_option(".flame select", "base")
    expect(box("old")).to_have_count(1)

    with page.expect_download() as download:
        page.click("text=Download for speedscope")
    file = json.loads(download.value.path().read_text())
    assert [(one["name"], sum(one["weights"])) for one in file["profiles"]] == [("head", 5600), ("base", 4500)]
    assert trouble == []
