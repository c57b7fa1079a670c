"""False alarms, power, launches and intervals of `compare` at its default settings, beside the usual block design.

Exits 1 if a target is missed.

Each run draws a fresh seed, unless it has `--seed`. Launches include the warm-ups. With 400 comparisons, a rate near 1%
is good to about half a point.

The phones are models, and their sizes are assumed. A quiet one has 0.6% noise. A typical one has 2%, sags by up to 8%
as it warms, and starts to throttle in 4% of launches; a hot one has 4%, 15 to 40% and 10%.

`--real FOLDER` replays any CSV column whose name ends in `_tps`, `_ts` or `_ms`, back and forth from a random place.
The published figures use five series of 30 values. Three are a Pixel 8 Pro, a Galaxy Fold and a Galaxy S24 FE under
ONNX Runtime, from DaedricKnight/megadetector-int8-ptq. Two are a Galaxy S25 Ultra under llama.cpp, from
eziyoo/LLMs-on-Devices.
"""

import argparse
import itertools
import random
import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.phone_noise import HOSTILE, PHONES, QUIET, Noise, Profile, read_series
from benchmarks.targets import conclude
from workers.measure import Comparison, compare
from workers.measure.stats.metric_tests import MetricTests, opposite
from workers.measure.stats.rules import StoppingRule, most_launches
from workers.measure.stats.sequential_test import SequentialTest

FAMILY = 40
BLOCK, BLOCK_LIMIT = 5, 0.05
# Given the slowdown, the family and a seed, it makes one comparison.
Phone = Callable[[float, int, str], "Outcome"]


@dataclass(frozen=True)
class Outcome:
    verdict: str
    launches: int
    covers: bool
    block_alarm: bool = False

    @classmethod
    def of(cls, found: Comparison, launches: int, slowdown: float, block_alarm: bool = False) -> "Outcome":
        low, high = found.interval or (-1, 1e9)
        return cls(found.verdict, launches, low - 1e-9 <= -slowdown <= high + 1e-9, block_alarm)


def launched(noise: Noise, slowdown: float, family: int, seed: str, carry_over: str = "") -> Outcome:
    """With `carry_over`, a launch is 4% slower after one of the "head", or after a "change" of sides."""
    factors, sides = noise(random.Random(seed)), [""]

    def measure(side: str) -> dict[str, float]:
        is_held_back = {"head": sides[-1] == "head", "change": sides[-1] != side}.get(carry_over, False)
        sides.append(side)
        return {"decode_tps": next(factors) * (1 - slowdown * (side == "head")) * (1 - 0.04 * is_held_back)}

    [found] = compare(measure, family_size=family, seed=random.Random(f"order {seed}").getrandbits(64)).values()
    # The block design: one launch of the base with five repetitions, then one of the head.
    again = noise(random.Random(seed), BLOCK) if isinstance(noise, Profile) else noise(random.Random(seed))
    base, head = (statistics.fmean(itertools.islice(again, BLOCK)) for _ in range(2))
    return Outcome.of(found, len(sides) - 1, slowdown, head * (1 - slowdown) < (1 - BLOCK_LIMIT) * base)


def in_turns(slowdown: float, family: int, seed: str) -> Outcome:
    """Resident programs, whose turns cancel all noise but an offset of each process, and a lead for the first."""
    rng, coin = random.Random(seed), random.Random(f"order {seed}")
    new_test = lambda _: SequentialTest(StoppingRule(True), family)  # noqa: E731
    tests = MetricTests(new_test, lambda _: True, coin, 0, most_launches(None))
    while not tests.tests or tests.in_reach():
        draw = tests.toss()
        speeds = {draw.side: 1.015 * rng.gauss(1, 0.015), opposite(draw.side): rng.gauss(1, 0.015)}
        tests.add(draw, {side: {"speed": speed * (1 - slowdown * (side == "head"))} for side, speed in speeds.items()})
    return Outcome.of(tests.results()["speed"], tests.launched.total(), slowdown)


def call(job: tuple[Phone, float, int, str]) -> Outcome:
    return job[0](*job[1:])


class Scores:
    def __init__(self, pool: ProcessPoolExecutor, seed: str) -> None:
        self._pool, self._seed = pool, seed
        self.results: list[tuple[str, bool]] = []
        self.covers: list[bool] = []

    def many(self, name: str, phones: Sequence[Phone], count: int, slowdown: float, family: int) -> list[Outcome]:
        seeds = (f"{self._seed} {name} {slowdown} {family} {index}" for index in range(count))
        jobs = [(phone, slowdown, family, seed) for phone, seed in zip(itertools.cycle(phones), seeds, strict=False)]
        outcomes = list(self._pool.map(call, jobs, chunksize=20))
        self.covers += [one.covers for one in outcomes]
        return outcomes

    def _note(self, text: str, is_met: bool) -> None:
        print(text, flush=True)
        self.results += [(text, is_met)] * ("(target" in text)

    def share(self, what: str, flags: Sequence[bool], least: float = 0, most: float = 1, beside: str = "") -> None:
        share = statistics.fmean(flags)
        target = f" (target at least {100 * least:g}%)" if least else f" (target at most {100 * most:g}%)" * (most < 1)
        self._note(f"{what}: {share:.2%}{beside}{target}", least <= share <= most)

    def verdict(self, what: str, outcomes: Sequence[Outcome], *verdicts: str, **limits: float) -> None:
        self.share(what, [one.verdict in verdicts for one in outcomes], **limits)

    def launches(self, what: str, outcomes: Sequence[Outcome], most: int | None = None, mean: bool = False) -> None:
        counts = [one.launches for one in outcomes]
        middle, average = statistics.median(counts), statistics.fmean(counts)
        target = f" (target: a {'mean' if mean else 'median'} of at most {most})" if most else ""
        self._note(
            f"{what}: launches {middle:g}, mean {average:.1f}{target}", (average if mean else middle) <= (most or 1e9)
        )


def score_real(scores: Scores, phones: Sequence[Phone], count: int) -> None:
    same = scores.many("real", phones, 4 * count, 0, FAMILY)
    scores.verdict("real series, no change: worse", same, "worse", most=0.0025)
    scores.verdict("real series, no change: same", same, "same", least=0.9)
    scores.launches("real series, no change", same, 18)
    slower = scores.many("real", phones, 2 * count, 0.05, FAMILY)
    scores.verdict("real series, 5% slower: found", slower, "worse", least=0.88)
    scores.verdict("real series, 5% slower: passes", slower, "same", "better", most=0.015)
    scores.launches("real series, 5% slower", slower, 28)
    scores.launches("real series, 20% slower", scores.many("real", phones, count, 0.2, FAMILY), 16)


def score_usual(scores: Scores, count: int) -> None:
    quiet, typical = [partial(launched, QUIET)], [partial(launched, PHONES["typical"])]
    scores.launches("quiet, no change", scores.many("quiet", quiet, count, 0, FAMILY), 10)
    scores.launches("quiet, 20% slower", scores.many("quiet", quiet, count, 0.2, FAMILY), 15)
    for slowdown in (0.05, 0.07, 0.12, 0.3):
        outcomes = scores.many("quiet", quiet, count // 2, slowdown, FAMILY)
        scores.verdict(f"quiet, {slowdown:.0%} slower: passes", outcomes, "same", "better", most=0.015)
    for slowdown, family, least in ((0.03, 1, 0.8), (0.03, FAMILY, 0.7), (0.05, FAMILY, 0.97)):
        outcomes = scores.many("typical", typical, count, slowdown, family)
        scores.verdict(f"typical, {slowdown:.0%} slower, family of {family}: found", outcomes, "worse", least=least)


def score_noise(scores: Scores, name: str, phone: Phone, count: int) -> None:
    """A family of one has the loosest level, so a broken bound shows soonest there."""
    same, slower = (scores.many(name, [phone], count, slowdown, 1) for slowdown in (0, 0.05))
    blocks = [f" [{statistics.fmean(one.block_alarm for one in own):.1%}]" for own in (same, slower)]
    is_usual = name in ("calm", "typical")
    scores.share(f"{name}, no change: worse", [one.verdict == "worse" for one in same], most=0.02, beside=blocks[0])
    scores.verdict(f"{name}, no change: no verdict", same, "inconclusive", most=0.1 if is_usual else 1)
    scores.launches(f"{name}, no change", same, 28 if name == "typical" else None, mean=True)
    found = [one.verdict == "worse" for one in slower]
    scores.share(f"{name}, 5% slower: found", found, least=0.98 * (name == "typical"), beside=blocks[1])
    scores.verdict(f"{name}, 5% slower: passes", slower, "same", "better", most=0.015)
    scores.share(f"{name}: the interval covers the change", [one.covers for one in same + slower], least=0.95)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", default=str(random.getrandbits(32)), help="default: a fresh one")
    parser.add_argument("--phones", type=int, default=500, help="comparisons for each figure; real series get more")
    parser.add_argument("--real", type=Path, nargs="+", default=[], help="CSV files of series, or folders of them")
    parser.add_argument("--only-real", action="store_true")
    options = parser.parse_args()
    print(f"seed {options.seed}; in brackets, blocks of {BLOCK}+{BLOCK} that alarm on a mean {BLOCK_LIMIT:.0%} lower")
    noises = PHONES | {noise.__name__.replace("_", " "): noise for noise in HOSTILE}
    phones: dict[str, Phone] = {name: partial(launched, noise) for name, noise in noises.items()}
    phones |= {f"carry-over, {way}": partial(launched, QUIET, carry_over=way) for way in ("head", "change")}
    phones["process offsets"] = in_turns
    with ProcessPoolExecutor() as pool:
        scores = Scores(pool, options.seed)
        if real := read_series(options.real):
            print("series:", ", ".join(real))
            score_real(scores, [partial(launched, noise) for noise in real.values()], options.phones)
        if not options.only_real:
            score_usual(scores, options.phones)
            for name, phone in phones.items():
                score_noise(scores, name, phone, options.phones)
    scores.share("all comparisons: the interval covers the change", scores.covers, least=0.95)
    print()
    conclude(scores.results)


if __name__ == "__main__":
    main()
