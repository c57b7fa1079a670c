"""The parts of a report about metrics that a program named, first loads, and files from the phone."""

from collections.abc import Sequence

from orchestrator.api_models.runs import FirstLoad, RunView
from orchestrator.reports.run.rows import Row, case_name
from orchestrator.reports.run.shapes import Level, Lines, Section, Table
from workers.common.text import number, plural, some

_MOST_ROWS, _MOST_FILES = 5, 4


def _groups(rows: Sequence[Row]) -> list[list[Row]]:
    groups: dict[tuple[int, str, str], list[Row]] = {}
    for row in rows:
        if row.measured.group:
            groups.setdefault((id(row.case), row.measured.group, row.against), []).append(row)
    return list(groups.values())


def _worth_a_row(group: Sequence[Row], is_compared: bool) -> list[Row]:
    """The largest proven changes, in the metric's own unit. With nothing to compare with, the largest figures."""

    def size(row: Row) -> tuple[bool, float]:
        return row.verdict == "worse", abs(row.measured.value - (row.comparison.base if row.comparison else 0))

    telling = [row for row in group if row.verdict in ("worse", "better") or not is_compared]
    return sorted(telling, key=size, reverse=True)[:_MOST_ROWS]


def _shown(group: Sequence[Row]) -> list[Row]:
    return list(group) if len(group) <= _MOST_ROWS else _worth_a_row(group, bool(group[0].case.comparisons))


def without_most_names(rows: Sequence[Row]) -> list[Row]:
    """Leaves only a few rows of each group of metrics, which may have hundreds."""
    shown = {id(row) for group in _groups(rows) for row in _shown(group)}
    return [row for row in rows if not row.measured.group or id(row) in shown]


def named_metrics(run: RunView, rows: Sequence[Row]) -> Section:
    """Counts the rows of each group that was cut short."""
    lines = []
    for group in (group for group in _groups(rows) if len(_shown(group)) < len(group)):
        first, verdicts = group[0], [row.verdict for row in group]
        words = {"worse": "worse", "better": "better", "same": "no worse", "inconclusive": "undecided"}
        counts = ", ".join(f"{verdicts.count(key)} {word}" for key, word in words.items() if key in verdicts)
        found = f" against {first.against}: {counts}" if counts else ", not compared"
        name = f"{first.case_name} on {first.job.phone_label}, {first.measured.group}"
        lines.append(f"{name}: {plural(len(group), 'name')}{found}")
    note = f"Only the largest are listed. `phonerack report {run.id} --json` has them all."
    return Section("Metrics by name", "group", 5, Lines(lines), Level.ROUTINE, note)


def _caveat(load: FirstLoad, pushed: bool) -> str:
    if load.used_before:
        return f"an earlier launch used its {load.used_before}"
    return "" if pushed else "the phone had its files"


def first_loads(run: RunView) -> Section:
    # The cases of one cell share their launches.
    cells = {
        (id(job), case.launches[0].started_at): (job, case)
        for job in run.jobs
        for case in job.cases[::-1]
        if case.first_loads
    }
    items = [
        (
            *(job.phone_label, case_name(job, case), side, number(load.first_ms)),
            *("" if load.later_ms is None else number(load.later_ms), _caveat(load, bool(job.pushed_bytes))),
        )
        for job, case in sorted(cells.values(), key=lambda both: (both[0].phone_label, case_name(*both)))
        for side, load in sorted(case.first_loads.items())
    ]
    headers = ("phone", "case", "side", "first ms", "later ms", "may be warm")
    note = "One launch of each side proves no change. Files just pushed, or read before, may still be in memory."
    return Section("First load", "first load", 7, Table(headers, items, numeric=headers[3:5]), Level.ROUTINE, note)


def kept_files(run: RunView) -> Section:
    lines: dict[str, None] = {}
    for job in run.jobs:
        names: dict[str, dict[str, None]] = {}
        for launch in (launch for case in job.cases if not case.quality for launch in case.launches):
            for name in launch.artifacts:
                names.setdefault(name, {})[launch.side] = None
        if names:
            files = [f"{name} ({', '.join(sorted(sides))})" for name, sides in sorted(names.items())]
            lines[f"{job.suite} on {job.phone_label}: {some(files, _MOST_FILES)}"] = None
    note = f"`phonerack logs {run.id} --files FOLDER` saves them."
    return Section("Files from the phone", "list of files", 6, Lines(list(lines)), Level.ROUTINE, note)
