"""Routes for workers."""

from typing import Annotated

from fastapi import APIRouter, Path

from orchestrator.scheduling import hosts, leases
from orchestrator.scheduling.coordinator import Coordinator
from orchestrator.web.access import WORK, Access
from workers.protocol import WORKER_NAME, Bid, CellResult, Claim, Heartbeat, Outcome, Receipt, Renewal

Id = Annotated[int, Path(ge=1, lt=2**31)]


def worker_routes(coordinator: Coordinator, access: Access) -> list[APIRouter]:
    routes, database = access.router(WORK, "workers"), coordinator.database

    @routes.post("/workers/{name}/heartbeat")
    def heartbeat(name: Annotated[str, Path(pattern=WORKER_NAME)], beat: Heartbeat) -> Renewal:
        with database.writing() as session:
            renewal = hosts.heartbeat(session, name, beat, coordinator.timing)
        if beat.phones is not None:
            coordinator.wake(sweep=beat.fresh)
        return renewal

    @routes.post("/attempts/{attempt}/claim")
    def claim(attempt: Id, bid: Bid) -> Claim:
        with database.writing() as session:
            return leases.claim(session, attempt, bid, coordinator.timing)

    @routes.post("/attempts/{attempt}/results")
    def record(attempt: Id, result: CellResult) -> Receipt:
        with database.writing() as session:
            return leases.record(session, attempt, result)

    @routes.post("/attempts/{attempt}/finish", status_code=204)
    def finish(attempt: Id, outcome: Outcome) -> None:
        with database.writing() as session:
            ended = leases.finish(session, attempt, outcome, coordinator.timing)
        coordinator.wake(sweep=ended.job_id is None or outcome.phone_fault)

    return [routes]
