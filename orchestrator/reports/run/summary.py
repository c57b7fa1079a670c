"""Summarises a run's verdict, cause and set-up in plain words, for a reader who did not start it."""

from collections.abc import Sequence
from dataclasses import replace

from orchestrator.analysis.findings import Finding, findings
from orchestrator.api_models.runs import RunView
from orchestrator.reports.formatting import percent
from orchestrator.reports.run import rows
from orchestrator.reports.run.rows import Row
from workers.common.text import magnitude, plural, shorten
from workers.runtimes.metrics import ENERGY_PER_TOKEN, MEMORY, POWER

_VERDICTS = {"passed": "Passes", "failed": "Fails", "running": "No verdict yet"}
_SLOWDOWNS = {
    "decode_tps": "decoding is {} slower",
    "prefill_tps": "prefill is {} slower",
    "ttft_ms": "time to the first token is {} longer",
    "latency_ms": "latency is {} higher",
    "load_ms": "loading takes {} longer",
    MEMORY: "peak memory is {} higher",
    ENERGY_PER_TOKEN: "a token takes {} more energy",
    POWER: "power is {} higher",
}
_MOST_CAUSES = 3


def verdict(run: RunView) -> str:
    return _VERDICTS.get("failed" if run.failing else run.status, "No verdict")


def telling_rows(run: RunView) -> list[Row]:
    """Returns the metric rows to report. A noise run has none."""
    return [] if run.trigger == "noise" else rows.metric_rows(run)


def findings_below(run: RunView, said: str) -> list[Finding]:
    """Returns the findings to list under the headline `said`, without repeating it or any advice."""
    found, given = [], set[str | None]()
    for one in findings(run):
        if one.check == "run" and one.message.rstrip(".") in said and str(one.advice).rstrip(".") in said:
            continue  # the headline already says all of it
        is_new = one.advice and one.status != "known" and one.advice not in given
        found.append(one if is_new and str(one.advice).rstrip(".") not in said else replace(one, advice=None))
        given.add(one.advice if is_new else None)
    return found


def cause(run: RunView) -> str:
    """Explains the run's status in one phrase, for the headline."""
    if (run.status == "failed" or run.failing) and (
        failures := [one for one in findings(run) if one.status == "failed"]
    ):
        return _failures(failures, telling_rows(run)) + "; the rest is still being measured" * run.failing
    if run.status == "running":
        return "the run is still going"
    if run.status == "passed" and run.trigger != "noise" and not has_other_side(run):
        return "; ".join(filter(None, [run.reason, "there was nothing to compare with"]))
    return run.reason or f"the run {'was ' * (run.status in ('cancelled', 'inconclusive'))}{run.status}"


def has_other_side(run: RunView) -> bool:
    return bool(run.base) or any(job.baseline_run or any(case.comparisons for case in job.cases) for job in run.jobs)


def _failures(failures: Sequence[Finding], measured: Sequence[Row]) -> str:
    """Describes one failure for each kind of check, so that many slow cases cannot hide a wrong output."""
    firsts: dict[str, Finding] = {}
    for finding in failures:
        firsts.setdefault(finding.check, finding)
    if "build" in firsts:  # a failed build explains the other failures
        return firsts["build"].message
    parts, slow = list[str](), slowdowns(measured)
    named = {(row.job.suite, row.job.phone_label, row.job.short_label(row.case)) for row in slow[:1]}
    for one in firsts.values():
        if slow and one.check == "speed":
            others = f" (the worst of {len(slow)} slowdowns)" if len(slow) > 1 else ""
            parts.append(f"{_slowdown(slow[0])} on {slow[0].job.phone_label}{others}")
            continue
        places = ((one.suite, *place) for place in zip(one.phones, one.cases, strict=True))
        parts.append(shorten(one.message, 160) + ("" if parts and named.intersection(places) else f" in {one.where}"))
    return "; ".join(parts[:_MOST_CAUSES])


def slowdowns(measured: Sequence[Row]) -> list[Row]:
    """Returns the rows whose slowdown fails the run, the worst first."""
    return sorted((row for row in measured if row.speed_check == "failed"), key=lambda row: row.harm, reverse=True)


def _size(row: Row) -> float:
    return abs(row.comparison.change or 0) if row.comparison else 0


def _slowdown(row: Row) -> str:
    size = magnitude(_size(row)) if _size(row) else "measurably"
    words = _SLOWDOWNS[row.metric].format(size) if row.metric in _SLOWDOWNS else f"{row.metric} is {size} worse"
    other = {"base": "", "baseline": " than the baseline"}.get(row.against, f" than with {row.against}")
    return f"{row.case_name} {words}{other}"


def setting(run: RunView) -> str:
    """Describes the run's revisions, phones and duration in one line."""
    revisions = rows.revisions(run)
    if pinned := sorted({job.baseline_run for job in run.jobs if job.baseline_run}):
        revisions += f" {'and' if run.base else 'against'} baseline run {', '.join(map(str, pinned))}"
    parts = [revisions, phones(run)]
    if run.finished_at:
        parts.append(rows.duration((run.finished_at - run.started_at).total_seconds()))
    return "; ".join(parts)


def side_effects(run: RunView) -> str:
    """Sums up the largest memory and load time, and the output, for a report that has no room for their tables."""
    parts, measured = [], telling_rows(run)
    for metric, name in ((MEMORY, "memory"), ("load_ms", "load")):
        if own := [row for row in measured if row.metric == metric]:
            row = max(own, key=lambda row: row.measured.value)
            change = row.comparison and percent(row.comparison.change)
            figure = f"{name} {'up to ' * (len(own) > 1)}{row.head} {rows.name_and_unit(metric)[1]}"
            parts.append(figure + (f" ({change})" if change else ""))
    if count := rows.output_outcomes(run)["identical"]:
        parts.append(f"output identical in {plural(count, 'case')}")
    return "; ".join(parts)


def phones(run: RunView) -> str:
    used = {job.phone: job.device.virtual for job in run.jobs if any(case.launches for case in job.cases)}
    total = len({*(job.phone for job in run.jobs), *run.missing_phones})
    if not total:
        return "no phone"
    virtual = sum(used.values())
    note = "" if not virtual else " (virtual)" if virtual == len(used) else f" ({virtual} virtual)"
    return f"{len(used)} of {plural(total, 'phone')}{note}"
