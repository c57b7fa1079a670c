"""Matches renamed suites, builds and models with their names in the baseline run."""

from collections.abc import Collection, Iterable, Sequence

from pydantic import BaseModel

from orchestrator.planning.submission import Submission, SuiteRequest
from workers.common.errors import UsageError
from workers.common.text import suggest
from workers.protocol import Cell


class OldNames(BaseModel):
    """The names that a suite, its builds and its models had in the baseline run.

    `builds` and `models` map each new name to the old one. `config` is the file that has the new names.
    """

    suite: str
    config: str | None = None
    builds: dict[str, str] = {}
    models: dict[str, str] = {}


def builds_in(suite: SuiteRequest) -> set[str]:
    return {cell.build for cell in suite.cells}


def _options_with_files(cell: Cell) -> Iterable[str]:
    return {
        option for by_role in (cell.files, *(cell.files_by_soc or {}).values()) for option in by_role.get("head", {})
    }


def models_in(suite: SuiteRequest) -> set[str]:
    return {str(cell.model_of(option)) for cell in suite.cells for option in _options_with_files(cell)}


def look_alike(one: SuiteRequest, other: SuiteRequest) -> bool:
    """Whether two suites launch the same cases with the same runtime."""
    ours, theirs = ([[case.params for case in cell.cases] for cell in suite.cells] for suite in (one, other))
    return one.runtime == other.runtime and ours == theirs


def _renamed(kind: str, old: Collection[str], new: Collection[str]) -> dict[str, str]:
    gone, added = sorted(set(old) - set(new)), sorted(set(new) - set(old))
    if gone and added and len(gone) + len(added) > 2:
        raise UsageError(
            f"cannot tell which {kind} of {', '.join(gone)} became which of {', '.join(added)};"
            " rename one at a time, or pin a new run"
        )
    return dict(zip(added, gone, strict=False))


def _successor(name: str, old: Submission, new: Submission, free: Sequence[str]) -> str | None:
    """Return the suite of `new` that replaces the suite `name` of `old`, if there is one."""
    if name in new.suites or name in new.unselected_suites:
        return name if name in new.suites else None
    fitting = [one for one in free if new.suites[one].runtime == old.suites[name].runtime]
    alike = [one for one in fitting if look_alike(new.suites[one], old.suites[name])] or fitting
    if len(alike) > 1:
        raise UsageError(f"suite {name} may now be any of {', '.join(alike)}; choose one with --suite")
    return next(iter(alike), None)


def match_names(
    old: Submission, new: Submission, pinned: Sequence[str], taken: Collection[str], only: Sequence[str]
) -> dict[str, OldNames]:
    """Match old suites with new ones, and return the old names by new suite.

    `pinned` are the old suites to carry over, and `taken` the new ones that have a baseline of their own. `only`
    narrows the choice, and may name old or new suites.
    """
    for name in (name for name in only if name not in pinned and name not in new.suites):
        raise UsageError(f"neither run has a suite '{name}'; {suggest(name, [*pinned, *new.suites])}")
    free = [name for name in new.suites if name not in pinned and name not in taken]
    free = [name for name in free if name in only] or free
    found: dict[str, OldNames] = {}
    for name in [name for name in pinned if name in only] or pinned:
        if not (successor := _successor(name, old, new, free)):
            continue
        if successor in found:
            raise UsageError(
                f"{found[successor].suite} and {name} may both now be {successor}; choose one with --suite"
            )
        before, after = old.suites[name], new.suites[successor]
        found[successor] = OldNames(
            suite=name,
            config=new.config_name,
            builds=_renamed("build", builds_in(before), builds_in(after)),
            models=_renamed("model", models_in(before), models_in(after)),
        )
    return found
