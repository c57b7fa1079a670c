"""Shows each case's energy beside its speed, since slower code can draw less power and even use less energy."""

from orchestrator.api_models.runs import CaseView, JobView, RunView
from orchestrator.reports.run import rows
from orchestrator.reports.run.rows import Row
from orchestrator.reports.run.shapes import Cell, Status, Table
from workers.runtimes.metrics import ENERGY_METRICS, ENERGY_PER_TOKEN, POWER, TOKEN_RATES

_HEADERS = ("", "phone", "case", "mJ/token", "power (W)", "speed", "source")


def has_own_table(row: Row) -> bool:
    return row.metric in ENERGY_METRICS and bool(row.case.energy and row.case.energy.source)


def _with_change(row: Row | None, unit: str = "") -> str:
    if not row:
        return ""
    change = row.comparison.change if row.comparison else None
    return f"{row.head} {unit}".rstrip() + ("" if change is None else f" ({change:+.1%})")


def _cells(job: JobView, case: CaseView) -> tuple[Cell, ...]:
    # With several other sides, the first is the base.
    own = {row.metric: row for row in reversed(list(rows.case_rows(job, case)))}
    speed = next((own[name] for name in (*TOKEN_RATES, *reversed(own)) if name in own and case.is_speed(name)), None)
    main = own.get(ENERGY_PER_TOKEN) or own[POWER]
    assert case.energy
    return (
        Status(str(main.word), main.informs) if main.verdict in ("worse", "better", "same") else "",
        *(job.phone_label, main.case_name, _with_change(own.get(ENERGY_PER_TOKEN)), _with_change(own.get(POWER))),
        _with_change(speed, (rows.name_and_unit(speed.metric)[1] or speed.metric) if speed else ""),
        str(case.energy.source),
    )


def energy_table(run: RunView) -> Table:
    cases = [(job, case) for job in run.jobs for case in job.cases if case.energy and case.energy.source]
    items = [_cells(job, case) for job, case in cases if POWER in case.metrics]
    return Table(_HEADERS, sorted(items, key=lambda cells: str(cells[0]) != "worse"), numeric=_HEADERS[3:6])


def reasons(run: RunView) -> list[str]:
    """Says why cases have no figure, with one line for each reason."""
    notes = ((job, case.energy) for job in run.jobs for case in job.cases)
    return rows.phones_by_reason((job, note.reason) for job, note in notes if note and note.reason)
