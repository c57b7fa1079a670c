"""Real llama-server against itself on a virtual phone: taking turns, and a launch for each sample.

It needs the files that `make demo-llama` fetches. An interval narrows with the root of the time, so a design's cost is
its seconds times the square of its interval's width. Exits 1 if a target is missed.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
from collections import Counter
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
    measure: {{budget_s: {budget_s}, gate: {{load_percent: 100}}}}
"""


def run(folder: Path, resident: bool, budget_s: float) -> tuple[str, float]:
    """The run's status, and its cost for decode_tps."""
    model = json.dumps(str(WORK / "SmolLM2-135M-Instruct-Q8_0.gguf"))
    (folder / "phonerack.yml").write_text(CONFIG.format(model=model, resident=resident, budget_s=budget_s))
    command = [*COMMAND, "run", "b", "--base", "a", "--virtual", "1", "--no-history", "--json"]
    env = os.environ | {"PHONERACK_HOME": str(folder / "home")}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=budget_s + 600)
    assert done.stdout, done.stderr
    result = json.loads(done.stdout)
    [case] = result["jobs"][0]["cases"]
    [found] = [one for one in case["comparisons"] if one["metric"] == "decode_tps"]
    seconds = (
        datetime.fromisoformat(result["finished_at"]) - datetime.fromisoformat(case["launches"][0]["started_at"])
    ).total_seconds()
    width = found["interval"][1] - found["interval"][0] if found["interval"] else float("inf")
    design = f"{sum(one['turns'] for one in case['launches'])} turns of" if resident else "no turns,"
    print(f"{design} {found['launches']} launches in {seconds:.0f} s: {width:.1%} wide, {result['status']}", flush=True)
    return result["status"], seconds * width**2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20, help="with turns")
    parser.add_argument("--beside", type=int, default=5, help="how many of them are followed by a run without")
    parser.add_argument("--budget-s", type=float, default=120)
    options = parser.parse_args()
    statuses, ratios = Counter[str](), []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for side in "ab":  # the comment makes the sides differ, so that they really are compared
            (folder / side).mkdir()
            program = folder / side / "llama-server"
            program.write_text(f'#!/bin/sh\nexec {quote(str(WORK / "b9222/bin/llama-server"))} "$@" # {side}\n')
            program.chmod(0o755)
        for number in range(options.runs):
            status, cost = run(folder, True, options.budget_s)
            statuses[status] += 1
            if number < options.beside:
                ratios.append(cost / run(folder, False, options.budget_s)[1])
    ratio = statistics.median(ratios)
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    conclude(
        [
            (f"turns need {ratio:.2f} of the time ({spread}; target 0.2)", ratio <= 0.2),
            (f"a build against itself is never red: {dict(statuses)}", not statuses["failed"]),
        ]
    )


if __name__ == "__main__":
    main()
