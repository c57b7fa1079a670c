"""A real farm, with virtual phones, whose parts are killed, frozen, restarted and unplugged while it works.

Exits 1 if a job is lost or recorded twice, two share a phone, or a fault is blamed on the code; or if the control,
which has the guards taken out, shows none of that.

It has three workers, three adb servers and nine virtual phones, three of which two hosts can see. The lease is 5 s. The
seed decides the jobs and the faults, but not how the processes interleave.

Overlaps are judged at the phone. Each launch takes a kernel lock there, and numbers itself; a second holder, or another
job's number among a cell's, is an overlap.

The control has only the doubled messages. Its checks of a second claim, and the phone's lock, are taken out.
"""

import argparse
import random
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.targets import conclude
from tests.support.chaos import run_chaos


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=random.randrange(2**32))
    parser.add_argument("--keep", type=Path, help="A new folder in which to leave the logs.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, start = (options.keep or Path(scratch)).absolute(), time.monotonic()
        size = {"seed": options.seed, "hosts": 3, "phones_each": 3}
        found, struck = run_chaos(folder / "farm", jobs=options.jobs, seconds=300 + 3 * options.jobs, **size)
        print(f"seed {options.seed}, {time.monotonic() - start:.0f} s\nfaults: {dict(struck)}\n{found}", flush=True)
        unguarded = [sys.executable, "-m", "tests.support.unguarded"]
        control, _ = run_chaos(folder / "control", jobs=100, faults=(), seconds=180, command=unguarded, **size)
        print(f"control: {control}")
    conclude(
        [
            (
                f"{found.jobs} jobs: {found.violations or 'no violation'}",
                not found.violations and found.jobs >= options.jobs,
            ),
            (f"with the guards off, {control.jobs} jobs: {control.violations}", bool(control.overlaps)),
        ]
    )


if __name__ == "__main__":
    main()
