"""Dashboard routes for signing in with a token, and for signing out."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request, Response

from orchestrator.store.tokens import digest
from orchestrator.web.auth import PAGES, READ, SIGNED, Access
from orchestrator.web.cookies import require_own_page
from orchestrator.web.pages.layout import MOST_FORM_BYTES, Form, go_to, show
from orchestrator.web.rate_limits import address_of

_MOST_PLACE = 4000


def signing_pages(access: Access) -> APIRouter:
    routes = access.router(SIGNED, PAGES, MOST_FORM_BYTES)

    @routes.get("/sign-in")
    def ask(request: Request, goal: Annotated[str, Query(alias="next", max_length=_MOST_PLACE)] = "") -> Response:
        return show(request, "sign-in", goal=goal, problem=None)

    @routes.post("/sign-in")
    async def sign_in(request: Request, form: Form) -> Response:
        if "origin" in request.headers:  # every browser sends this header
            require_own_page(request)
        sha256, goal = digest(form.get("token", "").strip()), form.get("next", "")[:_MOST_PLACE]
        caller = await access.identify(sha256)
        if caller is None:
            try:
                access.failed_sign_ins.count(address_of(request))
            except HTTPException as refusal:
                page = show(
                    request,
                    "sign-in",
                    429,
                    goal=goal,
                    problem=f"That token is unknown or revoked. There were {refusal.detail}.",
                )
                page.headers.update(refusal.headers or {})
                return page
            return show(request, "sign-in", 401, goal=goal, problem="That token is unknown or revoked.")
        if caller.role not in READ:
            return show(request, "sign-in", 403, goal=goal, problem="That is a worker's token, which may not read.")
        access.cookies.give(request, response := go_to(request, goal), sha256)
        return response

    @routes.post("/sign-out")
    def sign_out(request: Request) -> Response:
        require_own_page(request)
        access.cookies.take_back(response := go_to(request, ""))
        return response

    return routes
