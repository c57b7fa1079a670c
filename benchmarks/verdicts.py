"""False alarms and power of `compare` at its default settings, beside the usual block design.

Exits 1 if a target is missed.
"""

import argparse
import csv
import itertools
import random
import statistics
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.phone_noise import HOSTILE, PHONES, Profile, replay
from benchmarks.targets import conclude
from workers.measure import compare

Noise = Callable[[random.Random], Iterator[float]]
FAMILY = 40
BLOCK, BLOCK_LIMIT = 5, 0.05


@dataclass(frozen=True)
class Outcome:
    verdict: str
    launches: int
    block_alarm: bool


def simulate(noise: Noise, slowdown: float, family: int, seed: str) -> Outcome:
    factors, launches = noise(random.Random(seed)), itertools.count()

    def measure(side: str) -> dict[str, float]:
        next(launches)
        return {"decode_tps": next(factors) * (1 - slowdown * (side == "head"))}

    verdict = compare(measure, family_size=family, seed=random.Random(f"order {seed}").getrandbits(64))[
        "decode_tps"
    ].verdict
    # The block design: one launch of the base with five repetitions, then one of the head.
    again = noise(random.Random(seed), BLOCK) if isinstance(noise, Profile) else noise(random.Random(seed))
    base, head = (statistics.fmean(itertools.islice(again, BLOCK)) for _ in range(2))
    return Outcome(verdict, next(launches), head * (1 - slowdown) < (1 - BLOCK_LIMIT) * base)


def real_series(folder: Path) -> dict[str, Noise]:
    series = {}
    for path in sorted(folder.glob("*.csv")):
        with path.open(encoding="utf-8-sig") as file:
            series[path.stem] = partial(replay, [float(row["avg_ts"]) for row in csv.DictReader(file)])
    if not series:
        raise SystemExit(f"{folder} has no CSV files")
    return series


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", default=str(random.getrandbits(32)), help="default: a fresh one")
    parser.add_argument("--phones", type=int, default=2000, help="simulated phones for each figure")
    parser.add_argument("--runs", type=int, default=400, help=f"simulated runs of {FAMILY} comparisons")
    parser.add_argument("--real", type=Path, help="a folder of CSV files with one launch a row, in a column avg_ts")
    options = parser.parse_args()
    print(f"seed {options.seed}; in brackets, blocks of {BLOCK}+{BLOCK} that alarm on a mean {BLOCK_LIMIT:.0%} lower")
    results: list[tuple[str, bool]] = []

    def report(what: str, ours: list[bool], blocks: list[bool] | None, least: float = 0, most: float = 1) -> None:
        share = statistics.fmean(ours)
        beside = "" if blocks is None else f" [{statistics.fmean(blocks):.1%}]"
        target = f" (target at least {least:.0%})" if least else f" (target at most {most:.0%})" if most < 1 else ""
        results.append((f"{what}: {share:.1%}{beside}{target}", least <= share <= most))

    with ProcessPoolExecutor() as pool:

        def many(
            name: str, noise: Noise, slowdown: float, family: int = 1, count: int = options.phones
        ) -> list[Outcome]:
            seeds = [f"{options.seed} {name} {slowdown} {family} {index}" for index in range(count)]
            return list(pool.map(partial(simulate, noise, slowdown, family), seeds, chunksize=100))

        def alarms(outcomes: list[Outcome], group: int = 1) -> tuple[list[bool], list[bool]]:
            groups = [outcomes[at : at + group] for at in range(0, len(outcomes), group)]
            return (
                [any(one.verdict == "worse" for one in run) for run in groups],
                [any(one.block_alarm for one in run) for run in groups],
            )

        noises = PHONES | {noise.__name__.replace("_", " "): noise for noise in HOSTILE}
        noises |= real_series(options.real) if options.real else {}
        unchanged = {name: many(name, noise, 0) for name, noise in noises.items()}
        for name, outcomes in unchanged.items():
            report(f"'worse' with no change, {name}", *alarms(outcomes), most=0.02)
        for slowdown, least in ((0.03, 0.8), (0.05, 0.98)):
            report(
                f"{slowdown:.0%} slowdown found, typical", *alarms(many("typical", PHONES["typical"], slowdown)), least
            )
        launches = statistics.fmean(one.launches for one in unchanged["typical"])
        results.append((f"launches with no change, typical: {launches:.1f} [10] (target at most 28)", launches <= 28))
        for name, noise in noises.items():
            slower = many(name, noise, 0.05)
            passed = [one.verdict in ("same", "better") for one in slower], [not one.block_alarm for one in slower]
            report(f"a 5% slowdown passes, {name}", *passed, most=0.03)
            report(f"a 5% slowdown is found, {name}", *alarms(slower))
            report(
                f"no verdict with no change, {name}",
                [one.verdict == "inconclusive" for one in unchanged[name]],
                None,
                most=0.1 if name in ("calm", "typical") else 1,
            )
        for name, noise in noises.items():
            outcomes = many(name, noise, 0, FAMILY, FAMILY * options.runs)
            report(f"a run of {FAMILY} is red with no change, {name}", *alarms(outcomes, FAMILY), most=0.05)
            runs = [{one.verdict for one in outcomes[at : at + FAMILY]} for at in range(0, len(outcomes), FAMILY)]
            undecided = ["inconclusive" in run and "worse" not in run for run in runs]
            report(f"a run of {FAMILY} has no verdict with no change, {name}", undecided, None)
        for slowdown, least in ((0.03, 0.7), (0.05, 0.97)):
            outcomes = many("typical", PHONES["typical"], slowdown, FAMILY)
            report(f"{slowdown:.0%} slowdown found among {FAMILY}, typical", *alarms(outcomes), least)
    conclude(results)


if __name__ == "__main__":
    main()
