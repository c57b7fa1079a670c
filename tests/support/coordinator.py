"""A coordinator over real HTTP, with the test playing its workers and taking its turns."""

import json
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from sqlalchemy import select

from orchestrator.config.project import load_project
from orchestrator.config.settings import Settings
from orchestrator.hosting.serve import farm_app
from orchestrator.projects.context import FarmContext
from orchestrator.scheduling.coordinator import Coordinator
from orchestrator.scheduling.timing import Timing
from orchestrator.scheduling.verdicts import judge_ended_runs
from orchestrator.store import tables
from orchestrator.store.database import Database
from orchestrator.submit.prepare import RunRequest, SubmissionBuilder
from orchestrator.submit.uploads import Uploader
from orchestrator.triggers.loop import Triggers
from orchestrator.web.auth import Access
from orchestrator.web.server import serving
from tests.support.clocks import StillClock
from workers.client.http import Client
from workers.common.blobs import BlobStore
from workers.protocol import (
    VERSION,
    AttemptOutcome,
    CaseResult,
    CellResult,
    Check,
    Claim,
    ClaimRequest,
    DeviceStatus,
    Heartbeat,
    HeartbeatReply,
    LaunchRecord,
    Lease,
    PhoneFacts,
    ResultReply,
    SampleValue,
    Sensors,
)

OWNER = "the-owner's-token"
TIMING = replace(
    Timing.of_farm(timedelta(seconds=90), timedelta(minutes=10), timedelta(minutes=5)),
    retry_pause=timedelta(0),
    most_attempts=3,
)
TWO_CELLS = """
builds: {tool: {dir: .}}
suites:
  main:
    build: tool
    runtime: command
    matrix: {n: [1, 2]}
    with: {run: "sh tool.sh {n}"}
"""


def phone(name="p1", model="Pixel", link=None, temperature_c=None, **more):
    facts = PhoneFacts(id=name, model=model)
    sensors = Sensors(temperature_c=temperature_c)
    return DeviceStatus(adb_serial=link or f"usb-{name}", state="ready", facts=facts, sensors=sensors, **more)


def measured(index, owner, status="passed", log="0" * 64):
    facts = dict.fromkeys(("exit_code", "failure", "throttled"))
    launch = LaunchRecord(
        side="head",
        phase="alone",
        pair=1,
        warmup=False,
        command="tool",
        started_at=datetime.now(UTC),
        duration_s=1,
        trace=[],
        log=log,
        **facts,
    )
    checks, samples = (
        [Check(name="output", code="differs", status=status.replace("inconclusive", "unknown"), message="m")],
        [SampleValue(launch=0, metric="gops", value=5)],
    )
    case = CaseResult(name="run", params={"n": index}, checks=checks, samples=samples, better={"gops": "higher"})
    return CellResult(owner=owner, index=index, launches=[launch], cases=[case])


class PlayedCoordinator:
    def __init__(self, project, settings, database):
        self.project, self.settings, self.database = project, settings, database
        self._dispatched, self._about, self._given_to = [], {}, {}
        self.service = Coordinator(
            database, BlobStore(settings.blobs), TIMING, lambda *task: self._dispatched.append(task)
        )
        self.service.in_touch_since -= timedelta(days=1)
        self.farm = FarmContext(self.service, settings, StillClock())
        self.triggers = Triggers(self.farm)

    def app(self, open_reading=False):
        return farm_app(self.farm, Access(self.database, {OWNER: "owner"}, open_reading))

    def call(self, method, path, body=None):
        sent = json.dumps(body).encode() if isinstance(body, dict) else body
        return json.loads(self.client.call(method, path, sent) or "null")

    def beat(self, *leases, worker="host", phones=None, fresh=False, **about):
        """What a worker says about itself holds until it says otherwise."""
        about = self._about[worker] = self._about.get(worker, {"toolchains": {"android-arm64-v8a": "ndk"}}) | about
        held = [Lease(attempt=attempt, owner=owner) for attempt, owner in leases]
        beat = Heartbeat(leases=held, phones=phones, fresh=fresh, **about)
        return HeartbeatReply(**self.call("POST", f"/workers/{worker}/heartbeat", beat))

    def submission(self, config=TWO_CELLS, **request):
        """The config is outside git, so that it governs every commit."""
        self.project.write({"desk.yml": config, ".git/info/exclude": "desk.yml"})
        builder = SubmissionBuilder(load_project(self.project.path / "desk.yml"), RunRequest(**request), self.settings)
        return builder.submission(Uploader(self.client, self.settings.hash_cache, print), None, list)

    def submit(self, config=TWO_CELLS, **request):
        if not self._about:
            self.beat(phones=[phone()])
        return self.call("POST", "/runs", self.submission(config, **request))["id"]

    def turn(self):
        """The attempts handed out since the last turn, and in this one. `workers` says to whom."""
        self.service.schedule()
        dispatched, self._dispatched = self._dispatched, []
        self._given_to |= {attempt: worker for worker, attempt in dispatched}
        self.workers = [worker for worker, _ in dispatched]
        return [attempt for _, attempt in dispatched]

    def claim(self, attempt, owner="a", worker=None):
        bid = ClaimRequest(worker=worker or self._given_to[attempt], owner=owner, version=VERSION)
        return Claim(**self.call("POST", f"/attempts/{attempt}/claim", bid)).order

    def take(self):
        """The one attempt that the next turn hands out, claimed, and its order."""
        [attempt] = self.turn()
        return attempt, self.claim(attempt)

    def report(self, attempt, index, owner="a", **more):
        return ResultReply(**self.call("POST", f"/attempts/{attempt}/results", measured(index, owner, **more))).go_on

    def finish(self, attempt, status="done", owner="a", **more):
        self.call("POST", f"/attempts/{attempt}/finish", AttemptOutcome(owner=owner, status=status, **more))

    def complete(self, attempt, order):
        for cell in order.cells:
            self.report(attempt, cell.index)
        self.finish(attempt)

    def fault(self, attempt, **more):
        self.finish(attempt, "error", reason="lost usb", retry=True, phone_fault=True, **more)

    def let_pass(self, silent=(), **span):
        """Moves all that is stored into the past. Workers that are not `silent` have kept beating."""
        with self.database.writing() as session:
            for table in (
                tables.Attempt,
                tables.Job,
                tables.Build,
                tables.Phone,
                tables.Worker,
                tables.Run,
                tables.PhoneLease,
            ):
                for row in session.scalars(select(table)):
                    for name in table.__table__.columns.keys():  # noqa: SIM118 - iterating gives columns
                        is_beating = table is tables.Worker and row.name not in silent
                        if isinstance(getattr(row, name), datetime) and not is_beating:
                            setattr(row, name, getattr(row, name) - timedelta(**span))

    def settle(self, **span):
        """Lets that much time pass for the triggers, and then does all that they find due."""
        self.farm.clock.advance(**span)
        for _ in range(20):
            judge_ended_runs(self.database)
            if not (due := self.triggers.due()):
                return
            for activity, name in due:
                activity.work(self.farm.project(name))
        raise AssertionError(f"always due: {due}")

    def restart_triggers(self):
        """Only the database and the clock outlast it."""
        self.triggers = Triggers(FarmContext(self.service, self.settings, self.farm.clock))

    def register(self, repo, name="kernels", replace=False, secrets=None, **settings):
        request = {"name": name, "settings": {"repo": repo, **settings}, "secrets": secrets or {}, "replace": replace}
        return self.call("POST", "/projects", request)

    def work_off(self, **by_worker):
        """Plays the workers until nothing is left. A job's cases pass, unless its worker's name says otherwise."""
        while attempts := self.turn():
            for attempt in attempts:
                order = self.claim(attempt)
                for cell in order.cells if order.kind == "job" else ():
                    self.report(attempt, cell.index, status=by_worker.get(self._given_to[attempt], "passed"))
                if order.kind == "job":
                    self.finish(attempt)
                else:  # a phone that is gone stays so
                    self.finish(attempt, "error", reason="it did not come back")
        self.settle()

    def runs(self):
        return self.client.pages("/runs")[::-1]

    def run(self, number=1):
        self.turn()
        judge_ended_runs(self.database)
        return self.call("GET", f"/runs/{number}")

    def device(self, alias="pixel"):
        return next(one for one in self.client.pages("/devices") if one["alias"] == alias)


@contextmanager
def open_coordinator(project):
    settings = Settings.from_environment()
    with Database(settings) as database:
        coordinator = PlayedCoordinator(project, settings, database)
        with (
            serving(coordinator.app(), web_sockets=True) as coordinator.url,
            Client(coordinator.url, OWNER, patience_s=0) as coordinator.client,
        ):
            yield coordinator
