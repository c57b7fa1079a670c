"""A run in the terminal. Users' text goes in as `Text`, so it is never read as markup or escape codes."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from orchestrator.reports import delegation, headline, rows
from orchestrator.reports.serials import without_serials
from orchestrator.results import RunView
from workers.text import printable

_MOST_ROWS = 30
_MOST_FINDINGS = 15
_STYLES = {
    "red": ("failed", "worse", "error", "quarantined", "boot-looping"),
    "green": ("passed", "better", "built", "cached", "ready"),
    "yellow": ("inconclusive", "unknown", "notice", "cancelled", "recovering", "held", "unauthorized", "recovery"),
    "cyan": ("running", "busy"),
}


def plain(text: object, style: str = "") -> Text:
    return Text(printable("" if text is None else str(text)), style)


def status_style(status: str | None) -> str:
    return next((style for style, statuses in _STYLES.items() if status in statuses), "dim")


def status_text(status: str | None) -> Text:
    return plain(status, status_style(status))


def table(headers: Sequence[str], body: Iterable[Sequence[object]], right: Sequence[str] = ()) -> Table:
    """Columns that are empty throughout are left out."""
    cells = [[cell if isinstance(cell, Text) else plain(cell) for cell in row] for row in body]
    used = [index for index in range(len(headers)) if any(row[index] for row in cells)]
    result = Table(box=None, pad_edge=False, header_style="dim", show_header=any(headers))
    for index in used:
        result.add_column(
            plain(headers[index]), justify="right" if headers[index] in right else "left", overflow="fold"
        )
    for row in cells:
        result.add_row(*(row[index] for index in used))
    return result


def print_run(console: Console, run: RunView, *, setting: bool = False) -> None:
    """`setting` adds the phones' versions, for a reader who does not know them."""
    run = without_serials(run)
    # Not broken into lines, so that a command in it can be copied from a log.
    console.print(plain(rows.decision(run), f"bold {status_style(run.status)}"), soft_wrap=run.status == "inconclusive")
    console.print(plain(rows.summary(run), "dim"))
    _print_findings(console, run)
    if run.trigger == "noise":
        _print_noise(console, run)
    else:
        _print_metrics(console, run)
    _print_table(console, "Where the work ran", delegation.RUN_HEADERS, delegation.run_rows(run))
    answers = [case.acceleration for job in run.jobs for case in job.cases if case.acceleration]
    if any(not one.accelerated or one.faster_than_cpu is not None for one in answers):  # or it says nothing new
        _print_table(console, "Acceleration", delegation.ANSWER_HEADERS, delegation.answer_rows(run))
    _print_list(console, "Libraries and drivers that changed", rows.change_lines(run))
    _print_list(console, "Models", rows.model_lines(run))
    _print_list(console, "Phones", list(dict.fromkeys(map(rows.phone_text, run.jobs))) if setting else [])
    _print_list(console, "Best of each sweep", [rows.sweep_text(job, one) for job in run.jobs for one in job.sweeps])
    _print_list(
        console,
        "Sustained",
        [
            f"{rows.case_name(job, case)} on {job.phone_label}, {role}: {rows.sustained_text(one)}"
            for job in run.jobs
            for case in job.cases
            for role, one in case.sustained.items()
        ],
    )
    # A decision that already names the only gap need not repeat it.
    _print_list(console, "Not tested", [gap for gap in run.not_tested if gap not in (run.reason or "")])
    if any(job.device.virtual for job in run.jobs):
        console.print(plain(f"\n{rows.VIRTUAL_NOTE}", "dim"))
    if run.report:
        console.print(plain(f"Report: {run.report}"), soft_wrap=True)


def _print_list(console: Console, title: str, lines: Sequence[str]) -> None:
    if lines:
        console.print(f"\n{title}", style="bold")
    for line in lines[:_MOST_ROWS]:
        console.print(Padding.indent(plain(line), 2))
    _print_rest(console, len(lines) - _MOST_ROWS)


def _print_table(console: Console, title: str, headers: Sequence[str], body: Sequence[Sequence[str]]) -> None:
    """One table for each phone, which is the first column: a terminal has no room for it."""
    for phone in dict.fromkeys(row[0] for row in body[:_MOST_ROWS]):
        console.print(plain(f"\n{title} on {phone}", "bold"))
        console.print(table(headers[1:], [row[1:] for row in body[:_MOST_ROWS] if row[0] == phone]))
    _print_rest(console, len(body) - _MOST_ROWS)


def _print_rest(console: Console, count: int) -> None:
    if count > 0:
        console.print(f"and {count} more in the report", style="dim")


def _print_noise(console: Console, run: RunView) -> None:
    if lines := rows.noise_rows(run):
        console.print()
        console.print(table(rows.NOISE_HEADERS, lines, right=rows.NOISE_HEADERS[3:]))
        console.print(plain(rows.NOISE_NOTE, "dim"))


def _print_findings(console: Console, run: RunView) -> None:
    # The table tells of slowdowns.
    found = [
        one for one in headline.findings_below(run, run.reason or "") if (one.check, one.status) != ("speed", "failed")
    ]
    lines = []
    for finding in found[:_MOST_FINDINGS]:
        text = plain(finding.message)
        for more in filter(None, (finding.where, finding.detail)):
            text.append(plain(f"\n{more}", "dim"))
        text.append(plain(f"\n{finding.advice}" if finding.advice else ""))
        lines.append((status_text(finding.status), finding.check, text))
    if lines:
        console.print()
        console.print(table(("", "", ""), lines))
    _print_rest(console, len(found) - _MOST_FINDINGS)


def _print_metrics(console: Console, run: RunView) -> None:
    shown = headline.telling_rows(run)
    if not shown:
        return
    others = {row.against for row in shown} - {""}
    only = others.pop() if len(others) == 1 else None  # then it can head its own column
    for phone in dict.fromkeys(row.job.phone_label for row in shown[:_MOST_ROWS]):
        headers = ("", phone, "metric", "against", only or "other", "head", "change (95%)", "throttled")
        lines = [
            (
                plain(row.verdict, "dim") if row.informs else status_text(row.verdict),
                *(row.case_name, row.metric, "" if only else row.against),
                *(row.base, row.head, row.change, row.throttling),
            )
            for row in shown[:_MOST_ROWS]
            if row.job.phone_label == phone
        ]
        console.print()
        console.print(table(headers, lines, right=headers[4:6]))
    _print_rest(console, len(shown) - _MOST_ROWS)
