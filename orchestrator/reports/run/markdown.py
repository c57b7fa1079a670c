"""Renders a run as a pull-request comment, in GitHub's Markdown."""

from collections.abc import Sequence
from functools import partial

from orchestrator.analysis.findings import Finding
from orchestrator.api_models.runs import RunView
from orchestrator.reports.markdown_escaping import brief, code_block, fits_in_code, hyperlink, table_row, with_code
from orchestrator.reports.run import rows, summary
from orchestrator.reports.run.next_steps import command_line, next_steps, without_own_paths
from orchestrator.reports.run.rows import Row
from orchestrator.reports.run.sections import Report
from orchestrator.reports.run.serials import without_serials
from orchestrator.reports.run.shapes import Cell, Detail, Level, Lines, Section, Status, Table
from orchestrator.reports.run.truncation import ReportBlock, fit, utf8_size
from workers.common.text import plural, shorten

_CELL_WIDTH, _LONGEST_LINE, _LONGEST_COMMAND, _LONGEST_ADVICE = 120, 600, 400, 2000
_STATUS_WORDS = {"failed": "Failed", "unknown": "Unknown", "notice": "Note", "known": "Known failure"}
_NOBODYS_FAULT = "This neither clears the change nor counts against it."


def render_markdown(run: RunView, *, link: str | None = None, most_bytes: int = 60_000, setting: bool = False) -> str:
    """Renders the run in at most `most_bytes`, leaving out the least important items first.

    `setting` adds the background sections, such as phones and builds, for a reader who does not know the set-up. Raises
    ValueError if `most_bytes` cannot hold the verdict, a count of what was not tested, and the link.
    """
    run = without_serials(without_own_paths(run))
    verdict, cause = summary.verdict(run), summary.cause(run).rstrip(".")
    report, link_text = Report(run, cause, units=True), f"{hyperlink('Full report', link)}." if link else ""
    sections = report.sections(Level.BACKGROUND if setting else Level.ROUTINE)
    # A pass with no news gets a short comment, unless nothing was compared: then the measurements are the result.
    if run.status == "passed" and summary.has_other_side(run) and all(one.level > Level.NEWS for one in sections):
        sections = [one for one in sections if one.level == Level.BACKGROUND]
        effects = summary.side_effects(run)
        after_setting = " ".join(filter(None, [effects and f"{effects[0].upper()}{effects[1:]}.", link_text]))
        bottom = ""
    else:
        after_setting = _NOBODYS_FAULT if run.status == "inconclusive" else ""
        bottom = _bottom(run, link_text, report.rows)
    gaps = f"**Not tested:** {plural(len(run.not_tested), 'item')}." if run.not_tested else ""
    # An inconclusive run's cause ends with advice on how to get a verdict, so it is cut only if nothing else fits.
    for width in (max(len(cause), 600), 600, 100) if run.status == "inconclusive" else (600, 100):
        why = with_code(shorten(cause, width)) if run.status == "inconclusive" else brief(cause, width)
        top = f"**{verdict}: {why}.**  \n{brief(summary.setting(run), width)}. {after_setting}"
        blocks = list(map(_block, sections))
        page = fit(top.rstrip(), blocks, bottom, most_bytes)
        if page and all(block.shown for block in blocks if not block.rank):  # what was not tested must show
            return page
    for decision in (f"**{verdict}: {brief(cause, 60)}.**", f"**{verdict}.**"):
        line = " ".join(filter(None, [decision, gaps, "The rest is left out for lack of room.", link_text])) + "\n"
        if utf8_size(line) <= most_bytes:
            return line
    raise ValueError(f"the shortest report takes {utf8_size(line)} bytes, which is more than {most_bytes}")


def _block(section: Section) -> ReportBlock:
    body, folded = section.body, section.level == Level.ROUTINE
    title = f"**{section.title}**"
    if folded:
        title = f"<details><summary>{section.title} ({len(body.items):,})</summary>"
    closing = f"\n\n{section.note}" * bool(section.note) + "\n\n</details>" * folded
    block = partial(ReportBlock, section.noun, section.rank, items=body.items, closing=closing, folded=folded)
    if not isinstance(body, Table):
        return block(title + "\n" * folded, draw=_bullet if isinstance(body, Lines) else _finding)
    columns = body.columns()

    def row(cells: Sequence[Cell]) -> str:
        return table_row(_cell(cells[at]) for at in columns)

    rules = "|".join("--:" if body.headers[at] in body.numeric else "---" for at in columns)
    return block(f"{title}\n\n{row(body.headers)}\n|{rules}|", draw=row)


def _cell(cell: Cell) -> str:
    return brief(f"{cell} (informs only)" if isinstance(cell, Status) and cell.informs else str(cell), _CELL_WIDTH)


def _bullet(text: str | Detail) -> str:
    if isinstance(text, Detail):
        return f"  {_bullet(text.text)}"
    return f"- {brief(text.rstrip('.') + '.', _LONGEST_LINE)}"


def _finding(finding: Finding) -> str:
    line = f"- **{_STATUS_WORDS[finding.status]}:** {brief(finding.message.rstrip('.'))}"
    line += f", in {brief(finding.where)}." if finding.where else "."
    if finding.advice:
        line += f" {with_code(shorten(finding.advice, _LONGEST_ADVICE))}"
    return line + (f"\n{code_block(finding.detail)}" if finding.detail else "")


def _bottom(run: RunView, report: str, measured: Sequence[Row]) -> str:
    command = _repro(run, measured)
    last = " ".join(filter(None, [report, command and f"Reproduce: `{command}`"]))
    virtual = any(job.device.virtual for job in run.jobs)
    steps = (f"**{purpose}** `{command}`" for purpose, command in next_steps(run) if _fits(command))
    lines = ["Virtual phones' figures say nothing of real ones." * virtual, last, "  \n".join(steps)]
    return "\n\n".join(filter(None, lines))


def _fits(command: str) -> bool:
    return len(command) <= _LONGEST_COMMAND and fits_in_code(command)


def _repro(run: RunView, measured: Sequence[Row]) -> str | None:
    """Returns the `phonerack repro` command for the worst case that was launched."""
    changed = {id(row.case) for row in measured if row.changed}
    launched = [
        (job, case)
        for job in run.jobs
        for case in job.cases
        if any(launch.side == "head" and launch.command for launch in case.launches)
    ]
    if not launched:
        return None
    job, case = min(launched, key=lambda place: (rows.gravity(*place), id(place[1]) not in changed))
    words = ["--suite", job.suite, "--phone", job.phone, *["--"] * case.label.startswith("-"), case.label]
    line = command_line(run, "repro", run.id, *words[: None if len(job.cases) > 1 else 4])
    return line if _fits(line) else command_line(run, "repro", run.id)
