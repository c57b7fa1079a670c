"""API routes that rename, merge and delete projects and suites, and that hide runs or give them notes."""

import logging
import time
from collections.abc import Callable

from fastapi import APIRouter
from sqlalchemy.orm import Session

from orchestrator.alerts.loop import catch_up
from orchestrator.api_models.housekeeping import Affected, HistoryRequest, MoveRequest, NoteRequest
from orchestrator.api_models.runs import RunSummary
from orchestrator.housekeeping.deletion import delete_history
from orchestrator.housekeeping.hiding import set_hidden
from orchestrator.housekeeping.move import move
from orchestrator.housekeeping.scope import Scope
from orchestrator.scheduling.coordinator import Coordinator
from orchestrator.store.run_views import find_run
from orchestrator.web.auth import ADMIN, SUBMIT, Access, Caller, Who
from orchestrator.web.runs import RunName
from workers.common.text import printable

_WORK_S = 3.0

log = logging.getLogger(__name__)


def housekeeping_routes(coordinator: Coordinator, access: Access) -> list[APIRouter]:
    managing, submitting = access.router(ADMIN, "history"), access.router(SUBMIT, "runs")
    database = coordinator.database

    def analyse_for_a_while(project: str) -> None:
        """A home without a farm has no background loop that would. What is left is analysed when it is next read."""
        until = time.monotonic() + _WORK_S
        catch_up(database, project, lambda: time.monotonic() >= until)

    def change(
        request: HistoryRequest, who: Caller, done: str, action: Callable[[Session, Scope], Affected]
    ) -> Affected:
        with database.reading() if request.dry_run else coordinator.changing() as session:
            affected = action(session, Scope(request.project, request.suite))
        if not request.dry_run:
            log.info("history %s", done, extra=request.model_dump(exclude={"dry_run"}) | {"by": who.name})
        return affected

    def moving(request: MoveRequest, who: Caller, merging: bool) -> Affected:
        def action(session: Session, scope: Scope) -> Affected:
            return move(session, scope, request.to, merging=merging, dry_run=request.dry_run)

        affected = change(request, who, "merged" if merging else "renamed", action)
        if not request.dry_run:
            analyse_for_a_while(request.project if request.suite else request.to)
        return affected

    @managing.post("/history/rename")
    def rename(request: MoveRequest, who: Who) -> Affected:
        """Gives a project or suite a name that has no history."""
        return moving(request, who, merging=False)

    @managing.post("/history/merge")
    def merge(request: MoveRequest, who: Who) -> Affected:
        """Moves all of a project or suite into another. Where both have a baseline, that of `to` stays."""
        return moving(request, who, merging=True)

    @managing.post("/history/delete")
    def delete(request: HistoryRequest, who: Who) -> Affected:
        """Deletes a project or suite, with its runs, trends, alerts, baselines and accepted output."""
        return change(
            request, who, "deleted", lambda session, scope: delete_history(session, scope, dry_run=request.dry_run)
        )

    def hiding(run: str, who: Caller, hidden: bool) -> RunSummary:
        with coordinator.changing() as session:
            set_hidden(session, found := find_run(session, run), hidden)
        log.info("run %s", "hidden" if hidden else "shown", extra={"run": found.id, "by": who.name})
        analyse_for_a_while(found.project)
        return RunSummary.model_validate(found, from_attributes=True)

    @submitting.post("/runs/{run}/hide")
    def hide(run: RunName, who: Who) -> RunSummary:
        """Leaves the run's points out of the trends."""
        return hiding(run, who, hidden=True)

    @submitting.post("/runs/{run}/unhide")
    def unhide(run: RunName, who: Who) -> RunSummary:
        return hiding(run, who, hidden=False)

    @submitting.post("/runs/{run}/note")
    def note(run: RunName, request: NoteRequest) -> RunSummary:
        with database.writing() as session:
            found = find_run(session, run)
            found.note = printable(request.note).strip() or None
            return RunSummary.model_validate(found, from_attributes=True)

    return [managing, submitting]
