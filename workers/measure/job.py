"""One job: make the phone steady, measure its cells within the budget, and put the phone back."""

from collections.abc import Callable

from workers.device.apps import Apps
from workers.device.conditions import restore_leftovers, steady
from workers.device.facts import read_id
from workers.device.flashing import Flasher
from workers.device.launching import stop_leftovers
from workers.device.phone import Phone
from workers.errors import CutShort, LabError
from workers.measure.bench import Bench, Blobs, Budget
from workers.measure.cell import measure_cell
from workers.measure.contents import Contents
from workers.measure.gates import Gatekeeper
from workers.measure.telemetry import ThrottleDetector
from workers.protocol import CaseResult, Cell, JobOrder, Launch


class Job:
    def __init__(self, order: JobOrder, phone: Phone, blobs: Blobs, progress: Callable[[str], None]) -> None:
        self._order = order
        self._phone = phone
        self._blobs = blobs
        self._tell = progress
        self._place = ""
        self.flasher = Flasher(phone, blobs, self._progress)

    def _progress(self, text: str) -> None:
        self._tell(self._place + text)

    def run(self, report: Callable[[Cell, list[Launch], list[CaseResult]], None]) -> None:
        order, phone, settings = self._order, self._phone, self._order.measure
        # An address can pass to another phone between the survey and now.
        if read_id(phone) != order.phone.id:
            raise LabError(f"{order.adb_serial} is no longer the phone that was asked for")
        stop_leftovers(phone)
        restore_leftovers(phone)
        budget, total = Budget(settings.budget_s), len(order.cells)
        gatekeeper = Gatekeeper(phone, settings.gate, order.idle_c, self._progress)
        with steady(phone, settings.screen, settings.fixed_performance) as conditions:
            bench = Bench(
                order,
                phone,
                self._blobs,
                self.flasher,
                gatekeeper,
                ThrottleDetector(),
                conditions,
                budget,
                self._progress,
                Contents(self._blobs),
                Apps(phone),
            )
            for done, cell in enumerate(order.cells):
                if done and not budget.left_s:
                    raise CutShort(f"the budget of {settings.budget_s:g} s ran out after {done} of {total} cells")
                self._place = f"{done + 1}/{total}: " if total > 1 else ""
                report(cell, *measure_cell(bench, cell, total - done))
