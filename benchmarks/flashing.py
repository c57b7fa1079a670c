"""Flashing against `adb push`, on Debian's real adbd. Run it with `make benchmark`.

Exits 1 if a target is missed.

It sends 1,000 MB of random data in interleaved rounds. Loopback is far faster than USB, so only the ratios carry over.
The phone hashes the file while it arrives, which here takes CPU from the transfer.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.targets import conclude, require_adbd
from tests.support import adbd
from tests.support.helpers import HostFiles
from tests.support.projects import COMMAND
from workers.device.adb_device import ROOT, AdbDevice
from workers.device.flashing import Flasher
from workers.protocol import File, Tree

CONFIG = """
models: {{m: {{path: {path}}}}}
builds: {{b: {{dir: build}}}}
suites:
  s:
    build: b
    runtime: command
    with: {{model: m, run: "stat -L -c %s {{model}}"}}
    expect: {{output: {{equals: {size}}}}}
"""


def timed(action) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def wipe(phone: AdbDevice) -> None:
    phone.ask(f"rm -rf {ROOT} /data/local/tmp/reference", "wiping", 120)
    os.sync()


def time_adb_push(phone: AdbDevice, path: Path, *flags: str) -> float:
    wipe(phone)
    command = [adbd.BUNDLED_ADB, "-P", str(phone.server.port), "push", *flags, path, "/data/local/tmp/reference"]
    return timed(lambda: subprocess.run(command, check=True, capture_output=True, timeout=900))


def time_flashes(phone: AdbDevice, files: HostFiles, model: File) -> dict[str, float]:
    """Transfer is everything in a first flash but the hashing that is left after the last byte."""
    wipe(phone)
    trees, stages = [Tree(files=[files.file("tool", b"small")])], []
    flasher = Flasher(phone, files, lambda stage: stages.append((stage, time.perf_counter())))
    whole = timed(lambda: flasher.flash(trees, {"head": model}))
    at = next(index for index, (stage, _) in enumerate(stages) if stage == f"verifying {model.path}")
    verification = stages[at + 1][1] - stages[at][1]
    again = Flasher(phone, files)
    repeat = timed(lambda: again.flash(trees, {"head": model}))
    assert (flasher.pushed_bytes, again.pushed_bytes) == (model.size + 5, 0)
    return {"transfer": whole - verification, "verification": verification, "repeat flash": repeat}


def worker_peak_mb(phone: AdbDevice, folder: Path, path: Path) -> float:
    """The high-water mark of the real worker, in a whole run that flashes the file."""
    wipe(phone)
    (folder / "build").mkdir()
    (folder / "build/tool").write_text("small")
    (folder / "phonerack.yml").write_text(CONFIG.format(path=json.dumps(str(path)), size=path.stat().st_size))
    env = os.environ | {"PHONERACK_HOME": str(folder / "home"), "ANDROID_ADB_SERVER_PORT": str(phone.server.port)}
    peak_kb = 0
    with subprocess.Popen(
        [*COMMAND, "run"], cwd=folder, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as run:
        while run.poll() is None:
            try:
                for child in psutil.Process(run.pid).children():
                    if "workers.agent" in child.cmdline():
                        status = Path(f"/proc/{child.pid}/status").read_text()
                        peak_kb = max(peak_kb, int(status.partition("VmHWM:")[2].split()[0]))
            except (psutil.Error, OSError, IndexError):
                pass  # it ended as we looked
            time.sleep(0.05)
    assert run.returncode == 0 and peak_kb
    return peak_kb * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    require_adbd()
    with tempfile.TemporaryDirectory() as scratch, adbd.real_adbd(Path(scratch, "adbd")) as server:
        phone, files = AdbDevice(server, adbd.SERIAL), HostFiles(Path(scratch, "blobs"))
        sha256 = files.add(os.urandom(10**6) for _ in range(options.megabytes))
        model, path = File(path="model", sha256=sha256, size=options.megabytes * 10**6), files.path(sha256)
        steps = [
            lambda: {"adb push": time_adb_push(phone, path)},
            lambda: {"adb push -Z": time_adb_push(phone, path, "-Z")},
            lambda: time_flashes(phone, files, model),
        ]
        rounds = [
            {name: seconds for step in steps[n % 3 :] + steps[: n % 3] for name, seconds in step().items()}
            for n in range(options.rounds)
        ]
        memory = worker_peak_mb(phone, Path(scratch), path)

    print(f"{options.megabytes} MB of random data; seconds, median (range) of {options.rounds} interleaved rounds")
    for name in rounds[0]:
        values = [one[name] for one in rounds]
        print(f"  {name:14}{statistics.median(values):7.3f} ({min(values):.3f} to {max(values):.3f})")

    def ratio(reference: str, name: str) -> float:
        return statistics.median(one[reference] / one[name] for one in rounds)

    transfer, repeat = ratio("adb push", "transfer"), ratio("adb push", "repeat flash")
    results = [
        (f"first transfer: {transfer:.2f} times the speed of adb push (target 0.9)", transfer >= 0.9),
        (f"repeat flash: {repeat:.0f} times faster than adb push (target 20)", repeat >= 20),
        (f"worker's peak memory: {memory:.0f} MB (target under 200)", memory < 200),
    ]
    print(f"  against adb push -Z, the first transfer has {ratio('adb push -Z', 'transfer'):.2f} times the speed")
    conclude(results)


if __name__ == "__main__":
    main()
