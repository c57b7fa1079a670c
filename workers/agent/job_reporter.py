"""Passes a job's results and progress to the coordinator, and the coordinator's wishes back."""

import logging
import time

from workers.agent.heartbeat import HeldAttempt, Leases
from workers.agent.masking import masked_case
from workers.agent.outbox import ReportOutbox
from workers.client.http import Refused, Unavailable
from workers.client.transfers import BlobCache
from workers.common.secret_masking import SecretMasker
from workers.protocol import CaseResult, Cell, CellResult, LaunchRecord, ResultReply

log = logging.getLogger(__name__)


class JobReporter:
    """The `Reporter` of a job on a worker. `last` is the last cell's result, which goes with the attempt's outcome."""

    def __init__(
        self, held: HeldAttempt, leases: Leases, outbox: ReportOutbox, blobs: BlobCache, masker: SecretMasker
    ) -> None:
        self._held = held
        self._leases = leases
        self._outbox = outbox
        self._blobs = blobs
        self._masker = masker
        self._withdrawn: set[int] = set()
        self._early: set[int] = set()
        self.last: CellResult | None = None

    def report(
        self, cell: Cell, launches: list[LaunchRecord], cases: list[CaseResult], *, early: bool, last: bool
    ) -> None:
        held, replaces = self._held, cell.index in self._early
        if replaces and not launches:  # a later fault does not undo a failure that was proven
            return
        self._early.update([cell.index] * early)
        cases = [masked_case(case, self._masker) for case in cases]
        result = CellResult(
            owner=held.owner, index=cell.index, launches=launches, cases=cases, early=early, replaces=replaces
        )
        if last:
            self.last = result
            return
        self._outbox.put(held.attempt, result, self._blobs.take_published())
        try:
            reply = ResultReply.model_validate_json(self._outbox.deliver(held.attempt) or "{}")
            held.must_yield, self._withdrawn = not reply.go_on, set(reply.withdrawn)
        except (Refused, Unavailable) as error:
            log.warning("a result waits in the outbox: %s", error, extra={"attempt": held.attempt})

    def progress(self, text: str) -> None:
        self._held.report(self._masker.text(text))

    def expect_end(self, seconds: float) -> None:
        self._held.ends = time.monotonic() + seconds

    def must_yield(self) -> bool:
        return self._held.must_yield or self._leases.state != "up"

    def is_withdrawn(self, cell: Cell) -> bool:
        return cell.index in self._withdrawn
