"""API routes that submit, plan, follow and cancel runs, and manage baselines and accepted output."""

import logging
import pathlib
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Path, Query

from orchestrator.alerts.decisions import follow_acceptance
from orchestrator.alerts.record_run import enters_history
from orchestrator.api_models.farm import BaselineRequest, CarryRequest, Page, PinView
from orchestrator.api_models.plans import Forecast
from orchestrator.api_models.runs import BISECT, PULL_REQUEST, ListedRun, Progress, ReproView, RunSummary, RunView
from orchestrator.config.checkouts import Checkout
from orchestrator.planning.submission import RerunRequest, Submission
from orchestrator.scheduling.baselines import Reference
from orchestrator.scheduling.coordinator import Coordinator
from orchestrator.scheduling.estimates import Forecaster
from orchestrator.scheduling.progress import view_progress
from orchestrator.scheduling.runs import Origin, cancel_run, create_run, plan_submission
from orchestrator.store import baselines
from orchestrator.store.checkouts import project_name
from orchestrator.store.run_search import RunFilter, search_runs
from orchestrator.store.run_views import find_run, view_run
from orchestrator.web.auth import READ, SUBMIT, Access, Caller, Who
from orchestrator.web.paging import USUAL_LIMIT, After, Limit, first_page, page_of
from orchestrator.web.repro import view_repro
from workers.common.errors import UsageError
from workers.measure.stats.rules import lengthened
from workers.protocol import Side

RunName = Annotated[str, Path(max_length=100, description="A run's number, or `last`.")]

log = logging.getLogger(__name__)


def run_routes(coordinator: Coordinator, access: Access) -> list[APIRouter]:
    reading, submitting, database = access.router(READ, "runs"), access.router(SUBMIT, "runs"), coordinator.database

    @reading.get("/runs")
    def list_runs(
        wanted: Annotated[RunFilter, Depends()],
        limit: Limit = USUAL_LIMIT,
        after: Annotated[int | None, Query(ge=0, lt=2**31)] = None,
    ) -> Page[ListedRun]:
        """Lists runs, the latest first."""
        with database.reading() as session:
            return first_page(search_runs(session, wanted, limit + 1, after), lambda run: str(run.id), limit)

    @reading.get("/runs/{run}")
    def get_run(run: RunName) -> RunView:
        with database.reading() as session:
            return view_run(find_run(session, run, whole=True))

    @reading.get("/runs/{run}/progress")
    def get_progress(run: RunName) -> Progress:
        with database.reading() as session:
            return view_progress(session, find_run(session, run), coordinator.timing)

    @reading.get("/runs/{run}/repro")
    def get_repro(
        run: RunName,
        who: Who,
        case: str | None = None,
        suite: str | None = None,
        phone: str | None = None,
        side: Side = "head",
        folder: Annotated[str, Query(description="Where the caller keeps blobs.")] = "blobs",
    ) -> ReproView:
        with database.reading() as session:
            found = find_run(session, run, whole=True)
            return view_repro(
                found, case, suite, phone, side, coordinator.blobs, pathlib.Path(folder), who.role in SUBMIT
            )

    @reading.get("/baselines")
    def list_baselines(limit: Limit = USUAL_LIMIT, after: After = None) -> Page[PinView]:
        with database.reading() as session:
            return page_of(baselines.view_pins(session), lambda pin: f"{pin.project} /{pin.suite}", limit, after)

    @submitting.post("/runs", status_code=201)
    def submit_run(submission: Submission, who: Who) -> dict[str, int]:
        """Submits a run. Every file that the submission names must be uploaded as a blob first."""
        if absent := sorted(sha256 for sha256 in submission.blobs if not coordinator.blobs.renew(sha256)):
            raise UsageError(f"blob {absent[0]} is not stored")
        return start(submission, who, {})

    @submitting.post("/runs/{run}/rerun", status_code=201)
    def rerun(run: RunName, request: RerunRequest, who: Who) -> dict[str, int]:
        """Starts a new run with the same commits, config and files, on the farm's current phones."""
        with database.reading() as session:
            old = find_run(session, run)
            if old.trigger == PULL_REQUEST or not old.trusted:
                raise UsageError(f"run {old.id} answers a pull request; comment `/phonerack rerun` on that")
            anew: dict[str, object] = {"history": enters_history(old), "priority": "normal", "seed": None}
            anew |= request.model_dump(include={"owner", "key"})
            phones = request.model_dump(include={"virtual", "beside_farm"})
            anew["invocation"] = old.submission.invocation.model_copy(update=phones)
            if request.longer > 1:
                anew["suites"] = {
                    name: suite.model_copy(update={"measure": lengthened(suite.measure, request.longer)})
                    for name, suite in old.submission.suites.items()
                }
            submission = old.submission.model_copy(update=anew | {"project": old.project})
            references = {
                (job.suite, job.phone_id): Reference(job.baseline_run_id, job.baseline_names)
                for job in old.jobs
                # Drop a baseline that was carried over a rename since, perhaps so that this rerun gets a verdict.
                if job.baseline_run_id and not baselines.was_carried(session, job)
            }
        if not all(map(coordinator.blobs.renew, submission.blobs)):
            raise UsageError(f"the files of run {old.id} are no longer stored; run that revision again")
        return start(submission, who, references)

    def start(submission: Submission, who: Caller, references: dict[tuple[str, str], Reference]) -> dict[str, int]:
        trigger = "noise" if submission.noise_pairs else BISECT if submission.bisecting else "cli"
        origin = Origin(trigger, who.name, references=references)
        with database.reading() as session:
            planned = plan_submission(session, coordinator.blobs, submission, origin, coordinator.timing)
        with database.writing() as session:
            run = create_run(session, planned)
            has_builds = any(build.status == "queued" for build in run.builds)
        coordinator.wake(sweep=has_builds)
        log.info("run submitted", extra={"run": run.id, "project": run.project, "by": who.name})
        return {"id": run.id}

    @submitting.post("/plans")
    def forecast_run(submission: Submission, who: Who) -> Forecast:
        """Returns what a submission would do, and changes nothing. Its files need not be uploaded."""
        with database.reading() as session:
            planned = plan_submission(
                session, coordinator.blobs, submission, Origin("cli", who.name), coordinator.timing
            )
            return Forecaster(session, coordinator.blobs, planned).forecast()

    @submitting.post("/runs/{run}/cancel")
    def cancel(run: RunName, who: Who) -> RunSummary:
        """Cancels a run, unless it has ended. Only an admin may cancel another token's run."""
        with coordinator.changing() as session:
            found = find_run(session, run)
            if who.role != "admin" and found.submitter != who.name:
                raise HTTPException(403, f"run {found.id} is not this token's, so only an admin may cancel it")
            cancel_run(found, f"cancelled by {who.name}")
            return RunSummary.model_validate(found, from_attributes=True)

    @submitting.post("/runs/{run}/accept")
    def accept_output(run: RunName, request: BaselineRequest, who: Who) -> dict[str, int]:
        with database.writing() as session:
            found = find_run(session, run)
            cases, jobs = baselines.accept(session, found, request.suites, _reason(request), coordinator.blobs.renew)
            follow_acceptance(session, found, _reason(request), who.name)
        return {"id": found.id, "cases": cases, "references": jobs}

    @submitting.post("/runs/{run}/pin", status_code=204)
    def pin_baseline(run: RunName, request: BaselineRequest) -> None:
        with database.writing() as session:
            found = find_run(session, run)
            baselines.pin(session, found, request.suites, _reason(request))
            if not all(map(coordinator.blobs.renew, baselines.files_of(found))):
                raise UsageError(f"the files of run {found.id} are no longer stored; run that revision again")

    @submitting.post("/runs/{run}/carry", status_code=204)
    def carry_baseline(run: RunName, request: CarryRequest) -> None:
        """Keeps this run as the baseline after a project, suite, build or model was renamed."""
        with database.writing() as session:
            found = find_run(session, run)
            baselines.carry(session, found, find_run(session, request.to), request.suites, request.reason)
            if not all(map(coordinator.blobs.renew, baselines.files_of(found))):
                raise UsageError(f"the files of run {found.id} are no longer stored; run that revision again")

    @reading.get("/checkouts/name")
    def name_checkout(
        name: Annotated[str, Query(min_length=1, max_length=4096)], checkout: Annotated[Checkout, Depends()]
    ) -> dict[str, str]:
        """Returns the project name under which a run of this config would be kept. `name` is its key or folder."""
        with database.reading() as session:
            return {"project": project_name(session, name, checkout)}

    @submitting.post("/runs/{run}/unpin", status_code=204)
    def unpin_baseline(run: RunName, request: BaselineRequest) -> None:
        with database.writing() as session:
            baselines.unpin(session, find_run(session, run), request.suites)

    return [reading, submitting]


def _reason(request: BaselineRequest) -> str:
    if not (request.reason and request.reason.strip()):
        raise UsageError("give a --reason: it is stored, and shown to whoever reads this later")
    return request.reason.strip()
