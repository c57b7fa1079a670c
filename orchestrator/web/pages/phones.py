"""The dashboard page that lists phones, their workers and the queue."""

from fastapi import APIRouter, Request, Response

from orchestrator.scheduling.lease_views import view_lease
from orchestrator.scheduling.leases import LIVE
from orchestrator.store import listings
from orchestrator.store.database import Database
from orchestrator.store.farm_status import view_farm_status
from orchestrator.web.auth import PAGES, READ, Access
from orchestrator.web.pages.layout import PageNumber, Word, show

_PHONES, _QUEUED_RUNS, _LEASES = 100, 50, 200


def phone_page(database: Database, access: Access) -> APIRouter:
    routes = access.router(READ, PAGES)

    @routes.get("/phones")
    def phones(request: Request, search: Word = "", page: PageNumber = 1) -> Response:
        with database.reading() as session:
            farm_status, work = view_farm_status(session), listings.current_work(session)
            asked = [view_lease(session, one) for one in session.scalars(LIVE.limit(_LEASES)).all()]
            queue, unfinished = listings.view_queue(session, _QUEUED_RUNS)
        words = search.casefold().split()
        found = [
            one
            for one in farm_status.phones
            for about in [
                f"{one.alias} {one.model} {one.soc} {one.worker} {farm_status.standing(one)} {' '.join(one.tags)}"
                + (f" leased {one.leased_by}" if one.leased_by else "")
            ]
            if all(word in about.casefold() for word in words)
        ]
        return show(
            request,
            "phones",
            farm_status=farm_status,
            phones=found[(page - 1) * _PHONES : page * _PHONES],
            work=work,
            queue=queue,
            leases=asked,
            unfinished=unfinished,
            search=search,
            page=page,
            has_more=len(found) > page * _PHONES,
        )

    return routes
