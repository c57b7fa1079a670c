"""Finds the launch that a user wants to reproduce, and gathers what its repro script needs."""

from pathlib import Path

from orchestrator.analysis.pytest_cases import is_test
from orchestrator.api_models.runs import CaseView, ReproView
from orchestrator.reports.run.repro_script import Repro, script
from orchestrator.reports.run.rows import gravity
from orchestrator.scheduling.runs import builds_of
from orchestrator.store.phones import as_candidate
from orchestrator.store.run_views import view_job
from orchestrator.store.tables import Job, Run
from workers.common.blobs import BlobStore
from workers.common.errors import UsageError
from workers.common.text import shorten, suggest
from workers.measure.artifact_cache import ArtifactCache
from workers.protocol import Side, Tree
from workers.protocol.quality import DATASET, QualityTask
from workers.runtimes import AppRuntime
from workers.runtimes.registry import load_runtime


def view_repro(
    run: Run,
    words: str | None,
    suite: str | None,
    phone: str | None,
    side: Side,
    blobs: BlobStore,
    folder: Path,
    with_secrets: bool = True,
) -> ReproView:
    launched = _choose(run, words, suite, phone, side)
    found = _gather(*launched[0], side, blobs, with_secrets)
    return ReproView(
        title=found.title,
        script=script(found, BlobStore(folder)),
        blobs=sorted({file.sha256 for file in (*found.tree.files, *found.files.values())}),
        others=len({(job.id, cell, is_test(case) and case.name) for job, cell, case in launched}) - 1,
    )


def _choose(
    run: Run, words: str | None, suite: str | None, phone: str | None, side: Side
) -> list[tuple[Job, int, CaseView]]:
    """Returns the matching cases that were launched, with their jobs and cell indexes, the worst first."""
    jobs = [job for job in run.jobs if suite in (None, job.suite)]
    if not jobs and suite:
        raise UsageError(f"run {run.id} has no suite '{suite}'; {suggest(suite, {job.suite for job in run.jobs})}")
    jobs = [job for job in jobs if phone is None or as_candidate(job.phone).answers_to(phone)]
    if not jobs and phone:
        raise UsageError(
            f"no phone of that run is called '{phone}'; {suggest(phone, {j.phone.alias for j in run.jobs})}"
        )
    views = {job.id: view_job(job) for job in jobs}
    cases = [(job, row.cell, view) for job in jobs for row, view in zip(job.cases, views[job.id].cases, strict=True)]
    named = [one for one in cases if set((words or "").split()) <= {one[0].suite, *one[2].label.split()}]
    if not named and words:
        labels = {f"{job.suite} {view.label}" for job, _, view in cases}
        raise UsageError(f"no case of run {run.id} is called '{words}'; {shorten(suggest(words, labels), 600)}")
    launched = [one for one in named if any(made.side == side and made.command for made in one[2].launches)]
    if not launched:
        why = next((f": {view.reason}" for _, _, view in named if view.reason), "")
        raise UsageError(f"the {side} was not launched there, so there is nothing to repeat{why}")
    return sorted(launched, key=lambda one: gravity(views[one[0].id], one[2]))


def _gather(job: Job, index: int, case: CaseView, side: Side, blobs: BlobStore, with_secrets: bool) -> Repro:
    suite = job.request
    cell, runtime = suite.cells[index], load_runtime(suite.runtime)
    tree = next(Tree.model_validate(one.tree) for one in builds_of(job) if (one.name, one.side) == (case.build, side))
    files = dict(case.files.get(side, {}))
    if lost := [file.path for file in (*tree.files, *files.values()) if not blobs.has(file.sha256)]:
        raise UsageError(f"{lost[0]} is no longer stored")
    prompt = _telling_prompt(cell.quality, blobs.path(files.pop(DATASET).sha256), case) if cell.quality else ""
    app = (
        runtime.resolve(runtime.options(**cell.options), ArtifactCache(blobs).apks(tree))
        if isinstance(runtime, AppRuntime)
        else None
    )
    launches = [made for made in case.launches if made.side == side and made.command]
    return Repro(
        title=f"Run {job.run_id}: {job.suite} {case.label} on {job.phone.alias}, the {side} ({case.status})",
        runtime=suite.runtime,
        cell=cell,
        tree=tree,
        files=files,
        launch=next((made for made in launches if made.failure), launches[-1]),
        mask=case.cores,
        apks=app.apk or () if app else (),
        package=app.package if app else None,
        with_secrets=with_secrets,
        prompt=prompt,
        case=case.name,
        is_a_forks=side == "head" and not job.run.trusted,
        phone=job.phone_facts | {"alias": job.phone.alias, "tags": as_candidate(job.phone).tags},
        counted=not any(check.code == "counters_refused" for check in case.checks),
    )


def _telling_prompt(task: QualityTask, dataset: Path, case: CaseView) -> str:
    """The prompt of the item that flipped most, or else of the first."""
    from workers.quality.dataset import Dataset  # few runs need these modules' imports
    from workers.quality.scorers import BUILT_IN, Scorer

    flips = (flip for change in (case.quality.changes if case.quality else ()) for flip in change.flips)
    line = next((flip.line for flip in flips), 0)
    item = next(item for item in Dataset(dataset, DATASET) if item.line >= line)
    return BUILT_IN.get(task.scorer, Scorer)(task).prompt(item)
