"""Queries runs, and converts them to the views that the API and reports use."""

from collections import Counter
from collections.abc import Sequence
from functools import cache, partial
from pathlib import PurePosixPath

from sqlalchemy import select
from sqlalchemy.orm import Session, joinedload, selectinload, undefer

from orchestrator.analysis.unmeasured import missing_phones, not_tested
from orchestrator.api_models.runs import (
    BuildView,
    CaseView,
    Invocation,
    JobView,
    MetricView,
    RunSummary,
    RunView,
)
from orchestrator.store.first_loads import FirstLoads
from orchestrator.store.tables import Build, DeletedRun, Job, Run, Sample, StoredCase, StoredComparison
from workers.common.blobs import hash_json
from workers.common.errors import UsageError
from workers.common.text import shorten, spell
from workers.protocol import File, LaunchRecord, MetricComparison, Params, Tree
from workers.runtimes.metrics import FIRST_LOAD, group_of, level, prefer_rested

# Loader options that fetch everything `view_run` reads in a few queries, however large the run is.
WHOLE_RUN = (
    undefer(Run.submission_json),
    selectinload(Run.builds),
    selectinload(Run.jobs).options(
        joinedload(Job.phone),
        selectinload(Job.baseline),
        selectinload(Job.launches),
        selectinload(Job.cases).options(selectinload(StoredCase.samples), selectinload(StoredCase.comparisons)),
    ),
)


class NotFound(UsageError):
    """The run, phone or other record that the user named does not exist."""


def find_run(session: Session, name: str | int, *, whole: bool = False) -> Run:
    """Find a run by its number, or by the name "last". `whole` eagerly loads all that its view needs."""
    run, query = None, select(Run).options(*WHOLE_RUN if whole else ())
    if name == "last":
        run = session.scalar(query.order_by(Run.id.desc()).limit(1))
    elif str(name).isdecimal() and len(str(name)) < 10:
        run = session.scalar(query.filter_by(id=int(name)))
        if run is None and session.get(DeletedRun, int(name)) is not None:
            raise NotFound(f"run {name} was deleted, with its project or suite")
    if run is None:
        raise NotFound(f"there is no run '{name}'; `phonerack runs` lists them")
    return run


def _summary(run: Run) -> RunSummary:
    return RunSummary.model_validate(run, from_attributes=True)


def view_run(run: Run) -> RunView:
    view = RunView(
        **dict(_summary(run)),
        strict=run.submission.strict,
        suites=list(run.submission.suites),
        warnings=run.submission.warnings,
        not_tested=[],
        gaps=run.gaps,
        invocation=_invocation(run),
        builds=[_build(build) for build in run.builds],
        jobs=[view_job(job) for job in run.jobs],
    )
    view.not_tested = not_tested(view, run.absences)
    view.missing_phones = missing_phones(view, run.away_phones)
    if unselected := run.submission.unselected_suites:
        view.not_tested.append(f"not selected: suite {', '.join(unselected)}")
    return view


def _invocation(run: Run) -> Invocation:
    typed = run.submission.invocation
    follows = all(suite.follows_revision for suite in run.submission.suites.values())
    return typed if follows else typed.model_copy(update={"ancestors": []})


def _columns(row: object, *names: str) -> dict[str, object]:
    return {name: getattr(row, name) for name in names}


def _build(build: Build) -> BuildView:
    columns = _columns(build, "name", "side", "revision", "target", "cached", "status", "reason", "log")
    return BuildView.model_validate(columns | {"digest": build.tree and Tree.model_validate(build.tree).digest})


def view_job(job: Job) -> JobView:
    launches: dict[int, list[LaunchRecord]] = {}
    for launch in job.launches:
        launches.setdefault(launch.cell, []).append(LaunchRecord.model_validate(launch, from_attributes=True))
    labels = labels_of([(case.name, case.build, case.params) for case in job.cases])
    cases = [_case(case, label, launches.get(case.cell, [])) for case, label in zip(job.cases, labels, strict=True)]
    folder_of, first_loads = cache(partial(_model_folder, job)), FirstLoads(job)
    for row, case in zip(job.cases, cases, strict=True):
        cell = job.request.cells[row.cell]
        exact = {name for plan in cell.cases for name in plan.deterministic}
        groups = {name for plan in cell.cases for name in plan.groups}
        for name, metric in case.metrics.items():
            metric.group = group_of(name, groups) if groups else None
            metric.deterministic = (metric.group or name) in exact
        case.first_loads = first_loads.of(row) if FIRST_LOAD in case.metrics else {}
        if isinstance(folder := cell.options.get("folder"), str):
            case.model_folder = folder_of(row.build, folder)
    return JobView.model_validate(
        _columns(job, "suite", "status", "reason", "pushed_bytes", "seed", "sweeps", "changes")
        | {"phone": job.phone.alias, "device": job.phone_facts, "cases": cases}
        | {"baseline_run": job.baseline_run_id, "baseline": job.baseline.head if job.baseline else None}
    )


def _model_folder(job: Job, build: str, folder: str) -> File | None:
    """The files under a runtime's `folder` option, as one file whose hash is that of their names and contents."""
    trees = (one.tree for one in job.run.builds if (one.name, one.side, one.target) == (build, "head", job.target))
    every = (file for tree in filter(None, trees) for file in Tree.model_validate(tree).files)
    files = {
        str(path.relative_to(folder)): file
        for file in every
        if (path := PurePosixPath(file.path)).is_relative_to(folder)
    }
    sha256 = hash_json(sorted((name, file.sha256) for name, file in files.items()))
    return File(path=folder, sha256=sha256, size=sum(file.size for file in files.values())) if files else None


def labels_of(cases: Sequence[tuple[str, str, Params]]) -> list[str]:
    """Label each (name, build, parameters) case with its name and whatever differs among cases of that name."""
    settings = [(name, {"build": build, **params}) for name, build, params in cases]
    seen: dict[tuple[str, str], list[str]] = {}
    for name, own in settings:
        for key, value in own.items():
            seen.setdefault((name, key), []).append(spell(value))
    counts = Counter(name for name, _ in settings)
    telling = {key for key, values in seen.items() if len(set(values)) > 1 or len(values) < counts[key[0]]}
    return [
        " ".join([name, *(f"{k}={shorten(spell(v), 30)}" for k, v in own.items() if (name, k) in telling)])
        for name, own in settings
    ]


def _metrics(case: StoredCase) -> dict[str, MetricView]:
    found: dict[str, list[tuple[float, bool, bool]]] = {}
    for sample in case.samples:
        if (launch := sample.launch).side == "head":
            found.setdefault(sample.series.metric, []).append((sample.value, bool(launch.throttled), launch.rested))
    by_name = {name: prefer_rested(name, samples) for name, samples in found.items()}
    return {
        name: MetricView(
            value=level(name, samples),
            samples=[value for value, _ in samples],
            throttled=[throttled for _, throttled in samples],
            better=case.better.get(name),
        )
        for name, samples in by_name.items()
    }


def _comparisons(case: StoredCase) -> list[dict[str, object]]:
    samples: dict[tuple[str, str], list[Sample]] = {}
    for sample in case.samples if case.comparisons else ():
        samples.setdefault((sample.series.metric, sample.launch.phase), []).append(sample)
    return [_comparison(row, samples.get((row.metric, row.role), [])) for row in case.comparisons]


def _comparison(row: StoredComparison, own: Sequence[Sample]) -> dict[str, object]:
    samples = [{"side": one.launch.side, "value": one.value, "throttled": bool(one.launch.throttled)} for one in own]
    columns = _columns(row, *(name for name in MetricComparison.model_fields if name != "interval"))
    return columns | {"interval": None if row.low is None else (row.low, row.high), "samples": samples}


def _case(case: StoredCase, label: str, launches: list[LaunchRecord]) -> CaseView:
    stored = _columns(case, *(name for name in CaseView.model_fields if name in StoredCase.__table__.columns))
    return CaseView.model_validate(
        stored
        | {
            "label": label,
            "metrics": _metrics(case),
            "comparisons": _comparisons(case),
            "offload": case.offload.get("head", []),
            "base_offload": case.offload.get("base", []),
            "output": case.produced.get("head", {}).get("text"),
            "base_output": case.produced.get("base", {}).get("text"),
            "launches": launches,
        }
    )
