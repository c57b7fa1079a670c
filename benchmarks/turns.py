"""Real llama-server against itself on a virtual phone: taking turns, and a launch for each sample.

It times each design until its interval rules out a slowdown of `--bound`. The two run at once, so that they meet the
same load. It needs the files that `make demo-llama` fetches. Exits 1 if a target is missed.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path
from shlex import quote

from benchmarks.targets import conclude
from tests.support.projects import COMMAND

WORK = Path(__file__).parents[1] / "examples/llama.cpp/work"
CONFIG = """
models: {{m: {{path: {model}}}}}
builds: {{b: {{dir: "{{rev}}"}}}}
suites:
  s:
    build: b
    runtime: llama-server
    with: {{model: m, prompt: The, tokens: 6, context: 128, threads: 1, resident: {resident}}}
    measure: {{max_slowdown: {bound}, informing: [ttft_ms, prefill_tps], max_pairs: 500, budget_s: 900}}
"""


def run(folder: Path, resident: bool, bound: str) -> tuple[str, float]:
    """The run's status, and the seconds from its first launch."""
    for side in "ab":  # the comment makes the sides differ, so that they really are compared
        program = folder / side / "llama-server"
        program.parent.mkdir(parents=True, exist_ok=True)
        program.write_text(f'#!/bin/sh\nexec {quote(str(WORK / "b9222/bin/llama-server"))} "$@" # {side}\n')
        program.chmod(0o755)
    model = json.dumps(str(WORK / "SmolLM2-135M-Instruct-Q8_0.gguf"))
    (folder / "phonerack.yml").write_text(CONFIG.format(model=model, resident=resident, bound=bound))
    command = [*COMMAND, "run", "b", "--base", "a", "--virtual", "1", "--no-history", "--json"]
    env = os.environ | {"PHONERACK_HOME": str(folder / "home")}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=1500)
    assert done.stdout, done.stderr
    result = json.loads(done.stdout)
    [case] = result["jobs"][0]["cases"]
    start, end = map(datetime.fromisoformat, (case["launches"][0]["started_at"], result["finished_at"]))
    seconds, turns = (end - start).total_seconds(), sum(one["turns"] for one in case["launches"])
    print(f"{len(case['launches'])} launches and {turns} turns in {seconds:.0f} s: {result['reason']}", flush=True)
    return result["status"], seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20, help="with turns")
    parser.add_argument("--bound", default="10%")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(1) as pool:
        turns = [pool.submit(run, Path(scratch, "turns"), True, options.bound) for _ in range(options.runs)]
        launches = []
        while not launches or not turns[len(turns) // 2].done():
            launches.append(run(Path(scratch, "launches"), False, options.bound))
        beside = [one.result()[1] for one in turns if one.done()]
        statuses = Counter(one.result()[0] for one in turns)
    ours, theirs = statistics.fmean(beside), statistics.fmean(seconds for _, seconds in launches)
    timed = f"turns take {ours:.0f} s and launches {theirs:.0f} s: {ours / theirs:.2f} of the time (target 0.2)"
    others = Counter(status for status, _ in launches)
    never_red = f"a build against itself is never red: {dict(statuses)} with turns, {dict(others)} without"
    conclude([(timed, ours <= 0.2 * theirs), (never_red, not statuses["failed"])])


if __name__ == "__main__":
    main()
