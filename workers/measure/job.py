"""Runs one job: locks and prepares the phone, measures the cells within the budget, and restores the phone."""

import time
from collections.abc import Callable

from workers.common.errors import HostError, JobAborted, LabError
from workers.device.adb_device import AdbDevice, StorageFull
from workers.device.apps import Apps
from workers.device.conditions import Conditions, restore_leftovers, steady
from workers.device.flashing import Flasher
from workers.device.identity import read_id
from workers.device.launching import stop_leftovers
from workers.device.lock import Lock, locked
from workers.device.rusage import has_rusage
from workers.device.stalls import blaming_the_host
from workers.measure.artifact_cache import ArtifactCache
from workers.measure.budget import Budget
from workers.measure.cell import measure_cell
from workers.measure.context import Blobs, JobContext
from workers.measure.launch.cooldown import CooldownGate
from workers.measure.launch.telemetry import ThrottleDetector
from workers.protocol import CaseResult, Cell, JobOrder, LaunchRecord, PhoneLoss
from workers.runtimes.android_app import AndroidApp
from workers.runtimes.registry import load_runtime

Report = Callable[[Cell, list[LaunchRecord], list[CaseResult]], None]


class JobRunner:
    """Runs one job on one phone.

    Even after an exception, `spent_s` is the time that it held the phone, and `loss` is set if the phone was lost
    during or after a launch.
    """

    def __init__(self, order: JobOrder, phone: AdbDevice, blobs: Blobs, progress: Callable[[str], None]) -> None:
        self._order = order
        self._phone = phone
        self._blobs = blobs
        self._tell = progress
        self._place = ""
        self.flasher = Flasher(phone, blobs, self._progress)
        self.spent_s = 0.0
        self.loss: PhoneLoss | None = None

    def _progress(self, text: str) -> None:
        self._tell(self._place + text)

    def run(self, report: Report, go_on: Callable[[], bool] = lambda: True, lease_s: float = 90) -> bool:
        """Measures and reports each cell in turn. Returns False if `go_on`, called between cells, stopped it early."""
        try:
            with blaming_the_host(self._phone.server):
                return self._run(report, go_on, lease_s)
        except HostError:
            self.loss = None
            raise

    def _run(self, report: Report, go_on: Callable[[], bool], lease_s: float) -> bool:
        order, phone, settings = self._order, self._phone, self._order.measure
        # An address can pass to another phone after the job was assigned.
        if read_id(phone) != order.phone.id:
            raise LabError(f"{order.adb_serial} is no longer the phone that was asked for")
        with locked(phone, lease_s, settings.budget_s, self._progress) as lock:
            started = time.monotonic()
            try:
                stop_leftovers(phone)
                restore_leftovers(phone)
                for_app = isinstance(load_runtime(order.runtime), AndroidApp)
                with steady(phone, settings.screen, settings.fixed_performance, for_app) as conditions:
                    return self._measure(self._context(conditions), lock, report, go_on)
            finally:
                self.spent_s = time.monotonic() - started

    def _context(self, conditions: Conditions) -> JobContext:
        order, phone = self._order, self._phone
        return JobContext(
            order,
            phone,
            self._blobs,
            self.flasher,
            CooldownGate(phone, order.measure.gate, order.idle_c, self._progress),
            ThrottleDetector(order.phone.clusters),
            conditions,
            Budget(order.measure.budget_s - order.spent_s),
            self._progress,
            ArtifactCache(self._blobs),
            Apps(phone),
            has_rusage(phone),
        )

    def _measure(self, context: JobContext, lock: Lock, report: Report, go_on: Callable[[], bool]) -> bool:
        order, total = self._order, len(self._order.cells)
        for done, cell in enumerate(order.cells):
            if (done or order.spent_s) and not context.budget.left_s:
                ran_out = f"the budget of {order.measure.budget_s:g} s ran out after {done} of {total} cells"
                raise JobAborted(f"{ran_out}; raise measure.budget_s")
            if done and not go_on():
                return False
            self._place = f"{done + 1}/{total}: " if total > 1 else ""
            context.outlived.clear()
            context.launched.clear()
            try:
                measured = measure_cell(context, cell, total - done)
                lock.verify()
            except LabError as error:
                if not context.launched or isinstance(error, HostError | StorageFull):
                    raise
                # A phone can go down a moment after the launch that caused it has ended.
                self.loss = PhoneLoss(
                    role=context.launched[-1],
                    cell=cell.index,
                    boot_id=lock.boot_id,
                    head_launches=context.outlived["head"],
                    base_launches=context.outlived["base"] + context.outlived["baseline"],
                )
                raise
            report(cell, *measured)
        return True
