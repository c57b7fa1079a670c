"""Keeps the files of several cells on the phone at once, and makes one cell's ready for its launches."""

from contextlib import ExitStack
from shlex import quote

from workers.device.run_as import AppSandbox, sandbox
from workers.measure.context import JobContext
from workers.measure.open_cell import OpenCell
from workers.protocol import File, Tree


class Workspace:
    """The files and app sandboxes of a job's unfinished cells. Call `close` when no cell needs them."""

    def __init__(self, context: JobContext) -> None:
        self._context = context
        self._cells: list[OpenCell] = []
        self._linked: OpenCell | None = None  # whose models are in place
        self._finished: list[str] = []
        self._cleanup = ExitStack()
        self._sandboxes: dict[str, AppSandbox] = {}
        self._apps: set[str] = set()

    def add(self, run: OpenCell) -> None:
        """Flashes a cell. Raises NoSpace if its files do not fit beside those of the other unfinished cells."""
        phone = self._context.phone
        in_use: list[Tree | File] = [tree for cell in self._cells for tree in cell.trees]
        in_use += [file for cell in self._cells for file in cell.files.values()]
        self._link(None)
        self._context.flasher.flash(run.trees, run.files, in_use)
        for setup in run.setups.values():
            if package := setup.options.run_as:
                if package not in self._sandboxes:
                    self._sandboxes[package] = self._cleanup.enter_context(sandbox(phone, package))
                setup.move_into(self._sandboxes[package])
            if setup.package and setup.package not in self._apps:
                self._cleanup.enter_context(phone.when_dropped(f"am force-stop {quote(setup.package)}"))
                self._apps.add(setup.package)
        self._cells.append(run)
        self._linked = run if run.files else None

    def use(self, run: OpenCell) -> None:
        if run.files and run is not self._linked:
            self._link(run)

    def _link(self, run: OpenCell | None) -> None:
        if self._linked or run:
            park, restore = (str(one.cell.index) if one else None for one in (self._linked, run))
            self._context.flasher.swap_models(park, restore, self._finished)
            self._linked, self._finished = run, []

    def remove(self, run: OpenCell) -> None:
        if run in self._cells:
            self._cells.remove(run)
            self._finished.append(str(run.cell.index))
        self._linked = None if run is self._linked else self._linked
        if not self._cells:
            self.close()

    def close(self) -> None:
        self._cleanup.close()
        self._sandboxes, self._apps, self._finished = {}, set(), []
