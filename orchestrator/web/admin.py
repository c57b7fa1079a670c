"""Admin-only API routes, which manage tokens."""

import logging
from typing import Annotated

from fastapi import APIRouter, Path
from sqlalchemy import select

from orchestrator.api_models.farm import NewToken, Page, TokenRequest, TokenView
from orchestrator.scheduling.coordinator import Coordinator
from orchestrator.store import tokens
from orchestrator.store.tables import Token
from orchestrator.web.auth import ADMIN, Access, Who
from orchestrator.web.paging import USUAL_LIMIT, After, Limit, page_of

log = logging.getLogger(__name__)


def admin_routes(coordinator: Coordinator, access: Access) -> list[APIRouter]:
    routes, database = access.router(ADMIN, "admin"), coordinator.database

    @routes.get("/tokens")
    def list_tokens(limit: Limit = USUAL_LIMIT, after: After = None) -> Page[TokenView]:
        with database.reading() as session:
            found = [TokenView.model_validate(one, from_attributes=True) for one in session.scalars(select(Token))]
        return page_of(found, lambda one: f"{one.created_at:%FT%T.%f} {one.name}", limit, after)

    @routes.post("/tokens", status_code=201)
    def create_token(request: TokenRequest, who: Who) -> NewToken:
        """Creates a token. Its secret appears only in this response."""
        with database.writing() as session:
            created = tokens.create_token(session, request)
        log.info("token created", extra={"token": created.name, "role": created.role, "by": who.name})
        return created

    @routes.delete("/tokens/{name}", status_code=204)
    def revoke_token(name: Annotated[str, Path(max_length=100)], who: Who) -> None:
        with database.writing() as session:
            tokens.revoke_token(session, name)
        access.forget()
        log.info("token revoked", extra={"token": name, "by": who.name})

    return [routes]
