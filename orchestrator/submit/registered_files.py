"""Reads a registered project's files: only those that git tracks, or that are in folders an admin listed.

The limit matters because they are read on the coordinator's host, beside its database, and a pull request can make any
of them a symlink.
"""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath

from orchestrator.api_models.runs import Revision
from orchestrator.submit.files import Reader, require_kind
from workers.build.git import Repository
from workers.common.errors import UsageError


@dataclass(frozen=True)
class ConfigLocation:
    """The folder that holds a config, in a repository or else on the disk.

    If `commit` is None, each side's files are read from its own commit.
    """

    folder: PurePosixPath
    repository: Repository | None = None
    commit: str | None = None


def confine(path: Path, roots: Sequence[Path], refusal: str) -> Path:
    """Returns the real path. Raises `refusal` if it, or any symlink under it, leads outside the `roots`."""
    real_roots = [os.path.realpath(root) for root in roots]
    found = Path(os.path.realpath(path))
    waiting, seen = [found], set[Path]()
    while waiting:
        place = waiting.pop()
        if not any(map(place.is_relative_to, real_roots)):
            raise UsageError(refusal)
        if place not in seen and place.is_dir():
            seen.add(place)
            waiting += [Path(os.path.realpath(one)) for one in place.iterdir() if one.is_symlink() or one.is_dir()]
    return found


def listed(written: str, start: Path, folders: Sequence[str]) -> Path:
    """Resolves a path from `start`. Raises unless it stays within the `folders` that an admin listed."""
    refusal = f"{written} leads outside the project's folders; an admin lists them with `project add --folder`"
    return confine(start / os.path.expanduser(written), list(map(Path, folders)), refusal)  # noqa: PTH111


@contextmanager
def confined_reader(place: ConfigLocation, folders: Sequence[str], scratch: Path) -> Iterator[Reader]:
    with ExitStack() as stack:

        @cache
        def checkout(repository: Repository, commit: str) -> Path:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=scratch, prefix="export-")))
            return repository.write_files(commit, folder)

        @contextmanager
        def read(written: str, revision: Revision, kind: str) -> Iterator[Path]:
            commit = place.commit or revision.commit
            if place.repository and commit and not written.startswith(("/", "~")):
                root, shown = checkout(place.repository, commit), f"{written} in commit {commit[:7]}"
                found = confine(root / place.folder / written, [root], f"{shown} leads outside the repository")
                # Submodules are not fetched here, since a pull request chooses their URLs.
                for inner in place.repository.submodules(commit) if (root / ".gitmodules").exists() else ():
                    if found.is_relative_to(empty := root.resolve() / inner) or empty.is_relative_to(found):
                        raise UsageError(f"{shown} needs the submodule {inner}, which is fetched only to build")
            else:
                found, shown = listed(written, Path(place.folder), folders), written
            require_kind(found, kind, written, shown)
            yield found

        yield read
