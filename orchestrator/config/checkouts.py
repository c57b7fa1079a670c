"""Recognises two checkouts as one project, so that a clone under another name keeps its history and baselines."""

import re
import socket
from typing import Annotated

from pydantic import BaseModel, Field

from orchestrator.config.project import Project
from workers.build.git import Repository
from workers.common.blobs import hash_json
from workers.common.text import printable

_Text = Annotated[str, Field(max_length=4096, pattern=r"^[^\x00]*$")]
_REMOTE = re.compile(r"(?:(?!file:)[\w+]+://(?:[^/]*@)?([^/:]+)(?::\d+)?/|[^/@]+@([^/:]+):)/?(.+?)(?:\.git)?/?")


class Checkout(BaseModel):
    """The identity of the folder and git repository that hold a config.

    `folder` and `remote` are hashes, since paths and addresses may be private. `root` is the repository's first commit,
    which a shallow clone lacks. `prefix` is the config's folder within the repository. `is_named` says whether the
    config has a `project` key.
    """

    folder: _Text
    root: _Text | None = None
    remote: _Text | None = None
    prefix: _Text = ""
    is_named: bool = False

    def is_same_project(self, other: "Checkout") -> bool:
        """Whether both checkouts are the same folder, or the same place in the same repository.

        Forks share a first commit, so the remotes decide when both are known.
        """
        ours, theirs = (self.remote, other.remote) if self.remote and other.remote else (self.root, other.root)
        return self.folder == other.folder or bool(ours and ours == theirs and self.prefix == other.prefix)

    def is_other_repository(self, other: "Checkout") -> bool:
        """Whether the checkouts are certainly of different repositories."""
        ours, theirs = (self.root, other.root) if self.root and other.root else (self.remote, other.remote)
        return bool(ours and theirs and ours != theirs) and not self.is_same_project(other)


def checkout_of(project: Project) -> Checkout:
    folder = hash_json([socket.gethostname(), printable(str(project.folder))])
    found, repository = Checkout(folder=folder, is_named=bool(project.config.project)), Repository(project.folder)
    if (prefix := repository.try_git("rev-parse", "--show-prefix")) is None:
        return found
    if not repository.is_shallow():
        found.root = repository.try_git("rev-list", "--first-parent", "--max-parents=0", "HEAD", "--")
    if remote := _REMOTE.fullmatch(repository.try_git("config", "remote.origin.url") or ""):
        found.remote = hash_json([(remote[1] or remote[2]).lower(), printable(remote[3]).lower()])
    found.prefix = printable(prefix)
    return found
