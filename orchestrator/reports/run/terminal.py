"""Draws a run's report in the terminal."""

import re
from collections.abc import Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from orchestrator.analysis.findings import Finding
from orchestrator.api_models.runs import RunView
from orchestrator.reports.run import rows
from orchestrator.reports.run.next_steps import next_steps
from orchestrator.reports.run.sections import Report
from orchestrator.reports.run.serials import without_serials
from orchestrator.reports.run.shapes import Cell, Detail, Findings, Level, Lines, Section, Status, Table
from orchestrator.reports.terminal_tables import plain, status_style, status_text, table

_MOST_ITEMS = {Table: 30, Findings: 15, Lines: 12}


def print_run(console: Console, run: RunView, *, setting: bool = False) -> None:
    """Prints a run's report. `setting` adds the background sections, such as phones and builds."""
    run = without_serials(run)
    _print_headline(console, run)
    console.print(plain(rows.summary(run), "dim"))
    for section in Report(run, run.reason or "", terse=True).sections(Level.BACKGROUND if setting else Level.ROUTINE):
        _print_section(console, section)
    if any(job.device.virtual for job in run.jobs):
        console.print(plain(f"\n{rows.VIRTUAL_NOTE}", "dim"))
    if run.report:
        console.print(plain(f"Report: {run.report}"), soft_wrap=True)
    steps = next_steps(run)
    console.print()
    for purpose, command in steps:
        console.print(plain(purpose, "bold"))
        console.print(plain(f"  {command}"), soft_wrap=True)
    if not steps:
        console.print("Nothing is left to do.", style="bold")


def _print_headline(console: Console, run: RunView) -> None:
    """Wraps the headline between words, but never within a command, so that one can be copied from a log."""
    pieces = re.findall(r"(?:`[^`]*`|\S)+", plain(rows.decision(run)).plain)
    lines = pieces[:1]
    for piece in pieces[1:]:
        joined = f"{lines[-1]} {piece}"
        lines[-1:] = [joined] if cell_len(joined) <= console.width else [lines[-1], piece]
    console.print(plain("\n".join(lines), f"bold {status_style(run.status)}"), soft_wrap=True)


def _print_section(console: Console, section: Section) -> None:
    body, most = section.body, _MOST_ITEMS[type(section.body)]
    if isinstance(body, Table):
        _print_table(console, section.title, body, body.items[:most])
    else:
        console.print(plain(f"\n{section.title}", "bold"))
    if isinstance(body, Findings):
        console.print(table(("", "", ""), map(_finding, body.items[:most])))
    for line in body.items[:most] if isinstance(body, Lines) else ():
        console.print(
            Padding.indent(plain(line.text), 4) if isinstance(line, Detail) else Padding.indent(plain(line), 2)
        )
    if len(body.items) > most:
        console.print(f"and {len(body.items) - most} more in the report", style="dim")
    if section.note:
        console.print(plain(section.note, "dim"))


def _print_table(console: Console, title: str, whole: Table, items: Sequence[Sequence[Cell]]) -> None:
    """Prints a separate table for each phone, since a terminal has no room for a phone column."""
    by_phone = {"": items}
    if "phone" in whole.headers:
        at = whole.headers.index("phone")
        by_phone = {f" on {row[at]}": [other for other in items if other[at] == row[at]] for row in items}
    columns = [index for index in whole.columns() if whole.headers[index] != "phone"]
    for place, own in by_phone.items():
        console.print(plain(f"\n{title}{place}", "bold"))
        cells = [[_cell(row[index]) for index in columns] for row in own]
        console.print(table([whole.headers[index] for index in columns], cells, whole.numeric))


def _cell(cell: Cell) -> Text:
    return (
        plain(cell) if not isinstance(cell, Status) else plain(cell, "dim") if cell.informs else status_text(cell.name)
    )


def _finding(finding: Finding) -> tuple[Text, str, Text]:
    text = plain(finding.message)
    for more in filter(None, (finding.where, finding.detail)):
        text.append(plain(f"\n{more}", "dim"))
    return status_text(finding.status), finding.check, text + plain(f"\n{finding.advice}" if finding.advice else "")
