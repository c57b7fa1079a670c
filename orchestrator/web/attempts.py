"""Routes for workers."""

import hashlib
from asyncio import wrap_future
from typing import Annotated

from fastapi import APIRouter, HTTPException, Path
from fastapi.concurrency import run_in_threadpool

from orchestrator.scheduling import hosts, leases
from orchestrator.scheduling.batching import Batcher
from orchestrator.scheduling.coordinator import Coordinator
from orchestrator.web.access import WORK, Access, Caller, Who
from orchestrator.web.untrusted import Confinement, own_host
from workers.protocol import WORKER_NAME, Bid, CellResult, Claim, Heartbeat, Outcome, Receipt, Renewal

Id = Annotated[int, Path(ge=1, lt=2**31)]


def worker_routes(coordinator: Coordinator, access: Access, confinement: Confinement) -> list[APIRouter]:
    routes, database = access.router(WORK, "workers"), coordinator.database
    batcher, timing = Batcher(coordinator), coordinator.timing

    async def fence(who: Caller, attempt: int) -> None:
        """An untrusted token may be in a stranger's hands, whatever worker's name it gives."""
        if not who.trusted:
            await run_in_threadpool(confinement.require_attempt, who, attempt)

    async def store_attached(who: Caller, result: CellResult | None) -> None:
        def store(contents: list[bytes]) -> None:
            for content in contents:
                if not coordinator.blobs.renew(sha256 := hashlib.sha256(content).hexdigest()):
                    coordinator.blobs.add([content])
                if not who.trusted:
                    confinement.note_sent(who, sha256)

        if result and result.attached:
            await run_in_threadpool(store, result.attached)

    @routes.post("/workers/{name}/heartbeat")
    def heartbeat(name: Annotated[str, Path(pattern=WORKER_NAME)], beat: Heartbeat, who: Who) -> Renewal:
        if beat.trusted != who.trusted:
            raise HTTPException(403, "`worker --untrusted` and a token of the role untrusted go only together")
        if not who.trusted:
            beat = beat.model_copy(update={"host": own_host(who, beat.host)})
        with database.writing() as session:
            renewal = hosts.heartbeat(session, name, beat, timing)
        if not beat.trusted:
            coordinator.without_broker.add(name)
        if beat.phones is not None:
            coordinator.wake(sweep=beat.fresh)
        return renewal.model_copy(update={"home_marker": coordinator.home_marker}) if beat.fresh else renewal

    @routes.post("/attempts/{attempt}/claim")
    async def claim(attempt: Id, bid: Bid, who: Who) -> Claim:
        await fence(who, attempt)
        return await wrap_future(batcher.submit(attempt, lambda session: leases.claim(session, attempt, bid, timing)))

    @routes.post("/attempts/{attempt}/results")
    async def record(attempt: Id, result: CellResult, who: Who) -> Receipt:
        await fence(who, attempt)
        await store_attached(who, result)
        return await wrap_future(batcher.submit(attempt, lambda session: leases.record(session, attempt, result)))

    @routes.post("/attempts/{attempt}/finish")
    async def finish(attempt: Id, outcome: Outcome, who: Who, next_owner: str | None = None) -> Claim | None:
        """With `next_owner` it also claims the phone's next job, if one is waiting."""
        await fence(who, attempt)
        await store_attached(who, outcome.last)
        if not who.trusted:
            await run_in_threadpool(confinement.require_sent, who, attempt, outcome.tree, outcome.log)
        return await wrap_future(batcher.finish(attempt, outcome, next_owner))

    return [routes]
