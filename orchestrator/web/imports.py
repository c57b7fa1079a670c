"""Routes that list, start, finish and undo imports."""

import logging
import time
from typing import Annotated

from fastapi import APIRouter, Depends, Query

from orchestrator.api_models.farm import Page
from orchestrator.api_models.history import ImportStart, ImportView, Undone
from orchestrator.import_export.undo import undo_import
from orchestrator.scheduling.coordinator import Coordinator
from orchestrator.store import imports
from orchestrator.store.trends import Filter
from orchestrator.web.auth import READ, SUBMIT, Access, Who
from orchestrator.web.paging import USUAL_LIMIT, Limit, first_page

_WORK_S = 3.0

log = logging.getLogger(__name__)


def import_routes(coordinator: Coordinator, access: Access) -> list[APIRouter]:
    reading, submitting = access.router(READ, "history"), access.router(SUBMIT, "history")
    database = coordinator.database

    @reading.get("/imports")
    def list_imports(
        limit: Limit = USUAL_LIMIT, after: Annotated[int | None, Query(ge=1, lt=2**31)] = None
    ) -> Page[ImportView]:
        """Lists imports, the latest first."""
        with database.reading() as session:
            return first_page(imports.list_imports(session, limit + 1, after), lambda one: str(one.id), limit)

    @submitting.post("/imports")
    def start_import(start: ImportStart, who: Who) -> ImportView:
        """Starts an import that spans several requests. Send each as `POST /points?import=ID`."""
        with database.writing() as session:
            return imports.view_import(session, imports.start_import(session, start.source, who.name))

    @submitting.post("/imports/{number}/finish")
    def finish_import(number: int) -> ImportView:
        with database.writing() as session:
            if (row := imports.find_import(session, number)).status != "finished":
                imports.unfinished_import(session, number).status = "finished"
            return imports.view_import(session, row)

    @submitting.post("/imports/{number}/undo")
    def undo(number: int, wanted: Annotated[Filter, Depends()], who: Who) -> Undone:
        """Undoes an import, working for a few seconds at a time. Call it again while the response has `more`."""
        undone = undo_import(coordinator, number, wanted, time.monotonic() + _WORK_S)
        log.info("import undone", extra={"import": number, "samples": undone.samples, "by": who.name})
        return undone

    return [reading, submitting]
