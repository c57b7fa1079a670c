"""Admin-only API routes that measure and prune what is stored."""

from datetime import timedelta
from typing import Annotated

from fastapi import APIRouter, Query

from orchestrator.api_models.farm import MOST_KEEP_S, Pruned, PruneRequest, Usage
from orchestrator.projects.context import FarmContext
from orchestrator.store import pruning
from orchestrator.store.usage import measure_usage
from orchestrator.web.auth import ADMIN, Access


def storage_routes(farm: FarmContext, access: Access) -> APIRouter:
    routes, database = access.router(ADMIN, "admin"), farm.coordinator.database

    @routes.get("/usage")
    def usage(keep_s: Annotated[float, Query(ge=0, le=MOST_KEEP_S)] = 30 * 86_400) -> Usage:
        """Returns what takes the space. `prunable_bytes` is what pruning with this `keep_s` would free."""
        return measure_usage(database, farm.settings, timedelta(seconds=keep_s))

    @routes.post("/prune")
    def prune(request: PruneRequest) -> Pruned:
        return pruning.prune(database, farm.settings, timedelta(seconds=request.keep_s), request.dry_run)

    return routes
