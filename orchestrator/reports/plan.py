"""Prints the output of `phonerack plan`: what a run would build and test, and how long it would take."""

import math
from collections.abc import Iterator

from humanize import naturalsize
from rich.console import Console
from rich.padding import Padding

from orchestrator.api_models.plans import Forecast, JobForecast
from orchestrator.reports.terminal_tables import plain, status_text, table
from workers.common.text import plural, some

_MOST_LABELS = 12


def _minutes(span: tuple[float, float]) -> str:
    low, high = math.floor(span[0]), math.ceil(span[1])
    return "" if not high else f"up to {high:,} min" if not low else f"{low:,} to {max(high, low + 1):,} min"


def _job_rows(job: JobForecast) -> Iterator[tuple[str, str]]:
    by_reason: dict[str | None, list[str]] = {}
    for case in job.cases:
        by_reason.setdefault(case.skipped, []).append(case.label)
    if measured := by_reason.pop(None, None):
        yield "cases", some(measured, _MOST_LABELS)
    yield from (("skipped", f"{some(labels, _MOST_LABELS)}\n({reason})") for reason, labels in by_reason.items())
    if not measured:
        return
    if job.against:
        yield "against", ", ".join(job.against)
    pushed = " and ".join([naturalsize(job.push_bytes)] * bool(job.push_bytes) + job.unsized) or "nothing"
    yield "push", pushed + (f"; {naturalsize(job.held_bytes)} will be there already" if job.held_bytes else "")
    fewest, most = job.launches
    yield "time", f"{_minutes(job.minutes)}, for {f'{fewest} to ' * (fewest != most)}{plural(most, 'launch')}"


def _headline(forecast: Forecast) -> str:
    measured = [job.phone for job in forecast.jobs for case in job.cases if not case.skipped]
    if not measured:
        return "Nothing would run."
    if any(build.reason and build.side == "head" for build in forecast.builds):
        return "Nothing would run: a build lacks a tool."
    return f"{plural(len(measured), 'case')} on {plural(len(set(measured)), 'phone')}, in {_minutes(forecast.minutes)}."


def print_forecast(console: Console, forecast: Forecast) -> None:
    def section(title: str, headers: tuple[str, ...], rows: list[tuple[object, ...]]) -> None:
        if rows:
            console.print(plain(f"\n{title}", "bold"))
            console.print(Padding(table(headers, rows), (0, 0, 0, 2), expand=False))

    console.print(plain(_headline(forecast), "bold"))
    base = f" against {forecast.base.short}" if forecast.base else ""
    console.print(plain(f"{forecast.project}: {forecast.head.short}{base}", "dim"))
    builds: list[tuple[object, ...]] = [
        (one.name, one.side, one.target, status_text(one.status), one.reason or _minutes(one.minutes))
        for one in forecast.builds
    ]
    section("Builds", ("",) * 5, builds)
    section("To download", ("",), [(location,) for location in forecast.downloads])
    for job in sorted(forecast.jobs, key=lambda job: (not job.phone, job.phone or "")):
        phones = " or ".join([job.phone or "no phone", *job.other_phones])
        section(f"{job.suite} on {phones}", ("", ""), [(plain(key, "dim"), text) for key, text in _job_rows(job)])
    section("Not tested", ("",), [(line,) for line in forecast.not_tested])
    section("The estimate assumes", ("",), [(line,) for line in forecast.assumptions])
