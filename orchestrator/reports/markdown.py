"""A run as a pull-request comment, in GitHub's Markdown."""

import shlex
from collections.abc import Callable, Iterator, Sequence

from orchestrator.analysis.findings import Finding
from orchestrator.reports import headline, rows
from orchestrator.reports.fitting import Section, fit, utf8_size
from orchestrator.reports.markup import brief, code_block, fits_in_code, hyperlink, literal, table_row, with_code
from orchestrator.reports.rows import Row
from orchestrator.reports.serials import without_serials
from orchestrator.results import CaseView, JobView, RunView
from workers.text import plural, shorten

__all__ = ["literal", "render_markdown"]

_CELL_WIDTH, _LONGEST_COMMAND, _LONGEST_ADVICE = 120, 400, 2000
_STATUS_WORDS = {"failed": "Failed", "unknown": "Unknown", "notice": "Note", "known": "Known failure"}
_NOBODYS_FAULT = "This neither clears the change nor counts against it."


def render_markdown(run: RunView, *, link: str | None = None, most_bytes: int = 60_000, setting: bool = False) -> str:
    """`setting` adds the phones' versions and the models, for a reader who does not know them.

    Raises ValueError if `most_bytes` cannot hold the verdict, a count of what was not tested, and the link.
    """
    run = without_serials(run)
    verdict, cause = headline.verdict(run), headline.cause(run).rstrip(".")
    found, measured = headline.findings_below(run, cause), headline.telling_rows(run)
    report = f"{hyperlink('Full report', link)}." if link else ""
    sections = _sections(run, found, measured)
    if _all_is_well(run, sections):
        sections, after_setting, bottom = [], report, ""
    else:
        after_setting = _NOBODYS_FAULT if run.status == "inconclusive" else ""
        bottom = _bottom(run, report, measured)
    if setting and (used := [*dict.fromkeys(map(rows.phone_text, run.jobs)), *rows.model_lines(run)]):
        sections.append(Section("phone or model", 2, "**Phones and models**", used, _bullet))
    gaps = f"**Not tested:** {plural(len(run.not_tested), 'item')}." if run.not_tested else ""
    # With no verdict, the cause ends in what settles it, so it is cut only if nothing else fits.
    for width in (max(len(cause), 600), 600, 100) if run.status == "inconclusive" else (600, 100):
        why = with_code(shorten(cause, width)) if run.status == "inconclusive" else brief(cause, width)
        top = f"**{verdict}: {why}.**  \n{brief(headline.setting(run), width)}. {after_setting}"
        page = fit(top.rstrip(), sections, bottom, most_bytes)
        if page and not any(section.items is run.not_tested and not section.shown for section in sections):
            return page
    for decision in (f"**{verdict}: {brief(cause, 60)}.**", f"**{verdict}.**"):
        line = " ".join(filter(None, [decision, gaps, "The rest is left out for lack of room.", report])) + "\n"
        if utf8_size(line) <= most_bytes:
            return line
    raise ValueError(f"the shortest report takes {utf8_size(line)} bytes, which is more than {most_bytes}")


def _all_is_well(run: RunView, sections: Sequence[Section]) -> bool:
    # With no other side, the figures are all that the run has to tell.
    return run.status == "passed" and all(one.folded and headline.has_other_side(run) for one in sections)


def _sections(run: RunView, found: Sequence[Finding], measured: Sequence[Row]) -> list[Section]:
    changed, rest = [row for row in measured if row.changed], [row for row in measured if not row.changed]
    # The table tells of slowdowns and of noise.
    told = [one for one in found if one.check != "speed" or one.status not in ("failed", "notice") or not changed]
    facts = [*(f"Warning: {warning}" for warning in run.warnings), *rows.change_lines(run)]
    if told or changed:
        facts += _outputs(run)
    noise = f"{table_row(rows.NOISE_HEADERS)}\n|---|---|---|--:|--:|--:|--:|--:|"
    sections = [
        _table("changed result", 2, changed),
        Section("noise figure", 2, noise, rows.noise_rows(run), _cells, f"\n\n{rows.NOISE_NOTE}"),
        Section("finding", 1, "**Evidence**", told, _finding),
        Section("comparison note", 3, "**How the sides compared**", _compared(run, changed), _circumstances),
        Section("other note", 4, "**Also**", facts, _bullet),
        Section("untested item", 0, "**Not tested**", run.not_tested, _bullet),
        _folded(_table("other result", 5, rest)),
    ]
    return [section for section in sections if section.items]


def _bullet(text: str) -> str:
    return f"- {brief(text.rstrip('.') + '.')}"


def _cells(cells: Sequence[str]) -> str:
    return table_row(brief(cell, _CELL_WIDTH) for cell in cells)


def _table(noun: str, rank: int, body: Sequence[Row]) -> Section:
    others = {row.against for row in body} - {""}
    only = next(iter(others)) if len(others) == 1 else None  # then it can head its own column
    columns: list[tuple[str, str, Callable[[Row], str], bool]] = [
        ("", "---", _verdict, bool(others)),
        ("phone", "---", lambda row: row.job.phone_label, True),
        ("case", "---", lambda row: row.case_name, True),
        ("metric", "---", lambda row: rows.name_and_unit(row.metric)[0], True),
        ("against", "---", lambda row: row.against, len(others) > 1),
        (only or "other", "--:", lambda row: _with_unit(row, row.base), bool(others)),
        ("head", "--:", lambda row: _with_unit(row, row.head), True),
        ("change (95% interval)" if others else "", "---", _change, bool(others) or any(r.throttling for r in body)),
    ]
    titles, rules, draws, _ = zip(*(column for column in columns if column[3]), strict=True)
    opening = f"{_cells(titles)}\n|{'|'.join(rules)}|"
    return Section(noun, rank, opening, body, lambda row: _cells([draw(row) for draw in draws]))


def _verdict(row: Row) -> str:
    note = " (informs only)" if row.informs else " (known)" if row.speed_check == "known" else ""
    return f"{row.verdict}{note}" if row.verdict else ""


def _with_unit(row: Row, value: str) -> str:
    return f"{value} {rows.name_and_unit(row.metric)[1]}" if value else ""


def _change(row: Row) -> str:
    return "; ".join(filter(None, [row.change, row.throttling and f"throttled in {row.throttling}"]))


def _folded(table: Section) -> Section:
    same = sum(row.verdict == "same" for row in table.items)
    alone = sum(row.verdict is None for row in table.items)
    counts = ((same, "unchanged"), (len(table.items) - same - alone, "for information"), (alone, "not compared"))
    summary = ", ".join(f"{plural(count, 'result')} {state}" for count, state in counts if count)
    table.opening = f"<details><summary>{summary}</summary>\n\n{table.opening}"
    table.closing, table.folded = "\n\n</details>", True
    return table


def _finding(finding: Finding) -> str:
    line = f"- **{_STATUS_WORDS[finding.status]}:** {brief(finding.message.rstrip('.'))}"
    line += f", in {brief(finding.where)}." if finding.where else "."
    if finding.advice:
        line += f" {with_code(shorten(finding.advice, _LONGEST_ADVICE))}"
    return line + (f"\n{code_block(finding.detail)}" if finding.detail else "")


def _compared(run: RunView, changed: Sequence[Row]) -> list[tuple[JobView, CaseView, str]]:
    """The cases that changed or failed, each with the side that it was compared with."""
    places = [(row.job, row.case, row.against) for row in changed]
    places += [
        (job, case, against)
        for job in run.jobs
        for case in job.cases
        if case.status == "failed"
        for against in case.differences
    ]
    return list({(id(case), other): (job, case, other) for job, case, other in places if case.differences}.values())


def _circumstances(place: tuple[JobView, CaseView, str]) -> str:
    job, case, against = place
    parts = [
        f"{one.metric} confirmed {one.verdict} on fresh pairs ({one.pairs} in all)"
        for one in case.comparisons
        if one.against == against and one.verdict in ("worse", "better") and rows.speed_check(case, one)
    ]
    parts += case.differences.get(against, [])
    where = f"{rows.case_name(job, case)} on {job.phone_label}, head against {against}"
    return f"- {brief(where)}: {brief('; '.join(parts), 600)}."


def _outputs(run: RunView) -> Iterator[str]:
    """Output that was wrong or changed is among the findings."""
    every = ([check for check in case.checks if check.name == "output"] for job in run.jobs for case in job.cases)
    right = (checks for checks in every if all(check.status == "passed" for check in checks))
    if count := sum(any(check.code in ("matches", "accepted") for check in checks) for checks in right):
        yield f"Output is identical to what it was compared with in {plural(count, 'case')}"


def _bottom(run: RunView, report: str, measured: Sequence[Row]) -> str:
    command = _repro(run, measured)
    last = " ".join(filter(None, [report, command and f"Reproduce: `{command}`"]))
    virtual = any(job.device.virtual for job in run.jobs)
    return "\n\n".join(filter(None, ["Virtual phones' figures say nothing of real ones." * virtual, last]))


def _repro(run: RunView, measured: Sequence[Row]) -> str | None:
    """For the gravest case that was launched."""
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
    command = shlex.join(["phonerack", "repro", str(run.id), *words[: None if len(job.cases) > 1 else 4]])
    return command if len(command) <= _LONGEST_COMMAND and fits_in_code(command) else f"phonerack repro {run.id}"
