"""Reads runs as users see them."""

import statistics
from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from orchestrator.analysis.verdict import not_tested
from orchestrator.results import (
    BuildView,
    CaseView,
    JobView,
    LaunchView,
    MetricView,
    Progress,
    RunSummary,
    RunView,
    Step,
)
from orchestrator.store.tables import Attempt, Build, Case, Job, Run
from workers.errors import UsageError
from workers.protocol import Tree
from workers.runtimes.metrics import TEMPERATURE
from workers.text import shorten, spell


def find_run(session: Session, name: str | int) -> Run:
    """By its number, or "last"."""
    run = None
    if name == "last":
        run = session.scalar(select(Run).order_by(Run.id.desc()).limit(1))
    elif str(name).isdecimal() and len(str(name)) < 10:
        run = session.get(Run, int(name))
    if run is None:
        raise UsageError(f"there is no run '{name}'; `phonerack runs` lists them")
    return run


def _summary(run: Run) -> RunSummary:
    return RunSummary.model_validate(run, from_attributes=True)


def recent_runs(session: Session, limit: int) -> list[RunSummary]:
    return [_summary(run) for run in session.scalars(select(Run).order_by(Run.id.desc()).limit(limit))]


def view_run(run: Run) -> RunView:
    view = RunView(
        **dict(_summary(run)),
        strict=run.submission["strict"],
        suites=list(run.submission["suites"]),
        warnings=run.submission["warnings"],
        not_tested=[],
        builds=[_build(build) for build in run.builds],
        jobs=[_job(job) for job in run.jobs],
    )
    view.not_tested = not_tested(view, run.absences)
    if unselected := run.submission["unselected_suites"]:
        view.not_tested.append(f"not selected: suite {', '.join(unselected)}")
    return view


def view_progress(session: Session, run: Run) -> Progress:
    live = {attempt.work: attempt.progress for attempt in session.scalars(select(Attempt).filter_by(ended_at=None))}
    names: dict[Build | Job, str] = {build: f"build {build.name} ({build.side})" for build in run.builds}
    names |= {job: f"{job.suite} on {job.phone.alias}" for job in run.jobs}
    steps = [
        Step(name=name, status="cached" if getattr(work, "cached", False) else work.status, detail=live.get(work, ""))
        for work, name in names.items()
    ]
    return Progress.model_validate({"status": run.status, "steps": steps})


def _columns(row: object, *names: str) -> dict[str, object]:
    return {name: getattr(row, name) for name in names}


def _build(build: Build) -> BuildView:
    columns = _columns(build, "name", "side", "revision", "target", "cached", "status", "reason", "log")
    return BuildView.model_validate(columns | {"digest": build.tree and Tree.model_validate(build.tree).digest})


def _job(job: Job) -> JobView:
    launches: dict[int, list[LaunchView]] = {}
    for launch in job.launches:
        columns = _columns(launch, "side", "warmup", "command", "duration_s", "exit_code", "failure", "log")
        launches.setdefault(launch.cell, []).append(LaunchView.model_validate(columns | launch.sensors))
    labels = _labels(job.cases)
    cases = [_case(case, label, launches.get(case.cell, [])) for case, label in zip(job.cases, labels, strict=True)]
    columns = _columns(job, "suite", "status", "reason", "pushed_bytes")
    return JobView.model_validate(columns | {"phone": job.phone.alias, "device": job.phone_facts, "cases": cases})


def _labels(cases: Sequence[Case]) -> list[str]:
    """Each case's name, with whatever tells it from others of that name."""
    seen: dict[tuple[str, str], set[str]] = {}
    settings = [{"build": case.build, **case.params} for case in cases]
    for case, own in zip(cases, settings, strict=True):
        for key, value in own.items():
            seen.setdefault((case.name, key), set()).add(spell(value))
    return [
        " ".join([case.name, *(f"{k}={shorten(spell(v), 30)}" for k, v in own.items() if len(seen[case.name, k]) > 1)])
        for case, own in zip(cases, settings, strict=True)
    ]


def _case(case: Case, label: str, launches: list[LaunchView]) -> CaseView:
    values: dict[str, dict[str, list[float]]] = {"base": {}, "head": {}}
    for sample in case.samples:
        values[sample.launch.side].setdefault(sample.series.metric, []).append(sample.value)
    metrics = {
        name: MetricView(
            value=max(samples) if name == TEMPERATURE else statistics.median(samples),
            samples=samples,
            base_samples=values["base"].get(name, []),
        )
        for name, samples in values["head"].items()
    }
    comparisons = [
        _columns(row, "against", "metric", "base", "change", "verdict", "pairs", "decides")
        | {"interval": None if row.low is None else (row.low, row.high)}
        for row in case.comparisons
    ]
    return CaseView.model_validate(
        _columns(case, "name", "build", "params", "status", "reason", "failure", "checks", "models")
        | {
            "label": label,
            "metrics": metrics,
            "comparisons": comparisons,
            "offload": case.offload.get("head", []),
            "base_offload": case.offload.get("base", []),
            "output": case.output.get("head"),
            "base_output": case.output.get("base"),
            "launches": launches,
        }
    )
