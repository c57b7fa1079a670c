"""The files that `--model` and `--base-model` put in place of the config's models."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath

from orchestrator.api_models.runs import Revision
from orchestrator.config.project import Project
from workers.common.errors import UsageError
from workers.common.placeholders import fill, placeholders
from workers.common.text import printable, shorten, some, spell, suggest
from workers.protocol import Cell, Side
from workers.runtimes.registry import load_runtime

_FLAGS: dict[Side, str] = {"head": "--model", "base": "--base-model"}
_MOST_NAMED = 3


@dataclass(frozen=True)
class Swap:
    """One `NAME=PATH`. The path may have placeholders, and is read from the disk even if git tracks it."""

    flag: str
    name: str
    written: str

    def path(self, cell: Cell, revision: Revision) -> Path:
        filled = fill(self.written, {"rev": revision.name, **cell.params})
        return Path(os.path.expanduser(filled)).absolute()  # noqa: PTH111 - Path.expanduser raises for an unknown user

    def error(self, problem: str) -> UsageError:
        return UsageError(f"{self.flag} {printable(self.name)}: {printable(problem)}")


def model_names(project: Project, suite: str, cell: Cell) -> set[str]:
    """The entries of `models` that a cell uses."""
    options = load_runtime(project.config.suites[suite].runtime).file_options
    return set(cell.models(options).values())


def _parse(flag: str, entries: Sequence[str], known: Collection[str]) -> dict[str, Swap]:
    swaps: dict[str, Swap] = {}
    for entry in entries:
        name, _, written = entry.partition("=")
        if not (name and written):
            names = f"; the config has {some(sorted(known), _MOST_NAMED)}" if known else ""
            raise UsageError(f"{flag} takes NAME=PATH, with a name from `models`, not '{printable(entry)}'{names}")
        if name not in known:
            raise UsageError(f"{flag}: no model is called '{printable(name)}'; {suggest(name, known)}")
        if name in swaps:
            raise swaps[name].error("given twice; for several files, put a {name} from the suite's `matrix` in PATH")
        swaps[name] = Swap(flag, name, written)
    return swaps


class ModelSwaps:
    """The swapped models of each side. It is false if there are none. `cells` are those of the chosen suites."""

    def __init__(
        self, project: Project, cells: Mapping[str, Sequence[Cell]], given: Mapping[Side, Sequence[str]]
    ) -> None:
        self._project, self._cells = project, cells
        self._swaps = {side: _parse(flag, given.get(side, ()), project.config.models) for side, flag in _FLAGS.items()}

    def __bool__(self) -> bool:
        return any(self._swaps.values())

    def of(self, side: Side) -> Mapping[str, Swap]:
        return self._swaps[side]

    def _users(self, name: str, cells: Mapping[str, Sequence[Cell]]) -> dict[str, list[Cell]]:
        """The cells that use a model, by suite."""
        found = {
            suite: [cell for cell in own if name in model_names(self._project, suite, cell)]
            for suite, own in cells.items()
        }
        return {suite: own for suite, own in found.items() if own}

    def check(self, revisions: Mapping[Side, Revision]) -> None:
        """Refuses a swap that would change nothing, lacks a file, or would give one file several cells' names."""
        for side, revision in revisions.items():
            for swap in self._swaps[side].values():
                if not (users := self._users(swap.name, self._cells)):
                    others = some(list(self._users(swap.name, self._project.cells)), _MOST_NAMED)
                    raise swap.error(f"no chosen suite uses it, only {others}" if others else "no suite uses it")
                for suite, cells in users.items():
                    if side == "head":  # one base may well serve every cell, as F16 does for each quantisation
                        self._check_labels(swap, suite, cells)
                    for path in dict.fromkeys(swap.path(cell, revision) for cell in cells):
                        _check_file(swap, path)

    def _check_labels(self, swap: Swap, suite: str, cells: Sequence[Cell]) -> None:
        choosing = self._project.config.models[swap.name].placeholders
        for key in sorted(choosing - placeholders(swap.written)):
            if len({spell(cell.params.get(key)) for cell in cells}) > 1:
                raise swap.error(f"suite {suite} measures one file for each {key}, so PATH needs {{{key}}} too")

    def idle_suites(self) -> Iterator[str]:
        """The chosen suites that use none of the swapped models."""
        used = {suite for own in self._swaps.values() for name in own for suite in self._users(name, self._cells)}
        return (suite for suite in self._cells if suite not in used)

    def titled(self, side: Side, revision: Revision) -> Revision:
        """The revision under a name that includes its swaps, so that no report takes it for the commit alone."""
        if not self._swaps[side]:
            return revision
        others = self._swaps["base" if side == "head" else "head"]
        files = [f"{name}={_shortest(swap, others.get(name))}" for name, swap in self._swaps[side].items()]
        name = revision.name[:7] if (revision.commit or "").startswith(revision.name) else revision.name
        return revision.model_copy(update={"name": printable(f"{name} with {some(files, _MOST_NAMED)}")})


def _check_file(swap: Swap, path: Path) -> None:
    if "://" in swap.written:
        raise swap.error("PATH must be a local file; download it, or list it under `models` with `url` or `hf`")
    try:
        if not path.is_file():
            unset = "".join(
                f"; nothing sets {{{name}}}" for name in sorted(placeholders(swap.written) & placeholders(str(path)))
            )
            raise swap.error(f"{path} is a folder" if path.is_dir() else f"there is no file {path}{unset}")
        path.open("rb").close()
    except OSError as error:
        raise swap.error(f"cannot read {path}: {error.strerror}") from error


def _shortest(swap: Swap, other: Swap | None) -> str:
    """The file's name, with only as many of its folders as tell it from the other side's."""
    ours, theirs = (PurePath(os.path.normpath(one.written)).parts if one else () for one in (swap, other))
    count = next((count for count in range(1, len(ours) + 1) if ours[-count:] != theirs[-count:]), 1)
    return shorten(str(PurePath(*ours[-count:])), 200)
