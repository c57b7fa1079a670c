"""Reads a registered project's code and config from git mirrors on the coordinator's host."""

import base64
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from orchestrator.api_models.projects import Registration
from orchestrator.api_models.runs import PULL_REQUEST, Revision
from orchestrator.config.project import Project, load_project
from orchestrator.config.settings import Settings
from orchestrator.config.yaml_document import Document, read_document
from orchestrator.scheduling.runs import Origin
from orchestrator.submit.files import CommitInputs
from orchestrator.submit.registered_files import ConfigLocation, confine, listed
from orchestrator.submit.revisions import GitSource
from workers.build.git import GitError, Repository, open_repository
from workers.common.errors import UsageError
from workers.common.text import printable

# Abort a stalled fetch after five minutes. It would otherwise time out only after half an hour.
_IMPATIENT = {"GIT_HTTP_LOW_SPEED_LIMIT": "1", "GIT_HTTP_LOW_SPEED_TIME": "300"}


class NoConfig(UsageError):
    """The commit has no config file at the registered path."""


@dataclass(frozen=True)
class EffectiveConfig:
    """The config that governs a run, and where its relative paths start.

    `lives_with_the_code` is true if each commit's own copy of the config defines that commit's builds and models.
    """

    project: Project
    place: ConfigLocation
    lives_with_the_code: bool = False


def _login_environment(repo: str, login: Callable[[], tuple[str, str]]) -> dict[str, str]:
    """Returns environment variables that give git the login for this repository's server only.

    In a URL or an argument, the login would be visible in logs and to other users.
    """
    if (parts := urlsplit(repo)).scheme not in ("http", "https"):
        return {}
    basic = base64.b64encode(":".join(login()).encode()).decode()
    key = f"http.{parts.scheme}://{parts.netloc}/.extraHeader"
    return {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": key, "GIT_CONFIG_VALUE_0": f"Authorization: Basic {basic}"}


class Repositories:
    """Fetches a project's code repository, and loads its config from wherever that is kept."""

    def __init__(
        self,
        registered: Registration,
        login: Callable[[], tuple[str, str]] | None,
        settings: Settings,
        cancel: threading.Event,
    ) -> None:
        self._registered = registered
        self._settings = settings
        self._cancel = cancel
        self._login = login

    def _mirror(self, url: str, also: Sequence[str] = ()) -> Repository:
        env = _IMPATIENT | (_login_environment(self._registered.repo, self._login) if self._login else {})
        try:
            return open_repository(url, self._settings.mirrors, also=also, cancel=self._cancel, env=env)
        except GitError as error:
            raise GitError(f"cannot fetch {url}: {' '.join(str(error).split())}") from error

    def fetch(self, *also: str) -> GitSource:
        """Updates the code's mirror, plus the refs in `also`.

        Workers get these commits from the coordinator, so they need no credentials.
        """
        return GitSource(self._registered.repo, self._mirror(self._registered.repo, also), None)

    def config(self, code: GitSource, branch: str | None = None) -> EffectiveConfig:
        """Loads the config. If it is in the code's repository, it comes from `config_branch`, or else `branch`."""
        registered, path = self._registered, PurePosixPath(self._registered.config)
        if path.is_absolute():
            file = listed(str(path), Path(), registered.folders)
            return EffectiveConfig(load_project(file, Path(path.name)), ConfigLocation(path.parent))
        if registered.config_repo:
            repository = self._mirror(registered.config_repo)
            commit = _tip(repository, registered.config_branch)
            return EffectiveConfig(self._load(repository, commit), ConfigLocation(path.parent, repository, commit))
        commit = _tip(code.repository, registered.config_branch or branch)
        # A config that is kept on a branch of its own applies to every commit.
        default = (code.repository.try_git("symbolic-ref", "HEAD") or "").removeprefix("refs/heads/")
        is_shared = registered.config_branch in (None, branch or default)
        return EffectiveConfig(
            self._load(code.repository, commit), ConfigLocation(path.parent, code.repository), is_shared
        )

    def commits(self, code: GitSource, config: EffectiveConfig, origin: Origin) -> CommitInputs:
        """Describes which of a run's inputs come from each commit, and how far the commits are trusted."""
        return CommitInputs(
            lambda revision: self._config_at(code, revision) if config.lives_with_the_code else None,
            vary=config.place.repository is code.repository,
            merged=origin.trigger != PULL_REQUEST,
            trusted=origin.trusted,
        )

    def _config_at(self, code: GitSource, revision: Revision) -> Document | None:
        path, commit = self._registered.config, str(revision.commit)
        try:
            with self._file(code.repository, commit) as file:
                return read_document(file, Path(f"{path} of commit {commit[:7]}"))
        except NoConfig:
            return None

    def _load(self, repository: Repository, commit: str) -> Project:
        with self._file(repository, commit) as file:
            return load_project(file, Path(self._registered.config))

    @contextmanager
    def _file(self, repository: Repository, commit: str) -> Iterator[Path]:
        path = self._registered.config
        if not repository.git("ls-tree", commit, "--", path).startswith("100"):
            raise NoConfig(f"commit {commit[:7]} has no file {path}; name the config with --config")
        self._settings.scratch.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._settings.scratch, prefix="config-") as folder:
            (files := Path(folder, "files")).mkdir()
            env = {"GIT_INDEX_FILE": f"{folder}/index", "GIT_WORK_TREE": str(files)}
            repository.git("checkout", "--quiet", commit, "--", path, env=env)
            yield confine(files / path, [files], f"{path} leaves its repository")


def _tip(repository: Repository, branch: str | None) -> str:
    commit = repository.commit_of(f"refs/heads/{branch}" if branch else "HEAD")
    if commit is None:
        raise UsageError(
            f"the repository has no branch '{branch}'" if branch else "the repository has no default branch"
        )
    return commit


def revision(code: GitSource, reference: str, name: str) -> Revision | None:
    found = code.revision(reference)
    return found and found.model_copy(update={"name": printable(name)})


def branch_or_tag(code: GitSource, name: str | None) -> Revision:
    """Resolves a branch or tag, or the default branch if `name` is None."""
    name = name or code.repository.git("symbolic-ref", "HEAD").removeprefix("refs/heads/")
    for reference in (f"refs/heads/{name}", f"refs/tags/{name}", name):
        if found := revision(code, reference, name):
            return found
    raise UsageError(f"{code.location} has no branch or tag '{name}'")


def newest_tag(code: GitSource, pattern: str) -> Revision:
    """Returns the newest tag that matches `pattern`, by date and then version. Git sorts by its last key first."""
    order = ("--sort=-version:refname", "--sort=-creatordate")
    for name in code.repository.git("for-each-ref", *order, "--format=%(refname:strip=2)", "refs/tags").splitlines():
        if fnmatchcase(name, pattern) and (found := revision(code, f"refs/tags/{name}", name)):
            return found
    raise UsageError(f"no tag of {code.location} matches '{pattern}'")


def head_and_merge_base(code: GitSource, commit: str, target: str) -> tuple[Revision, Revision]:
    if not (head := code.revision(commit)):
        raise GitError(f"{code.location} does not have commit {commit[:7]} yet")
    shared = code.repository.try_git("merge-base", _tip(code.repository, target), commit)
    if not (base := shared and code.revision(shared)):
        raise UsageError(f"commit {commit[:7]} shares no history with {target}")
    return head, base
