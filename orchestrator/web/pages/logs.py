"""Dashboard pages that show a run's build and launch logs."""

import os
from pathlib import Path as File
from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response
from fastapi.responses import FileResponse

from orchestrator.api_models.runs import phone_label
from orchestrator.store import listings
from orchestrator.store.database import Database
from orchestrator.store.run_views import NotFound, find_run
from orchestrator.store.tables import Run
from orchestrator.web.auth import PAGES, READ, Access
from orchestrator.web.pages.layout import HEADERS, Number, Word, go_to_run, show
from orchestrator.web.runs import RunName
from workers.common.blobs import BlobStore
from workers.common.text import decode, printable

_LAUNCHES = 100
_END_BYTES = 200_000


def _both_ends(path: File) -> str:
    """Reads a log, leaving out the middle of a long one."""
    with path.open("rb") as file:
        left_out = path.stat().st_size - 2 * _END_BYTES
        if left_out <= 0:
            return printable(decode(file.read()))
        start = file.read(_END_BYTES)
        file.seek(left_out, os.SEEK_CUR)
        return printable(f"{decode(start)}\n\n[{left_out:,} bytes are left out here]\n\n{decode(file.read())}")


def log_pages(database: Database, blobs: BlobStore, access: Access) -> APIRouter:
    routes = access.router(READ, PAGES)

    def show_log(request: Request, run: Run, sha256: str | None, raw: bool, **about: object) -> Response:
        path = blobs.path(sha256) if sha256 and blobs.has(sha256) else None
        if not raw:
            return show(request, "log", run=run, text=path and _both_ends(path), **about)
        if not path:
            raise NotFound("this log is not stored")
        return FileResponse(path, media_type="text/plain", headers=HEADERS)

    @routes.get("/runs/{run}/logs")
    def logs(
        request: Request,
        run: RunName,
        phone: Word = "",
        suite: Word = "",
        case: Word = "",
        failed: bool = False,
        before: Annotated[int | None, Query(ge=1, lt=2**63)] = None,
    ) -> Response:
        with database.reading() as session:
            found = find_run(session, run)
            if run == "last":
                return go_to_run(request, found.id)
            wanted = listings.LaunchFilter(phone, suite, case, failed)
            launches = listings.list_launches(session, found.id, _LAUNCHES + 1, before, wanted)
            suites, cases = listings.run_choices(session, found.id)
            return show(
                request,
                "logs",
                run=found,
                builds=found.builds,
                launches=launches[:_LAUNCHES],
                phones=listings.run_phones(session, found.id),
                suites=suites,
                cases=cases,
                wanted=wanted,
                before=before,
                older=launches[_LAUNCHES - 1].launch.id if launches[_LAUNCHES:] else None,
            )

    @routes.get("/runs/{run}/builds/{number}")
    def build_log(request: Request, run: RunName, number: Number, raw: bool = False) -> Response:
        with database.reading() as session:
            build = listings.find_build(session, (found := find_run(session, run)).id, number)
        heading = f"Build {build.name} ({build.side}, {build.target})"
        return show_log(request, found, build.log, raw, heading=heading, build=build, launch=None)

    @routes.get("/runs/{run}/launches/{number}")
    def launch_log(
        request: Request, run: RunName, number: Annotated[int, Path(ge=1, lt=2**63)], raw: bool = False
    ) -> Response:
        with database.reading() as session:
            launch, job = listings.find_launch(session, (found := find_run(session, run)).id, number)
            heading = f"{job.suite} on {phone_label(job.phone.alias, bool(job.phone_facts.get('virtual')))}"
        return show_log(request, found, launch.log, raw, heading=heading, build=None, launch=launch)

    @routes.get("/runs/{run}/launches/{number}/files/{name}")
    def launch_file(run: RunName, number: Annotated[int, Path(ge=1, lt=2**63)], name: str) -> Response:
        with database.reading() as session:
            launch, _ = listings.find_launch(session, find_run(session, run).id, number)
        if not ((sha256 := launch.artifacts.get(name)) and blobs.has(sha256)):
            raise NotFound("this file is not stored")
        # Only as a download, since a program chose its content.
        return FileResponse(blobs.path(sha256), media_type="application/octet-stream", filename=name, headers=HEADERS)

    return routes
