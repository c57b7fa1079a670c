"""Schedules, references and digests, with the test playing the workers and the clock."""

import itertools
import ssl
import subprocess
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from aiosmtpd.smtp import AuthResult
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.config.settings import Settings
from orchestrator.config.triggers import Nightly
from orchestrator.notify.mail import send_mail
from orchestrator.reports.history.nightly_digest import Digest, digest_of
from orchestrator.store.pruning import prune
from tests.support import views
from tests.support.coordinator import TWO_CELLS, phone
from tests.support.inboxes import chat_server, mail_server
from workers.common.errors import LabError

NIGHTLY = TWO_CELLS + 'nightly: {cron: "0 2 * * *"}\n'
ZONES = ["UTC", "Europe/Berlin", "America/New_York", "America/Santiago", "Australia/Lord_Howe", "Asia/Shanghai"]
CHANGES = [datetime(2027, month, day, tzinfo=UTC) for month, day in ((3, 9), (3, 27), (9, 1), (9, 29), (10, 29))]


@given(st.sampled_from(ZONES), st.sampled_from(CHANGES), st.integers(0, 3), st.integers(0, 59), st.integers(1, 1500))
def test_each_day_has_one_slot_across_clock_changes_however_often_it_is_asked(zone, start, hour, minute, step):
    nightly = Nightly(cron=f"{minute} {hour} * * *", timezone=zone)
    slots = list(itertools.islice(nightly.slots_after(start), 12))
    days = [slot.astimezone(ZoneInfo(zone)).date() for slot in slots]
    assert days == [days[0] + timedelta(days=number) for number in range(12)]
    for earlier, later in itertools.pairwise(slots):
        assert next(nightly.slots_after(min(earlier + timedelta(minutes=step), later - timedelta(seconds=1)))) == later


@pytest.fixture
def chat(coordinator):
    """The desk's project, registered at noon."""
    coordinator.farm.clock.time = datetime(2027, 1, 1, 12, tzinfo=UTC)
    coordinator.project.commit({"phonerack.yml": NIGHTLY})
    coordinator.beat(phones=[phone()])
    with chat_server() as chat:
        coordinator.register(coordinator.project.path.as_uri(), secrets={"digest_url": chat.url})
        yield chat


def night(coordinator, days=1, **by_worker):
    coordinator.project.commit({"tool.sh": f"# {coordinator.farm.clock.now()}"})
    coordinator.settle(days=days)
    coordinator.work_off(**by_worker)
    return coordinator.call("GET", "/runs/last")


def test_a_slot_fires_once_across_restarts_and_clock_changes(either_database, coordinator, chat):
    def after(**span):
        coordinator.restart_triggers()
        coordinator.settle(**span)
        coordinator.work_off()
        return len(coordinator.runs())

    assert [after(hours=13, minutes=59), after(minutes=1), after(minutes=1)] == [0, 1, 1]
    assert [after(hours=-3), after(hours=4)] == [1, 1]
    assert [after(days=-30), after(days=30)] == [1, 1]
    assert [after(days=3), after(days=1)] == [2, 3]
    assert "night of 2027-01-05 02:00 UTC" in chat.messages[1]["text"]
    assert ["makes up for 2 earlier slots" in message["text"] for message in chat.messages] == [False, True, False]
    assert [after(days=-20_000), after(days=20_000)] == [3, 3]
    assert [after(days=3000), after(days=-3000), after(days=1)] == [4, 4, 5]


def test_a_night_waits_for_the_workers_after_a_start_and_for_the_night_before(coordinator, chat):
    coordinator.service.in_touch_since = datetime.now(UTC)
    coordinator.settle(days=1)
    assert coordinator.runs() == []
    coordinator.service.in_touch_since -= timedelta(minutes=2)
    for _ in range(3):
        coordinator.settle(days=1)
    assert len(coordinator.runs()) == 1
    coordinator.work_off()
    coordinator.work_off()
    assert (len(coordinator.runs()), "makes up for 2 earlier" in chat.messages[1]["text"]) == (2, True)


def test_a_new_schedule_starts_from_when_it_is_seen_and_yields_to_other_work(coordinator, chat):
    coordinator.project.commit({"phonerack.yml": NIGHTLY.replace("0 2", "0 9")})
    coordinator.settle(minutes=5)
    coordinator.settle(hours=20)
    assert coordinator.runs() == []
    coordinator.settle(hours=1)
    urgent = coordinator.submit(TWO_CELLS.replace("[1, 2]", "[1]"))
    assert (urgent, len(coordinator.take()[1].cells)) == (2, 1)


@pytest.mark.slow
def test_each_phone_is_paired_with_its_newest_passed_or_accepted_night(either_database, coordinator, chat):
    def references(run):
        return [job["baseline_run"] for job in run["jobs"]]

    coordinator.beat(worker="other", phones=[phone("p2", "Slow")])
    assert references(night(coordinator)) == [None, None]
    assert references(night(coordinator, other="failed")) == [1, 1]
    assert references(night(coordinator, other="inconclusive")) == [2, 1]
    coordinator.submit(NIGHTLY)  # a run by hand is no reference
    coordinator.work_off()
    assert references(run := night(coordinator, other="failed")) == [3, 1]
    first = coordinator.runs()[0]["head"]["commit"][:7]
    assert f"slow: main failed against main ({first}) of run 1" in chat.messages[-1]["text"]
    assert coordinator.call("POST", f"/runs/{run['id']}/accept", {"reason": "meant"})["references"] == 2
    coordinator.project.commit({"tool.sh": "# later"})
    coordinator.settle(days=1)
    orders = [coordinator.claim(attempt) for attempt in coordinator.turn()]
    assert references(coordinator.call("GET", "/runs/last")) == [5, 5]
    assert {order.trees["tool"]["baseline"].digest for order in orders} == {run["builds"][0]["digest"]}


def test_a_references_files_outlast_pruning(coordinator, chat, monkeypatch):
    monkeypatch.setattr("orchestrator.store.pruning._GRACE_S", 0)
    trees = []
    for status in ("passed", "passed", "inconclusive"):
        coordinator.project.commit({"tool.sh": f"# {len(trees)}"})
        coordinator.settle(days=1)
        attempt, order = coordinator.take()
        trees.append(order.trees["tool"]["head"])
        for cell in order.cells:
            coordinator.report(attempt, cell.index, status=status)
        coordinator.finish(attempt)
        coordinator.settle()
    coordinator.let_pass(days=60)
    prune(coordinator.database, coordinator.settings, timedelta(days=30))
    assert [all(coordinator.service.blobs.has(file.sha256) for file in tree.files) for tree in trees] == [
        False,
        True,
        False,
    ]


def test_the_newest_matching_tag_is_tested(coordinator, chat, monkeypatch):
    coordinator.project.commit({"phonerack.yml": NIGHTLY.replace('*"}', '*", tag: "b[0-9]*"}')})
    coordinator.settle(days=1)
    assert "Did not run: kernels" in chat.messages[0]["text"] and "matches 'b[0-9]*'" in chat.messages[0]["text"]
    for day, tags in enumerate((["b11"], ["b9", "b10"], ["beta"]), 1):
        monkeypatch.setenv("GIT_COMMITTER_DATE", f"2026-01-0{day}T00:00:00Z")
        coordinator.project.commit({})
        for tag in tags:
            coordinator.project.git("tag", tag)
    coordinator.project.git("branch", "b10")
    head = night(coordinator)["head"]
    assert (head["name"], head["commit"]) == ("b10", coordinator.project.git("rev-parse", "refs/tags/b10"))


def test_a_night_that_cannot_start_still_has_its_digest(coordinator, chat):
    coordinator.project.commit({"phonerack.yml": NIGHTLY.replace("runtime", "runtim")})
    coordinator.settle(days=1)
    assert "phonerack.yml:5: suites.main.runtim: unknown key" in chat.messages[0]["text"]
    coordinator.project.commit({"phonerack.yml": NIGHTLY})
    away = coordinator.project.path.rename(coordinator.project.path.with_name("away"))
    coordinator.settle(days=1)
    assert (len(chat.messages), "cannot fetch" in coordinator.client.pages("/projects")[0]["problems"][0]) == (1, True)
    coordinator.settle(minutes=61)
    assert "cannot fetch" in chat.messages[1]["text"]
    coordinator.settle(days=1)
    away.rename(coordinator.project.path)
    coordinator.settle(minutes=15)
    coordinator.work_off()
    assert (chat.messages[2]["text"][:7], coordinator.client.pages("/projects")[0]["problems"]) == ("Passed:", [])


def test_the_digest_names_missing_phones_and_keeps_text_as_text(coordinator, chat):
    coordinator.beat(worker="other", phones=[phone("p2", "Gone"), phone("p3", "Leaves")])
    coordinator.beat(worker="other", phones=[phone("p3", "Leaves")])
    coordinator.let_pass(hours=1)
    coordinator.project.commit({}, "<!channel> @here <https://a.invalid|b> ![c](d) & \x1b[31m")
    coordinator.settle(days=1)
    coordinator.beat(worker="other", phones=[])
    coordinator.let_pass(minutes=11)
    chat.refusals = [(429, {"Retry-After": "600"}), (500, {})]
    coordinator.work_off()
    for minutes, calls in ((9, 1), (2, 2), (15, 3)):
        coordinator.settle(minutes=minutes)
        assert chat.calls == calls
    [text] = [message["text"] for message in chat.messages]
    assert text.startswith("Inconclusive: ") and text.count("suite main did not finish on leaves") == 1
    assert "): &lt;!channel" in text
    assert "1 of 3 phones.\nMissing: gone, leaves." in text and "gone has been away since" in text
    assert [markup for markup in ("<", "@here", "://", "](", "\x1b") if markup in text] == []


def test_a_long_digest_keeps_every_heading_and_its_link():
    digest = Digest(
        title="T", intro=[], sections={"A": ["a" * 300] * 200, "B": ["b"]}, more={"A": 50}, link="https://x"
    )
    text = digest.text(3900)
    assert len(text) <= 3900 and text.endswith("more\n\nB:\n  b\n\nhttps://x")
    assert f"and {250 - text.count('a' * 300)} more" in text


def test_a_password_goes_only_to_a_mail_server_that_proves_itself(tmp_path, monkeypatch):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    flags = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=x -addext subjectAltName=IP:127.0.0.1"
    command = ["openssl", "req", *flags.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True, timeout=60)
    tls, logins = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), []
    tls.load_cert_chain(certificate, key)

    def check(server, session, envelope, mechanism, login):
        logins.append(tuple(login))
        return AuthResult(success=True)

    def send(inbox, scheme="smtp"):
        url = f"{scheme}://me:p%40ss@127.0.0.1:{inbox.port}"
        settings = Settings(tmp_path, smtp_url=url, mail_from="Lab <lab@a.invalid>")
        digest = Digest(title="中 =?utf-8?q?=0ABcc:_x@a.invalid?=", intro=[".", "中"])
        send_mail(settings, ["team@a.invalid"], digest, "1", datetime.now(UTC))

    with mail_server(authenticator=check, auth_require_tls=False) as inbox, pytest.raises(LabError, match="STARTTLS"):
        send(inbox)
    with mail_server(authenticator=check, tls_context=tls) as inbox:
        with pytest.raises(LabError, match="CERTIFICATE_VERIFY_FAILED"):
            send(inbox)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        send(inbox)
    with mail_server(authenticator=check, ssl_context=tls, auth_require_tls=False) as implicit:
        send(implicit, "smtps")
    assert (logins, inbox.recipients) == ([(b"me", b"p@ss")] * 2, [["team@a.invalid"]])
    [message] = inbox.messages
    assert (message["Subject"][:6], message.get_content().split()[-2:]) == ("中 = ?u", [".", "中"])


def test_a_digest_offers_to_accept_only_what_can_be_accepted():
    def offers(**more):
        night = views.run(views.job(views.case("a", "worse", -0.3, **more)))
        return "phonerack accept" in digest_of("p", views.START, 0, night, None).text(10_000)

    assert (offers(), offers(failure="crash")) == (True, False)
