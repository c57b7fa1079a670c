"""API models for `phonerack plan`, which forecasts a run, and the launch count behind its estimates."""

import math
from collections.abc import Mapping
from typing import Literal

from pydantic import BaseModel

from orchestrator.api_models.runs import Revision
from workers.measure.metric_policy import MetricPolicy
from workers.measure.stats.rules import FEWEST_TOSSES, launches_to_pass, most_launches
from workers.protocol import Cell, Params, Side
from workers.protocol.expectations import Measure

ASSUMED_NOISE = 0.02


class CaseForecast(BaseModel):
    """A case in a planned job. `skipped` is the reason why it would not run, if any."""

    name: str
    label: str
    build: str
    params: Params
    skipped: str | None


class BuildForecast(BaseModel):
    """A build that a run would need, and whether it exists already.

    `reason` names a missing tool. The status is `unknown` if there is no host to ask about its compilers.
    """

    name: str
    side: Side
    revision: str
    target: str
    status: Literal["prebuilt", "cached", "needed", "unknown"]
    reason: str | None = None
    minutes: tuple[float, float] = (0, 0)


class JobForecast(BaseModel):
    """A job that a run would have, with estimates of its transfers, launches and time.

    `phone` is null if no phone can take the suite. `unsized` names the files of unknown size, which are pushed in
    addition to `push_bytes`.
    """

    suite: str
    phone: str | None
    other_phones: list[str] = []
    against: list[str] = []
    cases: list[CaseForecast]
    push_bytes: int = 0
    held_bytes: int = 0
    unsized: list[str] = []
    launches: tuple[int, int] = (0, 0)
    minutes: tuple[float, float] = (0, 0)


class Forecast(BaseModel):
    """The builds and jobs that a run would have, and the least and most time that it should take."""

    project: str
    head: Revision
    base: Revision | None
    builds: list[BuildForecast]
    jobs: list[JobForecast]
    minutes: tuple[float, float]
    assumptions: list[str]
    not_tested: list[str]
    warnings: list[str]
    downloads: list[str] = []


def count_launches(cell: Cell, measure: Measure, rounds: int, noise: Mapping[str, float]) -> tuple[int, int]:
    """Returns the fewest and the most launches that a cell should need, if nothing has changed or fails.

    `noise` has the spread of each metric that this phone has shown before.
    """
    policy = MetricPolicy(cell, measure)
    if policy.is_exact:
        return max(1, 2 * rounds), max(1, 4 * rounds)
    if not rounds:
        return measure.warmup + measure.launches, measure.warmup + measure.launches
    timed = [(case.name, metric) for case in cell.cases for metric in case.metrics if policy.is_timed(metric)]
    # A program that declares no timed metric may still print one that Phonerack recognises.
    usual = max(
        launches_to_pass(policy.rule(case, metric), noise.get(metric, ASSUMED_NOISE))
        for case, metric in timed or [("", "decode_tps")]
    )
    most = min(most_launches(measure.max_pairs), math.ceil(2 * usual))
    fewest = 2 * measure.warmup + max(FEWEST_TOSSES, min(most, round(usual / 2))) if timed else 2
    return rounds * fewest, rounds * (2 * measure.warmup + most)
