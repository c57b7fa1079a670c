"""The orders that the coordinator gives a worker: a build, a job or a repair."""

import random
from collections.abc import Iterable
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import Field

from workers.common.secret_masking import SecretMasker
from workers.protocol.base import Message, Params, Role, Sha256, StrictMessage
from workers.protocol.expectations import ArtifactPatterns, BuildPath, Direction, Expect, Measure
from workers.protocol.files import File, Tree
from workers.protocol.phones import PhoneFacts
from workers.protocol.quality import DATASET, QualityTask
from workers.protocol.results import CaseResult, NotMeasured, Produced

Profiling = Literal["never", "slowdowns", "always"]


class CMakeRecipe(Message):
    """The settings of a CMake build. Each entry of `targets` lists the names one program has had, latest first."""

    kind: Literal["cmake", "llama.cpp"]
    source: str = "."
    targets: list[list[str]] = []
    backends: list[str] = []
    cflags: str = ""
    defines: dict[str, str] = {}
    ccache: bool = True


class Pack(Message):
    """One commit of a repository, without its history, as a git pack. `path` is "." except for a submodule."""

    path: BuildPath
    commit: Annotated[str, Field(pattern=r"^[0-9a-f]{40,64}$")]
    sha256: Sha256
    origin: str | None = None


class Recipe(Message):
    """The instructions for building one commit, with either a command to `run` or `cmake`.

    The `added` files are laid over the build's output. With `packs`, the code comes from those, and the worker need not
    reach `repo`. A variable of `env` that has no value takes the worker's.
    """

    repo: str
    commit: str
    packs: list[Pack] = []
    run: str = ""
    cmake: CMakeRecipe | None = None
    added: list[File] = []
    env: dict[str, str | None] = {}
    timeout_s: float

    def with_variables_of(self, head: "Recipe") -> "Recipe":
        """Adds the head's variables that this build may need, since an older commit's config may not name them."""
        needed = {
            name: value for name, value in head.env.items() if value is None or f"${name}" in self.run.replace("{", "")
        }
        return self.model_copy(update={"env": needed | self.env})


class BuildOrder(StrictMessage):
    """An order to build one recipe for one target.

    If a head fails to build, `control` is built too, to tell whether the commit or the host is at fault. `known` has
    the inputs of each stored build of this recipe.
    """

    kind: Literal["build"] = "build"
    recipe: Recipe
    target: str
    toolchain: str = ""
    trusted: bool = True
    side: Literal["head", "base", "baseline"] = "head"
    control: Recipe | None = None
    known: list[dict[str, str]] = []


class CasePlan(Message):
    """A case to be measured, with the metrics that it must report and which direction is better for each.

    `informing` has the metrics that it may report as well. Each of the `groups` stands for metrics called `GROUP.NAME`.
    """

    name: str
    params: Params
    metrics: dict[str, Direction]
    deterministic: list[str] = []
    informing: dict[str, Direction] = {}
    groups: dict[str, Direction] = {}


class Cell(Message):
    """One combination of build and matrix values. Each of its launches gives samples for all of its cases.

    `files` are its input files, by role and by key. A key is the option that names the file, or one of `inputs`, which
    has the further entries of `models` that the cell uses. `reference` is the index of the cell that `compare:` sets it
    against, which may be itself. `pinned` has the values from the baseline's own run, by case and metric.
    """

    index: int
    build: str
    params: Params
    options: Params
    cases: list[CasePlan]
    expect: Expect
    inputs: dict[str, str] = {}
    artifacts: ArtifactPatterns | None = None
    files: dict[Role, dict[str, File]] = {}
    files_by_soc: dict[str, dict[Role, dict[str, File]]] | None = None
    reference: int | None = None
    accepted: Produced | None = None
    pinned: dict[str, dict[str, float]] = {}
    quality: QualityTask | None = None

    def model_of(self, key: str) -> str | None:
        """The entry of `models` that the file with this key comes from."""
        name = self.inputs.get(key) or self.options.get(key)
        return None if name is None else str(name)

    def models(self, file_options: Iterable[str]) -> dict[str, str]:
        """The entries of `models` that the cell uses, by the key of their files."""
        return {key: name for key in [*sorted(file_options), *self.inputs] if (name := self.model_of(key))}

    def serves(self, soc: str | None) -> bool:
        """Whether the cell has input files for this SoC, or needs none that are specific to one."""
        return self.files_by_soc is None or (soc or "") in self.files_by_soc

    def on(self, soc: str | None) -> "Cell":
        """Returns the cell with the input files for this SoC, if they depend on it."""
        if self.files_by_soc is None:
            return self
        return self.model_copy(update={"files": self.files_by_soc.get(soc or "", {}), "files_by_soc": None})

    def flashed(self, role: Role) -> dict[str, File]:
        """A side's input files for the phone. A dataset stays on the host, where every side gets the head's."""
        return {key: file for key, file in self.files.get(role, {}).items() if not (self.quality and key == DATASET)}

    def results(self, **found: Any) -> list[CaseResult]:
        """The same result for each of its cases."""
        return [CaseResult(name=case.name, params=case.params, **found) for case in self.cases]

    def unmeasured(self, reason: str, *, skipped: bool) -> list[CaseResult]:
        return self.results(not_measured=NotMeasured(reason=reason, skipped=skipped))


class JobOrder(StrictMessage):
    """An order to run one suite's cells on one phone.

    `against` lists the revisions to compare with; `trees` lacks any that were not built. `spent_s` is what earlier
    attempts used of the budget. `control` asks for that many launches of the base before the first cell, to show that
    the phone survives them. `noise` has each metric's spread in the suite's last comparison on this phone.
    `one_at_a_time` finishes each cell before the next begins, so that another interruption loses little.
    `changed_sources` lists the functions of each source file that differs from the base's. `job_key` is the same in all
    attempts of one job, and in no other job's.
    """

    kind: Literal["job"] = "job"
    job_key: str
    phone: PhoneFacts
    alias: str = ""
    tags: list[str] = []
    adb_serial: str
    idle_c: float | None = None
    runtime: str
    cells: list[Cell]
    references: dict[int, Cell] = {}
    reference_name: str = ""
    trees: dict[str, dict[Role, Tree]]
    against: list[Literal["base", "baseline"]] = []
    baseline_required: bool = False
    measure: Measure
    family_size: int
    seed: int
    noise_pairs: int | None = None
    spent_s: float = 0
    control: int = 0
    feeds_trends: bool = False
    noise: dict[str, float] = {}
    one_at_a_time: bool = False
    profile: Profiling = "slowdowns"
    fail_fast: bool = False
    changed_sources: File | None = None

    def random_for(self, cell: Cell, purpose: str) -> random.Random:
        """A separate seeded generator for each use, so that one cell's length does not change the next one's order."""
        return random.Random(f"{self.seed} {cell.index} {purpose}")

    @cached_property
    def redactor(self) -> SecretMasker:
        """A masker for the secrets in the cells' parameters."""
        return SecretMasker.of_params(cell.params for cell in (*self.cells, *self.references.values()))


class RepairOrder(StrictMessage):
    """An order to check a phone, and to recover it if it fails. `boot_id` is its boot id before the fault."""

    kind: Literal["repair"] = "repair"
    phone_id: str
    alias: str
    serial: str | None
    adb_serial: str
    boot_id: str | None = None


class LeaseOrder(StrictMessage):
    """An order to lock a phone, and to serve it through the coordinator until the attempt ends."""

    kind: Literal["lease"] = "lease"
    phone_id: str
    adb_serial: str


Order = BuildOrder | JobOrder | RepairOrder | LeaseOrder


class Claim(StrictMessage):
    """The reply that grants an attempt to a worker. `title` names the attempt in logs and in Celery's monitors."""

    attempt: int
    title: str
    order: Order = Field(discriminator="kind")
    lease_s: float
