"""Builds and prints the output of `phonerack explain`, which diagnoses a runtime's log."""

from pydantic import BaseModel
from rich.console import Console

from orchestrator.reports.run import offload
from orchestrator.reports.terminal_tables import plain, table
from workers.common.text import number
from workers.logs.blocks import MOST_FINDINGS
from workers.logs.operators import Operator
from workers.logs.reader import Log
from workers.logs.records import LoggedMetric
from workers.logs.signatures import FALLBACK_ADVICE
from workers.protocol.offload import Offload

_MOST_ROWS = 60


class LogExplanation(BaseModel):
    """The failure, metrics and offload found in one log.

    `line` is the log line that shows the failure. `fallback` is the one that shows a fallback to the CPU.
    """

    failure: str | None
    line: str | None
    fallback: str | None
    cpu_only: bool
    advice: str | None
    metrics: list[LoggedMetric]
    offload: list[Offload]
    drivers: dict[str, str]
    operators: list[Operator]
    complete: bool


def explanation_of(log: Log) -> LogExplanation:
    found = log.diagnosis()
    return LogExplanation(
        failure=found.kind if found else None,
        line=found.line if found else None,
        fallback=None if found else log.fallback,
        cpu_only=log.cpu_only and not found,
        advice=found.advice if found else FALLBACK_ADVICE if log.fallback else None,
        metrics=log.figures,
        offload=log.offload,
        drivers=log.drivers,
        operators=sorted(log.operators, key=lambda row: -row.time_ms),
        complete=not log.is_cut,
    )


def print_explanation(console: Console, found: LogExplanation) -> None:
    if found.failure:
        console.print(plain(f"Failed: {found.failure}", "bold red"))
    elif found.fallback:
        console.print("Fell back to the CPU", style="bold yellow")
    else:
        console.print(
            "No failure is shown"
            if found.metrics or found.offload or found.operators
            else "Nothing in the log was recognised",
            style="bold",
        )
    if found.advice:
        console.print(plain(f"  {found.line or found.fallback}", "dim"))
        console.print(plain(found.advice))
    if found.metrics:
        rows = [(figure.case, figure.name, number(figure.value)) for figure in found.metrics[:_MOST_ROWS]]
        console.print()
        console.print(table(("case", "metric", "value"), rows, right=["value"]))
    if found.offload:
        console.print()
        console.print(table(offload.HEADERS, map(offload.cells, found.offload[:_MOST_ROWS])))
    elif found.metrics and not found.fallback:
        where = "The CPU did the work." if found.cpu_only else "The log does not show where the work ran."
        console.print(f"\n{where}", style="dim")
    if found.operators:
        times = [(row.name, row.backend, number(row.time_ms), f"{row.calls:,}") for row in found.operators[:_MOST_ROWS]]
        console.print()
        console.print(table(("operator", "backend", "time_ms", "calls"), times, right=["time_ms", "calls"]))
    for name, version in found.drivers.items():
        console.print(plain(f"{name}: {version}", "dim"))
    if max(len(found.metrics), len(found.offload), len(found.operators)) > _MOST_ROWS:
        console.print(
            "--json lists more" + ("" if found.complete else f", up to {MOST_FINDINGS:,} of each"), style="dim"
        )
