"""A whole job of 2 s launches against a bare `adb shell` loop, on Debian's real adbd.

The job is timed from its lease to its end, so its claim, flashing, gates, telemetry and report all count.
Exits 1 if the target is missed.
"""

import argparse
import os
import sqlite3
import statistics
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path

from benchmarks.targets import conclude, require_adbd
from tests.support import adbd
from tests.support.projects import COMMAND

LAUNCH = "sleep 2; echo GOPS=1"
CONFIG = """
builds: {b: {dir: build}}
suites:
  s:
    build: b
    runtime: command
    with: {run: sh tool.sh, metrics: {gops: {regex: 'GOPS=(.*)', better: higher}}}
    measure: {launches: LAUNCHES, warmup: 0}
"""


def time_loop(port: int, launches: int) -> float:
    start = time.perf_counter()
    for _ in range(launches):
        command = [adbd.BUNDLED_ADB, "-P", str(port), "shell", LAUNCH]
        subprocess.run(command, check=True, stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
    return time.perf_counter() - start


def time_job(port: int, folder: Path) -> tuple[float, float]:
    """The job, and the whole command with its start-up."""
    env = os.environ | {"PHONERACK_HOME": str(folder / "home"), "ANDROID_ADB_SERVER_PORT": str(port)}
    start = time.perf_counter()
    subprocess.run([*COMMAND, "run"], cwd=folder, env=env, check=True, capture_output=True, timeout=900)
    whole = time.perf_counter() - start
    with closing(sqlite3.connect(folder / "home/phonerack.db")) as database:
        span = "select (julianday(ended_at) - julianday(created_at)) * 86400 from attempts order by id desc"
        [least_readings] = database.execute("select min(json_array_length(trace)) from launches").fetchone()
        assert least_readings >= 3, "telemetry must have run during every launch"
        return database.execute(span).fetchone()[0], whole


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--launches", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    require_adbd()
    ratios = []
    with tempfile.TemporaryDirectory() as scratch, adbd.real_adbd(Path(scratch, "adbd")) as server:
        folder = Path(scratch)
        (folder / "build").mkdir()
        (folder / "build/tool.sh").write_text(LAUNCH)
        (folder / "phonerack.yml").write_text(CONFIG.replace("LAUNCHES", str(options.launches)))
        for _ in range(options.rounds):
            loop, (job, whole) = time_loop(server.port, options.launches), time_job(server.port, folder)
            print(f"{options.launches} launches: loop {loop:.2f} s, job {job:.2f} s, whole command {whole:.2f} s")
            ratios.append(job / loop)
    ratio = statistics.median(ratios)
    conclude([(f"a job takes {ratio:.3f} times as long as the loop (target 1.10)", ratio <= 1.1)])


if __name__ == "__main__":
    main()
