"""Runs one job: locks and prepares the phone, measures the cells within the budget, and restores the phone."""

import time
from contextlib import ExitStack
from pathlib import Path

from workers.common.errors import HostError, LabError
from workers.device.adb_device import AdbDevice, StorageFull
from workers.device.apps import Apps
from workers.device.conditions import Conditions, restore_leftovers, steady
from workers.device.flashing import Flasher
from workers.device.identity import read_id
from workers.device.launching import stop_leftovers
from workers.device.lock import Lock, locked
from workers.device.stalls import blaming_the_host
from workers.measure.artifact_cache import ArtifactCache
from workers.measure.budget import Budget
from workers.measure.context import Blobs, HostForTests, JobContext
from workers.measure.job_loop import JobLoop, Reporter
from workers.measure.launch.cooldown import CooldownGate
from workers.measure.launch.instrumentation import JobInstruments
from workers.measure.launch.telemetry import ThrottleDetector
from workers.protocol import JobOrder, PhoneLoss
from workers.quality.saved_answers import SavedAnswers
from workers.runtimes import AppRuntime
from workers.runtimes.registry import load_runtime


class JobRunner:
    """Runs one job on one phone.

    Even after an exception, `spent_s` is the time that it took of its budget, and `loss` is set if the phone was lost
    during or after a launch. A dataset's answers are kept in the folder `answers` until the job is done. A
    build's tests run only if there is a `host` for them.
    """

    def __init__(
        self,
        order: JobOrder,
        phone: AdbDevice,
        blobs: Blobs,
        reporter: Reporter,
        answers: Path,
        host: HostForTests | None = None,
    ) -> None:
        self._order = order
        self._phone = phone
        self._blobs = blobs
        self._reporter = reporter
        self._answers = SavedAnswers(answers, order.job_key, order.phone.id)
        self._host = host
        self._loop: JobLoop | None = None
        self.flasher = Flasher(phone, blobs, self._progress)
        self.spent_s = 0.0
        self.loss: PhoneLoss | None = None

    def _progress(self, text: str) -> None:
        done, total = self._loop.done if self._loop else 0, len(self._order.cells)
        self._reporter.progress(f"{done} of {total} cells done; {text}" if total > 1 else text)

    def run(self, lease_s: float = 90) -> bool:
        """Measures and reports the cells. Returns False if it stopped early to give up the phone."""
        try:
            with blaming_the_host(self._phone.server):
                return self._run(lease_s)
        except HostError:
            self.loss = None
            raise

    def _run(self, lease_s: float) -> bool:
        order, phone, settings = self._order, self._phone, self._order.measure
        # An address can pass to another phone after the job was assigned.
        if read_id(phone) != order.phone.id:
            raise LabError(f"{order.adb_serial} is no longer the phone that was asked for")
        with locked(phone, lease_s, settings.budget_s, self._progress) as lock:
            started, budget = time.monotonic(), Budget(settings.budget_s - order.spent_s)
            try:
                stop_leftovers(phone)
                restore_leftovers(phone)
                for_app = isinstance(load_runtime(order.runtime), AppRuntime)
                with (
                    steady(phone, settings.screen, settings.fixed_performance, for_app) as conditions,
                    ExitStack() as cleanup,
                ):
                    return self._measure(self._context(conditions, budget, cleanup), lock)
            finally:
                self.spent_s = time.monotonic() - started - budget.paused_s

    def _context(self, conditions: Conditions, budget: Budget, cleanup: ExitStack) -> JobContext:
        order, phone = self._order, self._phone
        return JobContext(
            order,
            phone,
            self._blobs,
            self.flasher,
            CooldownGate(phone, order.measure.gate, order.idle_c, self._progress),
            ThrottleDetector(order.phone.clusters),
            conditions,
            budget,
            self._progress,
            ArtifactCache(self._blobs),
            Apps(phone),
            JobInstruments(phone, order.measure.instruments or (), cleanup),
            self._answers,
            self._host,
            noise=dict(order.noise),
        )

    def _measure(self, context: JobContext, lock: Lock) -> bool:
        self._loop = JobLoop(context, self._reporter, lock.verify)
        try:
            if is_done := self._loop.run():
                self._answers.discard()
            return is_done
        except LabError as error:
            if context.tally.last and not isinstance(error, HostError | StorageFull):
                # A phone can go down a moment after the launch that caused it has ended.
                (role, cell), outlived = context.tally.last, context.tally.outlived
                self.loss = PhoneLoss(
                    role=role,
                    cell=cell,
                    boot_id=lock.boot_id,
                    head_launches=outlived[cell, "head"],
                    base_launches=outlived[cell, "base"] + outlived[cell, "baseline"],
                )
            raise
