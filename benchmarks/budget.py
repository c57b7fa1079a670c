"""How many runs of twelve cases pass within the default budget, and after how long, at 30 s a launch.

A run's phones replay one series, and the real test and schedule choose the launches. Exits 1 if a target is missed.
"""

import argparse
import itertools
import random
import statistics
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.phone_noise import PHONES, Noise, read_series
from benchmarks.targets import conclude
from workers.measure.schedule import Schedule, outlook_of
from workers.measure.stats.metric_tests import MetricTests
from workers.measure.stats.rules import StoppingRule, most_launches
from workers.measure.stats.sequential_test import SequentialTest
from workers.protocol.expectations import Measure

CASES, LAUNCH_S = 12, 30


def run_job(noise: Noise, slowdowns: list[float], budget_s: float, rng: random.Random) -> tuple[list[str], float]:
    """One phone's verdicts and seconds."""
    factors, schedule, spent = noise(rng), Schedule[int](rng), 0
    last_at, usual_noise = [0] * len(slowdowns), None
    new_test = lambda _: SequentialTest(StoppingRule(True), CASES)  # noqa: E731
    cells = [MetricTests(new_test, lambda _: True, rng, 1, most_launches(None)) for _ in slowdowns]

    def launch(index: int) -> None:
        nonlocal spent, usual_noise
        draw = cells[index].draw()
        speed = next(factors) * (1 - slowdowns[index] * (draw.side == "head"))
        cells[index].add(draw, {draw.side: {"speed": speed}}, spent - last_at[index], 0, lambda _: usual_noise)
        last_at[index] = spent = spent + 1
        usual_noise = cells[index].tests["speed"].noise() or usual_noise

    def in_reach(index: int) -> list[SequentialTest]:
        return cells[index].in_reach(budget_s / LAUNCH_S - spent)

    for index, cell in enumerate(cells):
        while not cell.has_begun:
            launch(index)
    while outlooks := {
        index: outlook_of(tests, cell.launched.total(), LAUNCH_S)
        for index, cell in enumerate(cells)
        if (tests := in_reach(index))
    }:
        chosen = schedule.choose(outlooks)
        for _ in range(outlooks[chosen].visit):
            if in_reach(chosen):
                launch(chosen)
    return [cell.results()["speed"].verdict for cell in cells], spent * LAUNCH_S


def run(noise: Noise, phones: int, slowdown: float, budget_s: float, seed: str) -> tuple[bool, float]:
    """Whether the run passed, and its hours. Only its first case is slower."""
    rng, slowdowns = random.Random(seed), [slowdown] + [0] * (CASES - 1)
    jobs = [run_job(noise, slowdowns[at::phones], budget_s, rng) for at in range(phones)]
    passed = all(verdict in ("same", "better") for verdicts, _ in jobs for verdict in verdicts)
    return passed, max(seconds for _, seconds in jobs) / 3600


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", default=str(random.getrandbits(32)), help="default: a fresh one")
    parser.add_argument("--runs", type=int, default=200, help="for each figure")
    parser.add_argument("--budget-s", type=float, default=Measure().budget_s)
    parser.add_argument("--real", type=Path, nargs="+", default=[], help="default: the typical simulated phone")
    options = parser.parse_args()
    noises = list(read_series(options.real).values()) or [PHONES["typical"]]
    print(f"seed {options.seed}; a budget of {options.budget_s / 3600:g} h")
    results = []
    with ProcessPoolExecutor() as pool:
        for phones, slowdown in ((1, 0), (4, 0), (1, 0.05)):
            seeds = [f"{options.seed} {phones} {slowdown} {index}" for index in range(options.runs)]
            alike = map(itertools.repeat, (phones, slowdown, options.budget_s))
            runs = list(pool.map(run, itertools.cycle(noises), *alike, seeds))
            share, hours = statistics.fmean(passed for passed, _ in runs), [hours for _, hours in runs]
            if slowdown:
                results.append((f"one case 5% slower: {share:.1%} pass (target at most 3%)", share <= 0.03))
            else:
                tenths = statistics.quantiles(hours, n=10)
                took = f"median {tenths[4]:.1f} h, 9 in 10 within {tenths[-1]:.1f} h"
                results.append((f"no change, {phones} phones: {share:.1%} pass (target 90%); {took}", share >= 0.9))
    conclude(results)


if __name__ == "__main__":
    main()
