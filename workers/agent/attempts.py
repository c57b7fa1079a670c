"""One attempt, from its claim to its outcome."""

import logging
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workers.agent.client import BlobCache, Client, Refused
from workers.agent.leases import Held, Leases
from workers.blobs import read_chunks
from workers.build.builder import build_space, cache_key, log_tail, run_recipe
from workers.build.toolchain import find_toolchain
from workers.build.tree import scan
from workers.device.phone import Phone
from workers.device.server import AdbServer
from workers.errors import Cancelled, CodeError, CutShort, LabError, UsageError
from workers.measure.job import Job
from workers.measure.launcher import LostInLaunch
from workers.protocol import BuildOrder, Built, CaseResult, Cell, CellResult, Claim, JobOrder, Launch, Lease, Outcome

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Host:
    client: Client
    leases: Leases
    blobs: BlobCache
    adb: AdbServer
    mirrors: Path
    scratch: Path


def run_attempt(host: Host, attempt: int) -> None:
    # The random owner lets a claim be repeated after a lost reply, while a doubled message is refused.
    owner = uuid.uuid4().hex
    try:
        answer = host.client.call("POST", f"/attempts/{attempt}/claim", Lease(attempt=attempt, owner=owner))
    except Refused:
        return
    claim = Claim.model_validate_json(answer)
    serial = claim.order.adb_serial if isinstance(claim.order, JobOrder) else None
    with host.leases.holding(attempt, owner, claim.lease_s, serial) as held:
        outcome = _work(host, held, claim.order)
        try:
            host.client.call("POST", f"/attempts/{attempt}/finish", outcome)
        except LabError as error:
            log.warning("attempt %d: the outcome was not taken: %s", attempt, error)


def _work(host: Host, held: Held, order: BuildOrder | JobOrder) -> Outcome:
    facts: dict[str, Any] = {}  # filled as the work goes, so that a failure reports them too
    try:
        if isinstance(order, BuildOrder):
            _build(host, held, order, facts)
        else:
            _run_job(host, held, order, facts)
    except Cancelled:
        facts |= {"status": "cancelled"}
    except CodeError as error:
        facts |= {"status": "failed", "reason": str(error)}
    except LostInLaunch as error:
        facts |= {"status": "error", "reason": str(error), "retry": True, "lost_during": error.role}
    except (LabError, CutShort, UsageError, OSError) as error:
        facts |= {"status": "error", "reason": str(error), "retry": isinstance(error, LabError)}
    except Exception as error:
        log.exception("attempt %d", held.attempt)
        facts |= {"status": "error", "reason": f"a fault in Phonerack or a runtime: {error!r}"}
    return Outcome.model_validate({"owner": held.owner, "status": "done"} | facts)


def _build(host: Host, held: Held, order: BuildOrder, facts: dict[str, Any]) -> None:
    toolchain = find_toolchain(order.target)
    key = cache_key(order, toolchain)
    if cached := host.client.find("GET", f"/build-cache/{key}"):
        facts |= {"built": Built.model_validate_json(cached), "cached": True}
        return
    with build_space(host.scratch) as scratch:
        build_log = Path(scratch, "log")
        build_log.touch()
        try:
            out = run_recipe(
                order,
                toolchain,
                scratch=Path(scratch),
                mirrors=host.mirrors,
                log=build_log,
                cancel=held.cancel,
                progress=held.report,
            )
            tree = scan(out, lambda path: host.blobs.publish(read_chunks(path))).with_files(order.recipe.added)
        except CodeError as error:
            raise CodeError(f"{error}\n{log_tail(build_log)}".strip()) from error
        finally:
            facts["log"] = host.blobs.publish(read_chunks(build_log))
        facts["built"] = Built(key=key, tree=tree, log=facts["log"])


def _run_job(host: Host, held: Held, order: JobOrder, facts: dict[str, Any]) -> None:
    def report(cell: Cell, launches: list[Launch], cases: list[CaseResult]) -> None:
        result = CellResult(owner=held.owner, index=cell.index, launches=launches, cases=cases)
        host.client.call("POST", f"/attempts/{held.attempt}/results", result)

    job = Job(order, Phone(host.adb, order.adb_serial, held.cancel), host.blobs, held.report)
    try:
        job.run(report)
    finally:
        facts["pushed_bytes"] = job.flasher.pushed_bytes
