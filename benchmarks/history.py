"""Imports three years of 20 phones, and times the dashboard with a tenth of it and with all.

Exits 1 if a target is missed.

The table has 10.1 million samples in 92 charts. It adds 11,000 runs of 20 jobs each, and asks a real `serve` for each
page 60 times, on SQLite and on PostgreSQL.
"""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import httpx
from sqlalchemy import insert, select

from benchmarks.targets import conclude
from orchestrator.config.settings import Settings
from orchestrator.store.database import Database
from orchestrator.store.tables import Job, Phone, Run
from tests.support import servers
from tests.support.farm import running_farm
from tests.support.projects import COMMAND

PHONES, NIGHTS, SAMPLES = 20, 1096, 5
METRICS = ("prefill_tps", "decode_tps")
PAGES = ("/", "/trends", "/trends/{chart}", "/alerts", "/runs", "/phones")
WHOLE_TREND = "/trends/{chart}?days=all"
_STEP_EVERY = 25


def write_table(path: Path, nights: range, cases: int, samples: int = SAMPLES) -> int:
    """Every 25th night, one case moves by 8% on all phones."""
    chance = random.Random(nights.start)
    with path.open("w") as file:
        file.write("date,commit,phone,case,metric,value\n")
        for night in nights:
            day, moved = date.today() - timedelta(days=NIGHTS - night), range(1, night // _STEP_EVERY + 1)  # noqa: DTZ011
            for case in range(cases):
                level = 100 * 0.92 ** sum(step % cases == case for step in moved)
                for phone in range(PHONES):
                    for metric in METRICS:
                        start, tonight = (
                            f"{day},c{night:06x},phone-{phone},case-{case},{metric},",
                            chance.gauss(level, 1.5),
                        )
                        file.writelines(f"{start}{tonight + chance.random():.3f}\n" for _ in range(samples))
    return len(nights) * cases * PHONES * len(METRICS) * samples


def import_table(folder: Path, url: str, project: str, *shape) -> tuple[float, float]:
    """Rows a second and peak megabytes, of the whole command with its own coordinator."""
    rows, started = write_table(table := folder / "table.csv", *shape), time.monotonic()
    env = os.environ | {"PHONERACK_HOME": str(folder / "home"), "PHONERACK_DATABASE_URL": url}
    command = [*COMMAND, "import", str(table), "--project", project]
    process = subprocess.Popen(command, env=env, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"the import failed: {' '.join(command)}")
    rate, megabytes = rows / (time.monotonic() - started), usage.ru_maxrss / 1024
    print(f"  {rows:,} rows at {rate:,.0f} a second, in {megabytes:.0f} MB", flush=True)
    return rate, megabytes


def add_runs(folder: Path, url: str, count: int) -> None:
    """Imported history has none, and a farm of that age has one for each night and many for pull requests."""
    head, moment = {"name": "main", "commit": "c" * 40}, datetime.now(UTC)
    run = {"project": "big", "status": "passed", "reason": "fine", "head": head, "submission": {}, "family_size": 1}
    run |= {"absences": [], "finished_at": moment}
    with Database(Settings(folder / "home", database_url=url)) as database, database.writing() as session:
        phones = session.scalars(select(Phone)).all()
        for number in range(count):
            trigger = "pull_request" if number % 10 else "nightly"
            run_id = session.scalar(insert(Run).values(trigger=trigger, **run).returning(Run.id))
            job = {"run_id": run_id, "target": "host", "status": "passed", "suite": "main", "build_names": []}
            session.execute(insert(Job), [job | {"phone_id": one.id, "phone_facts": one.facts} for one in phones])


@contextmanager
def browsing(folder: Path, url: str) -> Iterator[httpx.Client]:
    with running_farm(folder, url, "--open-reading") as farm:
        farm.wait_until_ready()
        started = time.monotonic()
        while farm.get("/trends/behind")["behind"]:
            pass
        print(
            f"  analysed in {time.monotonic() - started:.0f} s; {len(farm.client.pages('/alerts'))} alerts", flush=True
        )
        with httpx.Client(base_url=farm.url, trust_env=False, timeout=60) as http:
            yield http


def time_pages(folder: Path, url: str, cases: int) -> dict[str, tuple[float, float]]:
    """The median and the 95th percentile in milliseconds. Each request for a trend is for another chart."""
    times: dict[str, list[float]] = {page: [] for page in (*PAGES, WHOLE_TREND)}
    with browsing(folder, url) as http:
        for turn in range(61):
            for page, own in times.items():
                started = time.perf_counter()
                http.get(page.format(chart=1 + turn % (cases * len(METRICS)))).raise_for_status()
                own.append(1000 * (time.perf_counter() - started))
    return {page: (statistics.median(own[1:]), statistics.quantiles(own[1:], n=20)[-1]) for page, own in times.items()}


def measure(name: str, folder: Path, url: str, cases: int) -> list[tuple[str, bool]]:
    print(name, flush=True)
    (folder / "home").mkdir()
    imports, timings, cut = [], [], NIGHTS - NIGHTS // 10
    for nights in (range(cut, NIGHTS), range(cut)):
        imports.append(import_table(folder, url, "big", nights, cases))
        add_runs(folder, url, 10 * len(nights))
        timings.append(time_pages(folder, url, cases))
    single, _ = import_table(folder, url, "single", range(NIGHTS), max(1, cases // 4), 1)
    (small, whole), ((_, little_mb), (rate, much_mb)) = timings, imports
    ratios = {page: whole[page][0] / small[page][0] for page in whole}
    for page, (median, p95) in whole.items():
        print(f"  {page:28} {median:4.0f} ms, {p95:4.0f} at p95; {ratios[page]:.2f} times that at a tenth")
    slowest, steepest = max(whole[page][1] for page in PAGES), max(ratios[page] for page in PAGES)
    return [
        (
            f"{name}: import at {rate:,.0f} rows a second, and {single:,.0f} with one for each point (target 20,000)",
            min(rate, single) >= 20_000,
        ),
        (f"{name}: nine times the rows take {much_mb / little_mb:.2f} times the memory", much_mb < 1.25 * little_mb),
        (f"{name}: the slowest page takes {slowest:.0f} ms at p95 (target 300)", slowest <= 300),
        (f"{name}: a page takes at most {steepest:.2f} times as long as at a tenth (target 2)", steepest <= 2),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=46, help="46 make 10 million samples.")
    parser.add_argument("--only", choices=["SQLite", "PostgreSQL"])
    options, results = parser.parse_args(), []
    for name in [options.only] if options.only else ["SQLite", "PostgreSQL"]:
        with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
            url = f"sqlite:///{scratch}/history.db"
            if name == "PostgreSQL":
                url = stack.enter_context(servers.running(servers.Postgres, True)).url()
            results += measure(name, Path(scratch), url, options.cases)
    conclude(results)


if __name__ == "__main__":
    main()
