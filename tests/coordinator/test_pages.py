"""Who may see and change what through pages, their errors, and what the overview counts as trouble."""

import html
import json
import re
import signal
import subprocess
from datetime import UTC, datetime

import httpx
import pytest
from typer.testing import CliRunner

from orchestrator.cli.app import app
from orchestrator.cli.commands.dashboard import show_dashboard
from orchestrator.store import listings
from orchestrator.store.tables import Launch
from orchestrator.web import cookies
from orchestrator.web.pages import runs as run_pages
from orchestrator.web.server import serving
from tests.support.coordinator import OWNER, TWO_CELLS, phone
from tests.support.helpers import wait_for
from tests.support.history import alerts, levels, post, records
from tests.support.http import browser, new_token, text_of
from tests.support.projects import COMMAND
from tests.support.submitting import blobs
from workers.common.errors import UsageError

SLOWER = levels((100, 20), (90, 20))


def trends(*arguments):
    return CliRunner().invoke(app, ["trends", *map(str, arguments)], catch_exceptions=False)


def test_a_cookie_opens_pages_and_nothing_else_until_its_token_is_revoked(coordinator, monkeypatch):
    token = new_token(coordinator, "submit")
    with browser(coordinator.url) as http:
        assert http.get("/runs/1/logs?failed=1").url.params["next"] == "runs/1/logs?failed=1"
        assert http.get("/runs", auth=("", OWNER)).status_code == 401
        for wrong, status in (("prk_wrong", 401), ("", 401), (new_token(coordinator, "worker"), 403)):
            assert (http.post("/sign-in", data={"token": wrong}).status_code, len(http.cookies)) == (status, 0)
        answer = http.post("/sign-in", data={"token": f" {token}\r\n", "next": "phones"})
        given = answer.history[0].headers["set-cookie"]
        assert answer.url.path == "/phones" and "HttpOnly" in given and "SameSite=lax" in given and token not in given
        [(name, value)] = http.cookies.items()
        assert http.get("/api/v1/runs").status_code == http.get("/metrics").status_code == 401
        for part in (value, *value.split(".")):
            assert http.get("/api/v1/runs", headers={"Authorization": f"Bearer {part}"}).status_code == 401
        for forged in (value.replace(".", ".9", 1), value[:-1], "é"):
            assert http.get("/", headers={"Cookie": f"{name}={forged}".encode()}, follow_redirects=False).is_redirect
        coordinator.call("DELETE", "/tokens/submit")
        assert http.get("/").url.path == "/sign-in"
        monkeypatch.setattr(cookies, "_LIFE_S", -1)
        expired = http.post("/sign-in", data={"token": OWNER}, follow_redirects=False).headers["set-cookie"]
        assert http.get("/", headers={"Cookie": expired.partition(";")[0]}, follow_redirects=False).is_redirect


def test_signing_in_never_leads_to_another_site(coordinator):
    with browser(coordinator.url) as http:
        for goal in ("//elsewhere.invalid", "https://elsewhere.invalid", "\\\\elsewhere.invalid", "a\r\nX: y"):
            answer = http.post("/sign-in", data={"token": OWNER, "next": goal}, follow_redirects=False)
            assert answer.headers["location"].startswith("./") and "x" not in answer.headers


def test_forms_need_the_submit_role_and_a_page_of_our_own(coordinator):
    post(coordinator, records(SLOWER))
    alerts(coordinator)
    dismiss = {"status": "dismissed"}
    with serving(coordinator.app(open_reading=True)) as url:
        with browser(url) as anyone, browser(url, new_token(coordinator, "read")) as reader:
            assert "<textarea" not in anyone.get("/alerts/1").raise_for_status().text
            assert anyone.post("/alerts/1", data=dismiss).url.path == "/sign-in"
            assert "needs the role submit" in text_of(reader.post("/alerts/1", data=dismiss))
        with browser(url, new_token(coordinator, "submit")) as http:
            for foreign in ({"Origin": "http://127.0.0.1:1"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}):
                for path in ("/alerts/1", "/sign-out", "/sign-in"):
                    assert http.post(path, data=dismiss | {"token": OWNER}, headers=foreign).status_code == 403
            for form, cause in (
                ({"status": "accepted", "reason": " "}, "Give a reason"),
                ({"status": "accepted", "reason": "x" * 2001}, "at most 2,000 characters"),
                ({"status": "gone", "reason": "what I typed"}, "what I typed"),
                ({"reason": "x" * 2**20}, "larger than the limit"),
            ):
                answer = http.post("/alerts/1", data=form)
                assert answer.is_client_error and cause in text_of(answer)
            assert alerts(coordinator)[0]["status"] == "open"
            assert "dismissed by submit" in text_of(http.post("/alerts/1", data=dismiss))


def test_errors_are_pages_that_name_their_cause(coordinator, monkeypatch):
    coordinator.submit()
    coordinator.complete(*coordinator.take())
    coordinator.submit()
    with browser(coordinator.url, OWNER) as http:
        for path, status, cause in (
            ("/runs/99", 404, "There is no run '99'"),
            ("/runs/2/launches/1", 404, "Run 2 has no launch 1"),
            ("/runs/1/launches/1?raw=1", 404, "not stored"),
            ("/compare?a=1&b=<b>", 404, "no run '<b>'"),
            ("/trends/7", 404, "no chart 7"),
            ("/trends/7?days=0", 422, "Days: give a number"),
            ("/trends?page=0", 422, "Page: "),
            ("/trends?search=%00", 422, "Search: "),
            (f"/alerts/{2**70}", 422, "less than"),
            ("/static/..%2Freport.html", 404, "Not Found"),
            ("/no/such/page", 404, "no page at this address"),
        ):
            answer = http.get(path)
            assert (answer.status_code, cause in text_of(answer)) == (status, True), path
            assert http.get(answer.url.join(re.search(r'stylesheet" href="(.*?)"', answer.text)[1])).is_success
        assert http.get("/api/v1/nothing").json() == {"detail": "Not Found"}
        monkeypatch.delattr(listings, "list_runs")
        assert "a fault in Phonerack" in text_of(http.get("/runs"))


def test_a_launchs_page_links_to_its_files_which_only_download(coordinator):
    coordinator.submit()
    coordinator.complete(*coordinator.take())
    kept = {"trace.html": blobs().add([b"<script>"]), "pruned": "0" * 64}
    with coordinator.database.writing() as session:
        session.get(Launch, 1).artifacts = kept
    with browser(coordinator.url, OWNER) as http:
        page = http.get("/runs/1/launches/1")
        pruned, file = (http.get(page.url.join(link)) for link in re.findall(r'href="([^"]*/files/.*?)"', page.text))
    assert (pruned.status_code, file.content) == (404, b"<script>")
    assert file.headers["content-disposition"] == 'attachment; filename="trace.html"'


@pytest.mark.usefixtures("either_database")
def test_the_overview_follows_nights_projects_and_workers(coordinator):
    coordinator.farm.clock.time = datetime(2027, 1, 1, 12, tzinfo=UTC)
    with browser(coordinator.url, OWNER) as http:

        def overview():
            return text_of(http.get("/")).partition("Latest runs")[0]

        assert "phonerack demo" in overview()
        coordinator.project.commit({"phonerack.yml": TWO_CELLS + 'nightly: {cron: "0 2 * * *"}\n'})
        coordinator.beat(phones=[phone()])
        coordinator.register(coordinator.project.path.as_uri())
        assert "Nothing needs attention" in overview()
        coordinator.farm.clock.advance(days=3)
        assert "A night of kernels has not started" in overview()
        coordinator.settle()
        coordinator.work_off(host="failed")
        assert all(part in overview() for part in ("3 things", "Failure", "kernels failed", "kernels missed 2 nights"))
        post(
            coordinator, *(records(SLOWER if n == 4 else [100] * 40, project="other", phone=f"p{n}") for n in range(5))
        )
        alerts(coordinator)
        assert re.search(
            r"5 phones 3 of 5 drawn 1 open alert -[\d.]+% worse", text_of(http.get("/trends"))
        )  # those that changed
        for path in ("/alerts", "/alerts/1", "/alerts/2", "/trends?phone=p2", "/trends/1", "/runs/1/logs", "/phones"):
            http.get(path).raise_for_status()
        for number in (1, 2):
            http.post(f"/alerts/{number}", data={"status": "accepted", "reason": "meant"}).raise_for_status()
        assert "1 thing needs attention" in overview()
        coordinator.let_pass(silent=["host"], minutes=5)
        coordinator.turn()
        coordinator.farm.note_problem("kernels", "fetching", "a private address")
        assert all(part in overview() for part in ("3 things", "host does not answer", "a private address"))
    with serving(coordinator.app(open_reading=True)) as url, browser(url) as anyone:
        assert "kernels has 1 problem Sign in" in text_of(anyone.get("/"))


def test_long_lists_come_in_pages_that_miss_nothing(coordinator, monkeypatch):
    post(
        coordinator, *(records([1], case=f"case-{number:02}") for number in range(13)), records(range(60), case="long")
    )
    coordinator.beat(phones=[phone()])
    submission = coordinator.submission().model_copy(update={"key": None})
    monkeypatch.setattr(run_pages, "_RUNS", 3)
    for _ in range(4):
        coordinator.call("POST", "/runs", submission)
    with browser(coordinator.url, OWNER) as http:
        for path, item, count in (
            ("/runs", r'"\./runs/\d+"', 4),
            ("/trends", r'"\./trends/\d+"', 14),
            ("/trends/14", r"<td><code>\w+", 60),
        ):
            first = http.get(path)
            second = http.get(first.url.join(html.unescape(re.search('rel="next" href="(.*?)"', first.text)[1])))
            found = re.findall(item, first.text + second.text)
            assert (len(found), len(set(found)), 'rel="next"' in second.text) == (count, count, False)


@pytest.mark.slow
def test_the_dashboard_of_a_home_analyses_its_history_and_lets_only_its_owner_in(coordinator, monkeypatch):
    post(coordinator, records(SLOWER))
    coordinator.beat(worker="local-0123abcd", phones=[phone()])
    coordinator.service.forget_local_worker("local-0123abcd")  # as each `run` leaves it
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "dashboard", "--port", "0"], text=True, **pipes) as process:
        try:
            url, token = process.stdout.readline().strip().rstrip("/"), process.stderr.readline().split("#")[1].strip()
            with browser(url) as anyone, browser(url, token) as owner:
                wait_for(lambda: coordinator.client.pages("/alerts"))
                assert "1 thing needs attention" in text_of(owner.get("/"))
                assert {anyone.get(page).url.path for page in ("/", "/runs", "/alerts/1", "/phones")} == {"/sign-in"}
                assert anyone.get("/", headers={"Host": "rebound.invalid"}).status_code == 400
                assert anyone.get("/api/v1/runs").status_code == 404
                assert anyone.post("/alerts/1", data={"status": "dismissed"}).url.path == "/sign-in"
                assert "dismissed by" in text_of(owner.post("/alerts/1", data={"status": "dismissed"}))
            with pytest.raises(UsageError, match="already in use"):
                show_dashboard(coordinator.settings, httpx.URL(url).port)
        finally:
            process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0
    assert (coordinator.settings.home / "cookies.key").stat().st_mode & 0o077 == 0
    monkeypatch.setenv("PHONERACK_URL", coordinator.url)
    assert CliRunner().invoke(app, ["dashboard"]).stdout == f"{coordinator.url}/\n"


def test_trends_in_the_terminal_as_json_and_as_a_site(coordinator, monkeypatch, tmp_path):
    for name, value in (("PHONERACK_URL", coordinator.url), ("PHONERACK_TOKEN", OWNER), ("COLUMNS", "80")):
        monkeypatch.setenv(name, value)
    assert "no history yet" in trends().stderr
    odd = {"phone": "[red]\x1b]0;x\x07" + "long" * 9, "virtual": True}
    post(coordinator, records(levels((100, 80), (90, 40))), records([5], case="pp"), records([45] * 120, **odd))
    lines = trends("tg").stdout.splitlines()
    assert max(map(len, lines)) <= 80 and lines[0] == "tg decode_tps  kernels, main, higher is better"
    assert lines[1].startswith("  [red]") and lines[1].endswith("(virtual)") and "\x1b" not in lines[1]
    assert re.fullmatch(r"  s25 +[▇█]{15,16}.[▁▂]{11,12} +(89|90)[\d.]* +-(9\.\d|10\.\d)% worse", lines[3])
    assert re.fullmatch(r"  worse at 0000050: -[\d.]+% on s25; alert 1", lines[4])
    whole = json.loads(trends("--json").stdout)
    assert whole == coordinator.client.pages("/trends") and len(whole[0]["points"]) == 120
    assert json.loads(trends("--json", "--phone", "none").stdout) == []

    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(UsageError, match="holds files that a site would replace"):
        trends("--site", tmp_path)
    assert (tmp_path / "index.html").read_text() == "mine"
    for arguments, charts in (([], 2), (["--case", "pp"], 1)):  # written again, it loses what no longer belongs
        trends("--site", tmp_path / "site", *arguments)
        assert len(list(tmp_path.glob("site/trends/*.html"))) == charts


def test_search_and_alerts_name_a_model_and_an_alert_counts_the_phones_that_it_does_not_draw(coordinator):
    post(coordinator, *(records(SLOWER, phone=f"p{n}", params={"model": "llama"}) for n in range(12)))
    alerts(coordinator)
    with browser(coordinator.url, OWNER) as http:
        assert ["decode_tps" in text_of(http.get(f"/trends/?search={word}")) for word in ("llama", "qwen")] == [
            True,
            False,
        ]
        post(coordinator, records([50], params={"model": "qwen"}))
        text = text_of(http.get("/alerts/1"))
    assert "model=llama on p" in text and "This leaves out 2 phones" in text


def test_a_queued_build_says_that_no_worker_is_up(coordinator):
    coordinator.submit(TWO_CELLS.replace("{dir: .}", "{run: 'true'}"))
    assert coordinator.call("GET", "/runs/1/progress")["steps"][0]["detail"] == "waiting for host"
    coordinator.let_pass(silent=["host"], seconds=100)
    assert coordinator.call("GET", "/runs/1/progress")["steps"][0]["detail"] == "no worker is up to build it"
