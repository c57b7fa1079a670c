"""Whether profiles blame the right function, and what a large one costs.

The first part runs a C program with three hot functions under Linux perf, on a virtual phone. The second compares
made-up traces. Exits 1 if a target is missed.
"""

import argparse
import json
import multiprocessing
import os
import random
import resource
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.targets import conclude
from orchestrator.reports.run.html import render_html
from tests.support import views
from tests.support.projects import COMMAND
from tests.support.traces import hot, simpleperf_trace, verdicts
from workers.profiles.build_symbols import BuildSymbols
from workers.profiles.flame_graph import flame_frames, speedscope
from workers.profiles.function_times import FunctionTimes
from workers.protocol import Profile, Tree

CONFIG = """
builds: {b: {dir: "{rev}"}}
suites:
  s:
    build: b
    runtime: command
    with: {run: ./hot, metrics: {gops: {regex: 'GOPS=(\\S+)', better: higher}}}
"""
SAMPLES, SYMBOLS, LAUNCHES = 1_000_000, 20_000, 6


def blamed(folder: Path, head: str) -> list[str]:
    command = [*COMMAND, "run", head, "--base", "base", "--virtual", "1", "--profile", "--no-history", "--json"]
    env = os.environ | {"PHONERACK_HOME": str(folder / "home")}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=600)
    assert done.stdout, done.stderr
    profile = json.loads(done.stdout)["jobs"][0]["cases"][0]["profile"]
    assert profile["rows"], profile["problem"]
    return [row["name"] for row in profile["rows"] if row["verdict"] == "worse"]


def real_runs(folder: Path, runs: int) -> tuple[int, int]:
    (folder / "phonerack.yml").write_text(CONFIG)
    for name, softmax in (("base", 1), ("same", 1), ("slower", 3)):
        (folder / name).mkdir()
        (folder / name / "hot").write_bytes(hot(softmax))
        (folder / name / "side").write_text(name)  # so that the sides really are launched
    right = sum(blamed(folder, "slower") == ["softmax"] for _ in range(runs))
    return right, sum(bool(blamed(folder, "same")) for _ in range(runs))


def write_traces(folder: Path) -> None:
    """Every symbol runs, under two chains of callers, in stacks 12 deep. The head's second is three times slower."""
    rng = random.Random(1)
    names = [(f"/data/lib{n % 20}.so", f"_ZN6kernel{len(str(n)) + 9}function_{n}EPKfPfm") for n in range(SYMBOLS)]
    stacks = [
        (names[n // 2], *(names[rng.randrange(min(SYMBOLS, 3**up))] for up in range(10, -1, -1)))
        for n in range(2 * SYMBOLS)
    ]
    weights = [1 / (1 + n // 2) ** 1.2 for n in range(len(stacks))]
    scale = (SAMPLES / LAUNCHES - len(stacks)) / sum(weights)
    for launch in range(LAUNCHES):
        counts = {stack: 1 + round(scale * w * rng.gauss(1, 0.02)) for stack, w in zip(stacks, weights, strict=True)}
        counts |= {stack: 3 * counts[stack] for stack in stacks[2:4] if launch % 2}
        (folder / f"{launch}.trace").write_bytes(simpleperf_trace(counts))


def compare(folder: Path) -> tuple[int, float, float, int, list[str]]:
    """Does what a worker does with the traces, and then draws the page."""
    started, samples = time.perf_counter(), 0
    times = FunctionTimes({side: BuildSymbols(Tree(files=[]), Path) for side in ("base", "head")})
    for launch in range(LAUNCHES):
        side = "head" if launch % 2 else "base"
        times.add(side, stacks := times.read(side, (folder / f"{launch}.trace").read_bytes()))
        samples += stacks.samples
    rows, means = times.compare({}), times.mean_stacks()
    profile = Profile(against="base", **rows._asdict(), flame=flame_frames(means, times.functions))
    speedscope(means, times.functions)
    seconds, peak_mb = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    page = render_html(views.run(views.job(views.case("a", "worse", -0.2, profile=profile))))
    return samples, seconds, peak_mb, len(page.encode()), verdicts(profile.rows, "worse")


def in_a_new_process(work, folder):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, folder).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    runs = parser.parse_args().runs
    with tempfile.TemporaryDirectory() as name:
        in_a_new_process(write_traces, Path(name))
        samples, seconds, peak_mb, page_bytes, names = in_a_new_process(compare, Path(name))
        right, false = real_runs(Path(name), runs)
    conclude(
        [
            (f"the function that is three times slower is blamed alone in {right} of {runs} runs", right == runs),
            (f"a build against itself blames something in {false} of {runs} runs (1 in 20)", false <= runs / 20),
            (f"{samples:,} samples of {SYMBOLS:,} symbols are compared in {seconds:.1f} s (5 s)", seconds <= 5),
            (f"in {peak_mb:.0f} MB (500 MB), and blame {names}", peak_mb <= 500 and len(names) == 1),
            (f"their page has {page_bytes / 1e6:.2f} MB (2 MB)", page_bytes < 2e6),
        ]
    )


if __name__ == "__main__":
    main()
