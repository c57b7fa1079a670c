"""The real worker, with its Celery consumer, outbox and heartbeat, on phones that are only sleeps.

Arguments: how many phones, their jobs' mean length in seconds, and a file for the times at which each was used.
No job starts until that file exists, so that the queue can be filled first.
"""

import os
import random
import sys
import time
from datetime import UTC, datetime
from pathlib import Path
from unittest.mock import patch

from workers.agent import attempts, maintenance
from workers.agent.settings import WorkerSettings
from workers.agent.worker import WorkerAgent, exit_at_once
from workers.common.logging import log_to
from workers.protocol import DeviceStatus, LaunchRecord, PhoneFacts, SampleValue, Sensors, SensorSample
from workers.virtual.profiles import PROFILES

PHONES_PER_MODEL = 10
_LAUNCHES = 5


class SimulatedWatcher:
    def __init__(self, name, count):
        features = PROFILES["flagship"].features.split()
        self._facts = [
            PhoneFacts(id=f"{name}-{n}", model=f"{name} model {n // PHONES_PER_MODEL}", soc="SM8750", features=features)
            for n in range(count)
        ]
        self.statuses, self._due = [], 0

    def poll(self, *_, **__):
        if time.monotonic() > self._due:
            self._due = time.monotonic() + 15
            self.statuses = [
                DeviceStatus(
                    adb_serial=facts.id,
                    state="ready",
                    facts=facts,
                    sensors=Sensors(temperature_c=random.uniform(29, 31)),
                )
                for facts in self._facts
            ]


def simulated_job(mean_s, notes):
    class SimulatedJob:
        """Reports a cell of five launches, each with a sample and three readings, and uploads a log."""

        spent_s, loss, pushed_bytes = 0, None, 0

        def __init__(self, order, _, blobs, reporter, *_folders):
            self.flasher, self._order, self._blobs, self._reporter = self, order, blobs, reporter
            reporter.progress("measuring")
            reporter.expect_end(mean_s)

        def _note(self, what):
            with notes.open("a") as file:
                file.write(f"{self._order.phone.id} {time.time():.4f} {what}\n")

        def run(self, *_):
            while not notes.exists():
                time.sleep(1)
            self._note("start")
            time.sleep(random.uniform(0.5, 1.5) * mean_s)
            self._note("end")
            log, trace = (
                self._blobs.publish([os.urandom(2000)]),
                [SensorSample(at_s=n, temperature_c=31) for n in range(3)],
            )
            alike = {
                "side": "head",
                "phase": "alone",
                "warmup": False,
                "command": "./tool",
                "duration_s": 1,
                "exit_code": 0,
            }
            launches = [
                LaunchRecord(
                    pair=n, started_at=datetime.now(UTC), failure=None, throttled=None, trace=trace, log=log, **alike
                )
                for n in range(_LAUNCHES)
            ]
            samples = [SampleValue(launch=n, metric="gops", value=random.gauss(100, 1)) for n in range(_LAUNCHES)]
            for cell in self._order.cells:
                cases = cell.results(samples=samples)
                self._reporter.report(cell, launches, cases, early=False, last=cell is self._order.cells[-1])
            return True

    return SimulatedJob


if __name__ == "__main__":
    count, mean_s, notes, *_, name = sys.argv[1:]
    patch.object(maintenance, "Watcher", lambda _: SimulatedWatcher(name, int(count))).start()
    patch.object(attempts, "JobRunner", simulated_job(float(mean_s), Path(notes))).start()
    given = {key: os.environ[f"PHONERACK_{key.upper()}"] for key in ("url", "token", "broker_url", "home")}
    home = given.pop("home")
    log_to(sys.stderr)
    patch.object(maintenance.HostMaintenance, "_keep_links", lambda _: None).start()
    given["unattended"] = True  # as on a farm, where it also sends Celery's events
    WorkerAgent(WorkerSettings(name=name, adb_port=0, folder=home, blobs=f"{home}/blobs", mirrors=home, **given)).run()
    exit_at_once()
