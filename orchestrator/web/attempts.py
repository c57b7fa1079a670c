"""Routes for workers."""

import hashlib
from asyncio import wrap_future
from typing import Annotated

from fastapi import APIRouter, Path
from fastapi.concurrency import run_in_threadpool

from orchestrator.scheduling import hosts, leases
from orchestrator.scheduling.batching import Batcher
from orchestrator.scheduling.coordinator import Coordinator
from orchestrator.web.access import WORK, Access
from workers.protocol import WORKER_NAME, Bid, CellResult, Claim, Heartbeat, Outcome, Receipt, Renewal

Id = Annotated[int, Path(ge=1, lt=2**31)]


def worker_routes(coordinator: Coordinator, access: Access) -> list[APIRouter]:
    routes, database = access.router(WORK, "workers"), coordinator.database
    batcher, timing = Batcher(coordinator), coordinator.timing

    async def store_attached(result: CellResult | None) -> None:
        def store(contents: list[bytes]) -> None:
            for content in contents:
                if not coordinator.blobs.renew(hashlib.sha256(content).hexdigest()):
                    coordinator.blobs.add([content])

        if result and result.attached:
            await run_in_threadpool(store, result.attached)

    @routes.post("/workers/{name}/heartbeat")
    def heartbeat(name: Annotated[str, Path(pattern=WORKER_NAME)], beat: Heartbeat) -> Renewal:
        with database.writing() as session:
            renewal = hosts.heartbeat(session, name, beat, timing)
        if beat.phones is not None:
            coordinator.wake(sweep=beat.fresh)
        return renewal

    @routes.post("/attempts/{attempt}/claim")
    async def claim(attempt: Id, bid: Bid) -> Claim:
        return await wrap_future(batcher.submit(attempt, lambda session: leases.claim(session, attempt, bid, timing)))

    @routes.post("/attempts/{attempt}/results")
    async def record(attempt: Id, result: CellResult) -> Receipt:
        await store_attached(result)
        return await wrap_future(batcher.submit(attempt, lambda session: leases.record(session, attempt, result)))

    @routes.post("/attempts/{attempt}/finish")
    async def finish(attempt: Id, outcome: Outcome, next_owner: str | None = None) -> Claim | None:
        """With `next_owner` it also claims the phone's next job, if one is waiting."""
        await store_attached(outcome.last)
        return await wrap_future(batcher.finish(attempt, outcome, next_owner))

    return [routes]
