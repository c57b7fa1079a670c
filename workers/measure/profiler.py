"""Profiles the sides of a cell in launches of their own, which are never samples and decide nothing.

The job reports the failure first, and keeps the phone. It then launches both sides under `simpleperf record`, in pairs
of random order: three pairs, or up to ten if they fit in a quarter of the cell's time. With `--fail-fast`, the report
and the end of the run wait for the profile. These launches are never samples, and their time does not count against
`budget_s`.

Any fault costs only the profile, and is reported. That includes a launch with under 20 samples, over 64 MiB of them, or
over 5% of them lost. simpleperf converts its recording on the phone, where the system's symbols are. Its protobuf form
has been stable since Android 10, has addresses for stripped files, and shows when it was cut.
"""

import json
import logging
import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from workers.common.errors import Cancelled, CodeError, DeadlineExceeded, LabError
from workers.common.text import shorten
from workers.device.adb_device import CommandFailed
from workers.device.stalls import Stalled
from workers.instruments import Collected, Launch, Outcome
from workers.instruments.operators import OPERATORS
from workers.instruments.simpleperf import SIMPLEPERF, TRACE
from workers.logs.operators import Operator
from workers.measure.context import JobContext
from workers.measure.launch.failures import raised
from workers.measure.launch.instrumentation import Chosen, InstrumentedLaunch
from workers.measure.launch.launcher import Launcher, LaunchUnderWay, despite_stalls
from workers.measure.launch.setup import LaunchSetup
from workers.measure.launch.telemetry import Recorder
from workers.measure.profile_plan import FEWEST_ROUNDS
from workers.profiles.build_symbols import BuildSymbols
from workers.profiles.flame_graph import SPEEDSCOPE, flame_frames, speedscope
from workers.profiles.function_times import FunctionTimes
from workers.profiles.operator_times import compare_operators
from workers.profiles.simpleperf_format import BadTrace
from workers.profiles.stacks import Stacks
from workers.protocol import Profile, ProfiledLaunch, ProfileRow, Role, Side
from workers.runtimes.registry import load_runtime

_MOST_ROUNDS, _SHARE_OF_THE_CELL = 10, 0.25
_FEWEST_SAMPLES = 20

log = logging.getLogger(__name__)


class _NoProfile(Exception):
    """The profile cannot be made. The message says why."""


@dataclass(frozen=True)
class _Found:
    stacks: Stacks | None
    operators: Sequence[Operator]
    latency_ms: float | None


class Profiler:
    """Makes one profile of `cases`: of the head against the `other` side, or of the head alone."""

    def __init__(self, context: JobContext, launcher: Launcher, other: Role | None, cases: Sequence[str]) -> None:
        self._context = context
        self._launcher = launcher
        self._runtime = load_runtime(context.order.runtime)
        self._cases = cases
        self._setups: dict[Side, LaunchSetup] = {"head": launcher.setups["head"]}
        self._setups |= {"base": launcher.setups[other]} if other else {}
        symbols = {side: BuildSymbols(one.variant.tree, context.blobs.fetch) for side, one in self._setups.items()}
        self._times = FunctionTimes(symbols)
        self._operators: dict[Side, list[Sequence[Operator]]] = {"base": [], "head": []}
        self._launches: list[ProfiledLaunch] = []
        self._chosen: dict[Side, Chosen] = {}
        self._usual_s = 0.0
        self._problem: str | None = None  # why functions have no times, though operators may

    def run(self) -> Profile:
        """Any fault costs only the profile, unless it is the loss of the phone."""
        try:
            self._launch_all()
            found = self._compare()
        except _NoProfile as error:
            found = Profile(problem=str(error))
        except (CommandFailed, DeadlineExceeded, Stalled, CodeError) as error:
            found = Profile(problem=f"profiling failed: {error}")
        except (LabError, Cancelled):
            raise
        except Exception as error:  # such as a plugin's bug, or a damaged table of symbols
            log.exception("profiling crashed")
            found = Profile(problem=f"profiling failed: {raised(error)}")
        problem = found.problem and shorten(self._context.order.redactor.text(found.problem), 500)
        against = self._setups["base"].variant.name if "base" in self._setups else None
        return found.model_copy(update={"against": against, "launches": self._launches, "problem": problem})

    def _launch_all(self) -> None:
        context, seen = self._context, self._launcher.observations
        self._chosen = {side: context.instruments.choose(one.subject, True) for side, one in self._setups.items()}
        if refusal := next(filter(None, (one.refusals.get(SIMPLEPERF) for one in self._chosen.values())), None):
            self._problem = f"the phone refuses to profile: {refusal}"
        has_operators = self._runtime.times_operators or any(one.reading and one.reading.offload for one in seen)
        has_plugins = any(one.instruments.keys() - {SIMPLEPERF, OPERATORS} for one in self._chosen.values())
        if self._problem and not (has_operators or has_plugins):
            raise _NoProfile(self._problem)
        self._usual_s = statistics.median(one.launch.duration_s for one in seen if not one.launch.turns)
        started, allowed_s = time.monotonic(), _SHARE_OF_THE_CELL * sum(one.launch.duration_s for one in seen)
        coin, longest_s = context.order.random_for(self._setups["head"].variant.cell, "profile"), 0.0
        for done in range(_MOST_ROUNDS):
            if done >= FEWEST_ROUNDS and time.monotonic() + longest_s > started + allowed_s:
                break
            began = time.monotonic()
            context.progress(f"profiling, {len(self._launches)} launches done")
            order = coin.sample(sorted(self._setups), len(self._setups))
            self._add({side: self._launch(side) for side in order}, is_first=not done)
            longest_s = max(longest_s, time.monotonic() - began)
            if self._problem and not (has_plugins or any(map(any, self._operators.values()))):
                raise _NoProfile(self._problem)

    def _add(self, found: Mapping[Side, _Found], is_first: bool) -> None:
        if (
            is_first
            and not self._problem
            and all(one.stacks.samples < _FEWEST_SAMPLES for one in found.values() if one.stacks)
        ):
            self._problem = "a launch uses too little CPU time to profile: it is very short, or it mostly waits"
        for side, one in found.items():
            self._operators[side].append(one.operators)
            if one.stacks and not self._problem:
                self._times.add(side, one.stacks, one.latency_ms)

    def _launch(self, side: Side) -> _Found:
        launcher, setup = self._launcher, self._setups[side]
        if setup.install():  # an app's first launch compiles it
            despite_stalls(lambda: self._run(side))
        made = despite_stalls(lambda: self._run(side))
        record = ProfiledLaunch(side=setup.variant.role, duration_s=made.ended.duration_s, log=launcher.keep_log(made))
        self._launches.append(record)
        try:
            if made.failure:
                raise made.failure
            reading = launcher.read(made)
        except CodeError as failure:
            raise _NoProfile(f"under the profiler, {setup.variant.title} {failure}") from failure
        collected = made.planned.collect(Outcome(made.ended, made.recorder.trace, reading))
        self._launches[-1] = record.model_copy(update={"artifacts": launcher.keep_files(collected.values())})
        stacks = None if self._problem else self._read(side, collected[SIMPLEPERF])
        latency_ms = reading.metrics[self._cases[0]]["latency_ms"] if self._runtime.runs_for_a_set_time else None
        return _Found(stacks, [row for one in collected.values() for row in one.operators], latency_ms)

    def _read(self, side: Side, sampled: Collected) -> Stacks | None:
        self._problem = sampled.problem
        try:
            return None if sampled.problem else self._times.read(side, sampled.files[TRACE])
        except BadTrace as error:
            self._problem = f"simpleperf's recording cannot be used: {error}"
        return None

    def _run(self, side: Side) -> LaunchUnderWay:
        context, setup = self._context, self._setups[side]
        command, before = setup.command(profiled=self._cases), context.cooldown.current()
        launch = Launch(setup.subject, setup.spec(command), usual_s=self._usual_s)
        planned = InstrumentedLaunch(context.phone, self._chosen[side], launch, lambda: None)
        recorder = Recorder(context.phone, before, planned.marker)
        made = LaunchUnderWay(setup, "alone", False, before, 0, False, recorder, planned, command=command)
        self._launcher.run_to_its_end(made)
        return made

    def _compare(self) -> Profile:
        if self._problem:
            return Profile(operators=self._operator_rows([]), problem=self._problem)
        times, context = self._times, self._context
        sources = context.order.changed_sources if self._is_against("base") else None
        rows, waiting, total = times.compare(
            json.loads(context.blobs.fetch(sources.sha256).read_bytes()) if sources else {}
        )
        stacks = times.mean_stacks()
        whole = speedscope({one.variant.name: stacks[side] for side, one in self._setups.items()}, times.functions)
        return Profile(
            per="iteration" if self._runtime.runs_for_a_set_time else "launch",
            rows=rows,
            waiting=waiting,
            total=total,
            operators=self._operator_rows(rows),
            flame=flame_frames(stacks, times.functions),
            artifacts={SPEEDSCOPE: context.blobs.publish([whole])},
        )

    def _is_against(self, role: Role) -> bool:
        return "base" in self._setups and self._setups["base"].variant.role == role

    def _operator_rows(self, functions: Sequence[ProfileRow]) -> list[ProfileRow]:
        def splits(side: Side) -> int:
            role = self._setups[side].variant.role
            readings = (one.reading for one in self._launcher.observations if one.reading and one.launch.side == role)
            return max((entry.splits or 0 for reading in readings for entry in reading.offload), default=0)

        new = {row.name.partition("(")[0] for row in functions if row.base_ms == 0}
        more_splits = "base" in self._setups and splits("head") > splits("base")
        return compare_operators(self._operators["base"], self._operators["head"], new, more_splits)
