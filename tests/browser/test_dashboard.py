"""Every page in a real browser, served by one coordinator that has some of everything."""

import base64
import io
import os
import re
import shutil
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest
from PIL import Image, ImageColor
from playwright.sync_api import expect, sync_playwright
from typer.testing import CliRunner

from orchestrator.cli.app import app
from orchestrator.store.tables import Launch
from tests.support.coordinator import OWNER, TWO_CELLS, open_coordinator, phone
from tests.support.helpers import require
from tests.support.history import alerts, commit, levels, post, records
from tests.support.projects import Project
from workers.protocol import DeviceStatus

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)>'\"</pre>{{7*7}}"
BUILT = TWO_CELLS.replace("{dir: .}", "{run: 'true'}")
STEP = 70


def measure(coordinator, config=TWO_CELLS):
    coordinator.project.commit({"phonerack.yml": config}, MARKUP)
    number, log = coordinator.submit(config), coordinator.service.blobs.add([f"\x1b[31m{MARKUP}\n".encode()])
    attempt, order = coordinator.take()
    for cell in order.cells:
        coordinator.report(attempt, cell.index, log=log)
    coordinator.finish(attempt)
    assert coordinator.run(number)["status"] == "passed"


def seed(coordinator):
    virtual = phone()
    virtual = virtual.model_copy(update={"facts": virtual.facts.model_copy(update={"virtual": True, "soc": MARKUP})})
    coordinator.beat(phones=[virtual], toolchains={"host": "cc"})
    measure(coordinator)
    measure(coordinator, TWO_CELLS.replace("[1, 2]", "[1]"))
    coordinator.call("POST", "/runs/1/pin", {"reason": "the release"})
    coordinator.call("POST", "/runs/1/note", {"note": MARKUP + "n" * 300})
    coordinator.submit(BUILT)
    attempt, _ = coordinator.take()
    coordinator.finish(attempt, "failed", reason=MARKUP, log=coordinator.service.blobs.add([MARKUP.encode()]))
    coordinator.run(3)
    coordinator.call("POST", "/runs/3/hide")
    coordinator.beat(phones=[virtual, DeviceStatus(adb_serial="usb-2", state="unauthorized", problem=MARKUP)])

    def weather(night):
        return {"temperature_c": 30 + night % 3, "throttled": [night == 98]}

    named = {"project": MARKUP, "case": MARKUP, "params": {"prompt": MARKUP * 3}, "each": weather}
    values = levels((100, STEP), (90, 30))
    post(
        coordinator,
        records(values, **named),
        records([value / 2 for value in values], phone=MARKUP, virtual=True, **named),
    )
    assert len(alerts(coordinator)) == 1
    charts = {one["metric"]: one["chart"] for one in coordinator.client.pages("/trends")[::-1]}
    coordinator.measured, coordinator.imported = f"/trends/{charts['gops']}", f"/trends/{charts['decode_tps']}"


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dashboard")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("PHONERACK_", "GIT_"))]:
            patch.delenv(name)
        patch.setenv("PHONERACK_HOME", str(folder / "home"))
        patch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
        with open_coordinator(Project(folder / "project")) as coordinator:
            seed(coordinator)
            yield coordinator


@pytest.fixture(scope="module")
def tab(farm):
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    require(path, "chromium")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path) as browser:
        expect.set_options(timeout=30_000)
        tab = browser.new_page(base_url=farm.url)
        tab.trouble = []
        tab.on("console", lambda message: tab.trouble.append(message.text))
        tab.on("pageerror", lambda error: tab.trouble.append(error.stack))
        tab.on("request", lambda one: one.url.startswith((farm.url, "file:")) or tab.trouble.append(one.url))
        tab.goto("/runs?status=failed")
        tab.fill("#token", OWNER)
        tab.keyboard.press("Enter")
        tab.wait_for_url("**/runs?status=failed")
        yield tab


@pytest.fixture
def page(tab):
    """Any word in the console, and any request that leaves the coordinator, fails the test."""
    tab.set_viewport_size({"width": 1100, "height": 800})
    yield tab
    trouble, tab.trouble = tab.trouble, []
    assert trouble == []


def query_of(page):
    return parse_qs(urlsplit(page.url).query)


def test_each_page_keeps_text_as_text_and_fits_a_narrow_screen(farm, page):
    page.set_viewport_size({"width": 360, "height": 700})
    paths = ["/", "/runs", "/runs/1", "/runs/3", "/runs/1/launches/1", "/compare?b=2", "/phones", "/alerts"]
    for path in (*paths, "/alerts/1", "/trends", farm.imported):
        assert "script-src 'self';" in page.goto(path).headers["content-security-policy"]
        assert MARKUP in page.inner_text("main"), path
        assert page.locator("main img, script:not([src])").count() == 0, path
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path


def test_the_phones_page_shows_who_has_a_phone_and_who_waits(farm, page):
    farm.beat()
    asked = {"phones": ["model=pix*"], "reason": MARKUP}
    leases = [farm.call("POST", "/leases", {"key": letter * 16} | asked)["id"] for letter in "ab"]
    attempt, _ = farm.take()
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto("/phones")
    page.get_by_role("link", name="Leased by owner").click()
    held, waiting = page.locator("#leases + * tr:has(td)").all_inner_texts()
    assert MARKUP in held and "pixel" in held and "waiting" in waiting and "model=pix*" in waiting
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    for lease in leases:
        farm.call("POST", f"/leases/{lease}/end")
    farm.finish(attempt, "cancelled")


def test_the_overview_starts_with_what_needs_attention_in_light_and_dark(page):
    page.goto("/")
    assert page.inner_text("h1") == "2 things need attention"
    alert, unusable = page.locator(".attention > li").all_inner_texts()
    assert re.search(r"decode_tps is (10|9\.\d)% worse.*\bvirtual$", alert, re.S) and "usb-2: unauthorized" in unusable
    grounds = []
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        grounds.append(int(re.search(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0]))
    assert grounds[0] < 50 < 200 < grounds[1]
    for key in ("Tab", "Enter", "Tab", "Enter"):  # the link that skips to the content, and then the first alert
        page.keyboard.press(key)
    page.wait_for_url("**/alerts/1")


def test_keys_read_every_point_and_the_zoom_lives_in_the_address(farm, page):
    page.goto(farm.imported)
    assert page.locator("canvas").count() == 2  # values and temperatures

    def press(*keys):
        page.focus(".canvas")
        for key in keys:
            page.keyboard.press(key)
        return page.inner_text(".readout")

    assert commit(9)[:7] in press("Home")  # 90 days
    assert re.match(
        rf"{re.escape(MARKUP)} \(virtual\): 4\d.*throttled · {commit(98)[:7]}.*32.0\s°C", press("End", "ArrowLeft")
    )
    assert re.match(rf"s25: .*% worse · {commit(STEP)[:7]}", press("ArrowDown", *["PageUp"] * 3, *["ArrowRight"] * 2))
    press("+", "+")
    page.get_by_label(MARKUP).last.uncheck()
    page.click("#points summary")
    expect(page.locator("#points td code")).to_have_text([commit(night)[:7] for night in range(82, 58, -1)])
    assert query_of(page) == {"from": [commit(59)[:12]], "to": [commit(82)[:12]], "phone": ["s25"]}

    page.reload()
    assert press("ArrowLeft").startswith("s25") and commit(82)[:7] in press()
    page.goto(f"{farm.imported}?from={commit(2)[:12]}&to={commit(5)[:12]}")  # which the last 90 days do not hold
    assert commit(5)[:7] in press("ArrowLeft")
    press("0")
    page.wait_for_url(f"**{farm.imported}?days=all")


def coloured_pixels(page, name):
    script = "(canvas, name) => [getComputedStyle(canvas).getPropertyValue(name), canvas.toDataURL().split(',')[1]]"
    colour, picture = page.locator("canvas").first.evaluate(script, name)
    pixels = np.array(Image.open(io.BytesIO(base64.b64decode(picture))).convert("RGB"), dtype=int)
    return (abs(pixels - ImageColor.getrgb(colour)).max(axis=2) < 4).sum()


def test_the_mouse_zooms_to_a_change_and_opens_the_run_of_a_point(farm, page):
    page.goto(farm.imported)
    assert all(coloured_pixels(page, colour) > 50 for colour in ("--tint0", "--tint1", "--bad"))
    area = page.locator(".u-over").first.bounding_box()
    page.mouse.move(area["x"] + area["width"] / 4, area["y"] + 50)
    page.mouse.down()
    page.mouse.move(area["x"] + area["width"] / 2, area["y"] + 50, steps=2)
    page.mouse.up()
    page.wait_for_url("**?from=*")
    first, last = (int(query_of(page)[key][0][:7], 16) for key in ("from", "to"))
    assert (first, last) == pytest.approx((31.5, 54), abs=1)
    assert coloured_pixels(page, "--bad") == 0  # the change is out of sight

    page.goto(farm.measured)
    page.press(".canvas", "End")
    assert re.fullmatch(r"pixel \(virtual\): 5 gops · baseline 5 · .* · Run 2", page.inner_text(".readout"))
    page.keyboard.press("Home")
    ring = page.locator(".ring").bounding_box()
    page.mouse.dblclick(ring["x"] + 9, ring["y"] + 9)  # only resets the zoom
    page.wait_for_timeout(600)
    assert urlsplit(page.url).path == farm.measured
    page.mouse.click(ring["x"] + 9, ring["y"] + 9)
    page.wait_for_url("**/runs/1")


def test_filters_live_in_the_address_and_lead_to_logs(page):
    page.goto("/trends")
    page.fill("[name=search]", "GOPS n=1")
    page.keyboard.press("Enter")
    expect(page.locator(".cards > li")).to_have_count(1)
    assert query_of(page) == {"search": ["GOPS n=1"]}
    page.goto("/runs")
    page.select_option("[name=status]", "failed")
    page.click("text=Filter")
    expect(page.locator(".list > li")).to_have_count(1)
    for link in (".cover", ".tabs >> text=Logs", "text=tool (head)"):
        page.click(link)
    expect(page.locator("#log")).to_have_text(MARKUP)
    with page.expect_response("**raw=true") as plain:
        page.click("text=As plain text")
    assert (plain.value.text(), plain.value.headers["content-type"]) == (MARKUP, "text/plain; charset=utf-8")


def test_runs_side_by_side_match_only_what_is_alike(page):
    page.goto("/runs/2")
    page.click(".tabs >> text=Compare")
    expect(page.locator(".callout")).to_contain_text("This is no verdict")
    rows = [row.locator("td").all_inner_texts()[1:] for row in page.locator("tr").all()[1:]]
    assert rows == [["+0.0%", "5", "5", ""], ["", "5", "", "B has no such case"]]


def test_a_link_keeps_its_zoom_and_its_phones_and_two_fingers_zoom(farm, page):
    page.goto(farm.imported)
    expect(page.locator(".range").first).to_have_text(f"after {commit(STEP - 1)[:7]}by {commit(STEP)[:7]}")
    page.click("[data-key='+']")
    page.wait_for_url(f"**?from=*&to={commit(99)[:12]}")
    for key in ("0", "End"):
        page.press(".canvas", key)
    for box in page.locator("[name=phone]").all():
        box.uncheck()
    assert page.inner_text(".readout").startswith("Point at the chart")
    page.wait_for_url("**?none=1")
    page.reload()
    assert page.locator("[name=phone]:checked, tr[data-phone]:visible").count() == 0

    page.goto(farm.imported)
    area, session = page.locator(".u-over").first.bounding_box(), page.context.new_cdp_session(page)
    for kind, places in (("Start", (0.4, 0.6)), ("Move", (0.3, 0.7)), ("Move", (0.1, 0.9)), ("End", ())):
        touches = [{"x": area["x"] + at * area["width"], "y": area["y"] + 50, "id": n} for n, at in enumerate(places)]
        session.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": touches})
    page.wait_for_url(f"**?from={commit(43)[:12]}&to={commit(65)[:12]}")


def test_a_failed_case_leads_to_its_logs_and_its_figures_fit_a_phone(farm, page):
    farm.beat()
    number = farm.submit(TWO_CELLS.replace("[1, 2]", "[5, 6]"), history=False)
    attempt, _ = farm.take()
    farm.report(attempt, 0)
    farm.report(attempt, 1, status="failed")
    farm.finish(attempt)
    assert farm.run(number)["status"] == "failed"
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto("/runs/last/")
    assert urlsplit(page.url).path == f"/runs/{number}"
    assert page.locator(".next pre").last.inner_text() == f"phonerack logs {number}"
    boxes = [cell.bounding_box() for cell in page.locator(".stack td.number:visible").all()]
    assert boxes and all(box["x"] + box["width"] <= 360 for box in boxes)
    page.click(".troubled a")
    for _ in ("by its link", "by the filter"):
        [row] = page.locator("[aria-label=Launches] tr:has(td)").all_inner_texts()
        assert "launch 1" in row and "n=1" in row and page.evaluate("document.documentElement.scrollWidth") <= 360
        page.goto(f"/runs/{number}/logs?failed=true")


def test_a_launchs_file_is_downloaded_and_never_shown(farm, page):
    name = "a-trace-with-a-long-name" * 3 + ".html"
    with farm.database.writing() as session:
        session.get(Launch, 1).artifacts = {name: farm.service.blobs.add([MARKUP.encode()])}
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto("/runs/1/launches/1")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    with page.expect_download() as started:
        page.click("#files a")
    assert (started.value.suggested_filename, started.value.path().read_text()) == (name, MARKUP)
    assert urlsplit(page.url).path == "/runs/1/launches/1"


def test_a_live_page_says_when_it_is_paused_or_has_lost_the_server(farm, page):
    farm.beat(toolchains={"host": "cc"})
    number = farm.submit(BUILT.replace("true", "echo"), history=False)
    page.goto(f"/runs/{number}")
    page.locator("h1").select_text()
    page.locator("progress").evaluate("bar => bar.value = 1")  # so that the server's page differs
    expect(page.locator("#stale")).to_have_text("Updates are paused while text is selected.")
    page.evaluate("getSelection().empty()")
    page.route("**/runs/*", lambda route: route.abort())
    expect(page.locator("#stale")).to_contain_text("The server does not answer")
    assert page.title().startswith("Offline: Running")
    page.unroute("**/runs/*")
    expect(page.locator("#stale")).to_be_empty()
    assert page.title().startswith("Running")
    page.trouble = [text for text in page.trouble if "ERR_FAILED" not in text]
    farm.call("POST", f"/runs/{number}/cancel")
    expect(page.locator("h1")).to_have_text("Cancelled by owner.")


def test_a_run_is_followed_until_it_becomes_its_report(farm, page):
    farm.beat()
    number = farm.submit(TWO_CELLS.replace("[1, 2]", "[3, 4]"), history=False)
    attempt, _ = farm.take()
    page.goto("/phones")
    assert f"Run {number}, main" in page.inner_text(".cards") and page.inner_text("#queue + div td").startswith("Run")
    page.click(f".cards >> text=Run {number}")
    expect(page.locator(".list .pill").first).to_have_text("running")
    farm.report(attempt, 0)
    expect(page.locator("text=main, launch 1")).to_be_visible()
    farm.report(attempt, 1)
    farm.finish(attempt)
    farm.run(number)
    expect(page.locator("h1")).to_contain_text("Passed")


def test_the_static_site_works_from_the_disk(farm, page, tmp_path, monkeypatch):
    monkeypatch.setenv("PHONERACK_URL", farm.url)
    monkeypatch.setenv("PHONERACK_TOKEN", OWNER)
    index = CliRunner().invoke(app, ["trends", "--site", str(tmp_path / "a site")]).stdout.strip()
    page.goto(f"file://{index}")
    page.fill("#sift", "DECODE")
    page.click(".cards > li:visible a")
    for key in ("Home", "+"):
        page.press(".canvas", key)
    page.wait_for_url("**?from=*&to=*")
    assert commit(0)[:7] in page.inner_text(".readout") and MARKUP in page.inner_text("h1")
    page.get_by_label("s25").uncheck()
    expect(page.locator("[aria-label=Changes] tr[data-phone]:visible")).to_have_count(1)
    page.goto(f"file://{index.removesuffix('/index.html')}{farm.measured}.html")
    page.press(".canvas", "Home")
    page.keyboard.press("Enter")
    page.wait_for_url(f"{farm.url}/runs/1")


def test_an_alert_is_dismissed_reopened_and_accepted_by_its_forms(farm, page):
    page.goto("/alerts/1")
    assert page.locator("[aria-label=Symptoms] tr").count() == 3 and coloured_pixels(page, "--bad") > 50
    for button, status in (("Dismiss", "dismissed"), ("Reopen", "open"), ("Accept", "open")):  # it needs a reason
        page.click(f"button:text('{button}')")
        expect(page.locator("dd .pill")).to_have_text(status)
    page.fill("textarea", MARKUP)
    page.click("button:text('Accept')")
    assert page.locator(".decide :invalid").count() == 1 and "`" not in page.inner_text("main")
    page.get_by_label("cannot be undone").check()
    page.click("button:text('Accept')")
    expect(page.locator("dt:text('Reason') + dd")).to_have_text(MARKUP)
    assert [farm.call("GET", "/alerts/1")[key] for key in ("status", "decided_by")] == ["accepted", "owner"]
    page.click("text=Sign out")
    page.wait_for_url("**/sign-in?*")
    token = farm.call("POST", "/tokens", {"name": "reader", "role": "read"})["token"]
    page.goto(f"/sign-in?next=alerts#{token}")  # as `phonerack dashboard` links to it
    assert token not in page.url
    page.click("button.primary")
    expect(page.locator(".empty h2")).to_have_text("No alert is open")
