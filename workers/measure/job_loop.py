"""Spends a job's budget on its cells: a first look at each, and then launches where they matter most.

Damaged files are ruled out before a failure is blamed on the code.
"""

import logging
import statistics
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Protocol

from workers.common.errors import Cancelled, JobAborted, LabError, PhonerackError, UnsupportedOnPhone
from workers.device.flashing import NoSpace
from workers.measure.cell import has_failed, prepare_cell
from workers.measure.context import JobContext
from workers.measure.launch.failures import NoVerdict, raised
from workers.measure.open_cell import OpenCell
from workers.measure.profile_plan import ProfilePlan
from workers.measure.schedule import Need, Outlook, Schedule
from workers.measure.sweep import Sweep
from workers.measure.workspace import Workspace
from workers.protocol import CaseResult, Cell, Check, LaunchRecord, Profile

# Before any launch of its own, a cell is expected to take this many times the other cells' first look.
_FIRST_LOOKS_PER_CELL = 5
_MOST_OPEN = 100  # each keeps its launches and its tests in memory

log = logging.getLogger(__name__)


class Reporter(Protocol):
    """The job's link to the coordinator."""

    def report(
        self, cell: Cell, launches: list[LaunchRecord], cases: list[CaseResult], *, early: bool, last: bool
    ) -> None:
        """Takes a cell's results. After an `early` report, the cell is reported again. None follows the `last`."""

    def progress(self, text: str) -> None: ...

    def expect_end(self, seconds: float) -> None: ...

    def must_yield(self) -> bool:
        """Whether the job should give up its phone after the cell that it is measuring."""

    def is_withdrawn(self, cell: Cell) -> bool: ...


class JobLoop:
    """Measures and reports all cells of a job. `verify_lock` raises if the phone is no longer the job's."""

    def __init__(self, context: JobContext, reporter: Reporter, verify_lock: Callable[[], None]) -> None:
        order = context.order
        self._context = context
        self._reporter = reporter
        self._verify_lock = verify_lock
        self._waiting = list(order.cells)
        self._open: dict[OpenCell, Outlook | None] = {}
        self._reserved_s: dict[OpenCell, float] = {}
        self._schedule = Schedule[OpenCell](order.random_for(order.cells[0], "cells"))
        self._sweep, self._workspace = Sweep(order), Workspace(context)
        self._examined: dict[OpenCell, int] = {}  # the signs of failure at its last examination
        self._reported_early: set[int] = set()
        self._restarts = Counter[int]()
        self._is_full = False  # the phone has no room for the next cell's files until an open cell is finished
        self._cell_s: list[float] = []
        self.done = 0

    def run(self) -> bool:
        """Returns False if the job stopped early to give up its phone."""
        with closing(self._workspace):
            while self._forget_withdrawn():
                done = self.done
                if not self._open and not self._seconds() and (done or self._context.order.spent_s):
                    budget_s, total = self._context.order.measure.budget_s, done + len(self._waiting)
                    raise JobAborted(
                        f"the budget of {budget_s:g} s ran out after {done} of {total} cells; raise measure.budget_s"
                    )
                self._advance()
                if self.done > done and self._reporter.must_yield() and self._forget_withdrawn():
                    return False
        return True

    def _forget_withdrawn(self) -> bool:
        """Drops the cells that the coordinator has taken back. Returns whether any are left."""
        self._waiting = [cell for cell in self._waiting if not self._reporter.is_withdrawn(cell)]
        for run in [run for run in self._open if self._reporter.is_withdrawn(run.cell)]:
            self._close(run)
        return bool(self._waiting or self._open)

    def _seconds(self) -> float:
        """The time that the open cells may spend. Cells that cannot begin yet keep their share."""
        left_s = max(0.0, self._context.budget.left_s - sum(self._reserved_s.values()))
        return left_s * len(self._open) / (len(self._open) + len(self._waiting)) if self._open else left_s

    def _advance(self) -> None:
        # After damage, cells go one at a time, so that the one whose program does it is the one that is blamed.
        in_turn = self._context.order.one_at_a_time or self._is_full or self._restarts or self._reporter.must_yield()
        if self._waiting and (not self._open or (self._seconds() and not in_turn and len(self._open) < _MOST_OPEN)):
            self._first_look(self._waiting.pop(0))
            return
        seconds = self._seconds()
        outlooks = {run: outlook for run, outlook in self._open.items() if outlook}
        if not outlooks:
            # These wait for the end, so that they can say how much more time the whole job needs.
            lacking_s = sum(run.lacking_s() for run in self._open)
            for run in list(self._open):
                if run in self._open:
                    with self._guarding(run.cell):
                        self._finish(run, lacking_s)
            return
        run = min(outlooks, key=lambda one: outlooks[one].seconds) if in_turn else self._schedule.choose(outlooks)
        with self._guarding(run.cell):
            self._visit(run, outlooks[run].visit, seconds)

    def _first_look(self, cell: Cell) -> None:
        context = self._context
        with self._guarding(cell):
            if isinstance(run := prepare_cell(context, cell, self._sweep), list):
                self._report(cell, [], run)
                return
            try:
                self._workspace.add(run)
            except NoSpace:
                if not self._open:
                    raise
                self._is_full = True
                self._waiting.insert(0, cell)
                return
            self._open[run], left_s = None, context.budget.left_s
            if cell is context.order.cells[0]:
                run.run_control()
            run.first_look()
            self._cell_s.append(_FIRST_LOOKS_PER_CELL * (left_s - context.budget.left_s))
            self._take_stock(run)

    def _visit(self, run: OpenCell, launches: int, seconds: float) -> None:
        self._workspace.use(run)
        for _ in range(launches):
            if run.outlook(seconds):
                run.step(seconds)
            self._take_stock(run)
            if not self._open.get(run) or self._reporter.is_withdrawn(run.cell):
                return
            seconds = self._seconds()

    def _take_stock(self, run: OpenCell) -> None:
        """Finishes a cell that needs nothing more, and reports one early that has failed."""
        self._reserved_s[run] = run.reserved_s
        outlook = run.outlook(self._seconds())
        if not outlook and not run.lacking_s():
            self._finish(run)
            return
        if run.signs_of_failure > self._examined.get(run, 0) and run.cell.index not in self._reported_early:
            self._examined[run] = run.signs_of_failure
            if has_failed(cases := run.cases()):
                if not self._files_are_intact(run):
                    return
                # With `fail_fast`, this report ends the run.
                if self._context.order.fail_fast and (plan := run.plan_profile(cases)):
                    cases = self._with_profile(run, plan, cases)
                self._report_early(run, cases)
        if outlook and run.cell.index in self._reported_early:  # its verdict is known, so other cells come first
            outlook = Outlook(max(outlook.need, Need.SMALLER_CHANGE), outlook.seconds, 0, outlook.visit)
        self._open[run] = outlook
        self._expect_end()

    def _expect_end(self, profile_s: float = 0) -> None:
        needed_s = sum(self._reserved_s.values()) + sum(one.seconds for one in self._open.values() if one)
        needed_s += len(self._waiting) * statistics.fmean(self._cell_s)
        self._reporter.expect_end(min(needed_s, self._context.budget.left_s) + profile_s)

    def _finish(self, run: OpenCell, job_lacks_s: float = 0) -> None:
        self._workspace.use(run)
        run.sustain()
        cases = run.cases(job_lacks_s)
        if (run.failures or has_failed(cases)) and not self._files_are_intact(run):
            return
        if plan := run.plan_profile(cases):
            # So that the failure is known at once.
            if has_failed(cases) and not self._context.order.fail_fast and run.cell.index not in self._reported_early:
                self._report_early(run, cases)
            self._open[run] = None
            self._expect_end(plan.fewest_launches * statistics.median(one.duration_s for one in run.launches))
            cases = self._with_profile(run, plan, cases)
        self._close(run)
        self._report(run.cell, run.launches, cases)

    def _with_profile(self, run: OpenCell, plan: ProfilePlan, cases: list[CaseResult]) -> list[CaseResult]:
        """Adds the profile. If the job ends meanwhile, what was measured is reported without one."""
        self._verify_lock()
        try:
            cases = run.with_profile(plan, cases)
            self._verify_lock()
        except (LabError, Cancelled) as error:
            cases = plan.attach(Profile(problem=f"profiling was cut off: {error}"), cases)
            self._reporter.report(run.cell, run.launches, cases, early=False, last=False)
            raise
        return cases

    def _report_early(self, run: OpenCell, cases: list[CaseResult]) -> None:
        self._verify_lock()
        self._reporter.report(run.cell, run.launches, cases, early=True, last=False)
        self._reported_early.add(run.cell.index)

    def _files_are_intact(self, run: OpenCell) -> bool:
        """Hashes a cell's files. If one was damaged, every open cell begins again, since they may share it."""
        if not self._context.flasher.discard_damaged(run.trees, run.files):
            return True
        again = [one.cell for one in self._open]
        self._context.answers.discard()
        for one in list(self._open):
            self._sweep.forget(one.cell.index)
            self._close(one)
        self._restarts[run.cell.index] += 1
        is_twice = self._restarts[run.cell.index] > 1 and len(again) == 1
        self._waiting[:0] = [] if is_twice else again
        if is_twice:
            message = "its files changed on the phone twice: the program overwrites them, or the storage is failing"
            advice = "make the program write to new files, or test the storage with `phonerack doctor --phone`"
            check = Check(name="launch", status="unknown", code="files_changed", message=message, advice=advice)
            self._report(run.cell, [], run.cell.results(checks=[check]))
        return False

    def _close(self, run: OpenCell) -> None:
        del self._open[run]
        self._reserved_s.pop(run, None)
        self._workspace.remove(run)
        self._is_full = False

    def _report(self, cell: Cell, launches: Sequence[LaunchRecord], cases: list[CaseResult]) -> None:
        self._verify_lock()
        self._context.tally.last = None
        self.done += 1
        self._reporter.report(cell, list(launches), cases, early=False, last=not (self._open or self._waiting))

    @contextmanager
    def _guarding(self, cell: Cell) -> Iterator[None]:
        """Turns a fault that concerns only this cell into its result."""
        try:
            yield
            return
        except UnsupportedOnPhone as error:
            cases = cell.unmeasured(str(error), skipped=True)
        except NoVerdict as error:
            cases = cell.unmeasured(str(error), skipped=False)
        except (PhonerackError, OSError):
            raise
        except Exception as error:  # such as a bug in a plugin's `command`, which other cells may not hit
            log.exception("cell crashed", extra={"cell": cell.index})
            reason = f"a fault in Phonerack or the runtime '{self._context.order.runtime}': {raised(error)}"
            cases = cell.unmeasured(f"{reason}; have it fixed, then `phonerack rerun`", skipped=False)
        for run in [run for run in self._open if run.cell is cell]:
            self._close(run)
        self._report(cell, [], cases)
