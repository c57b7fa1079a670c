"""Builds a submission from a project and the user's options."""

import os
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from orchestrator.api_models.runs import Revision
from orchestrator.config.checkouts import checkout_of
from orchestrator.config.input_files import doubts
from orchestrator.config.project import Project
from orchestrator.config.settings import Settings
from orchestrator.planning.plan import CandidatePhone
from orchestrator.planning.submission import BuildRequest, Priority, Submission, SuiteRequest
from orchestrator.submit.builds import build_request
from orchestrator.submit.changed_sources import changed_sources
from orchestrator.submit.files import CommitInputs, Reader, config_at, local_reader
from orchestrator.submit.head_and_base import Revisions
from orchestrator.submit.inputs import Inputs
from orchestrator.submit.main_line import MainLine, find_main_line
from orchestrator.submit.model_swaps import ModelSwaps
from orchestrator.submit.models import Models
from orchestrator.submit.pull_request_config import limit_build
from orchestrator.submit.revision_dependence import Dependence
from orchestrator.submit.revisions import GitSource, find_source
from orchestrator.submit.sides import SideConfig
from orchestrator.submit.untracked import is_ours, is_secret
from orchestrator.submit.uploads import Uploader
from orchestrator.submit.worktree import DIRTY
from workers.build.packs import pack
from workers.common.blobs import hash_file
from workers.common.errors import UsageError
from workers.common.secret_masking import shown_params
from workers.common.text import printable, some, spell, suggest
from workers.protocol import Cell, File, Pack, Profiling, Recipe, Side
from workers.runtimes.built_in.pytest_suite import PYTEST
from workers.runtimes.registry import load_runtime

_MOST_DOUBTS = 5
_OWN_CONFIG = "each side takes its builds and models from its own commit's config, so choose a commit where it is valid"


@dataclass(frozen=True)
class RunRequest:
    """The user's options for one run: its revisions, suites, phones and flags."""

    head: str | Revision | None = "HEAD"  # None is the work tree
    base: str | Revision | None = None
    suites: Sequence[str] = ()
    phones: Sequence[str] = ()
    dirty: bool = False
    strict: bool = False
    baseline: bool | None = None
    noise_pairs: int | None = None
    priority: Priority = "normal"
    history: bool | None = None  # whether results enter trends; by default, if the head is on the main line
    bisecting: bool = False
    seed: int | None = None
    fail_fast: bool = False
    profile: Profiling = "slowdowns"
    narrowing: bool = False  # set once a bisection's ends are known to differ; commits between may be identical
    cells: Mapping[str, Sequence[int]] | None = None  # for each suite, the indices of the only cells to run
    models: Mapping[Side, Sequence[str]] = field(default_factory=dict)  # each side's swaps, as NAME=PATH
    unchecked: Sequence[str] = ()  # what `compare` found no way to check


def _narrowed(cells: Sequence[Cell], indices: Sequence[int]) -> list[Cell]:
    """Selects the cells at `indices` and renumbers them. A cell whose reference is left out loses the reference."""
    places: dict[int | None, int] = {old: new for new, old in enumerate(sorted(set(indices)))}
    return [
        cell.model_copy(update={"index": places[cell.index], "reference": places.get(cell.reference)})
        for cell in cells
        if cell.index in places
    ]


def _build(inputs: Inputs, name: str, by_side: Mapping[Side, Project]) -> BuildRequest:
    head, *others = (
        build_request(replace(inputs, project=project, revisions={side: inputs.revisions[side]}), name)
        for side, project in by_side.items()
    )
    for other in others:
        head = head.model_copy(update={"sides": head.sides | other.sides, "cached": head.cached + other.cached})
    if isinstance(ours := head.sides["head"], Recipe) and isinstance(base := head.sides.get("base"), Recipe):
        head.sides["base"] = base.with_variables_of(ours)
    return head


class SubmissionBuilder:
    """Turns a run request into a submission.

    The constructor validates the request and resolves its revisions, which needs no coordinator. `source`, `read` and
    `commits` default to the repository and files around the config on this machine.
    """

    def __init__(
        self,
        project: Project,
        request: RunRequest,
        settings: Settings,
        source: GitSource | None = None,
        read: Reader | None = None,
        commits: CommitInputs | None = None,
    ) -> None:
        self.project = project
        self._config = project.config
        self._request = request
        self._settings = settings
        for name in request.suites:
            if name not in project.cells:
                raise UsageError(f"no suite is called '{name}'; {suggest(name, project.cells)}")
        self._cells = {name: cells for name, cells in project.cells.items() if name in (request.suites or [name])}
        if request.noise_pairs:
            self._cells = {
                name: own for name, own in self._cells.items() if self._config.suites[name].runtime != PYTEST
            }
            if not self._cells:
                raise UsageError("a pytest suite runs each test once, so it has no noise to measure")
        for name, indices in (request.cells or {}).items():
            self._cells[name] = _narrowed(self._cells[name], indices)
        self._builds = {cell.build: self._config.builds[cell.build] for cells in self._cells.values() for cell in cells}
        self._swaps = ModelSwaps(project, self._cells, request.models)
        self._source = source or find_source(project, settings.mirrors)
        self._chosen = chosen = Revisions(project, self._source, settings, self._cells)
        chosen.choose(request.head, None if request.noise_pairs else request.base, request.dirty, bool(self._swaps))
        self._revisions: dict[Side, Revision] = {"head": chosen.head}
        if base := chosen.base or (chosen.head if request.noise_pairs or self._swaps.of("base") else None):
            self._revisions["base"] = base
        # What {rev} stands for is the name that the user gave.
        self._named = {
            side: one.model_copy(update={"name": one.name.removesuffix(DIRTY)}) for side, one in self._revisions.items()
        }
        self._swaps.check(self._named)
        self.warnings, self.leaves_out_changes = list(chosen.warnings), chosen.leaves_out_changes
        settings.scratch.mkdir(exist_ok=True)
        self._read = read or self._read_here
        self._commits = commits or CommitInputs(lambda revision: config_at(project, revision, settings.scratch))
        self._configs = {side: self._side_config(revision) for side, revision in self._revisions.items()}

    def _read_here(self, written: str, revision: Revision, kind: str) -> AbstractContextManager[Path]:
        def withheld(path: Path) -> bool:
            if not is_secret(path):
                return is_ours(path, self._settings)
            name = printable(os.path.relpath(path, self.project.folder))
            self.warnings.append(f"{name} looks secret, so no phone gets it; a build's `add` includes it")
            return True

        # A dry run commits the work tree to a temporary store that a clone cannot see, so read the disk instead.
        is_the_disk = (
            self._source
            and self._source.objects
            and self._chosen.is_dirty
            and revision.commit == self._chosen.head.commit
        )
        source = None if is_the_disk else self._source
        read = local_reader(self.project, source, self._settings.scratch, withheld, self._chosen.new_files)
        return read(written, revision, kind)

    def _side_config(self, revision: Revision) -> SideConfig:
        if self._chosen.is_the_work_tree and revision is self._chosen.head:
            return SideConfig(self.project, None)
        try:
            return SideConfig(self.project, self._commits.config(revision))
        except UsageError as error:
            raise UsageError(f"{error}; {_OWN_CONFIG}") from error

    def submission(
        self, uploader: Uploader, owner: str | None, phones: Callable[[], Sequence[CandidatePhone]]
    ) -> Submission:
        """Uploads the run's files and returns the submission. `owner` is the local worker, if the run is for one."""

        @cache
        def packs(side: Side) -> list[Pack]:
            source, commit = self._source, self._revisions[side].commit
            if owner or not source or not commit or source.reachable:
                return []
            return list(pack(source.repository, commit, lambda path: uploader.store(path, hash_file(path))))

        inputs = Inputs(self.project, self._source, self._named, self._settings, uploader, packs, self._read)
        models = Models(inputs, self._configs, phones, self._commits.trusted, self._swaps)
        recipes = {name: self._recipes(inputs, name) for name in self._builds}
        try:
            suites = {name: self._suite(name, models) for name in self._cells}
            dependence = Dependence(inputs, recipes, models, self._commits.vary)
            for name, cells in self._cells.items():
                if not (self._request.noise_pairs or self._request.narrowing or self._only_models_differ):
                    fixed = dependence.why_fixed(name, {cell.build for cell in cells})
                    suites[name] = self._with_dependence(name, suites[name], fixed)
            builds = {name: _build(inputs, name, by_side) for name, by_side in recipes.items()}
        finally:
            uploader.save()
        self._warn_of_other_options()
        self._warn_of_unpushed_models()
        self._warn_of_swaps(models)
        titled = {side: self._swaps.titled(side, one) for side, one in self._revisions.items()}
        history = not self._request.bisecting and self._enters_history(suites, models)
        return Submission(
            project=printable(self.project.name),
            config=self.project.document.text,
            config_name=printable(self.project.document.path.name.replace(".yaml", ".yml")),
            checkout=checkout_of(self.project),
            head=titled["head"],
            base=titled.get("base"),
            builds=builds,
            suites=suites,
            unselected_suites=[name for name in self.project.cells if name not in suites],
            phones=[printable(name) for name in self._request.phones],
            strict=self._request.strict,
            seed=self._request.seed,
            fail_fast=self._request.fail_fast,
            profile=self._request.profile,
            changed_sources=self._changed_sources(uploader),
            baseline=self._request.baseline,
            noise_pairs=self._request.noise_pairs,
            history=history,
            bisecting=self._request.bisecting,
            depth=self._source.depth(head) if self._source and (head := self._revisions["head"].commit) else None,
            warnings=list(dict.fromkeys(self.warnings)),
            owner=owner,
            priority=self._request.priority,
            key=uuid.uuid4().hex,
        )

    def _changed_sources(self, uploader: Uploader) -> File | None:
        head, base = self._revisions["head"], self._revisions.get("base", self._revisions["head"])
        has_changes = head.commit and base.commit and head.commit != base.commit
        if not (self._source and has_changes) or self._request.profile == "never":
            return None
        return changed_sources(self._source, base, head, uploader, self._settings.scratch)

    @property
    def request(self) -> RunRequest:
        return self._request

    def searchable_from(self, pinned: Sequence[str]) -> list[str]:
        """Of the base and these commits, those from which a bisection can search for what the head changed."""
        head, base = self._revisions["head"].commit, self._revisions.get("base")
        if not (self._source and head) or self._swaps or self._chosen.is_named:
            return []
        git = self._source.repository
        # Uncommitted work alone leaves nothing to search.
        own = {head, git.commit_of(f"{head}^") if self._chosen.is_dirty else None, None}
        return [
            commit
            for commit in dict.fromkeys([base.commit if base else None, *pinned])
            if commit and commit not in own and git.try_git("merge-base", "--is-ancestor", commit, head) is not None
        ]

    def main_line(self) -> MainLine | None:
        return find_main_line(self._source, self._config.nightly, self._revisions["head"])

    def _warn_of_unpushed_models(self) -> None:
        for name, cells in self._cells.items():
            suite, runtime = self._config.suites[name], load_runtime(self._config.suites[name].runtime)
            written: dict[str, Any] = suite.with_ | suite.matrix
            found = (doubt for cell in cells for doubt in doubts(written, cell, self._config.models, runtime))
            self.warnings += [f"suite {name}: {doubt}" for doubt in list(dict.fromkeys(found))[:_MOST_DOUBTS]]

    def _warn_of_other_options(self) -> None:
        for name in self._cells if "base" in self._configs and not self._request.noise_pairs else ():
            if keys := sorted({key for config in self._configs.values() for key in config.other_options(name)}):
                self.warnings.append(
                    f"the two commits set {', '.join(keys)} of suite {name} differently, but both sides run with one"
                    " config's; to compare the values, put both under `matrix`, and the old one under `compare`"
                )

    @property
    def _only_models_differ(self) -> bool:
        head, base = self._revisions["head"], self._revisions.get("base")
        return bool(self._swaps and base and (base.commit or base.name) == (head.commit or head.name))

    def _warn_of_swaps(self, models: Models) -> None:
        if "base" not in self._revisions:
            return
        for name, differs in models.swapped.items():
            if not differs:
                self.warnings.append(f"model {name} has the same content on both sides, so it is compared with itself")
            elif not self._only_models_differ:
                self.warnings.append(
                    f"the sides differ in their revision and in model {name}, so a change may come from either"
                )
        if self._only_models_differ and (idle := list(self._swaps.idle_suites())):
            self.warnings.append(f"no swapped model is used by suite {some(idle, 5)}; --suite leaves it out")

    def _recipes(self, inputs: Inputs, name: str) -> dict[Side, Project]:
        suites = [suite for suite, cells in self._cells.items() if any(cell.build == name for cell in cells)]
        found = {side: config.build(name, suites) for side, config in self._configs.items()}
        if not self._commits.merged:
            allowed = [project.config.builds[name] for project in (self.project, found.get("base", self.project))]
            found["head"] = limit_build(replace(inputs, project=found["head"]), name, allowed, self._commits.trusted)
        return found

    def _with_dependence(self, name: str, suite: SuiteRequest, fixed: str | None) -> SuiteRequest:
        if fixed and (base := self._revisions.get("base")):
            raise UsageError(
                f"suite {name} cannot tell {self._revisions['head'].short} from {base.short}: {fixed}."
                " Let Phonerack build each side with `run` or `recipe`, or keep a folder for each with {rev} in `dir`;"
                " or leave the suite out, or compare it with a pinned baseline instead"
            )
        return suite.model_copy(update={"follows_revision": not fixed})

    def _enters_history(self, suites: Mapping[str, SuiteRequest], models: Models) -> bool:
        if self._swaps:
            if self._request.history:
                self.warnings.append("a run with a swapped model enters no trend; name the model in the config")
            return False
        if self._chosen.is_dirty:
            if self._request.history:
                self.warnings.append("uncommitted work enters no trend; commit it, or name HEAD")
            return False
        if self._request.history is not None:
            return self._request.history
        # In both cases the results would be recorded under parameters or a commit that they were not measured with.
        if models.mislabelled or not (
            self._chosen.is_checked_out or any(one.follows_revision for one in suites.values())
        ):
            return False
        commit, nightly = self._revisions["head"].commit, self._config.nightly
        return not (self._source and commit) or self._source.is_on_main_line(commit, nightly.ref if nightly else None)

    def _suite(self, name: str, models: Models) -> SuiteRequest:
        suite = self._config.suites[name]
        return SuiteRequest(
            runtime=suite.runtime,
            phones=suite.phones,
            measure=self._config.measure_of(suite),
            cells=[
                models.with_files(name, cell, load_runtime(suite.runtime).file_options, suite.phones)
                for cell in self._cells[name]
            ],
            reference_name=" ".join(f"{key}={spell(value)}" for key, value in shown_params(suite.compare).items()),
            known_failures=suite.known_failures or [],
        )
