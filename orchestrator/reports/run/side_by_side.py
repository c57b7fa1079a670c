"""Compares any two runs, A and B, case by case. Their launches were not paired, so no result here is a verdict."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from orchestrator.api_models.runs import UNFINISHED, CaseView, JobView, RunView
from orchestrator.reports.run import rows, setup_differences
from orchestrator.reports.run.rows import Row
from orchestrator.reports.run.serials import without_serials
from orchestrator.reports.run.setup_differences import BuildFacts
from workers.common.text import magnitude, plural
from workers.protocol.offload import Offload
from workers.runtimes.metrics import ENERGY_METRICS

# The head's builds, by name and target.
Builds = Mapping[tuple[str, str], BuildFacts]
_CONTEXT = 60
_SMALLEST = 0.015
_KINDS = {
    "outcome": "{} ended differently",
    "output": "The output changed in {}",
    "files": "Produced files changed in {}",
    "offload": "Where the work ran changed in {}",
    "checks": "Other checks fail in only one run, in {}",
    "profile": "The profiles differ in {}",
    "flags": "The flags differ in {}",
    "inputs": "Models or other input files differ in {}",
    "phone": "The phone, its OS or its GPU driver differs",
    "build flags": "A build was made with other flags",
    "build files": "A build's files differ",
}
_Key = tuple[str, str, str, str, str, str]
_PARAMS, _PHONE = 4, 5  # their places in a key
_RAN, _NOT_LAUNCHED = "ran", "not launched"
_ENDINGS = {"crash": "crashed", "illegal_instruction": "crashed", "timeout": "hung", "killed": "killed"}


@dataclass(frozen=True)
class CaseLocation:
    """A case, together with the job that it belongs to."""

    job: JobView
    case: CaseView


@dataclass(frozen=True)
class Difference:
    """A non-numeric difference between two runs of a case, such as its outcome or output.

    `quoted` means that `first` and `second` are the program's own text.
    """

    kind: str
    place: CaseLocation
    case_name: str
    first: str
    second: str
    quoted: bool = False


@dataclass(frozen=True)
class Match:
    """One metric of one case, in both runs. `absence` says why one run has no value to compare."""

    case_name: str
    first: Row | None
    second: Row | None
    absence: str

    @property
    def row(self) -> Row:
        row = self.second or self.first
        assert row
        return row

    @property
    def difference(self) -> float | None:
        if self.absence or not (self.first and self.second and self.first.measured.value):
            return None
        return (self.second.measured.value - self.first.measured.value) / abs(self.first.measured.value)

    @cached_property
    def direction(self) -> str | None:
        """Whether B is `better` or `worse`."""
        if self.absence or not (
            self.first and self.second and self.first.measured.better == self.second.measured.better
        ):
            return None
        old, new = self.first.measured, self.second.measured
        if not new.better or old.value == new.value:
            return None
        # A figure that drops to zero has gone missing.
        return "better" if new.value and (new.value > old.value) == (new.better == "higher") else "worse"

    @cached_property
    def stands_out(self) -> bool:
        """Whether the difference is beyond both the usual tolerance and the spread of the runs' own launches."""
        if not (self.first and self.second and self.direction) or abs(self.difference or 1) < _SMALLEST:
            return False
        old, new = self.first.measured.steady, self.second.measured.steady
        return min(old) > max(new) or min(new) > max(old)

    @property
    def times(self) -> float:
        """The ratio of the larger value to the smaller, so that half the speed ranks with twice the time."""
        low, high = sorted(abs(row.measured.value) if row else 1 for row in (self.first, self.second))
        return high / low if low else float("inf") if high else 1

    @property
    def note(self) -> str:
        """The reason why a value is missing, or the conditions that differed between the runs."""
        return self.absence or (", ".join(_caveats(self.first, self.second)) if self.first and self.second else "")


@dataclass(frozen=True)
class SideBySide:
    """The result of comparing run A (`first`) with run B (`second`)."""

    first: RunView
    second: RunView
    differences: list[Difference]
    matches: list[Match]

    @property
    def summary(self) -> list[str]:
        """Sentences that say how B differs from A, the most serious first."""
        lines = [
            f"{letter} {words}" for letter, run in (("B", self.second), ("A", self.first)) for words in _troubles(run)
        ]
        counts = Counter(one.kind for one in self.differences)
        lines += [words.format(plural(counts[kind], "case")) for kind, words in _KINDS.items() if counts[kind]]
        for direction in ("worse", "better"):
            if found := [one for one in self.matches if one.stands_out and one.direction == direction]:
                most = max(found, key=lambda one: one.times)
                size = "" if most.difference is None else f"{magnitude(most.difference)} "
                rest = f" (the most of {len(found)} figures)" if found[1:] else ""
                where = f"{most.case_name} on {most.row.job.phone_label}"
                lines.append(f"{most.row.metric} is {size}{direction} in B, in {where}{rest}")
        if alone := sum(bool(one.absence) for one in self.matches):
            lines.append(f"{plural(alone, 'figure')} of one run cannot be compared with the other")
        return lines


def _troubles(run: RunView) -> Iterator[str]:
    for build in run.builds:
        if build.side == "head" and build.status in ("failed", "error"):
            verb = "does not build" if build.status == "failed" else "could not be built"
            cause = (build.reason or build.status).partition("\n")[0]
            yield f"{verb} ({build.name}, for {build.target}): {cause}"
    if run.status in ("running", "cancelled"):
        yield (
            "is still running, so it lacks some results" if run.status == "running" else "was cancelled before its end"
        )


def _caveats(first: Row, second: Row) -> Iterator[str]:
    yield from ["other flags"] * (first.case.params != second.case.params)
    for key, name in (("os_build", "OS build"), ("gpu_driver", "GPU driver")):
        if getattr(first.job.device, key) != getattr(second.job.device, key):
            yield f"another {name}"
    old, new = (row.case.files.get("head", {}) for row in (first, second))
    yield from (
        f"another {option} file" for option in old if option in new and old[option].sha256 != new[option].sha256
    )
    yield from (f"{side} throttled" for side, row in (("A", first), ("B", second)) if any(row.measured.throttled))


class _Side:
    """One of the two runs, with its cases indexed by series."""

    def __init__(self, letter: str, run: RunView) -> None:
        self.letter, self.run = letter, without_serials(run)
        self.places = {
            (
                run.project,
                job.suite,
                own.build,
                own.name,
                json.dumps(own.params, sort_keys=True),
                job.device.id,
            ): CaseLocation(job, case)
            for whole, job in zip(run.jobs, self.run.jobs, strict=True)
            for own, case in zip(whole.cases, job.cases, strict=True)
        }
        self._jobs = {(job.suite, job.device.id): job for job in self.run.jobs}
        self._unbuilt = {
            (one.name, one.target): one.status
            for one in run.builds
            if one.side == "head" and one.status in ("failed", "error")
        }

    def why_no_figure(self, own: CaseLocation | None, other: CaseLocation) -> str:
        """Explains why this run lacks a value that the other has. `other` is the case in the other run."""
        letter, job = self.letter, self._jobs.get((other.job.suite, other.job.device.id))
        if status := self._unbuilt.get((other.case.build, other.job.device.target)):
            return f"the build failed in {letter}" if status == "failed" else f"could not be built in {letter}"
        if own:
            outcome = _outcome(own.case)
            return f"{'not reported' if outcome == _RAN else outcome} in {letter}"
        if other.job.suite not in self.run.suites:
            return f"{letter} did not run this suite"
        if not job:
            return f"{letter} did not use this phone"
        if job.status in UNFINISHED:
            return f"not yet measured in {letter}"
        if job.status == "cancelled" or job.reason:
            return (
                f"{letter} was cancelled before it"
                if job.status == "cancelled"
                else f"not reached in {letter}: {job.reason}"
            )
        return f"{letter} has no such case"


def _outcome(case: CaseView) -> str:
    """Describes how the head's launches ended. The case's status would depend on what its run compared it with."""
    own = [launch for launch in case.launches if launch.side == "head"]
    if kind := next((launch.failure for launch in own if launch.failure), None):
        return _ENDINGS.get(kind, f"did not work ({kind.replace('_', ' ')})")
    return _RAN if own else _NOT_LAUNCHED


def _failed_checks(case: CaseView) -> dict[str, str]:
    return {one.name: one.message for one in case.checks if one.status == "failed" and one.name != "speed"}


def _where_they_part(old: str, new: str) -> tuple[str, str]:
    """Returns an excerpt of each text around their first difference."""
    at = next((at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))
    start, end = max(0, at - _CONTEXT), at + _CONTEXT
    first, second = ("…" * bool(start) + text[start:end] + "…" * (len(text) > end) for text in (old, new))
    return first, second


def _offload(entries: list[Offload]) -> str:
    def words(entry: Offload) -> str:
        pieces = (("partition", entry.partitions), ("split", entry.splits))
        return ", ".join([rows.offload_text([entry]), *(plural(count, noun) for noun, count in pieces if count)])

    return "; ".join(map(words, entries)) or "none was logged"


def _differences(first: CaseLocation, second: CaseLocation, name: str) -> Iterator[Difference]:
    old, new = first.case, second.case
    if (outcomes := [_outcome(old), _outcome(new)])[0] != outcomes[1]:
        a, b = (
            word if word == _RAN or not case.reason else f"{word}: {case.reason}"
            for word, case in zip(outcomes, (old, new), strict=True)
        )
        yield Difference("outcome", second, name, a, b)
    if _NOT_LAUNCHED in outcomes:
        return
    if old.output is not None and new.output is not None and old.output != new.output:
        yield Difference("output", second, name, *_where_they_part(old.output, new.output), quoted=True)
    before, after = (case.produced["head"].files if "head" in case.produced else {} for case in (old, new))
    if changed := [path for path in before if after.get(path, before[path]) != before[path]]:
        a, b = (", ".join(f"{path} ({files[path][:8]})" for path in changed) for files in (before, after))
        yield Difference("files", second, name, a, b)
    if (a := _offload(old.offload)) != (b := _offload(new.offload)) and (
        outcomes == [_RAN, _RAN] or (old.offload and new.offload)
    ):
        yield Difference("offload", second, name, a, b)


def _other_failures(first: CaseLocation, second: CaseLocation, name: str) -> list[Difference]:
    """Reports the checks, such as bounds, that failed in only one run. Used when nothing else differs."""
    old, new = _failed_checks(first.case), _failed_checks(second.case)
    a, b = ("; ".join(failed.values()) or "none failed" for failed in (old, new))
    return [Difference("checks", second, name, a, b)] if old.keys() != new.keys() else []


def _figures(place: CaseLocation | None) -> dict[str, Row]:
    return {row.metric: row for row in rows.case_rows(place.job, place.case)} if place else {}


def _partners(a: _Side, b: _Side) -> Iterator[tuple[CaseLocation | None, CaseLocation | None]]:
    """Pairs the cases of one series.

    Of the rest, two that differ only in their parameters or their phone are paired if neither has another partner.
    """
    old, new = dict(a.places), dict(b.places)
    for ignored in ((), (_PARAMS,), (_PHONE,), (_PARAMS, _PHONE)):
        groups: dict[tuple[str, ...], tuple[list[_Key], list[_Key]]] = {}
        for side, places in enumerate((a.places, b.places)):
            for key in places:
                groups.setdefault(tuple(part for at, part in enumerate(key) if at not in ignored), ([], []))[
                    side
                ].append(key)
        for ours, theirs in groups.values():
            if len(ours) == len(theirs) == 1 and ours[0] in old and theirs[0] in new:
                yield old.pop(ours[0]), new.pop(theirs[0])
    yield from ((place, None) for place in old.values())
    yield from ((None, place) for place in new.values())


def _of_the_setup(
    old: CaseLocation, new: CaseLocation, name: str, builds: tuple[Builds, Builds]
) -> Iterator[Difference]:
    found = [(name, one) for one in setup_differences.of_cases(old.case, new.case)]
    found += [("", one) for one in setup_differences.of_phones(old.job, new.job)]
    a, b = (own.get((place.case.build, place.job.device.target)) for own, place in zip(builds, (old, new), strict=True))
    found += [(new.case.build, one) for one in setup_differences.of_builds(a, b)] if a and b else []
    return (Difference(kind, new, about, first, second) for about, (kind, first, second) in found)


def _other_source(metric: str, old: CaseLocation, new: CaseLocation) -> str:
    a, b = (place.case.energy and place.case.energy.source for place in (old, new))
    return f"not compared: A measured the {a}, and B the {b}" if metric in ENERGY_METRICS and a and b and a != b else ""


def _matches(name: str, a: _Side, b: _Side, old: CaseLocation | None, new: CaseLocation | None) -> Iterator[Match]:
    before, after = _figures(old), _figures(new)
    for metric in before | after:
        absence = _other_source(metric, old, new) if old and new else ""
        if old and metric not in after:
            absence = b.why_no_figure(new, old)
        elif new and metric not in before:
            absence = a.why_no_figure(old, new)
        yield Match(name, before.get(metric), after.get(metric), absence)


def side_by_side(first: RunView, second: RunView, builds: tuple[Builds, Builds] = ({}, {})) -> SideBySide:
    """Compares two runs case by case. The worst changes come first, and unmatched metrics last."""
    a, b = _Side("A", first), _Side("B", second)
    differences, matches = list[Difference](), list[Match]()
    of_the_setup: dict[tuple[str, ...], Difference] = {}  # many cases share a phone or a build
    for old, new in _partners(a, b):
        # Each run names only the parameters that vary in it.
        name = max((rows.case_name(place.job, place.case) for place in (old, new) if place), key=len)
        if old and new:
            differences += list(_differences(old, new, name)) or _other_failures(old, new, name)
            for one in _of_the_setup(old, new, name, builds):
                of_the_setup.setdefault((one.kind, one.case_name, one.first, one.second), one)
        # One phone's figures say nothing of another's.
        apart = old and new and old.job.device.id != new.job.device.id
        for ours, theirs in [(old, None), (None, new)] if apart else [(old, new)]:
            matches += _matches(name, a, b, ours, theirs)
    kinds = list(_KINDS)
    differences += of_the_setup.values()
    differences.sort(key=lambda one: kinds.index(one.kind))
    matches.sort(
        key=lambda one: (bool(one.absence), not one.stands_out, one.stands_out and one.direction != "worse", -one.times)
    )
    return SideBySide(a.run, b.run, differences, matches)
