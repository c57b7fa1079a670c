"""The context that the steps of preparing a submission share."""

import posixpath
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from orchestrator.api_models.runs import Revision
from orchestrator.config.project import Project
from orchestrator.config.settings import Settings
from orchestrator.config.yaml_document import Location
from orchestrator.submit.files import Reader
from orchestrator.submit.revisions import GitSource
from orchestrator.submit.uploads import Uploader
from workers.common.errors import CodeError, UsageError
from workers.common.text import printable
from workers.protocol import Pack, Side


@dataclass(frozen=True)
class Inputs:
    """Gives access to the project's files as of each side's revision, and to the uploader.

    `packs` returns the git packs of a side's commit, for workers that cannot read the repository.
    """

    project: Project
    source: GitSource | None
    revisions: dict[Side, Revision]
    settings: Settings
    uploader: Uploader
    packs: Callable[[Side], list[Pack]]
    read: Reader

    @contextmanager
    def blaming(self, location: Location) -> Iterator[None]:
        """Re-raises errors about a file as config errors that point at the line which names the file."""
        try:
            yield
        except (UsageError, CodeError) as error:
            raise self.project.document.error(location, str(error)) from error
        except (PermissionError, FileNotFoundError, NotADirectoryError) as error:
            raise self.project.document.error(location, f"cannot read {error.filename}: {error.strerror}") from error

    def local(self, written: str, side: Side, kind: str) -> AbstractContextManager[Path]:
        return self.read(written, self.revisions[side], kind)


def file_name(location: str, *, is_url: bool) -> str | None:
    name = printable(posixpath.basename(unquote(urlsplit(location).path) if is_url else location))
    return name if name.strip(".") else None
