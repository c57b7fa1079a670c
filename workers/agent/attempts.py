"""Runs one attempt (a build, a job, a repair or a user's lease): claims it, does the work and reports the outcome."""

import logging
import threading
import time
import uuid
from dataclasses import dataclass
from typing import Any

from workers.agent.celery_task import AttemptFailed
from workers.agent.heartbeat import LEASE_MARGIN, HeldAttempt, Leases
from workers.agent.job_reporter import JobReporter
from workers.agent.masking import redactor_for, secrets_of_the_host
from workers.agent.outbox import ReportOutbox, ReportRejected
from workers.agent.settings import WorkerSettings
from workers.build.blame import Builder
from workers.build.inputs import HostInputs
from workers.build.toolchain import find_toolchain
from workers.client.http import Client, Refused, Unavailable
from workers.client.transfers import BlobCache
from workers.common.blobs import read_chunks
from workers.common.deadline import POLL_S
from workers.common.errors import Cancelled, CodeError, HostError, JobAborted, LabError, UsageError
from workers.common.secret_masking import SecretMasker
from workers.device.adb_device import AdbDevice
from workers.device.adb_server import AdbServer
from workers.device.lock import PhoneBusy
from workers.device.recovery import Recovery
from workers.device.watcher import Watcher
from workers.gateway.leased_phone import LeasedPhone
from workers.measure.context import HostForTests
from workers.measure.job import JobRunner
from workers.protocol import (
    VERSION,
    AttemptOutcome,
    BuildOrder,
    Claim,
    ClaimRequest,
    FinishReply,
    JobOrder,
    LeaseOrder,
    RepairOrder,
)

_CLAIM_PATIENCE_S = 30
_LEASES_TRY_S = 5
_DELIVER_AGAIN_S = 1.0
# Builds run one at a time, as each uses all cores. A busy host may still be sent one that is likely to be cached.
_BUILDING = threading.Lock()

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Host:
    """The settings and services that all attempts on one worker share."""

    settings: WorkerSettings
    client: Client
    leases: Leases
    outbox: ReportOutbox
    adb: AdbServer
    watcher: Watcher
    tools_changed: threading.Event


def run_attempt(host: Host, attempt: int, via: str) -> str:
    """Claims an attempt, carries it out and reports it. Returns how it ended, or raises AttemptFailed."""
    claimant = ClaimRequest(worker=host.settings.name, owner=uuid.uuid4().hex, version=VERSION)
    try:
        answer = host.client.call("POST", f"/attempts/{attempt}/claim", claimant, patience_s=_CLAIM_PATIENCE_S)
    except (Refused, Unavailable) as error:
        log.info("attempt not claimed: %s", error, extra={"attempt": attempt})
        return f"not claimed: {error}"
    claim = Claim.model_validate_json(answer)
    log.info("attempt claimed", extra={"attempt": attempt, "kind": claim.order.kind, "via": via})
    serial = claim.order.adb_serial if isinstance(claim.order, JobOrder | LeaseOrder) else None
    with host.leases.holding(attempt, claimant.owner, claim.lease_s, serial) as held:
        work = _Work(host, held, claim)
        outcome = work.outcome()
        log.info("attempt ended", extra={"attempt": attempt, "status": outcome.status, "reason": outcome.reason})
        host.outbox.put(attempt, outcome, work.blobs.take_published())
        held.report("reporting")
        reply = _deliver(host, attempt)
    # The coordinator derives a completed job's status from its cases.
    status = outcome.status if outcome.status != "done" else reply.status if reply else "not recorded"
    summary = ": ".join(filter(None, [claim.title, status, (outcome.reason or "").partition("\n")[0]]))
    if not reply or status in ("failed", "error", "inconclusive"):
        raise AttemptFailed(summary)
    return summary


def _deliver(host: Host, attempt: int) -> FinishReply | None:
    """Sends the attempt's reports until the coordinator has them all. None if it did not take the outcome."""
    while True:
        try:
            answer = host.outbox.deliver(attempt)
            return FinishReply.model_validate_json(answer) if answer else None
        except ReportRejected as error:
            log.warning("%s", error, extra={"attempt": attempt})
        except LabError:
            if host.leases.state != "up" and not host.settings.unattended:
                return None  # the local command that wanted the report has ended
            time.sleep(_DELIVER_AGAIN_S)


class _Work:
    """Carries out one claimed attempt, and turns its result or exception into an `AttemptOutcome`."""

    def __init__(self, host: Host, held: HeldAttempt, claim: Claim) -> None:
        self._host = host
        self._held = held
        self._claim = claim
        self._facts: dict[str, Any] = {}  # filled as the work goes, so that a failure reports them too
        self._redactor = redactor_for(claim.order, host.settings.token)
        self.blobs = BlobCache(host.settings.blobs, host.client, held.cancel)

    def outcome(self) -> AttemptOutcome:
        order, ending = self._claim.order, dict[str, Any]()
        try:
            if self._host.leases.state != "up":
                raise Cancelled
            if isinstance(order, BuildOrder):
                self._build(order)
            elif isinstance(order, JobOrder):
                self._run_job(order)
            elif isinstance(order, LeaseOrder):
                self._lend(order)
            else:
                self._repair(order)
        except Cancelled:
            ending = {"status": "cancelled" if self._host.leases.state == "up" else "yielded"}
        except CodeError as error:
            ending = {"status": "failed", "reason": str(error)}
        except (LabError, OSError) as error:
            blamed = isinstance(order, JobOrder | LeaseOrder) and not isinstance(error, HostError | OSError)
            ending = {"status": "error", "reason": str(error), "retry": True, "phone_fault": blamed}
        except (JobAborted, UsageError) as error:
            ending = {"status": "error", "reason": str(error)}
        except Exception as error:
            log.exception("attempt crashed", extra={"attempt": self._held.attempt})
            ending = {"status": "error", "reason": f"a fault in Phonerack or a runtime: {error!r}"}
        facts = {"owner": self._held.owner, "status": "done"} | self._facts | ending
        return AttemptOutcome.model_validate(
            facts | {"reason": (reason := facts.get("reason")) and self._redactor.text(reason)}
        )

    def _build(self, order: BuildOrder) -> None:
        settings, held, toolchain = self._host.settings, self._held, find_toolchain(order.target)
        if toolchain.identity != order.toolchain:
            self._host.tools_changed.set()
            raise LabError(f"the toolchain of {settings.name} has changed")
        if (unchanged := HostInputs(order).first_unchanged(order.known)) is not None:
            self._facts["inputs"] = unchanged
            return
        builder = Builder(
            order,
            toolchain,
            scratch=settings.scratch,
            mirrors=settings.mirrors,
            blobs=self.blobs,
            store=lambda path: self.blobs.publish(read_chunks(path)),
            redactor=self._redactor,
            cancel=held.cancel,
            progress=self._progress,
        )
        while not _BUILDING.acquire(timeout=POLL_S):
            self._progress("waiting for another build")
            if held.cancel.is_set():
                raise Cancelled
        try:
            self._facts["tree"], self._facts["inputs"] = builder.build()
        finally:
            _BUILDING.release()
            self._facts["log"] = self.blobs.publish([builder.log.encode()])

    def _progress(self, text: str) -> None:
        self._held.report(self._redactor.text(text))

    def _run_job(self, order: JobOrder) -> None:
        host, held = self._host, self._held
        reporter = JobReporter(held, host.leases, host.outbox, self.blobs, self._redactor)
        phone = AdbDevice(host.adb, order.adb_serial, held.cancel)
        settings = host.settings
        # Tests are the user's code on the host, as builds are.
        for_tests = HostForTests(settings.scratch, SecretMasker(secrets_of_the_host(settings.token)))
        job = JobRunner(
            order, phone, self.blobs, reporter, settings.folder / "answers", for_tests if settings.builds else None
        )
        try:
            # The phone's lock lapses with the lease, so that the next holder need not wait for it.
            if not job.run(LEASE_MARGIN * self._claim.lease_s):
                self._facts["status"] = "yielded"
        finally:
            self._facts |= {"pushed_bytes": job.flasher.pushed_bytes, "spent_s": job.spent_s, "loss": job.loss}
            self._facts["last"] = reporter.last

    def _lend(self, order: LeaseOrder) -> None:
        from workers.gateway.tunnel import WorkerTunnel  # a local run's worker never needs WebSockets

        host, held = self._host, self._held
        phone = AdbDevice(host.adb, order.adb_serial, held.cancel)
        with LeasedPhone(phone, order.phone_id, LEASE_MARGIN * self._claim.lease_s) as leased:
            try:
                leased.take(_LEASES_TRY_S, self._progress)
            except PhoneBusy as busy:  # someone outside the farm has it, and another phone may be free
                self._facts |= {"status": "yielded", "reason": str(busy)}
                return
            with WorkerTunnel(host.client, held.attempt, held.owner, leased.open, held.cancel).serving():
                leased.keep()

    def _repair(self, order: RepairOrder) -> None:
        host, held = self._host, self._held
        recovery = Recovery(host.adb, host.watcher, order, host.settings.remedies, held.cancel, self._progress)
        self._facts["reason"] = recovery.run()
        self._facts["rebooted"] = recovery.rebooted
