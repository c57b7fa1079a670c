"""Prepares a submission without uploading, downloading or writing to the repository."""

import dataclasses
import re
from collections.abc import Callable
from pathlib import Path

import httpx

from orchestrator.api_models.runs import Revision
from orchestrator.config.project import Project
from orchestrator.config.settings import Settings
from orchestrator.submit.prepare import RunRequest, SubmissionBuilder
from orchestrator.submit.revisions import GitSource, find_source, writing_to
from orchestrator.submit.uploads import Uploader
from workers.build.git import GitError, Repository, is_url
from workers.client.http import Client, Refused
from workers.common.blobs import BlobStore, hash_json


class DryUploader(Uploader):
    """An uploader that only hashes files. `downloads` lists the locations that a real run would fetch."""

    fetches = False

    def __init__(self, to: Client | BlobStore, hash_cache: Path, tell: Callable[[str], None]) -> None:
        super().__init__(to, hash_cache, tell)
        self.downloads: list[str] = []

    def store(self, path: Path, sha256: str | None = None) -> str:
        return sha256 or self.hash(path)

    def has(self, sha256: str) -> bool:
        """Whether the blob is stored. Unlike `Uploader.has`, this does not count as a use of the blob."""
        try:
            self.size_of(sha256)
        except FileNotFoundError:
            return False
        except Refused as refused:
            if refused.status != httpx.codes.NOT_FOUND:
                raise
            return False
        return True

    def stand_in(self, location: str, sha256: str | None) -> str:
        if location not in self.downloads:
            self.downloads.append(location)
        return sha256 or hash_json(location)


class _Unfetched(GitSource):
    """A repository at a URL, which is asked only for its branches and tags."""

    has_history = False

    def revision(self, name: str) -> Revision | None:
        listing = self.repository.git("ls-remote", "--", self.location, name, f"{name}^{{}}")
        commits = {ref: commit for commit, _, ref in (line.partition("\t") for line in listing.splitlines())}
        for ref in (name, f"refs/tags/{name}^{{}}", f"refs/tags/{name}", f"refs/heads/{name}"):
            if ref in commits:
                return Revision(name=name, commit=commits[ref])
        # Only a fetch could tell which commit these mean, so their builds count as new.
        return Revision(name=name, commit=name) if re.fullmatch(r"[0-9a-f]{4,64}|.+[~^].*", name) else None

    def has_branch(self, name: str) -> bool:
        return bool(self.repository.git("ls-remote", "--", self.location, f"refs/heads/{name}"))

    def depth(self, commit: str) -> None:
        return None


def _source(project: Project, settings: Settings, scratch: Path) -> GitSource | None:
    if (named := project.config.repo) and is_url(named):
        return _Unfetched(named, Repository(scratch), None, reachable=True)
    if not (source := find_source(project, settings.mirrors)):
        return None
    # Write the commit of uncommitted changes to a temporary object store, so that the repository is not modified.
    return dataclasses.replace(source, repository=writing_to(scratch, source.repository.path), objects=scratch)


def dry_builder(project: Project, request: RunRequest, settings: Settings, scratch: Path) -> SubmissionBuilder:
    source = _source(project, settings, scratch)
    try:
        return SubmissionBuilder(project, dataclasses.replace(request, history=False), settings, source)
    except GitError as error:
        raise project.document.error(("repo",), f"cannot read it: {error}") from error
