"""A request for a run. It names files by hash, so it stands without the submitter's machine."""

from orchestrator.config.schema import KnownFailure, Selector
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
    reference_name: str = ""
    known_failures: list[KnownFailure] = []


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
    # Whether to compare with the pinned baseline. By default, if there is one and no base.
    baseline: bool | None = None
    # Set for a run of the head against itself.
    noise_pairs: int | None = None
    warnings: list[str] = []
    # A local run belongs to the command that started it, and is cancelled if that command dies.
    owner: str | None = None

    def revision(self, side: Side) -> Revision:
        return self.base if side == "base" and self.base else self.head
