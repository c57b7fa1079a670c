"""API routes for registered projects, and for their forges' webhooks."""

import asyncio
import logging
from collections.abc import Callable
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, BackgroundTasks, HTTPException, Path, Request
from fastapi.concurrency import run_in_threadpool
from sqlalchemy import select

from orchestrator.api_models.farm import Page
from orchestrator.api_models.projects import NewProject, ProjectRequest, ProjectView
from orchestrator.forges.interface import BadSignature
from orchestrator.projects.context import FarmContext
from orchestrator.store.former_names import current_project
from orchestrator.store.trigger_tables import RegisteredProject
from orchestrator.triggers import register_project
from orchestrator.triggers.pull_requests import events
from orchestrator.triggers.pull_requests.app_webhook import projects_of_app
from orchestrator.web.auth import ADMIN, SIGNED, SUBMIT, Access, Who
from orchestrator.web.paging import USUAL_LIMIT, After, Limit, page_of
from orchestrator.web.rate_limits import address_of
from workers.protocol import API

ProjectName = Annotated[str, Path(max_length=100)]
# A forge may send larger webhook events, but not about one pull request or comment.
MOST_DELIVERY_BYTES = 4 << 20
_DELIVERY_S = 10

log = logging.getLogger(__name__)


def project_routes(farm: FarmContext, access: Access) -> list[APIRouter]:
    managing, running = access.router(ADMIN, "projects"), access.router(SUBMIT, "projects")
    signed = access.router(SIGNED, "projects", MOST_DELIVERY_BYTES)

    @managing.get("/projects")
    def list_projects(limit: Limit = USUAL_LIMIT, after: After = None) -> Page[ProjectView]:
        with farm.database.reading() as session:
            found = [
                register_project.view_project(session, farm, row)
                for row in session.scalars(select(RegisteredProject)).all()
            ]
        return page_of(found, lambda one: one.name, limit, after)

    @managing.post("/projects", status_code=201)
    def add_project(request: ProjectRequest, who: Who, later: BackgroundTasks) -> NewProject:
        """Registers a project. It responds once the repository has been fetched, which can take minutes."""
        row = register_project.register(farm, request, later.add_task)
        log.info("project registered", extra={"project": row.name, "by": who.name})
        with farm.database.reading() as session:
            view = register_project.view_project(session, farm, row)
        app = view.settings.github_app
        owner = f"github-apps/{app}" if app else f"projects/{quote(row.name, safe='')}"
        path = f"{API}/{owner}/webhook" if view.settings.forge else None
        url = path and farm.settings.public_url and farm.settings.public_url + path
        added = farm.project(row.name)
        secret, fields = added.secrets.webhook_secret, dict(added.forge.webhook_fields) if added.forge else {}
        return NewProject(
            **dict(view), webhook_path=path, webhook_url=url, webhook_secret=secret, webhook_fields=fields
        )

    @managing.delete("/projects/{project}", status_code=204)
    def remove_project(project: ProjectName, who: Who, later: BackgroundTasks) -> None:
        register_project.remove(farm, project, later.add_task)
        log.info("project removed", extra={"project": project, "by": who.name})

    @running.post("/projects/{project}/nightly", status_code=202)
    def start_a_night(project: ProjectName) -> None:
        """Requests a nightly run, as if its scheduled time had come."""
        register_project.ask_for_a_night(farm, project)

    async def receive(request: Request, projects: Callable[[], list[str]]) -> dict[str, bool]:
        try:
            body = await asyncio.wait_for(request.body(), _DELIVERY_S)
            return {"noted": await run_in_threadpool(lambda: events.receive(farm, projects(), request.headers, body))}
        except TimeoutError:
            raise HTTPException(408, f"the body did not arrive within {_DELIVERY_S} s") from None
        except BadSignature:
            access.wrong_secrets.count(address_of(request))
            raise HTTPException(401, "the signature is missing or wrong, or there is no such project") from None

    @signed.post("/projects/{project}/webhook", status_code=202)
    async def receive_delivery(project: ProjectName, request: Request) -> dict[str, bool]:
        """Receives a webhook event, which needs the forge's signature instead of a token. The work is done later."""

        def projects() -> list[str]:
            with farm.database.reading() as session:
                return [current_project(session, project)]

        return await receive(request, projects)

    @signed.post("/github-apps/{app}/webhook", status_code=202)
    async def receive_app_delivery(app: Annotated[str, Path(max_length=100)], request: Request) -> dict[str, bool]:
        """Receives a GitHub App's webhook event, for whichever of the App's projects it concerns."""

        def projects() -> list[str]:
            with farm.database.reading() as session:
                return [row.name for row in projects_of_app(session, app)]

        return await receive(request, projects)

    return [managing, running, signed]
