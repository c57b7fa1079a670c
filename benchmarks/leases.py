"""adb through a farm's lease against adb straight to the phone, on Debian's real adbd. Run it with `make benchmark`.

The laptop, the coordinator, the worker and the phone all share this computer's cores. Exits 1 if a target is missed.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.targets import conclude, require_adbd
from tests.support import adbd
from tests.support.farm import ADMIN_TOKEN, running_farm
from tests.support.helpers import wait_for
from tests.support.leases import holding

ON_PHONE = "/data/local/tmp/file"


def timed(env: dict[str, str], *words: object) -> float:
    start = time.perf_counter()
    command = [adbd.BUNDLED_ADB, *map(str, words)]
    subprocess.run(command, env=env, check=True, stdin=subprocess.DEVNULL, capture_output=True, timeout=900)
    return time.perf_counter() - start


def one_round(env: dict[str, str], file: Path) -> dict[str, float]:
    timed(env, "shell", f"rm -f {ON_PHONE}")
    (back := file.with_name("back")).unlink(missing_ok=True)
    os.sync()
    return {
        "push": timed(env, "push", file, ON_PHONE),
        "pull": timed(env, "pull", ON_PHONE, back),
        "shell": statistics.median(timed(env, "shell", "true") for _ in range(10)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=500)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    require_adbd()
    with (
        tempfile.TemporaryDirectory() as scratch,
        adbd.real_adbd(Path(scratch, "adbd")) as server,
        running_farm(Path(scratch), f"sqlite:///{scratch}/farm.db") as farm,
    ):
        farm.adbs["rack"] = server
        farm.add_worker("rack")
        farm.wait_until_ready()
        wait_for(lambda: farm.client.pages("/devices"))
        with (file := Path(scratch, "file")).open("wb") as opened:
            opened.writelines(os.urandom(10**6) for _ in range(options.megabytes))
        laptop = {"PHONERACK_URL": farm.url, "PHONERACK_TOKEN": ADMIN_TOKEN, "PHONERACK_HOME": f"{scratch}/laptop"}
        with holding(**laptop) as held:
            ways = [("direct", os.environ | {"ADB_SERVER_SOCKET": f"tcp:127.0.0.1:{server.port}"}), ("lease", held.env)]
            rounds = [{name: one_round(env, file) for name, env in ways[:: (-1) ** n]} for n in range(options.rounds)]

    print(f"{options.megabytes} MB of random data; seconds, median (range) of {options.rounds} interleaved rounds")
    speed = {}
    for action in ("push", "pull", "shell"):
        for way, _ in ways:
            values = [one[way][action] for one in rounds]
            print(f"  {action:6}{way:8}{statistics.median(values):7.3f} ({min(values):.3f} to {max(values):.3f})")
        speed[action] = statistics.median(one["direct"][action] / one["lease"][action] for one in rounds)
    print(f"  a pull has {speed['pull']:.2f} times a direct one's speed")
    conclude([(f"push: {speed['push']:.2f} times a direct one's speed (target 0.5)", speed["push"] >= 0.5)])


if __name__ == "__main__":
    main()
