"""Dashboard pages that list runs, show one run, and compare two side by side."""

from fastapi import APIRouter, Request, Response

from orchestrator.api_models.runs import RunSummary
from orchestrator.reports.charts.trade_offs import MOST_CELLS, trade_offs
from orchestrator.reports.run.html import report_context
from orchestrator.reports.run.setup_differences import BuildFacts
from orchestrator.reports.run.side_by_side import Builds, side_by_side
from orchestrator.scheduling.progress import view_progress
from orchestrator.scheduling.timing import Timing
from orchestrator.store import listings
from orchestrator.store.database import Database
from orchestrator.store.run_views import NotFound, find_run, view_run
from orchestrator.store.tables import Run
from orchestrator.web.auth import PAGES, READ, Access
from orchestrator.web.pages.layout import Before, PageNumber, Word, go_to_run, show
from orchestrator.web.runs import RunName
from workers.protocol import Recipe, Tree

_RUNS, _MATCHES, _LATEST_LAUNCHES = 50, 200, 10


def _head_builds(run: Run) -> Builds:
    return {
        (build.name, build.target): BuildFacts(
            Tree.model_validate(build.tree), Recipe.model_validate(build.recipe) if build.recipe else None
        )
        for build in run.builds
        if build.side == "head" and build.tree
    }


def run_pages(database: Database, timing: Timing, access: Access) -> APIRouter:
    routes = access.router(READ, PAGES)

    @routes.get("/runs")
    def runs(
        request: Request, project: Word = "", status: Word = "", trigger: Word = "", before: Before = None
    ) -> Response:
        filters = {"project": project, "status": status, "trigger": trigger}
        with database.reading() as session:
            found, projects = listings.list_runs(session, _RUNS + 1, before, **filters), listings.run_projects(session)
        older = found[_RUNS - 1].id if found[_RUNS:] else None
        return show(request, "runs", runs=found[:_RUNS], projects=projects, filters=filters, before=before, older=older)

    @routes.get("/runs/{run}")
    def one_run(request: Request, run: RunName) -> Response:
        with database.reading() as session:
            found = find_run(session, run)
            if run == "last":
                return go_to_run(request, found.id)
            if found.status == "running":
                return show(
                    request,
                    "progress",
                    run=RunSummary.model_validate(found, from_attributes=True),
                    progress=view_progress(session, found, timing),
                    builds=found.builds,
                    launches=listings.list_launches(session, found.id, _LATEST_LAUNCHES),
                )
            session.expunge(found)  # or its parts would be loaded one by one
            view = view_run(find_run(session, found.id, whole=True))
        return show(request, "run", **report_context(view))

    @routes.get("/runs/{run}/trade-offs")
    def trade_off_page(request: Request, run: RunName) -> Response:
        with database.reading() as session:
            view = view_run(find_run(session, run, whole=True))
        return show(request, "trade-offs", run=view, trade_offs=trade_offs(view), most_cells=MOST_CELLS)

    @routes.get("/compare")
    def compare(request: Request, a: Word = "", b: Word = "", page: PageNumber = 1) -> Response:
        """Compares runs `a` and `b`. Without `a`, it picks the earlier run that best shows what `b` changed."""
        with database.reading() as session:
            recent, a, b = listings.list_runs(session, _RUNS), a.strip(), b.strip()
            try:
                if b and not a:
                    a = str(listings.partner_of(session, find_run(session, b)) or "")
                found = [find_run(session, name, whole=True) for name in (a, b) if a and b]
                views, builds = list(map(view_run, found)), list(map(_head_builds, found))
            except NotFound as error:
                return show(request, "compare", 404, a=a, b=b, recent=recent, pair=None, mistake=str(error))
        if not views:
            return show(request, "compare", a=a, b=b, recent=recent, pair=None, mistake=None)
        pair, shown = (
            side_by_side(views[0], views[1], (builds[0], builds[1])),
            slice((page - 1) * _MATCHES, page * _MATCHES),
        )
        return show(
            request,
            "compare",
            a=pair.first.id,
            b=pair.second.id,
            recent=recent,
            pair=pair,
            differences=pair.differences[shown],
            matches=pair.matches[shown],
            page=page,
            has_more=max(len(pair.matches), len(pair.differences)) > shown.stop,
        )

    return routes
