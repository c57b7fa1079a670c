"""Models of a phone's speed from launch to launch. Each yields factors around 1, whichever side runs.

The sizes are assumptions. They are in line with published figures, but were not fitted to real phones.
"""

import csv
import itertools
import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

Noise = Callable[[random.Random], Iterator[float]]


@dataclass(frozen=True)
class Profile:
    run_sd: float = 0.02
    launch_sd: float = 0.01  # an offset that all repetitions within one launch share
    sag: tuple[float, float] = (0.0, 0.08)  # the loss once fully warm, drawn for each phone
    warm_runs: tuple[float, float] = (3.0, 15.0)  # the time constant of that loss
    throttle_start: float = 0.04
    throttle_stay: float = 0.3
    throttle_loss: tuple[float, float] = (0.10, 0.30)

    def __call__(self, rng: random.Random, runs_per_launch: int = 1) -> Iterator[float]:
        sag, warm_runs = rng.uniform(*self.sag), rng.uniform(*self.warm_runs)
        throttle = offset = 0.0
        for run in itertools.count():
            if run % runs_per_launch == 0:
                offset = rng.gauss(0, self.launch_sd)
            if rng.random() >= (self.throttle_stay if throttle else self.throttle_start):
                throttle = 0.0
            elif not throttle:
                throttle = rng.uniform(*self.throttle_loss)
            heat = sag * (1 - math.exp(-run / warm_runs))
            yield (1 - heat) * (1 - throttle) * math.exp(offset + rng.gauss(0, self.run_sd))


QUIET = Profile(run_sd=0.005, launch_sd=0.003, sag=(0.0, 0.05), throttle_start=0.02)
PHONES = {
    "calm": Profile(launch_sd=0.0, sag=(0.0, 0.0), throttle_start=0.0),
    "typical": Profile(),
    "hot": Profile(run_sd=0.04, launch_sd=0.02, sag=(0.15, 0.40), throttle_start=0.10),
}


# Noise that breaks the usual assumptions.


def heavy_tails(rng: random.Random) -> Iterator[float]:
    while True:
        yield math.exp(max(-5, min(5, 0.03 * math.tan(math.pi * (rng.random() - 0.5)))))


def random_walk(rng: random.Random) -> Iterator[float]:
    return (math.exp(level) for level in itertools.accumulate(rng.gauss(0, 0.05) for _ in itertools.count()))


def every_second_launch_slow(rng: random.Random) -> Iterator[float]:
    return (factor * rng.gauss(1, 0.005) for factor in itertools.cycle((1, 0.8)))


def steady_decline(rng: random.Random) -> Iterator[float]:
    return (0.96**run * rng.gauss(1, 0.002) for run in itertools.count())


def three_levels(rng: random.Random) -> Iterator[float]:
    while True:
        yield from [rng.choice((1, 0.85, 0.5))] * rng.randint(1, 6)


def two_modes(rng: random.Random) -> Iterator[float]:
    while True:
        yield rng.gauss(1, 0.01) * (0.93 if rng.random() < 0.5 else 1)


HOSTILE = (heavy_tails, random_walk, every_second_launch_slow, steady_decline, three_levels, two_modes)


def replay(speeds: Sequence[float], rng: random.Random) -> Iterator[float]:
    """A real series from a random place, forwards and then back. Noise of 0.3% keeps the laps from being equal."""
    lap = [*speeds, *speeds[-2:0:-1]]
    walk = itertools.islice(itertools.cycle(lap), rng.randrange(len(lap)), None)
    return (speed * rng.lognormvariate(0, 0.003) for speed in walk)


def read_series(paths: Sequence[Path]) -> dict[str, Noise]:
    """Each column of speeds or times in these CSV files, or folders of them, that has at least 20 rows."""
    series: dict[str, Noise] = {}
    for path in (file for given in paths for file in (sorted(given.glob("*.csv")) if given.is_dir() else [given])):
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.DictReader(file))
        for column in rows[0] if len(rows) >= 20 else ():
            if column.lower().endswith(("_tps", "_ts", "_ms")):
                values = [float(row[column]) for row in rows if row[column]]
                speeds = [1 / value for value in values] if column.lower().endswith("_ms") else values
                series[f"{path.stem} {column}"] = partial(replay, speeds)
    if paths and not series:
        raise SystemExit("no file has 20 rows in a column whose name ends in _tps, _ts or _ms")
    return series
