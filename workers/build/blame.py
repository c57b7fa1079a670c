"""Runs a build and, if it fails, decides whether the commit or the host is at fault.

The commit is at fault if another commit (the control) builds on this host and a retry of the commit still fails.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from workers.build.builder import StepFailed, build_space, cache_key, run_recipe
from workers.build.environment import variable_advice
from workers.build.git import GitError, open_repository
from workers.build.inputs import HostInputs, Inputs
from workers.build.logs import has_compile_error, host_advice, stored_log
from workers.build.symbols import with_symbols
from workers.build.toolchain import Toolchain
from workers.build.tree import scan
from workers.common.blobs import BlobStore, hash_file
from workers.common.errors import CodeError, UsageError
from workers.common.secret_masking import SecretMasker
from workers.common.text import last_lines
from workers.protocol import BuildOrder, Recipe, Tree

_FIX_THE_HOST = "fix the host or the build's config; `phonerack logs` has the log"
_GIVE_A_BASE = "run with `--base REV`, a revision that builds"
_PIN_AGAIN = "pin a newer run with `phonerack baseline RUN`"


@dataclass(frozen=True)
class _Failure:
    """A failed try at a build.

    `ordinary` is false after a kill, a resource limit or a missing command, or if the log or a missing variable points
    to the host.
    """

    cause: str
    log: str
    ordinary: bool
    advice: str | None

    def told(self, *more: str | None) -> str:
        """Formats the error message: the cause, any further clauses, and the end of the log."""
        return f"{'; '.join(filter(None, [self.cause, *more]))}\n{last_lines(self.log, 20)}".strip()


@dataclass
class Builder:
    """Runs one build order, with a control build where that is needed to explain a failure.

    `store` saves an output file and returns its hash. `log` is masked and size-limited, however the build ends.
    """

    order: BuildOrder
    toolchain: Toolchain
    scratch: Path
    mirrors: Path
    blobs: BlobStore
    store: Callable[[Path], str]
    redactor: SecretMasker
    cancel: threading.Event
    progress: Callable[[str], None]
    log: str = field(default="", init=False)

    def build(self) -> tuple[Tree, Inputs]:
        """Returns the build's files and the host inputs that it used.

        Raises CodeError if the commit is at fault, and UsageError if the host or the config may be.
        """
        order = self.order
        try:
            failure = self._try(order.recipe)
        except GitError as error:
            if order.side != "baseline":
                raise
            raise UsageError(f"its commit cannot be checked out to build it again; {_PIN_AGAIN}\n{error}") from error
        if not isinstance(failure, _Failure):
            return failure
        if order.side != "head":  # there is no verdict whoever is at fault, so skip the control build
            step = _PIN_AGAIN if order.side == "baseline" else _GIVE_A_BASE
            raise (CodeError if failure.ordinary else UsageError)(failure.told(failure.advice, step))
        if not order.control and failure.ordinary and has_compile_error(failure.log):
            raise CodeError(failure.told())
        control = order.control or (self._parent() if failure.ordinary else None)
        if not control:
            raise UsageError(failure.told(failure.advice, f"to tell whether the commit is to blame, {_GIVE_A_BASE}"))
        self._require_that_it_builds(control, failure)
        if isinstance(again := self._try(order.recipe), _Failure):
            raise CodeError(again.told(f"{control.commit[:7]} builds on the same host", again.advice))
        return again

    def _parent(self) -> Recipe | None:
        """Returns the recipe for the parent commit, if there is one. Packs carry no history."""
        if (recipe := self.order.recipe).packs:
            return None
        repository = open_repository(recipe.repo, self.mirrors, wanted=recipe.commit, cancel=self.cancel)
        parent = repository.commit_of(f"{recipe.commit}^")
        return recipe.model_copy(update={"commit": parent}) if parent else None

    def _require_that_it_builds(self, control: Recipe, failure: _Failure) -> None:
        short = control.commit[:7]
        if cache_key(self.order) == cache_key(self.order.model_copy(update={"recipe": control})):
            raise UsageError(failure.told("it is compared with the same commit", failure.advice or _FIX_THE_HOST))
        try:
            result = self._try(control, is_control=True)
        except GitError as error:
            raise UsageError(failure.told(f"{short} cannot be checked out as a control", _GIVE_A_BASE)) from error
        if isinstance(result, _Failure):
            step = (
                failure.advice
                or result.advice
                or (_FIX_THE_HOST if self.order.control else f"fix it, or {_GIVE_A_BASE}")
            )
            raise UsageError(failure.told(f"{short} does not build on that host either", step))

    def _try(self, recipe: Recipe, is_control: bool = False) -> tuple[Tree, Inputs] | _Failure:
        order, about = self.order.model_copy(update={"recipe": recipe}), f"{recipe.commit[:7]} as a control"
        with build_space(self.scratch) as folder:
            scratch, log, inputs = Path(folder), Path(folder, "log"), HostInputs(order)
            log.touch()
            try:
                out = run_recipe(
                    order,
                    self.toolchain,
                    scratch=scratch,
                    mirrors=self.mirrors,
                    log=log,
                    cancel=self.cancel,
                    progress=lambda step: self.progress(f"{step} {about}" if is_control else step),
                    blobs=self.blobs,
                    checked_out=inputs.note,
                )
                tree = scan(out, hash_file if is_control else self.store)
                tree = tree if is_control else with_symbols(tree, out, scratch, self.store)
                return tree.with_files(recipe.added), inputs.taken(scratch, self.toolchain.ndk)
            except CodeError as error:
                failed = error
            finally:
                text = stored_log(log, self.redactor)
                if not is_control:
                    self.log = text
            if is_control:
                self.log += f"\n--- {about}: {failed}\n{last_lines(text, 200)}\n"
        limit = failed.advice if isinstance(failed, StepFailed) else None
        of_host = host_advice(last_lines(text, 60)) or limit
        advice = "; ".join(filter(None, [variable_advice(order, inputs.text), of_host]))
        return _Failure(str(failed), text[-100_000:], not advice, advice or None)
