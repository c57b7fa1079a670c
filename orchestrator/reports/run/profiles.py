"""Chooses the profiles that a report shows, and makes their lines, tables and flame graphs."""

from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.analysis.profile_findings import change_and_interval, fate_text, profile_lines, time_text
from orchestrator.api_models.runs import CaseView, JobView, RunView
from orchestrator.reports.run import rows
from orchestrator.reports.run.shapes import Cell, Detail, Status, Table
from workers.common.text import plural, shorten, some
from workers.protocol import Profile, ProfileRow

_MOST_TOLD, _MOST_DRAWN = 3, 5
_MOST_UNCHANGED, _SMALLEST_SHOWN, _LONGEST_NAME = 12, 0.005, 160


@dataclass(frozen=True)
class ShownProfile:
    """One profile, with the cases that share it, the worst first."""

    job: JobView
    cases: Sequence[CaseView]
    profile: Profile

    @property
    def title(self) -> str:
        names = some([rows.case_name(self.job, case) for case in self.cases], 2)
        against = f", against {self.profile.against}" if self.profile.against not in (None, "base") else ""
        return f"{names} on {self.job.phone_label}{against}"

    @property
    def method(self) -> str:
        profile = self.profile
        launches = plural(sum(one.side == "head" for one in profile.launches), "launch")
        how = f"Times are means for each {profile.per}, from {launches}{' of each side' * bool(profile.against)}"
        return f"{how}. A function's time is its own CPU time on all threads, without what it calls."

    @property
    def functions(self) -> Table:
        profile = self.profile
        return self._table(
            "function", "library", profile.rows, [row for row in (profile.waiting, profile.total) if row]
        )

    @property
    def operators(self) -> Table:
        return self._table("operator", "backend", self.profile.operators, [])

    def _table(self, kind: str, place: str, own: Sequence[ProfileRow], sums: Sequence[ProfileRow]) -> Table:
        def cells(row: ProfileRow) -> tuple[Cell, ...]:
            base, note = "" if row.base_ms is None else time_text(row.base_ms), [fate_text(row), *row.sources]
            verdict = Status(row.verdict) if row.verdict else ""
            return (
                verdict,
                shorten(row.name, _LONGEST_NAME),
                *change_and_interval(row),
                base,
                time_text(row.head_ms),
                row.place,
                "; ".join(filter(None, note)),
            )

        def size(row: ProfileRow) -> float:
            return row.head_ms + (row.base_ms or 0)

        least_ms = _SMALLEST_SHOWN * sum(map(size, own))
        largest = [row for row in sorted(own, key=size, reverse=True)[:_MOST_UNCHANGED] if size(row) >= least_ms]
        shown = [row for row in own if row.verdict in ("worse", "better") or row in largest]
        headers = ("", kind, "change", "95%", self.profile.against or "base", "head", place, "note")
        return Table(headers, list(map(cells, [*shown, *sums])), numeric=headers[2:6], code=[kind])

    @property
    def flame(self) -> dict[str, object]:
        frames = [(one.name, one.depth, one.base_ms, one.head_ms) for one in self.profile.flame]
        return {"against": self.profile.against, "frames": frames}


def profiles_of(run: RunView) -> list[ShownProfile]:
    """A run's profiles, that of the worst slowdown first."""
    found = []
    for job in run.jobs:
        by_cell: dict[tuple[str, ...], list[CaseView]] = {}
        for case in sorted((case for case in job.cases if case.profile), key=lambda case: -rows.worst_slowdown(case)):
            by_cell.setdefault(tuple(str(one.started_at) for one in case.launches[:1]), []).append(case)
        for cases in by_cell.values():
            own = [case.profile for case in cases if case.profile]
            found.append(ShownProfile(job, cases, next((one for one in own if one.launches), own[0])))

    def rank(one: ShownProfile) -> tuple[bool, float, bool]:
        return (
            not one.profile.has_times,
            -rows.worst_slowdown(one.cases[0]),
            not one.profile.against,
        )

    return sorted(found, key=rank)


def told(profiles: Sequence[ShownProfile]) -> list[str | Detail]:
    """Three lines for each of the first profiles. Phones that made none for the same reason share a line."""
    made = [one for one in profiles if one.profile.has_times]
    lines: list[str | Detail] = []
    for one in made[:_MOST_TOLD]:
        first, *rest = profile_lines(one.profile)
        lines += [f"{one.title}: {first}", *map(Detail, rest)]
    if made[_MOST_TOLD:]:
        lines.append(f"and {plural(len(made) - _MOST_TOLD, 'more profile')}, in the HTML report")
    missing = rows.phones_by_reason((one.job, str(one.profile.problem)) for one in profiles[len(made) :])
    return [*lines, *(f"no profile on {line}" for line in missing)]


def drawn(profiles: Sequence[ShownProfile]) -> list[tuple[ShownProfile, bool]]:
    """The profiles that have rows, and whether each gets its flame graph. More graphs would make the page heavy."""
    made = [one for one in profiles if one.profile.has_times]
    return [(one, at < _MOST_DRAWN and bool(one.profile.flame)) for at, one in enumerate(made)]
