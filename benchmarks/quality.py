"""Task quality: the paired test's error rates in simulation, and how a run grows with its dataset.

A run is a whole job on a virtual phone, in a process of its own, with a head and a base that answer at once.
"""

import json
import multiprocessing
import os
import resource
import tempfile
import time
from pathlib import Path

from benchmarks.targets import conclude
from tests.support.adbd import give_adb_a_key
from tests.support.cells import CellRunner
from tests.support.helpers import HostFiles
from tests.support.ports import free_port
from tests.support.simulated_answers import right_or_wrong, transcripts, verdicts
from workers.device.adb_server import NO_DISCOVERY, AdbServer
from workers.virtual.phone import VirtualPhone
from workers.virtual.profiles import PROFILES

RUNS, SIZES, REPEATS = 20_000, (1, 1000, 10_000, 100_000), 3
TOOL = 'while read -r _ _ n _; do echo "a line of the log, as long as a real one, for item $n" >&2; echo "A:{}"; done'


def error_rates() -> float:
    worst = 0.0
    for name, simulate, share in [
        *((f"{share:.0%} of answers flip", right_or_wrong, share) for share in (0.02, 0.1, 0.5, 1)),
        ("transcripts", transcripts, 0.1),
    ]:
        rates = {n: verdicts(simulate, RUNS, n, n, share).count("worse") / RUNS for n in (8, 20, 100, 1000)}
        print(f"equal models, {name}: fail in", ", ".join(f"{rate:.2%} of {n} items" for n, rate in rates.items()))
        worst = max(worst, *rates.values())
    for items, loss in ((100, 0), (100, 0.1), (100, 0.2), (1000, 0), (1000, 0.05)):
        found = verdicts(right_or_wrong, RUNS // 10, 1, items, 0.1, loss)
        shares = ", ".join(f"{one} {found.count(one) / len(found):.1%}" for one in ("worse", "inconclusive", "same"))
        print(f"{items} items, 10% flip, {100 * loss:.0f} points lost: {shares}")
    return worst


def run(items: int) -> tuple[float, float]:
    """The seconds and the peak megabytes of one job."""
    with tempfile.TemporaryDirectory() as name:
        folder, adb = Path(name), AdbServer(free_port())
        os.environ.update(NO_DISCOVERY)
        with (folder / "d.jsonl").open("w") as file:
            file.writelines(
                json.dumps({"prompt": f"Say {n} {'please ' * 30}", "expected": n}) + "\n" for n in range(items)
            )
        give_adb_a_key(folder / "adb")
        (folder / "phone").mkdir()
        with (
            adb.running(folder / "adb/log", private=True),
            VirtualPhone(folder / "phone", PROFILES["flagship"], "B") as phone,
        ):
            phone.plug_in(adb)
            runner = CellRunner(adb, lambda _: phone, HostFiles(folder / "files"), folder)
            sides = ({"tool.sh": TOOL.format(answer).encode()} for answer in ("$((n - n % 2))", "$n"))
            options, more = "run: sh tool.sh, output: {regex: '^A:(.*)'}", "quality: {dataset: d.jsonl, scorer: number}"
            began = time.monotonic()
            assert runner.tool("command", options, *sides, more=more).quality.items == items
            return time.monotonic() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> None:
    worst, seconds, megabytes = error_rates(), {}, {}
    for items in SIZES:
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            seconds[items], megabytes[items] = min(pool.map(run, [items] * (REPEATS if items < max(SIZES) else 1), 1))
        print(f"{items:,} items: {seconds[items]:.2f} s, {megabytes[items]:.0f} MB")
    whole, own = seconds[10_000] / seconds[1000], (seconds[10_000] - seconds[1]) / (seconds[1000] - seconds[1])
    conclude(
        [
            (f"equal models fail at most 1% of the time: {worst:.2%}", worst <= 0.01),
            (
                f"10,000 items take at most 10 times as long as 1,000: {whole:.1f}; {own:.1f} without set-up",
                whole <= 10,
            ),
            (
                f"and at most 10% more memory: {megabytes[10_000] / megabytes[1000]:.2f}",
                megabytes[10_000] <= 1.1 * megabytes[1000],
            ),
        ]
    )


if __name__ == "__main__":
    main()
