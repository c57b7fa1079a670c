"""Builds, sorts and words the result rows that all formats of a run's report share."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from humanize import naturalsize

from orchestrator.analysis.pytest_cases import is_test
from orchestrator.api_models.runs import (
    PULL_REQUEST,
    CaseView,
    ComparisonView,
    JobView,
    MetricView,
    RunSummary,
    RunView,
    Sweep,
)
from workers.common.text import number, plural, some
from workers.protocol import Check, LibraryChange, ModelFacts, Sustained
from workers.protocol.offload import Offload
from workers.runtimes.built_in.pytest_suite import DURATION
from workers.runtimes.metrics import ENERGY_METRICS, MEMORY, RELATIVE, TEMPERATURE

VIRTUAL_NOTE = (
    "Virtual phones run on this computer's CPU with simulated sensors. Their figures say nothing of real ones."
)
_ORDER = ("worse", "better", "inconclusive", "same", None)
_CASE_ORDER = ("failed", "inconclusive", "skipped", "passed")
_WITH_EVERY_LAUNCH = ("load_ms", MEMORY)
_MOST_NAMES = 3
# "same" is said only of a change under the first, whose interval rules out the second.
_SLIGHT, _RULED_OUT = 0.03, 0.0505
_AGREES = 0.001
_UNITS = {"tps": "t/s", "ms": "ms", "mb": "MB"}


@dataclass(frozen=True)
class Row:
    """One metric of one case on one phone, with one of its comparisons if it has any."""

    job: JobView
    case: CaseView
    metric: str
    measured: MetricView
    comparison: ComparisonView | None

    @property
    def verdict(self) -> str | None:
        return self.comparison.verdict if self.comparison else None

    @property
    def word(self) -> str | None:
        """The verdict as it is shown. A change that passed without being small is not called the same."""
        if not self.comparison or self.verdict != "same" or (change := self.comparison.change) is None:
            return self.verdict
        way = -1 if self.measured.better == "higher" else 1
        most_harm = max(way * one for one in self.comparison.interval or [change])
        if way * change >= _SLIGHT or most_harm > _RULED_OUT:
            return "in limit"
        return "same" if abs(change) < _SLIGHT else "no worse"

    @property
    def is_overhead(self) -> bool:
        return self.incidental and self.metric in _WITH_EVERY_LAUNCH

    @property
    def informs(self) -> bool:
        """Whether the comparison is informational only, and so cannot fail the run."""
        return self.comparison is not None and not self.comparison.decides

    @property
    def incidental(self) -> bool:
        """Whether this is a load time or memory row that is listed last.

        Every launch reports those two. They rank with the other rows only if they can fail the run and have a verdict
        other than "same". The same goes for energy.
        """
        is_extra = self.metric in _WITH_EVERY_LAUNCH or bool(self.metric in ENERGY_METRICS and self.case.energy)
        return is_extra and (self.informs or self.verdict in ("same", None))

    @property
    def changed(self) -> bool:
        return not self.incidental and self.verdict in ("worse", "better", "inconclusive")

    @property
    def harm(self) -> tuple[float, float]:
        """A sort key for regressions, in which larger is worse.

        The first item is the severity that the verdict uses, so that all reports name the same case as the worst.
        """
        if not self.comparison or self.verdict != "worse":
            return 0, 0
        change = self.comparison.change or 0
        # Half the speed is as bad as twice the time.
        return worst_slowdown(self.case), change if change >= 0 else math.inf if change <= -1 else 1 / (1 + change) - 1

    @property
    def speed_check(self) -> str | None:
        return speed_check(self.case, self.comparison) if self.comparison else None

    @property
    def case_name(self) -> str:
        return case_name(self.job, self.case)

    @property
    def against(self) -> str:
        return self.comparison.against if self.comparison else ""

    @property
    def adjusted_base(self) -> float | None:
        """The other side's figure as the change implies it, if its median would contradict the change.

        The change comes from neighbouring launches, so it leaves out the phone's drift. Two medians do not.
        """
        found, head = self.comparison, self.measured.value
        if not found or found.change is None or min(found.base, head, 1 + found.change) <= 0:
            return None
        return head / (1 + found.change) if abs(head / found.base - 1 - found.change) > _AGREES else None

    @property
    def base(self) -> str:
        return number(self.adjusted_base or self.comparison.base) if self.comparison else ""

    @property
    def head(self) -> str:
        return number(self.measured.value)

    @property
    def margin(self) -> str:
        """The uncertainty of a figure that was compared with nothing. A change has its own, far smaller."""
        own = [] if self.comparison else [one.margin for one in self.case.checks if one.metric == self.metric]
        return "".join(f" ±{number(float(f'{margin:.2g}'))}" for margin in own if margin)

    @property
    def change(self) -> str:
        if not self.comparison or self.comparison.change is None:
            return ""
        change, limits = self.comparison.change, self.comparison.interval
        digits = 0 if abs(change) >= 0.1 else 1
        interval = ", ".join(f"{100 * limit:+.{digits}f}" for limit in limits or ())
        return f"{change:+.{digits}%}" + (f" ({interval})" if limits and limits[0] != limits[1] else "")

    @property
    def throttling(self) -> str:
        flags = [one.throttled for one in self.comparison.samples] if self.comparison else self.measured.throttled
        return f"{sum(flags)} of {plural(len(flags), 'launch')}" if any(flags) else ""


def speed_check(case: CaseView, comparison: ComparisonView) -> str | None:
    """Returns the status of the speed check that a change led to. Only a timed metric that can fail has one."""
    wanted = "speed", comparison.metric, comparison.role
    own = (check for check in case.checks if (check.name, check.metric, check.side) == wanted)
    return next((check.status for check in own if check.code in ("worse", "better")), None)


def worst_slowdown(case: CaseView) -> float:
    return max((one.severity for one in case.checks if (one.name, one.status) == ("speed", "failed")), default=0)


def gravity(job: JobView, case: CaseView) -> tuple[float, ...]:
    """Returns a sort key that puts the worst case first: the failed case with the largest slowdown."""
    harms = [row.harm for row in case_rows(job, case) if row.speed_check == "failed"]
    severity, size = max(harms, default=(-1, 0))
    worst_check = max((check.severity for check in case.checks if check.status == "failed"), default=0)
    return _CASE_ORDER.index(case.status), -severity, -size, -worst_check


def name_and_unit(metric: str) -> tuple[str, str]:
    name, _, suffix = metric.rpartition("_")
    # In `ops_per_ms`, the last word is only half of the unit.
    return (name, _UNITS[suffix]) if name and suffix in _UNITS and not name.endswith("per") else (metric, "")


def case_name(job: JobView, case: CaseView) -> str:
    return f"{job.suite} {job.short_label(case)}".strip()


def has_own_launches(case: CaseView) -> bool:
    """Whether the case's launches say something about it. A test's are those of its whole suite."""
    return bool(case.launches) and not is_test(case) and (case.status != "skipped" or bool(case.checks))


def case_rows(job: JobView, case: CaseView) -> Iterator[Row]:
    for metric, measured in case.metrics.items():
        if measured.better or metric in RELATIVE or (is_test(case) and metric not in (DURATION, TEMPERATURE)):
            comparisons: list[ComparisonView | None] = [c for c in case.comparisons if c.metric == metric]
            yield from (Row(job, case, metric, measured, one) for one in comparisons or [None])


def metric_rows(run: RunView) -> list[Row]:
    """Returns a run's metric rows, with the changed ones first and the worst regression at the top."""
    every = (row for job in run.jobs for case in job.cases for row in case_rows(job, case))
    return sorted(
        every, key=lambda row: (row.incidental, row.informs, _ORDER.index(row.verdict), *(-part for part in row.harm))
    )


def noise_rows(run: RunView) -> list[tuple[str, ...]]:
    def percent(value: float | None) -> str:
        return "unknown" if value is None else f"{value:.1%}"

    return [
        (
            *(job.phone_label, case_name(job, case), one.metric, number(case.metrics[one.metric].value)),
            *(percent(one.noise), percent(one.detectable), str(one.pairs), str(one.throttled)),
        )
        for job in run.jobs
        for case in job.cases
        for one in case.noise
    ]


def sweep_text(job: JobView, sweep: Sweep) -> str:
    text = f"{job.suite} {sweep.case}".removesuffix(" run") + f" on {job.phone_label}: {sweep.best}"
    text += f" ({sweep.metric} {number(sweep.value)})"
    if sweep.among:
        text += f", of the {plural(sweep.among, 'cell')} that ran on this phone"
    if sweep.close:
        text += f"; not clearly ahead of {some(sweep.close, 2 * _MOST_NAMES)}"
    return text + (f"; moved from {sweep.moved_from}" if sweep.moved_from else "")


def sustained_text(sustained: Sustained) -> str:
    held = "too few launches for a ratio" if sustained.ratio is None else f"holds {sustained.ratio:.0%} of its peak"
    onset = sustained.time_to_throttle_s
    if onset is None:
        return f"{sustained.metric} {held}; no throttling"
    when = "from the first launch" if onset == sustained.curve[0][0] else f"after {duration(onset)}"
    return f"{sustained.metric} {held}; throttled {when}"


def decision(run: RunSummary) -> str:
    return ("Failing" if run.failing else run.status.capitalize()) + after_status(run)


def after_status(run: RunSummary) -> str:
    """Returns what follows the status in a headline. A reason such as "cancelled by ci" does not repeat it."""
    if not run.reason:
        return ""
    is_repeated = run.reason.startswith(f"{run.status} ")
    return full_stop(run.reason.removeprefix(run.status) if is_repeated else f": {run.reason}")


def output_outcomes(run: RunView) -> Counter[str]:
    """Counts the cases whose output was "identical" to another, "right" by other checks, or "doubtful"."""

    def outcome(checks: list[Check]) -> str:
        if any(check.status != "passed" for check in checks):
            return "doubtful"
        return "identical" if any(check.code in ("matches", "accepted") for check in checks) else "right"

    cases = (case for job in run.jobs for case in job.cases)
    every = ([check for check in case.checks if check.name in ("output", "file")] for case in cases)
    return Counter(map(outcome, filter(None, every)))


def full_stop(text: str) -> str:
    return text if text.endswith(".") else f"{text}."


def revisions(run: RunSummary) -> str:
    other = "itself" if run.trigger == "noise" or run.base == run.head else run.base and run.base.short
    if run.base and run.trigger == PULL_REQUEST and not run.base.merge_base:  # a pull request's base is given as a hash
        other = f"merge base {run.base.short}"
    return run.head.short + (f" against {other}" if other else "")


def summary(run: RunView) -> str:
    measured = {job.phone for job in run.jobs if any(case.launches for case in job.cases)}
    parts = [f"{run.project}, run {run.id}", revisions(run)]
    parts += sorted({f"baseline run {job.baseline_run}" for job in run.jobs if job.baseline_run})
    parts.append(plural(len(measured), "phone"))
    if run.finished_at:
        parts.append(duration((run.finished_at - run.started_at).total_seconds()))
    return "; ".join([*parts, f"{naturalsize(sum(job.pushed_bytes for job in run.jobs))} pushed"])


def phones_by_reason(reasons: Iterable[tuple[JobView, str]]) -> list[str]:
    """Gives one line for each reason, after the phones that have it."""
    phones: dict[str, dict[str, None]] = {}
    for job, reason in reasons:
        phones.setdefault(reason, {})[job.phone_label] = None
    return [f"{some(list(names), _MOST_NAMES)}: {reason}" for reason, names in phones.items()]


def duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"


def offload_text(entries: list[Offload]) -> str:
    return ", ".join(f"{entry.backend} took {entry.share_text}" for entry in entries)


def model_text(facts: ModelFacts) -> str:
    parts = [facts.format, facts.architecture, facts.quantisation, facts.soc and f"compiled for {facts.soc}"]
    licence = facts.licence or ("not stated" if facts.format == "gguf" else None)  # only GGUF has a licence field
    return ", ".join(filter(None, [*parts, licence and f"licence {licence}"]))


def model_lines(run: RunView) -> list[str]:
    cases = [case for job in run.jobs for case in job.cases]
    found = (f"{case.files['head'][key].path}: {model_text(one)}" for case in cases for key, one in case.models.items())
    return list(dict.fromkeys(found))


def comparison_text(job: JobView, case: CaseView, against: str) -> str:
    """Describes the changes proven against one side, and what differed between that side and the head."""
    parts = [
        f"{one.metric} proven {one.verdict} in {plural(one.launches, 'launch')}"
        for one in case.comparisons
        if one.against == against and one.verdict in ("worse", "better") and speed_check(case, one)
    ]
    parts += case.differences.get(against, [])
    return f"{case_name(job, case)} on {job.phone_label}, head against {against}: {'; '.join(parts)}"


def change_lines(run: RunView, *, whole: bool = False) -> list[str]:
    """Describes the libraries and drivers that changed, except between cells that are different builds by design.

    A new revision rebuilds most of its libraries, so many similar changes share one line unless `whole` is set.
    """
    cases, earlier = [(job, case) for job in run.jobs for case in job.cases], ("base", "baseline")
    lines = [f"{job.phone_label}: {change}" for job in run.jobs for change in job.changes]
    lines += [f"{job.phone_label}: {change}" for job, case in cases for change in case.drivers]
    alike: dict[tuple[str, str, str], dict[tuple[str | None, ...], LibraryChange]] = {}
    for _, case in cases:
        for one in (one for one in case.libraries if one.against in earlier):
            how = "changed" if one.base and one.head else "added" if one.head else "removed"
            alike.setdefault((case.build, one.against, how), {})[one.path, one.base, one.head] = one
    for (build, against, how), changes in alike.items():
        where, paths = f"of {build}, against the {against}", list(dict.fromkeys(one.path for one in changes.values()))
        if len(paths) > _MOST_NAMES and not whole:
            lines.append(f"{len(paths)} libraries {where}, were {how}: {some(paths, _MOST_NAMES)}")
            continue
        for one in changes.values():
            lines.append(
                f"{one.path} {where}: " + (f"{one.base[:12]} to {one.head[:12]}" if one.base and one.head else how)
            )
    return list(dict.fromkeys(lines))


def power_text(case: CaseView) -> str:
    """Describes each charger and battery saver state that the phone reported during the case."""
    probes = [probe for launch in case.launches for probe in launch.trace]
    supply = [
        "charging" if probe.charging else "plugged in" if probe.plugged_in else "on battery"
        for probe in probes
        if probe.plugged_in is not None
    ]
    saver = ["on" if probe.battery_saver else "off" for probe in probes if probe.battery_saver is not None]
    states = {"": supply, "battery saver ": saver}
    return "".join(f"; {name}{', then '.join(dict.fromkeys(seen))}" for name, seen in states.items() if seen)


def temperature_text(case: CaseView) -> str:
    return f"{case.metrics[TEMPERATURE].value:.1f} °C" if TEMPERATURE in case.metrics else "unknown"
