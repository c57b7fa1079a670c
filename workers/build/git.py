"""Reads git repositories. Nothing here changes a user's work tree, index or branches."""

import hashlib
import os
import re
import shutil
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from workers.common.deadline import Deadline
from workers.common.errors import LabError
from workers.common.process import Child, environment_without_secrets, fixed_environment
from workers.common.text import decode, last_lines

_TIMEOUT_S = 1800
_STALE_LOCK_S = 300
_THEIR_HEAD = "refs/phonerack/default"
# Git sets these inside hooks. If inherited, they would point our commands at the user's own index.
_REDIRECTS = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_PREFIX",
    "GIT_OBJECT_DIRECTORY",
    "GIT_COMMON_DIR",
)
_SETTINGS = {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", "GIT_LITERAL_PATHSPECS": "1"}
_GITS_OWN = re.compile(r"(GIT|SSH|GCM|XDG|DBUS|LC)_|(LANG|LANGUAGE|TZ|EMAIL|DEVELOPER_DIR|LD_LIBRARY_PATH)$")
_REMOTE_COMMANDS = ("fetch", "ls-remote", "submodule", "lfs")
# A relative core.hooksPath would run a commit's own scripts.
_NO_HOOKS = ("-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=false")


class GitError(LabError):
    """A git command failed."""


def is_url(location: str) -> bool:
    return bool(re.match(r"\w[\w+.-]*://|\w[\w.-]*@[\w.-]+:", location))


def fixed_identity(name: str, email: str, date: str) -> dict[str, str]:
    """Returns git's author and committer variables, so that the same content always gives the same commit."""
    fields = {"NAME": name, "EMAIL": email, "DATE": date}
    return {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in fields.items()}


def _environment(arguments: Sequence[str]) -> dict[str, str]:
    """Returns the environment for a git command.

    A credential helper may read any variable, so commands that contact a remote get all but the farm's settings.
    """
    own = environment_without_secrets()
    given = own if arguments[0] in _REMOTE_COMMANDS else fixed_environment(*filter(_GITS_OWN.match, own))
    return {name: value for name, value in given.items() if name not in _REDIRECTS}


class Repository:
    """Runs git commands in one repository, with a deadline and with hooks disabled."""

    def __init__(self, path: Path, cancel: threading.Event | None = None, env: Mapping[str, str] | None = None) -> None:
        self.path = path
        self._env = {**_SETTINGS, **(env or {})}
        self._cancel = cancel

    def git(self, *arguments: str, env: Mapping[str, str] | None = None) -> str:
        if not shutil.which("git"):
            raise LabError("git was not found on PATH")
        command = ["git", "-C", str(self.path), *_NO_HOOKS, *arguments]
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
            with Child(
                command, stdout=out, stderr=err, env={**_environment(arguments), **self._env, **(env or {})}
            ) as git:
                status = git.wait(Deadline(_TIMEOUT_S, f"git {arguments[0]}", self._cancel))
            out.seek(0)
            err.seek(0)
            if status != 0:
                raise GitError(last_lines(decode(err.read()), 4) or f"git {arguments[0]} failed")
            return os.fsdecode(out.read()).removesuffix("\n")

    def try_git(self, *arguments: str) -> str | None:
        try:
            return self.git(*arguments)
        except GitError:
            return None

    def commit_of(self, revision: str) -> str | None:
        return self.try_git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")

    def is_shallow(self) -> bool:
        return self.git("rev-parse", "--is-shallow-repository") == "true"

    def _clone(self, into: Path) -> "Repository":
        self.git("clone", "--quiet", "--shared", "--no-checkout", "--", str(self.path), str(into))
        # For a shallow repository, git ignores --shared and copies only commits that a branch or tag reaches.
        if not (alternates := into / ".git/objects/info/alternates").exists():
            alternates.write_bytes(os.fsencode(self.path.absolute() / self.git("rev-parse", "--git-path", "objects")))
        return Repository(into, self._cancel)

    def _for_lfs(self, commit: str) -> dict[str, str]:
        """Returns the environment for remote commands if the commit uses Git LFS, whose checkout downloads files."""
        uses_it = "filter=lfs" in (self.try_git("cat-file", "blob", f"{commit}:.gitattributes") or "")
        return _environment(["lfs"]) if uses_it else {}

    def export(self, commit: str, path: str, into: Path) -> None:
        """Write one file or folder of a commit to `into / path`."""
        self._clone(into).git("checkout", "--quiet", commit, "--", path, env=self._for_lfs(commit))

    def write_files(self, commit: str, scratch: Path) -> Path:
        """Writes a commit's files under `scratch`, and returns their folder. Fetches nothing and makes no clone."""
        (folder := scratch / "files").mkdir()
        env = {"GIT_INDEX_FILE": str(scratch / "index"), "GIT_WORK_TREE": str(folder), "GIT_LFS_SKIP_SMUDGE": "1"}
        self.git("read-tree", "--reset", "-u", "--no-recurse-submodules", commit, env=env)
        return folder

    def checkout(self, commit: str, into: Path) -> None:
        clone = self._clone(into)
        clone.git("checkout", "--quiet", "--detach", commit, env=self._for_lfs(commit))
        if not (into / ".gitmodules").exists():
            return
        # Relative submodule addresses start from the real origin.
        clone.git("remote", "set-url", "origin", self.try_git("remote", "get-url", "origin") or str(self.path))
        for path, pinned in clone.submodules(commit).items():
            if local := self.own_copy(path, pinned):
                local.checkout(pinned, into / path)
            else:
                clone.fetch_submodule(path)

    def submodules(self, commit: str) -> dict[str, str]:
        """Maps each submodule's path to its pinned commit."""
        listing = self.try_git(
            "config", "-z", "--blob", f"{commit}:.gitmodules", "--get-regexp", r"^submodule\..*\.path$"
        )
        paths = re.findall(r"\n([^\0]*)\0", listing or "")
        found = {path: self.try_git("rev-parse", "--verify", "--quiet", f"{commit}:{path}") for path in paths}
        return {path: pinned for path, pinned in found.items() if pinned}

    def own_copy(self, submodule: str, commit: str) -> "Repository | None":
        """Returns the user's checkout of a submodule, if it has `commit`.

        That checkout needs no network, and may have commits that were never pushed.
        """
        local = Repository(self.path / submodule, self._cancel)
        return local if (local.path / ".git").exists() and local.commit_of(commit) else None

    def fetch_submodule(self, path: str) -> None:
        self.git("submodule", "update", "--quiet", "--init", "--recursive", "--", path)


def _remove_stale_locks(mirror: Path) -> None:
    """Deletes the lock files that a killed git left. Recent ones may belong to git's background maintenance."""
    for lock in {*mirror.glob("*.lock"), *mirror.glob("refs/**/*.lock")} - {mirror / "phonerack.lock"}:
        with suppress(FileNotFoundError):
            if time.time() - lock.stat().st_mtime > _STALE_LOCK_S:
                lock.unlink()


def open_repository(
    location: str,
    mirrors: Path,
    *,
    wanted: str | None = None,
    also: Sequence[str] = (),
    cancel: threading.Event | None = None,
    env: Mapping[str, str] | None = None,
) -> Repository:
    """Opens a local repository in place, or a URL through a local mirror.

    The mirror is fetched unless it already has the `wanted` commit. `also` lists references to fetch besides the
    branches and tags.
    """
    if not is_url(location):
        return Repository(Path(location), cancel)
    mirror = Repository(mirrors / hashlib.sha256(location.encode()).hexdigest()[:16], cancel, env)
    mirror.path.mkdir(parents=True, exist_ok=True)
    deadline = Deadline(_TIMEOUT_S, "another fetch of the repository", cancel)
    # The check raises rather than returns, so that the error says why the wait ended.
    with FileLock(mirror.path / "phonerack.lock").acquire(cancel_check=lambda: bool(deadline.check())):  # type: ignore[func-returns-value]
        _remove_stale_locks(mirror.path)
        if not (mirror.path / "FETCH_HEAD").exists():
            mirror.git("init", "--quiet", "--bare")
            mirror.git("config", "remote.origin.url", location)
        if not (wanted and mirror.commit_of(wanted)):
            references = ["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*", *(f"+{ref}:{ref}" for ref in also)]
            # HEAD is given as a pattern, so that the fetch succeeds if the origin has none.
            mirror.git("fetch", "--quiet", "--prune", "origin", *references, f"+HEAD*:{_THEIR_HEAD}*")
            _follow_default_branch(mirror)
    return mirror


def _follow_default_branch(mirror: Repository) -> None:
    """Points the mirror's HEAD at the origin's default branch.

    Asking for the branch's name lists all of the origin's references, so after the first time this asks only if the two
    HEADs differ.
    """
    ours, _, theirs = (mirror.try_git("rev-parse", "HEAD^0", f"{_THEIR_HEAD}^0") or "").partition("\n")
    if ours and ours == theirs and (mirror.path / "phonerack.asked").exists():
        return
    if default := re.match(r"ref: (\S+)\tHEAD", mirror.git("ls-remote", "--symref", "origin", "HEAD")):
        mirror.git("symbolic-ref", "HEAD", default[1])
        (mirror.path / "phonerack.asked").touch()
