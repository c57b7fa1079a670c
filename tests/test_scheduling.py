"""Leases and matching, with the test as the worker, over real HTTP."""

import json
import time
from dataclasses import replace
from datetime import timedelta

import httpx
import pytest
from sqlalchemy import func, select
from sqlalchemy.exc import IntegrityError

from orchestrator.config.project import load_project
from orchestrator.config.settings import Settings
from orchestrator.scheduling.coordinator import Coordinator
from orchestrator.scheduling.timing import Timing
from orchestrator.store import tables
from orchestrator.store.database import Database
from orchestrator.submit.prepare import Preparer, Request
from orchestrator.submit.uploads import Uploader
from orchestrator.web.api import create_app
from orchestrator.web.server import serving
from tests.support.projects import CONFIG
from workers.agent.client import BlobCache, Client, Refused
from workers.agent.queue import make_celery
from workers.blobs import BlobStore, HashMismatch
from workers.protocol import (
    CaseResult,
    CellResult,
    Check,
    Claim,
    Heartbeat,
    Lease,
    Outcome,
    PhoneFacts,
    Sensors,
    Sighting,
    queue_of,
)

TIMING = Timing(retry_pause=timedelta(0))
PHONE = Sighting(adb_serial="usb", state="ready", facts=PhoneFacts(id="p1", model="Pixel"))
TWO_CELLS = (
    CONFIG.replace("{run: cp tool.sh $OUT}", "{dir: .}")
    .replace("tool.sh\n", "tool.sh {n}\n")
    .replace("    with:", "    matrix: {n: [1, 2]}\n    with:")
)


class Farm:
    def __init__(self, coordinator, celery, url, client, submission):
        self.coordinator, self.celery, self.url, self.client = coordinator, celery, url, client
        self.submission = submission

    def beat(self, *leases, phones=None):
        beat = Heartbeat(leases=[Lease(attempt=attempt, owner=owner) for attempt, owner in leases], phones=phones)
        return json.loads(self.client.call("POST", "/workers/host/heartbeat", beat))["attempts"]

    def submit(self):
        self.beat(phones=[PHONE])
        self.client.call("POST", "/runs", self.submission)

    def hints(self, **timing):
        """The attempts that one tick, under this timing, sends through the broker."""
        self.coordinator.timing = replace(TIMING, **timing)
        self.coordinator.tick()
        self.coordinator.timing, found = TIMING, []
        with self.celery.connection_for_read() as connection:
            while message := connection.default_channel.basic_get(queue_of("host"), no_ack=True):
                found.append(message.payload[0][0])
        return found

    def claim(self, attempt, owner):
        answer = self.client.call("POST", f"/attempts/{attempt}/claim", Lease(attempt=attempt, owner=owner))
        return Claim.model_validate_json(answer).order

    def report(self, attempt, owner, index, status="passed"):
        case = CaseResult(
            name="run", params={}, status=status, checks=[Check(name="output", status=status, message="m")]
        )
        result = CellResult(owner=owner, index=index, launches=[], cases=[case])
        self.client.call("POST", f"/attempts/{attempt}/results", result)

    def finish(self, attempt, owner, status="done", **more):
        self.client.call("POST", f"/attempts/{attempt}/finish", Outcome(owner=owner, status=status, **more))

    def lapse(self):
        """Let every lease run out."""
        with self.coordinator.database.writing() as session:
            for attempt in session.scalars(select(tables.Attempt)):
                attempt.expires_at = tables.now()

    def run(self, number=1):
        self.coordinator.tick()
        return json.loads(self.client.call("GET", f"/runs/{number}"))


@pytest.fixture
def farm(project, tmp_path):
    project.commit({"phonerack.yml": TWO_CELLS})
    settings = Settings.from_environment()
    settings.scratch.mkdir()
    with Database(settings) as database, make_celery("memory://") as celery:
        coordinator = Coordinator(database, BlobStore(settings.blobs), celery, TIMING)
        with serving(create_app(coordinator, "secret")) as url, Client(url, "secret") as client:
            preparer = Preparer(load_project(project.path / "phonerack.yml"), Request(), settings)
            submission = preparer.submission(Uploader(client, settings.hash_cache, print), None, list)
            farm = Farm(coordinator, celery, url, client, submission)
            farm.hints()  # the in-memory broker outlives a test
            yield farm


def test_a_lost_hint_is_sent_again_and_a_doubled_one_is_refused(farm):
    farm.submit()
    assert (farm.hints(), farm.hints(), farm.hints(resend=timedelta(0))) == ([1], [], [1])
    assert farm.claim(1, "a") == farm.claim(1, "a")
    with pytest.raises(Refused):
        farm.claim(1, "b")
    assert farm.hints(resend=timedelta(0)) == []


def test_a_phone_has_one_job_at_a_time_and_the_schema_insists(farm):
    farm.submit()
    farm.submit()
    assert farm.hints() == [1]
    with pytest.raises(IntegrityError), farm.coordinator.database.writing() as session:
        session.add(tables.Attempt(job_id=2, phone_id="p1", worker="host", expires_at=tables.now()))
    farm.claim(1, "a")
    farm.finish(1, "a")
    assert farm.hints() == [2]
    assert farm.run()["status"] == "inconclusive"  # it said "done", but reported no case


def test_repeated_reports_are_recorded_once(farm):
    farm.submit()
    farm.hints()
    farm.claim(1, "a")
    for index in (0, 0, 1, 1):
        farm.report(1, "a", index)
    for _ in range(2):
        farm.finish(1, "a", pushed_bytes=5)
    run = farm.run()
    assert (run["status"], len(run["jobs"][0]["cases"]), run["jobs"][0]["pushed_bytes"]) == ("passed", 2, 5)


def test_an_expired_holder_is_fenced_off_and_the_job_goes_on_from_where_it_was(farm):
    farm.submit()
    farm.hints()
    farm.claim(1, "old")
    farm.report(1, "old", 0)
    assert farm.beat((1, "old")) == [1]
    farm.lapse()
    assert farm.hints() == []  # the coordinator has only just started
    farm.coordinator.started_at -= TIMING.lease
    assert (farm.hints(), farm.beat((1, "old"))) == ([2], [])
    for late in (lambda: farm.report(1, "old", 1, "failed"), lambda: farm.finish(1, "old")):
        with pytest.raises(Refused):
            late()
    assert [cell.index for cell in farm.claim(2, "new").cells] == [1]
    farm.report(2, "new", 1)
    farm.finish(2, "new")
    assert farm.run()["status"] == "passed"


def test_lab_faults_are_retried_up_to_a_cap_and_never_fail_the_run(farm):
    farm.submit()
    for attempt in (1, 2, 3):
        assert farm.hints() == [attempt]
        farm.claim(attempt, "a")
        farm.report(attempt, "a", 0)
        farm.finish(attempt, "a", "error", reason="lost usb", retry=True)
    run = farm.run()
    assert (run["status"], run["reason"]) == (
        "inconclusive",
        "suite main finished on no phone: lost usb (tried 3 times)",
    )
    assert run["not_tested"] == ["main on pixel: lost usb (tried 3 times)"]


@pytest.mark.parametrize(("sides", "suspected"), [("head head head", True), ("head base head", False)])
def test_a_phone_that_is_always_lost_under_the_head_is_no_mere_absence(farm, sides, suspected):
    farm.submit()
    for attempt, side in enumerate(sides.split(), 1):
        farm.hints()
        farm.claim(attempt, "a")
        farm.finish(attempt, "a", "error", reason="lost", retry=True, lost_during=side)
    assert ("the head may reboot it" in farm.run()["reason"]) is suspected


def test_the_idle_temperature_does_not_follow_a_jobs_heat(farm):
    for reading in (30, 28, 41):
        farm.beat(phones=[PHONE.model_copy(update={"sensors": Sensors(temperature_c=reading)})])
    farm.submit()
    farm.hints()
    assert farm.claim(1, "a").idle_c == pytest.approx(28, abs=0.1)


def test_a_job_whose_phone_stays_away_ends(farm):
    farm.submit()
    farm.beat(phones=[])
    assert (farm.hints(), farm.run()["status"]) == ([], "running")
    time.sleep(0.01)
    farm.hints(absence=timedelta(0))
    assert "the phone went away" in farm.run()["reason"]


def test_a_cancelled_job_keeps_its_phone_until_the_worker_has_stopped(farm):
    farm.submit()
    farm.submit()
    farm.hints()
    farm.claim(1, "a")
    farm.client.call("POST", "/runs/1/cancel")
    assert (farm.beat((1, "a")), farm.hints()) == ([], [])
    farm.finish(1, "a", "cancelled")
    assert (farm.hints(), farm.run()["status"]) == ([2], "cancelled")


@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer wrong"}])
def test_nothing_answers_without_the_token(farm, headers):
    with httpx.Client(base_url=farm.url, headers=headers, trust_env=False) as stranger:
        submitted = stranger.post("/api/v1/runs", content=farm.submission.model_dump_json())
        assert {submitted.status_code, stranger.get("/api/v1/runs/1").status_code} == {401}
    with farm.coordinator.database.reading() as session:
        assert session.scalar(select(func.count(tables.Run.id))) == 0


def test_blobs_travel_between_hosts_and_are_checked_both_ways(farm, tmp_path):
    first, second, third = (BlobCache(tmp_path / name, farm.client) for name in "abc")
    sha256 = first.publish([b"weights"] * 500_000)
    assert second.fetch(sha256).read_bytes() == b"weights" * 500_000
    with pytest.raises(Refused, match="expected sha256"):
        farm.client.upload("0" * 64, first.path(sha256))
    assert not farm.client.has_blob("0" * 64)
    farm.coordinator.blobs.path(sha256).write_bytes(b"rot")
    with pytest.raises(HashMismatch, match="expected sha256"):
        third.fetch(sha256)
    assert not third.has(sha256)
