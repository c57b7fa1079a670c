"""The launches and seconds of whole runs on Debian's real adbd, as the programs themselves count them.

Exits 1 if a target is missed.
"""

import json
import os
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.targets import conclude, require_adbd
from tests.support import adbd
from tests.support.projects import COMMAND

Result = tuple[str, bool]
CONFIG = """
builds: {b: {dir: "{rev}"}}
suites:
  s:
    build: b
    runtime: command
    phones: {one_per: model}
    with: {run: "sh tool.sh {cell}", metrics: {gops: {regex: 'GOPS=(.*)', better: higher}}, resident: RESIDENT}
    matrix: {cell: CELLS}
"""
LEDGER = "/data/local/tmp/ledger"
# Even noise of 0.4% either way.
QUIET = f"echo $1 >>{LEDGER}; echo GOPS=$(((SPEED) * (9960 + RANDOM % 81) / 100))"
WARMING = f"""echo $1 >>{LEDGER}; speed=$(((SPEED) * (9970 + RANDOM % 61)))
for _ in $(cat {LEDGER}); do speed=$((speed * 199 / 200)); done; echo GOPS=$speed"""
# A turn lasts 50 ms. The speed takes a new level four times a second, with a standard deviation of 25%.
RESTLESS = """while read -r _; do sleep 0.05; now=$EPOCHREALTIME; part=${now#*.}
level=$(echo ${now%.*} $((1$part / 250000)) | md5sum); echo GOPS=$((SPEED * (567 + 0x${level:0:6} % 867))); done"""


class Rack:
    def __init__(self, folder: Path, port: int) -> None:
        self._folder, self._port = folder, port

    def run(self, script: str, head: str, base: str | None, cells: int, *flags: str) -> dict:
        """Runs the script with each side's speed. `ledgers` and `seconds` are then this run's."""
        folder, ledgers = self._folder, lambda: self._folder.glob(f"adbd/**{LEDGER}")
        for path in ledgers():
            path.unlink()
        for side, speed in {"head": head, "base": base or ""}.items():
            (folder / side).mkdir(exist_ok=True)
            (folder / side / "tool.sh").write_text(f"{script.replace('SPEED', speed)} # {side}\n")
        config = CONFIG.replace("CELLS", str(list(range(cells)))).replace("RESIDENT", str(script == RESTLESS))
        (folder / "phonerack.yml").write_text(config)
        env = os.environ | {"PHONERACK_HOME": str(folder / "home"), "ANDROID_ADB_SERVER_PORT": str(self._port)}
        command = [*COMMAND, "run", "head", *["--base", "base"] * bool(base), "--no-history", "--json", *flags]
        start = time.perf_counter()
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=900)
        self.seconds, self.ledgers = time.perf_counter() - start, [len(one.read_text().split()) for one in ledgers()]
        assert done.stdout, done.stderr
        return json.loads(done.stdout)


@contextmanager
def rack(phones: int) -> Iterator[Rack]:
    with tempfile.TemporaryDirectory() as scratch, adbd.real_adbd(Path(scratch, "adbd"), phones=phones) as server:
        yield Rack(Path(scratch), server.port)


def statuses(run: dict) -> Counter[str]:
    return Counter(case["status"] for job in run["jobs"] for case in job["cases"])


def on_one_phone(phone: Rack) -> Iterator[Result]:
    run, count = phone.run(QUIET, "100", "100", 12), sum(phone.ledgers)
    yield (
        f"twelve quiet cells: {run['status']} in {count} launches (target 120)",
        run["status"] == "passed" and count <= 120,
    )
    run, count = phone.run(QUIET, "$1 == 11 ? 50 : 100", "100", 12, "--fail-fast"), sum(phone.ledgers)
    text = f"one of them at half speed, --fail-fast: {run['status']} in {count} launches (target 50)"
    yield text, run["status"] == "failed" and count <= 50
    for speed, wanted in (("100", "passed"), ("95", "failed")):
        status = phone.run(RESTLESS, speed, "100", 1)["status"]
        text = f"a resident program at {speed}% under noise of 25%: {status} in {phone.seconds:.1f} s (target 22)"
        yield text, status == wanted and phone.seconds <= 22
    for base in (None, "100"):
        for last, wanted in (("100", "no clear winner"), ("105", "cell=2")):
            speed = f"$1 == 2 ? {last} : 100"
            [sweep] = phone.run(WARMING, speed, base and speed, 3)["jobs"][0]["sweeps"]
            winner = "no clear winner" if sweep["close"] else sweep["best"]
            yield (
                f"a warming phone, the last cell at {last}%, {'with' if base else 'no'} base: {winner}",
                winner == wanted,
            )


def on_four_phones(phones: Rack) -> Iterator[Result]:
    found = statuses(phones.run(QUIET, "$1 == 7 ? 80 : 100", "100", 12))
    share = max(phones.ledgers) / sum(phones.ledgers)
    text = f"four phones share twelve cells: the busiest makes {share:.0%} of the launches (target 45%); {dict(found)}"
    yield text, share <= 0.45 and found == {"passed": 11, "failed": 1}


def main() -> None:
    require_adbd()
    with rack(1) as phone:
        results = list(on_one_phone(phone))
    with rack(4) as phones:
        results += on_four_phones(phones)
    conclude(results)


if __name__ == "__main__":
    main()
