"""The real coordinator, PostgreSQL, Redis and workers, with phones that are only sleeps.

Exits 1 if a target is missed.

It has five workers, and PostgreSQL with fsync. A job is a sleep, which then reports five launches and a log. Runs have
20 jobs and mixed priorities, and each measurement lasts 2 min. The one with 1,000 phones is an overload.
"""

import argparse
import itertools
import json
import random
import statistics
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psycopg

from benchmarks.simulated_worker import PHONES_PER_MODEL
from benchmarks.targets import conclude
from orchestrator.config.project import load_project
from orchestrator.config.settings import Settings
from orchestrator.submit.prepare import RunRequest, SubmissionBuilder
from orchestrator.submit.uploads import Uploader
from tests.support import servers
from tests.support.farm import running_farm
from tests.support.projects import Project

CONFIG = """
builds: {tool: {dir: build}}
suites:
  main:
    build: tool
    runtime: command
    with: {run: ./tool, metrics: {gops: {regex: 'GOPS=(.*)', better: higher}}}
"""
_HOSTS = 5


class Bench:
    def __init__(self, farm, folder: Path, phones: int) -> None:
        self.farm, self._folder = farm, folder
        self._models = [
            f"host{h} model {m}" for h in range(_HOSTS) for m in range(phones // _HOSTS // PHONES_PER_MODEL)
        ]
        self._chance, self._in_turn = random.Random(0), itertools.cycle(self._models)
        project = Project(folder / "project")
        project.write({"phonerack.yml": CONFIG, "build/tool": "a tool"})
        builder = SubmissionBuilder(load_project(project.path / "phonerack.yml"), RunRequest(), Settings(folder))
        submission = builder.submission(Uploader(farm.client, folder / "hashes", print), None, list)
        self._template = submission.model_dump(mode="json")

    def submit(self, jobs: int) -> None:
        """Runs of 20 jobs, for every phone of two models; a tenth are for one phone of each of 20."""
        chance, models = self._chance, self._in_turn
        for _ in range(jobs // 20):
            pooled = chance.random() < 0.1
            chosen = chance.sample(self._models, 20) if pooled else [next(models), next(models)]
            self._template["suites"]["main"]["phones"] = {"model": chosen, "one_per": "model" if pooled else None}
            self._template |= {"key": uuid.uuid4().hex, "priority": chance.choice(["high", "normal", "low"])}
            self.farm.client.call("POST", "/runs", json.dumps(self._template).encode())

    def start(self, warm_up_s: float) -> None:
        """The phones all begin at once, so their first jobs are not measured."""
        (self._folder / "notes").touch()
        time.sleep(warm_up_s)

    def count(self, rows: str) -> int:
        with psycopg.connect(self.farm.database_url) as connection:
            return connection.execute(f"select count(*) from {rows}").fetchone()[0]

    def gaps(self, since: float) -> list[float]:
        """From the end of a job's work on a phone to the start of the next one's, or to now if none has started."""
        events = sorted(line.split() for line in (self._folder / "notes").read_text().splitlines())
        later = [*events[1:], ["", "", ""]]
        return [
            (float(then) if other == phone else time.time()) - float(moment)
            for (phone, moment, what), (other, then, _) in zip(events, later, strict=True)
            if what == "end" and float(moment) >= since
        ]

    def peak_mb(self) -> float:
        status = Path(f"/proc/{self.farm.coordinator.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024


@contextmanager
def bench(phones: int, mean_s: float) -> Iterator[Bench]:
    with (
        tempfile.TemporaryDirectory() as scratch,
        servers.running(servers.Postgres, True) as database,
        running_farm(Path(scratch), database.url()) as farm,
    ):
        command = [
            sys.executable,
            "-m",
            "benchmarks.simulated_worker",
            str(phones // _HOSTS),
            str(mean_s),
            f"{scratch}/notes",
        ]
        for number in range(_HOSTS):
            farm.add_worker(f"host{number}", command=command)
        farm.wait_until_ready()
        yield Bench(farm, Path(scratch), phones)


def idle_gap(seconds: int) -> list[tuple[str, bool]]:
    with bench(200, mean_s=60) as farm:
        farm.submit(4 * (seconds + 300))
        farm.start(30)
        since = time.time()
        time.sleep(seconds)
        gaps, queued = farm.gaps(since), farm.count("jobs where status = 'queued'")
        idle = sum(gaps) / (200 * (time.time() - since))
    median, p95 = (1000 * statistics.quantiles(gaps, n=100)[n - 1] for n in (50, 95))
    figures = f"{idle:.2%} of the time (target 0.5%); of {len(gaps)} gaps, median {median:.0f} ms and p95 {p95:.0f} ms"
    return [(f"200 phones with jobs of a minute are idle {figures}", idle < 0.005 and queued >= 200)]


def throughput(seconds: int) -> list[tuple[str, bool]]:
    # The phones could do 100 jobs a second, so it is the farm's own speed that shows.
    with bench(1000, mean_s=10) as farm:
        farm.submit(11_000 + 90 * (seconds + 20))
        farm.start(20)
        since, done, least, waits = time.monotonic(), farm.count("jobs where status = 'passed'"), 10**9, []
        while time.monotonic() < since + seconds:
            time.sleep(2)
            least, asked = min(least, farm.count("jobs where status = 'queued'")), time.monotonic()
            farm.submit(20)
            waits.append(time.monotonic() - asked)
        rate = (farm.count("jobs where status = 'passed'") - done) / (time.monotonic() - since)
        faults, judged = farm.count("attempts where outcome != 'done'"), farm.count("runs where status = 'passed'")
        peak_mb = farm.peak_mb()
    figures = f"{rate:.1f} jobs/s (target 50), with {judged} runs judged and {faults} attempts lost"
    print(f"Meanwhile a submission took {statistics.median(waits):.2f} s, and at most {max(waits):.2f} s.")
    return [
        (f"1,000 phones, at least {least:,} jobs queued: {figures}", rate >= 50 and least >= 10_000 and not faults),
        (f"the coordinator's peak memory is {peak_mb:.0f} MB (target 500)", peak_mb < 500),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=120, help="The length of each measurement.")
    parser.add_argument("--only", choices=["idle_gap", "throughput"])
    options = parser.parse_args()
    chosen = [part for part in (idle_gap, throughput) if options.only in (None, part.__name__)]
    conclude([result for part in chosen for result in part(options.seconds)])


if __name__ == "__main__":
    main()
