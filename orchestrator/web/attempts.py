"""API routes that workers call to send heartbeats, claim attempts and report results."""

import hashlib
from asyncio import wrap_future
from typing import Annotated

from fastapi import APIRouter, HTTPException, Path
from starlette.concurrency import run_in_threadpool

from orchestrator.scheduling import attempts, workers
from orchestrator.scheduling.coordinator import Coordinator
from orchestrator.scheduling.group_commit import Batcher
from orchestrator.web.auth import WORK, Access, Caller, Who
from orchestrator.web.untrusted import Confinement, own_host
from workers.protocol import (
    WORKER_NAME,
    AttemptOutcome,
    CellResult,
    Claim,
    ClaimRequest,
    FinishReply,
    Heartbeat,
    HeartbeatReply,
    OtherVersion,
    ResultReply,
)

Id = Annotated[int, Path(ge=1, lt=2**31)]


def worker_routes(coordinator: Coordinator, access: Access, confinement: Confinement) -> list[APIRouter]:
    routes, database = access.router(WORK, "workers"), coordinator.database
    batcher, timing = Batcher(database), coordinator.timing

    def admit(who: Caller, attempt: int, result: CellResult | None = None) -> None:
        """Checks that an untrusted caller owns the attempt, and stores the blobs attached to a result."""
        if not who.trusted:
            confinement.require_attempt(who, attempt)
        for content in result.attached if result else ():
            if not coordinator.blobs.renew(sha256 := hashlib.sha256(content).hexdigest()):
                coordinator.blobs.add([content])
            if not who.trusted:
                confinement.note_sent(who, sha256)

    @routes.post("/workers/{name}/heartbeat")
    def heartbeat(
        name: Annotated[str, Path(pattern=WORKER_NAME)], beat: Heartbeat | OtherVersion, who: Who
    ) -> HeartbeatReply:
        """Records a heartbeat. A worker of another protocol version gets a 426, and is listed as `outdated`."""
        if beat.trusted != who.trusted:
            raise HTTPException(403, "`worker --untrusted` and a token of the role untrusted go only together")
        if not who.trusted:
            beat = beat.model_copy(update={"host": own_host(who, beat.host)})
        if isinstance(beat, OtherVersion):
            with database.writing() as session:
                refusal = workers.mark_outdated(session, name, beat)
            raise refusal
        with database.writing() as session:
            renewal = workers.heartbeat(session, name, beat, timing, beat.trusted and coordinator.broker_works())
        if not beat.trusted:
            coordinator.without_broker.add(name)
        if beat.phones is not None:
            coordinator.wake(sweep=beat.fresh)
        return renewal.model_copy(update={"home_marker": coordinator.home_marker}) if beat.fresh else renewal

    @routes.post("/attempts/{attempt}/claim")
    async def claim(attempt: Id, claimant: ClaimRequest, who: Who) -> Claim:
        if not who.trusted:
            await run_in_threadpool(admit, who, attempt)
        return await wrap_future(
            batcher.submit(attempt, lambda session: attempts.claim(session, attempt, claimant, timing))
        )

    @routes.post("/attempts/{attempt}/results")
    async def record(attempt: Id, result: CellResult, who: Who) -> ResultReply:
        await run_in_threadpool(admit, who, attempt, result)
        return await wrap_future(
            batcher.submit(attempt, lambda session: attempts.record(session, attempt, result, timing))
        )

    @routes.post("/attempts/{attempt}/finish")
    async def finish(attempt: Id, outcome: AttemptOutcome, who: Who) -> FinishReply:
        await run_in_threadpool(admit, who, attempt, outcome.last)
        if not who.trusted:
            await run_in_threadpool(confinement.require_sent, who, attempt, outcome.tree, outcome.log)
        reply = await wrap_future(
            batcher.submit(attempt, lambda session: attempts.finish(session, attempt, outcome, timing))
        )
        # After anything but a finished job, there may be a build, a repair or a retry to start.
        coordinator.wake(sweep=outcome.status != "done" or not outcome.last)
        return reply

    return [routes]
