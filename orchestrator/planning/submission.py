"""A request for a run. It names files by hash, so it stands without the submitter's machine."""

from orchestrator.config.schema import Selector
from orchestrator.results import Revision
from workers.expectations import Measure
from workers.protocol import Cell, Message, Recipe, Side, Tree


class BuildRequest(Message):
    """Each side is a recipe to run, or the files themselves. `cached` lists sides that needed no upload."""

    target: str | None
    needs: list[str]
    sides: dict[Side, Recipe | Tree]
    cached: list[Side] = []


class SuiteRequest(Message):
    runtime: str
    phones: Selector
    measure: Measure
    cells: list[Cell]


class Submission(Message):
    project: str
    config: str
    head: Revision
    base: Revision | None
    builds: dict[str, BuildRequest]
    suites: dict[str, SuiteRequest]
    unselected_suites: list[str] = []
    phones: list[str] = []
    strict: bool = False
    warnings: list[str] = []
    # A local run belongs to the command that started it, and is cancelled if that command dies.
    owner: str | None = None

    def revision(self, side: Side) -> Revision:
        return self.base if side == "base" and self.base else self.head
