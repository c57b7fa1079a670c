"""The routes that workers and the command line use. All of them need the token."""

import errno
import secrets
from collections.abc import Awaitable, Callable
from typing import Annotated

from fastapi import APIRouter, FastAPI, HTTPException, Path, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse, JSONResponse
from sqlalchemy import select
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from orchestrator.planning.submission import Submission
from orchestrator.results import Progress, RunView
from orchestrator.scheduling import leases
from orchestrator.scheduling.coordinator import Coordinator
from orchestrator.scheduling.runs import cancel_run, create_run
from orchestrator.store.tables import Build, now
from orchestrator.store.views import find_run, view_progress, view_run
from workers.blobs import HashMismatch
from workers.errors import UsageError
from workers.protocol import API, Built, CellResult, Claim, Heartbeat, Lease, Outcome, Renewal, Tree

Hash = Annotated[str, Path(pattern=r"^[0-9a-f]{64}$")]
Id = Annotated[int, Path(ge=1, lt=2**31)]


def create_app(coordinator: Coordinator, token: str) -> ASGIApp:
    app = FastAPI(title="Phonerack", openapi_url=None)
    for routes in (_run_routes, _worker_routes, _blob_routes):
        app.include_router(routes(coordinator), prefix=API)
    statuses = {UsageError: 400, HashMismatch: 400, ClientDisconnect: 400, leases.NotYours: 409}
    for error, status in statuses.items():
        app.add_exception_handler(error, _answer_with(status))

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        # Outside the app, so that no route can forget it and no stranger's body is read.
        given = dict(scope["headers"]).get(b"authorization", b"")
        allowed = secrets.compare_digest(given, f"Bearer {token}".encode())
        await (app if allowed else JSONResponse({"detail": "a valid token is needed"}, 401))(scope, receive, send)

    return guarded


def _answer_with(status: int) -> Callable[[Request, Exception], Awaitable[Response]]:
    async def answer(_: Request, error: Exception) -> Response:
        return JSONResponse({"detail": str(error)}, status)

    return answer


def _run_routes(coordinator: Coordinator) -> APIRouter:
    routes = APIRouter(prefix="/runs")

    @routes.post("", status_code=201)
    def submit(submission: Submission) -> dict[str, int]:
        with coordinator.changing() as session:
            return {"id": create_run(session, submission, alive_since=now() - coordinator.timing.lease).id}

    @routes.get("/{run_id}")
    def result(run_id: Id) -> RunView:
        with coordinator.database.reading() as session:
            return view_run(find_run(session, run_id))

    @routes.get("/{run_id}/progress")
    def progress(run_id: Id) -> Progress:
        with coordinator.database.reading() as session:
            return view_progress(session, find_run(session, run_id))

    @routes.post("/{run_id}/cancel", status_code=204)
    def cancel(run_id: Id) -> None:
        with coordinator.changing() as session:
            cancel_run(find_run(session, run_id), "interrupted")

    return routes


def _worker_routes(coordinator: Coordinator) -> APIRouter:
    routes, timing = APIRouter(), coordinator.timing

    @routes.post("/workers/{name}/heartbeat")
    def heartbeat(name: str, beat: Heartbeat) -> Renewal:
        with coordinator.database.writing() as session:
            return leases.heartbeat(session, name, beat, timing)

    @routes.post("/attempts/{attempt_id}/claim")
    def claim(attempt_id: Id, lease: Lease) -> Claim:
        with coordinator.database.writing() as session:
            return leases.claim(session, attempt_id, lease.owner, timing)

    @routes.post("/attempts/{attempt_id}/results", status_code=204)
    def record(attempt_id: Id, result: CellResult) -> None:
        with coordinator.database.writing() as session:
            leases.record(session, attempt_id, result)

    @routes.post("/attempts/{attempt_id}/finish", status_code=204)
    def finish(attempt_id: Id, outcome: Outcome) -> None:
        with coordinator.changing() as session:
            leases.finish(session, attempt_id, outcome, timing)

    @routes.get("/build-cache/{key}")
    def cached_build(key: Hash) -> Built:
        with coordinator.database.reading() as session:
            build = session.scalar(select(Build).filter_by(cache_key=key).order_by(Build.id.desc()).limit(1))
        if build:
            tree = Tree.model_validate(build.tree)
            if all(coordinator.blobs.has(file.sha256) for file in tree.files):
                return Built(key=key, tree=tree, log=build.log)
        raise HTTPException(404)

    return routes


def _blob_routes(coordinator: Coordinator) -> APIRouter:
    routes, blobs = APIRouter(prefix="/blobs"), coordinator.blobs

    @routes.api_route("/{sha256}", methods=["GET", "HEAD"])
    def download(sha256: Hash) -> FileResponse:
        if not blobs.has(sha256):
            raise HTTPException(404, f"blob {sha256} is not stored")
        return FileResponse(blobs.path(sha256), media_type="application/octet-stream")

    @routes.put("/{sha256}", status_code=204)
    async def upload(sha256: Hash, request: Request) -> None:
        try:
            with blobs.writing(sha256) as writer:
                async for chunk in request.stream():
                    await run_in_threadpool(writer.write, chunk)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise HTTPException(507, f"the disk that holds {blobs.root} is full") from error

    return routes
