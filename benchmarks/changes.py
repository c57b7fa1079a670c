"""How well `find_changes` finds steps in simulated and real histories, beside other detectors.

Exits 1 if a target is missed.

A history has 200 nights and up to three steps, and a step counts as found within two points. False alarms are counted
on histories without steps. Phonerack reads 200 histories of each noise and the peers 50, so F1 is good to about 0.01
and 0.02. The peers are Otava 0.8.0, asv 0.6.6 and PELT from ruptures 1.1.10.

The six noises are 1% and 3% of plain noise, throttled nights, correlated nights, two modes, and an ambient swing. Their
sizes are assumed. "Stacked" is throttling or two modes on top of another noise, in four pairs.

`--real FOLDER` scores each JSON file there: `[{"values": [20.1, 19.9, ...], "labels": [[111, 140]]}, ...]`. A label is
the index, from 0, of the first point at a new level. Only the first list of labels is read.

The published figures use Talos, 9,350 points from the tests of mozilla/treeherder whose labels leave out some plain
steps, and TigerBeetle, 365 points from the tests of apache/otava.
"""

import argparse
import itertools
import json
import random
import statistics
import time
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks import peers
from benchmarks.nights import NIGHTS, OTHER, SINGLE, STACKED, History, Noise, Score, calm, history, score
from benchmarks.targets import conclude
from orchestrator.analysis import find_changes

Stack = Sequence[Noise]
ALONE = [(noise,) for noise in SINGLE]
SAME_STEP = 5  # nights within which a step found again is no new alarm
WATCHED, YOUNG = 100, 30  # nights
LONGEST_WAIT = 30


def ours(values: np.ndarray) -> list[int]:
    return [change.index for change in find_changes(values)]


def name_of(stack: Stack) -> str:
    return " + ".join(noise.__name__.replace("_", " ") for noise in stack)


def histories(seed: int, stack: Stack, count: int, steps: int | None = None, nights: int = NIGHTS) -> list[History]:
    rng = np.random.default_rng([seed, zlib.crc32(f"{name_of(stack)} {steps} {nights}".encode())])
    return [history(stack, rng, steps, nights) for _ in range(count)]


@dataclass(frozen=True)
class Rating:
    f1: float
    alarms: float  # for 1,000 points without a step
    ms: float  # of CPU time, for a series
    each: dict[str, tuple[float, float]]  # F1 and alarms


def rate(detect: peers.Detector, seed: int, stacks: Sequence[Stack], count: int) -> Rating:
    total, seconds, each = Score(), 0.0, {}
    for stack in stacks:
        cases, start = histories(seed, stack, count), time.process_time()
        scored = sum((score(detect(case.values), case.steps) for case in cases), Score())
        seconds += time.process_time() - start
        alarms = sum(len(detect(case.values)) for case in histories(seed, stack, count, 0))
        each[name_of(stack)] = scored.f1, 1000 * alarms / (count * NIGHTS)
        total += scored
    alarms = statistics.fmean(alarms for _, alarms in each.values())
    return Rating(total.f1, alarms, 1000 * seconds / (count * len(stacks)), each)


def real_series(folder: Path) -> dict[str, list[History]]:
    found = {}
    for path in sorted(folder.glob("*.json")):
        try:
            found[path.stem] = [
                History(np.array(series["values"], float), [int(step) for step in series["labels"][0]])
                for series in json.loads(path.read_bytes())
            ]
        except (ValueError, TypeError, LookupError) as error:
            raise SystemExit(f'{path} must hold [{{"values": [...], "labels": [[...]]}}, ...]: {error!r}') from None
        if not all(len(case.values) >= 6 and np.isfinite(case.values).all() for case in found[path.stem]):
            raise SystemExit(f"{path}: each series needs at least 6 values, all finite")
    if not found:
        raise SystemExit(f"{folder} has no JSON files")
    return found


def coverage(seed: int, count: int) -> tuple[float, float]:
    """How often a reported range holds a true step, and its mean length."""
    cases = [case for stack in (*ALONE, *STACKED) for case in histories(seed, stack, count, 2)]
    ranges = [(range(one.earliest, one.latest + 1), case.steps) for case in cases for one in find_changes(case.values)]
    held = statistics.fmean(any(step in places for step in steps) for places, steps in ranges)
    return held, statistics.fmean(len(places) for places, _ in ranges)


def delay(seed: int, stack: Stack, count: int, loss: float, before: int = 100) -> int:
    """The median number of nights at a new level until its step is first reported."""

    def wait(case: History) -> int:
        values = case.values * np.where(np.arange(len(case.values)) < before, 1, 1 - loss)
        waits = range(1, LONGEST_WAIT + 1)
        found = (n for n in waits if any(abs(step - before) <= SAME_STEP for step in ours(values[: before + n])))
        return next(found, LONGEST_WAIT + 1)

    return statistics.median_high(map(wait, histories(seed, stack, count, 0, before + LONGEST_WAIT)))


def nightly_alarms(seed: int, stack: Stack, count: int) -> tuple[float, float]:
    """New steps ever reported in a series analysed each night: for 1,000 nights while it is young, and later."""
    nights = []
    for case in histories(seed, stack, count, 0, WATCHED):
        known: list[int] = []
        for night in range(1, WATCHED + 1):
            new = [step for step in ours(case.values[:night]) if all(abs(step - old) > SAME_STEP for old in known)]
            known += new
            nights += [night] * bool(new)
    young = sum(night <= YOUNG for night in nights)
    return 1000 * young / (count * YOUNG), 1000 * (len(nights) - young) / (count * (WATCHED - YOUNG))


def describe(seed: int, count: int) -> None:
    """The figures that have no target."""
    pairs = [pair for pair in itertools.combinations(SINGLE, 2) if pair not in STACKED and pair[::-1] not in STACKED]
    for title, stacks in (("The other pairs", pairs), ("Other shapes", [(noise,) for noise in OTHER])):
        rating = rate(ours, seed, stacks, count // 8)
        print(f"\n{title}: F1 {rating.f1:.2f}, {rating.alarms:.2f} false alarms")
        for name, (f1, alarms) in rating.each.items():
            print(f"  {name:26}{f1:6.2f}{alarms:6.2f}")
    print(f"\nNight by night: nights to report a loss of 20, 10 and 5%; false alarms to night {YOUNG}, and later")
    for stack in ALONE:
        waits = "".join(f"{delay(seed, stack, count // 20, loss):4}" for loss in (0.2, 0.1, 0.05))
        print(f"  {name_of(stack):26}{waits}" + "{:8.1f}{:6.1f}".format(*nightly_alarms(seed, stack, count // 20)))
    print()
    for nights in (1_100, 100_000):
        [case], start = histories(seed, (calm,), 1, nights // 200, nights), time.process_time()
        ours(case.values)
        print(f"{nights:,} points take {time.process_time() - start:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=random.getrandbits(32), help="default: a fresh one")
    parser.add_argument("--series", type=int, default=200, help="simulated series for each noise; peers get a quarter")
    parser.add_argument("--real", type=Path, help="a folder of JSON files of labelled series")
    options = parser.parse_args()
    seed, count = options.seed, options.series
    if seed < 0 or count < 20:
        parser.error("--seed must be at least 0, and --series at least 20")
    real = real_series(options.real) if options.real else {}
    print(f"seed {seed}; false alarms are for 1,000 points; for real series, labels found + other alarms")
    print(f"{'':14}    F1  worst alarms     ms | stacked F1 alarms |", *(f"{name:>14}" for name in real))
    rows = {}
    for name, detect in ({"Phonerack": ours} | peers.INSTALLED).items():
        detect(histories(seed, (calm,), 1)[0].values)  # imports are not timed
        share = count if detect is ours else count // 4
        single, stacked = rate(detect, seed, ALONE, share), rate(detect, seed, STACKED, share)
        worst = min(f1 for f1, _ in single.each.values())
        scores = {file: sum((score(detect(one.values), one.steps) for one in real[file]), Score()) for file in real}
        rows[name] = single, stacked, worst, scores
        print(
            f"{name:14}{single.f1:6.3f}{worst:7.2f}{single.alarms:7.2f}{single.ms:7.1f} |"
            f"{stacked.f1:11.3f}{stacked.alarms:7.2f} |",
            *(f"{one.hits}/{one.true} + {one.found - one.hits}".rjust(14) for one in scores.values()),
            flush=True,
        )
    if peers.MISSING:
        print(f"Not installed: {'; '.join(peers.MISSING)}. They come with the extra 'peers'.")
    single, stacked, worst, scores = rows["Phonerack"]
    print("\nEach noise: F1, false alarms")
    for name, (f1, alarms) in (single.each | stacked.each).items():
        print(f"  {name:26}{f1:6.2f}{alarms:6.2f}")
    describe(seed, count)
    held, length = coverage(seed, count // 4)
    print()
    conclude(
        [
            (f"F1: {single.f1:.3f} (target at least 0.93)", single.f1 >= 0.93),
            (f"F1 on the worst noise: {worst:.3f} (target at least 0.88)", worst >= 0.88),
            (f"false alarms: {single.alarms:.3f} (target at most 0.1)", single.alarms <= 0.1),
            (f"CPU time for {NIGHTS} points: {single.ms:.1f} ms (target at most 25)", single.ms <= 25),
            (f"F1, stacked: {stacked.f1:.3f} (target at least 0.80)", stacked.f1 >= 0.8),
            (f"false alarms, stacked: {stacked.alarms:.3f} (target at most 0.3)", stacked.alarms <= 0.3),
            (f"ranges that hold a step: {held:.1%}, of {length:.1f} points (target at least 95%)", held >= 0.95),
            *(
                (f"labels found, {file}: {one.hits} of {one.true} (target three quarters)", one.hits >= 0.75 * one.true)
                for file, one in scores.items()
            ),
        ]
    )


if __name__ == "__main__":
    main()
