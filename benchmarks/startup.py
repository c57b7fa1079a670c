"""Whole `phonerack run` commands against Workload Automation (WA) and a bare adb loop, on Debian's real adbd.

Exits 1 if a target is missed.

All three use one adbd, in six rounds, in rotating order, and start each round with a wiped phone and a new home. Ratios
are medians of the ratios within a round. Phonerack has no warm-up and no base, so all launch equally often. WA has no
instruments, output processors or default modules, and does not clean up.

Debian's toybox needs 2.5 s to hash the model. `--openssl` gives the phone OpenSSL's hash, which is closer to Android's.
On the repeat WA sends the model again and Phonerack sends nothing; loopback hides that difference, and USB would not.
"""

import argparse
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

from benchmarks.targets import conclude, require_adbd
from tests.support import adbd
from tests.support.projects import COMMAND
from workers.device.adb_device import AdbDevice
from workers.device.adb_server import NO_DISCOVERY, AdbServer

# Each launch notes its start and end. The phone has the host's clock.
LEDGER = "data/local/tmp/ledger"
TOOL = f"date +%s.%N >>/{LEDGER}; sleep 0.2; echo GOPS=1; date +%s.%N >>/{LEDGER}\n"
# WA needs these to exist. They take no time, where a phone's take tens of milliseconds.
STAND_INS = dict.fromkeys(("am", "content", "input", "log", "logcat", "settings", "wm"), "") | {
    "dumpsys": """case $1 in
        battery) printf '  level: 90\\n  scale: 100\\n  temperature: 300\\n';;
        power) printf 'Display Power: state=ON\\nmWakefulness=Awake\\n';;
    esac"""
}


@dataclass(frozen=True)
class Work:
    name: str
    launches: int
    has_model: bool
    target: float  # times WA's time


# In this order, from a wiped phone and a new home folder for each tool.
WORKS = [Work("first job", 1, True, 1.0), Work("repeat", 1, True, 0.5), Work("20 launches", 20, False, 0.7)]


@dataclass(frozen=True)
class Times:
    whole: float
    before_first: float
    after_last: float
    host_cpu: float


class Bench:
    """One phone, and the commands with which each tool does a piece of work on it."""

    def __init__(self, folder: Path, server: AdbServer, wa: Path, megabytes: int) -> None:
        self._folder, self._server, self._wa = folder, server, wa
        self._tool, self._model, self._home = folder / "build/tool.sh", folder / "model.bin", folder / "home"
        self._tool.parent.mkdir()
        self._tool.write_text(TOOL)
        with self._model.open("wb") as model:
            model.writelines(os.urandom(10**6) for _ in range(megabytes))
        # WA looks for an SDK around adb, and for aapt, which this workload never runs.
        tools = folder / "sdk/platform-tools"
        tools.mkdir(parents=True)
        (tools / "adb").symlink_to(adbd.BUNDLED_ADB)
        (tools / "aapt").symlink_to(shutil.which("true"))
        (tools / "aapt2").symlink_to(shutil.which("true"))
        (folder / "plugins").mkdir()
        shutil.copy(Path(__file__).with_name("wa_workload.py"), folder / "plugins")
        inherited = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
        self._env = inherited | NO_DISCOVERY | server.environment
        self._env |= {
            "PATH": f"{tools}:{os.environ['PATH']}",
            "ANDROID_HOME": str(tools.parent),
            "HOME": str(self._home),
            "PHONERACK_HOME": str(self._home / "phonerack"),
            "WA_PLUGIN_PATHS": str(folder / "plugins"),
        }

    def _files(self, work: Work) -> list[str]:
        return [str(self._tool), str(self._model)] if work.has_model else [str(self._tool)]

    def phonerack(self, work: Work) -> list[list[str]]:
        options = {"run": "sh tool.sh", "metrics": {"gops": {"regex": "GOPS=(.*)", "better": "higher"}}}
        if work.has_model:
            options |= {"model": "m", "run": "sh tool.sh {model}"}
        suite = {"build": "b", "runtime": "command", "with": options}
        config = {
            "models": {"m": {"path": self._model.name}},
            "builds": {"b": {"dir": "build"}},
            "suites": {"s": suite | {"measure": {"launches": work.launches, "warmup": 0}}},
        }
        (self._folder / "phonerack.yml").write_text(json.dumps(config))
        return [[*COMMAND, "run"]]

    def wa(self, work: Work) -> list[list[str]]:
        """WA at its quickest: no instruments, output processors or modules, and no cleaning up."""
        device = {"device": adbd.SERIAL, "load_default_modules": False, "working_directory": "/data/local/tmp/wa"}
        parameters = {"files": self._files(work), "cleanup_assets": False}
        agenda = {
            "config": {"device": "generic_android", "device_config": device, "augmentations": ["~~"]},
            "workloads": [{"name": "tool", "iterations": work.launches, "params": parameters}],
        }
        (self._folder / "agenda.yaml").write_text(json.dumps(agenda))
        return [[str(self._wa), "run", "--force", "agenda.yaml"]]

    def bare(self, work: Work) -> list[list[str]]:
        push = ["adb", "push", "--sync", *self._files(work), "/data/local/tmp/"]
        return [push, *[["adb", "shell", "sh /data/local/tmp/tool.sh"]] * work.launches]

    def _phone(self) -> AdbDevice:
        deadline = time.monotonic() + 30
        while self._server.devices().get(adbd.SERIAL) != "device":  # WA disconnects it
            assert time.monotonic() < deadline, "the phone is gone"
            self._server.connect(adbd.SERIAL)
            time.sleep(0.05)
        return AdbDevice(self._server, adbd.SERIAL)

    def _time(self, commands: Sequence[Sequence[str]], launches: int) -> Times:
        phone = self._phone()
        phone.ask(f"rm -f /{LEDGER}", "clearing the ledger")
        os.sync()
        cpu, start = _children_cpu(), time.time()
        for command in commands:
            quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            done = subprocess.run(command, cwd=self._folder, env=self._env, text=True, timeout=600, **quiet)
            assert done.returncode == 0, done.stdout
        end, cpu = time.time(), _children_cpu() - cpu
        marks = [float(mark) for mark in self._phone().ask(f"cat /{LEDGER} || true", "reading the ledger").split()]
        assert len(marks) == 2 * launches, done.stdout  # `wa run` exits with 0 after a failed job
        return Times(end - start, marks[0] - start, end - marks[-1], cpu)

    def time_works(self, tool: Callable[[Work], list[list[str]]]) -> list[Times]:
        self._phone().ask("rm -rf /data/local/tmp/*", "wiping", 120)
        shutil.rmtree(self._home, ignore_errors=True)
        self._home.mkdir()
        return [self._time(tool(work), work.launches) for work in WORKS]


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wa", type=Path, default=Path(".venv/wa/bin/wa"), help="WA's program")
    parser.add_argument("--megabytes", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--openssl", action="store_true", help="Hash with OpenSSL, as Android does with BoringSSL.")
    options = parser.parse_args()
    require_adbd()
    if not options.wa.exists():
        sys.exit("This needs Workload Automation: run `make .venv/wa/.installed`.")
    scripts = STAND_INS | ({"sha256sum": 'exec openssl dgst -sha256 -r "$@"'} if options.openssl else {})
    with tempfile.TemporaryDirectory() as scratch, adbd.real_adbd(Path(scratch, "adbd"), scripts=scripts) as server:
        if options.openssl:
            shutil.copy("/usr/bin/openssl", Path(scratch, "adbd/bin"))
        bench = Bench(Path(scratch), server, options.wa.absolute(), options.megabytes)
        tools = [("Phonerack", bench.phonerack), ("WA", bench.wa), ("bare adb", bench.bare)]
        # The first round is dropped: it compiles both tools' modules and fills the page cache.
        rounds = [
            {name: bench.time_works(tool) for name, tool in tools[n % 3 :] + tools[: n % 3]}
            for n in range(options.rounds + 1)
        ][1:]

    print(f"Seconds, medians of {options.rounds} interleaved rounds")
    print(f"{'':24}{'whole':>8}{'before':>8}{'after':>8}{'CPU':>8}")
    results = []
    for index, work in enumerate(WORKS):
        for name, _ in tools:
            columns = zip(*(astuple(one[name][index]) for one in rounds), strict=True)
            print(f"{work.name:13}{name:11}" + "".join(f"{statistics.median(column):8.2f}" for column in columns))
        ratios = [one["Phonerack"][index].whole / one["WA"][index].whole for one in rounds]
        ratio, spread = statistics.median(ratios), f"{min(ratios):.2f} to {max(ratios):.2f}"
        text = f"{work.name}: {ratio:.2f} ({spread}) times WA's time (target {work.target})"
        results.append((text, ratio <= work.target))
    conclude(results)


if __name__ == "__main__":
    main()
