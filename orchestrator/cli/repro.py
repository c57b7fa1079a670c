"""`repro`."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli.history import RunName
from orchestrator.cli.output import JsonFlag, print_json, tell, write
from orchestrator.config.settings import Settings
from workers.errors import UsageError
from workers.text import plural, shorten, suggest

if TYPE_CHECKING:
    from orchestrator.reports.repro import Repro
    from orchestrator.results import CaseView
    from orchestrator.store.tables import Job, Run
    from workers.blobs import BlobStore


class Side(StrEnum):
    head = "head"
    base = "base"


def repro(
    run: RunName = "last",
    case: Annotated[str | None, typer.Argument(metavar="CASE", help="Words of its name, as reports show it.")] = None,
    suite: Annotated[str | None, typer.Option(metavar="NAME")] = None,
    phone: Annotated[str | None, typer.Option(metavar="NAME", help="Its alias, serial or id.")] = None,
    side: Annotated[Side, typer.Option(help="Whose launch to repeat.")] = Side.head,
    as_json: JsonFlag = False,
) -> None:
    """Print plain adb commands that repeat one launch of a case. By default, of the first that failed."""
    from orchestrator.reports.repro import script
    from orchestrator.store.database import Database
    from orchestrator.store.views import find_run
    from workers.blobs import BlobStore

    settings = Settings.from_environment()
    with Database(settings) as database, database.reading() as session:
        job, index, view = _choose(find_run(session, run), case, suite, phone, side)
        found = _gather(job, index, view, side, BlobStore(settings.blobs))
    text = script(found, BlobStore(settings.blobs))
    if as_json:
        print_json({"title": found.title, "script": text})
    else:
        write(text)


def _choose(
    run: "Run", words: str | None, suite: str | None, phone: str | None, side: Side
) -> tuple["Job", int, "CaseView"]:
    from orchestrator.store.phones import as_candidate
    from orchestrator.store.views import view_job

    jobs = [job for job in run.jobs if suite in (None, job.suite)]
    if not jobs and suite:
        raise UsageError(f"run {run.id} has no suite '{suite}'; {suggest(suite, {job.suite for job in run.jobs})}")
    jobs = [job for job in jobs if phone is None or as_candidate(job.phone, ready=True).answers_to(phone)]
    if not jobs and phone:
        raise UsageError(
            f"no phone of that run is called '{phone}'; {suggest(phone, {j.phone.alias for j in run.jobs})}"
        )
    cases = [(job, row.cell, view) for job in jobs for row, view in zip(job.cases, view_job(job).cases, strict=True)]
    named = [one for one in cases if set((words or "").split()) <= {one[0].suite, *one[2].label.split()}]
    if not named and words:
        labels = {f"{job.suite} {view.label}" for job, _, view in cases}
        raise UsageError(f"no case of run {run.id} is called '{words}'; {shorten(suggest(words, labels), 600)}")
    launched = [one for one in named if any(made.side == side and made.command for made in one[2].launches)]
    if not launched:
        why = next((f": {view.reason}" for _, _, view in named if view.reason), "")
        raise UsageError(f"the {side} was not launched there, so there is nothing to repeat{why}")
    if others := len({(job.id, cell) for job, cell, _ in launched}) - 1:
        tell(f"For one of the {plural(others, 'other')}, name a case or give --suite or --phone.")
    return min(launched, key=lambda one: ("failed", "inconclusive", "skipped", "passed").index(one[2].status))


def _gather(job: "Job", index: int, case: "CaseView", side: Side, blobs: "BlobStore") -> "Repro":
    from orchestrator.planning.submission import SuiteRequest
    from orchestrator.reports.repro import Repro
    from orchestrator.scheduling.runs import builds_of
    from workers.measure.contents import Contents
    from workers.protocol import Tree
    from workers.runtimes.android_app import AndroidApp
    from workers.runtimes.registry import load_runtime

    suite = SuiteRequest.model_validate(job.run.submission["suites"][job.suite])
    cell, runtime = suite.cells[index], load_runtime(suite.runtime)
    tree = next(Tree.model_validate(one.tree) for one in builds_of(job) if (one.name, one.side) == (case.build, side))
    files = case.files.get("head" if side is Side.head else "base", {})
    if lost := [file.path for file in (*tree.files, *files.values()) if not blobs.has(file.sha256)]:
        raise UsageError(f"{lost[0]} is no longer stored in {blobs.root}")
    app = (
        runtime.resolve(runtime.options(**cell.options), Contents(blobs).apks(tree))
        if isinstance(runtime, AndroidApp)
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
        mask=next((held.split()[-1] for held in case.conditions if held.startswith("pinned to")), None),
        apks=app.apk or () if app else (),
        package=app.package if app else None,
        counted=not any("simpleperf" in check.message for check in case.checks if check.name == "conditions"),
    )
