"""The models of a request for a run.

A submission refers to files by hash, so it does not depend on the submitter's machine.
"""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, ValidationInfo, model_validator

from orchestrator.api_models.runs import Invocation, Revision
from orchestrator.config.checkouts import Checkout
from orchestrator.config.schema import KnownFailure, SuitePhones
from workers.protocol import WORKER_NAME, Cell, File, Message, Profiling, Recipe, Side, Tree
from workers.protocol.expectations import MOST_TIMES_LONGER, Measure

Priority = Literal["high", "normal", "low"]
PRIORITIES: dict[Priority, int] = {"high": 1, "normal": 0, "low": -1}
SEEDS = 2**31
Key = Annotated[str, Field(pattern=r"^[\w-]{16,64}$")]
# The validation context for a submission that was stored, and so was checked when it arrived.
ALREADY_CHECKED = object()
_NUL = re.compile(r"(?<!\\)(?:\\\\)*+\\u0000")  # a NUL as JSON escapes it, which PostgreSQL cannot store


class BuildRequest(Message):
    """One build of a submission. Each side is a recipe or prebuilt files; `cached` sides needed no upload."""

    target: str | None
    needs: list[str]
    sides: dict[Side, Recipe | Tree]
    cached: list[Side] = []


class SuiteRequest(Message):
    """One suite of a submission, with its matrix expanded into cells."""

    runtime: str
    phones: SuitePhones
    measure: Measure
    cells: Annotated[list[Cell], Field(min_length=1)]
    reference_name: str = ""
    known_failures: list[KnownFailure] = []
    # False if none of its files comes from the commit.
    follows_revision: bool = True


class RerunRequest(Message):
    """A request to repeat an earlier run. `longer` multiplies each suite's time and its limit on launches."""

    longer: Annotated[int, Field(ge=1, le=MOST_TIMES_LONGER)] = 1
    virtual: int | None = None
    beside_farm: bool = False
    owner: Annotated[str, Field(pattern=WORKER_NAME)] | None = None
    key: Key | None = None


class Submission(Message):
    """A request for a run: the revisions to compare, their builds, and the suites to run."""

    project: Annotated[str, Field(min_length=1, max_length=500)]
    config: str
    config_name: str | None = None
    checkout: Checkout | None = None
    head: Revision
    base: Revision | None
    builds: dict[str, BuildRequest]
    suites: dict[str, SuiteRequest]
    unselected_suites: list[str] = []
    phones: list[str] = []
    strict: bool = False
    fail_fast: bool = False
    profile: Profiling = "slowdowns"
    # The functions that each changed source file defines, so that a profile can name the file.
    changed_sources: File | None = None
    # Whether to compare with the pinned baseline. By default, if there is one and no base.
    baseline: bool | None = None
    # Set for a run of the head against itself.
    noise_pairs: int | None = None
    # The seed of every job, to repeat an earlier job's order of launches. By default each job draws its own.
    seed: Annotated[int, Field(ge=0, lt=SEEDS)] | None = None
    # `history` adds the run's results to the trends. `depth` is its commit's position along first parents.
    history: bool = False
    depth: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    # Set for a probe of a bisection.
    bisecting: bool = False
    warnings: list[str] = []
    invocation: Invocation = Invocation()
    # A local run belongs to the command that started it, and is cancelled if that command dies.
    owner: str | None = None
    priority: Priority = "normal"
    # A random idempotency key, so that a submission repeated after a lost reply starts only one run.
    key: Key | None = None

    @model_validator(mode="after")
    def _consistent(self, info: ValidationInfo) -> Self:
        if info.context is ALREADY_CHECKED:
            return self
        if _NUL.search(self.model_dump_json()):
            raise ValueError("it has a NUL character")
        for name, suite in self.suites.items():
            for index, cell in enumerate(suite.cells):
                if cell.index != index or not cell.cases or not 0 <= (cell.reference or 0) < len(suite.cells):
                    raise ValueError(f"cell {index} of suite {name} is misnumbered, or has no cases")
                if len({case.name for case in cell.cases}) < len(cell.cases):
                    raise ValueError(f"cell {index} of suite {name} has two cases of one name")
                if cell.build not in self.builds or "head" not in self.builds[cell.build].sides:
                    raise ValueError(f"suite {name} needs the head of build {cell.build}")
        return self

    @property
    def blobs(self) -> set[str]:
        """The hashes of all files that the submission refers to."""
        sources = [source for build in self.builds.values() for source in build.sides.values()]
        files = [file for source in sources for file in (source.files if isinstance(source, Tree) else source.added)]
        for cell in (cell for suite in self.suites.values() for cell in suite.cells):
            for by_role in (cell.files, *(cell.files_by_soc or {}).values()):
                files += [file for own in by_role.values() for file in own.values()]
        files += filter(None, [self.changed_sources])
        packs = [pack for source in sources if isinstance(source, Recipe) for pack in source.packs]
        return {file.sha256 for file in files} | {pack.sha256 for pack in packs}

    def revision(self, side: Side) -> Revision:
        return self.base if side == "base" and self.base else self.head
