"""How often a bisection of 64 commits names the right one, a wrong one or a range, on simulated phones.

Each probe is judged by the real test. Exits 1 if a target is missed.

Two of the commits do not build, and each build is off by a further 0.3%. A broken commit at or just before the culprit
forces a range, in about 6% of trials. With 30 trials, a share is good to about 8 points.
"""

import argparse
import random
import statistics
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

from benchmarks.phone_noise import HOSTILE, PHONES, Noise
from benchmarks.targets import conclude
from orchestrator.api_models.history import Bisection, Suspect
from orchestrator.bisection import search
from orchestrator.bisection.outcomes import RunOutcome, for_pooling, unusable
from orchestrator.bisection.state import BisectRun, BisectState, BisectStep
from workers.measure import compare

COMMITS, BROKEN = 64, 2
# Where the linker puts a loop moves its speed, so each build has an offset that no number of launches removes.
BUILD_SD = 0.003
MOST_WRONG = 0.01


def new_hunt(commits: int, **symptom: str) -> BisectState:
    suspect = Suspect(suite="main", build="tool", case="run", params={}, phone_id="p1", **symptom)
    return BisectState(suspect=suspect, commits=[f"{index:07x}" + "0" * 33 for index in range(commits + 1)])


def pursue(hunt: BisectState, probe: Callable[[BisectStep], RunOutcome]) -> Bisection:
    while isinstance(step := search.next_step(hunt), BisectStep):
        search.record(hunt, BisectRun(step=step, reading=probe(step), run=len(hunt.probes) + 1, spent_s=1))
    return step


def paired(levels: Sequence[float], step: BisectStep, noise: Noise, rng: random.Random) -> RunOutcome:
    factors, level = noise(rng), {"head": levels[step.head], "base": levels[step.base or 0]}
    [found] = compare(lambda side: {"decode_tps": level[side] * next(factors)}, seed=rng.getrandbits(64)).values()
    outcome = {"worse": "bad", "inconclusive": "unclear"}.get(found.verdict, "good")
    return RunOutcome(
        outcome=outcome,
        note=found.verdict,
        change=found.change,
        interval=for_pooling(found.change, found.interval),
        pairs=found.launches // 2,
    )


@dataclass(frozen=True)
class Scenario:
    """A slowdown under some noise, or else a check that fails in a share of its runs."""

    size: float
    noise: Noise | None = None

    def __call__(self, seed: str) -> tuple[str, int]:
        """How it ended, and after how many runs."""
        rng = random.Random(seed)
        culprit = rng.randint(1, COMMITS)
        broken = rng.sample(range(1, COMMITS), BROKEN)
        levels = [(1 - self.size * (index >= culprit)) * rng.gauss(1, BUILD_SD) for index in range(COMMITS + 1)]

        def probe(step: BisectStep) -> RunOutcome:
            if step.head in broken:
                return unusable("skipped", "it does not build")
            if self.noise:
                return paired(levels, step, self.noise, rng)
            return RunOutcome(outcome="bad" if step.head >= culprit and rng.random() < self.size else "good", note="")

        hunt = new_hunt(COMMITS, metric="decode_tps") if self.noise else new_hunt(COMMITS, check="launch")
        result = pursue(hunt, probe)
        ending = {"found": "right", "range": "range"}.get(result.status, "unconfirmed")
        if result.culprits and hunt.commits[culprit] not in result.culprits:
            ending = "wrong" if result.status == "found" else "wrong range"
        return ending, len(hunt.probes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100, help="for each row")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    options = parser.parse_args()
    noises: dict[str, Noise] = {**PHONES, **{noise.__name__: noise for noise in HOSTILE}}
    sizes = {name: (0.03, 0.05, 0.1) if name in PHONES else (0.05,) for name in noises}
    rows = {f"{size:.0%} slower, {name}": Scenario(size, noises[name]) for name in noises for size in sizes[name]}
    rows |= {f"a check fails in {share:.0%} of runs": Scenario(share) for share in (1, 0.8, 0.5)}
    endings, wrong = ("right", "range", "unconfirmed", "wrong", "wrong range"), {}
    print(f"seed {options.seed}\n{'':40}", *(f"{name:>12}" for name in (*endings, "median runs")))
    for name, scenario in rows.items():
        with ProcessPoolExecutor() as pool:
            results = list(pool.map(scenario, [f"{options.seed} {name} {trial}" for trial in range(options.trials)]))
        counts, runs = Counter(ending for ending, _ in results), statistics.median(runs for _, runs in results)
        print(f"{name:40}", *(f"{counts[one] / options.trials:12.1%}" for one in endings), f"{runs:12g}", flush=True)
        wrong[name] = counts["wrong"] / options.trials
    worst = max(wrong, key=lambda name: wrong[name])
    text = f"a wrong commit is named at most {MOST_WRONG:.0%} of the time: {wrong[worst]:.1%} ({worst})"
    conclude([(text, wrong[worst] <= MOST_WRONG)])


if __name__ == "__main__":
    main()
