"""What the parts of a submission share: the project's files, as each side's revision has them."""

import posixpath
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from orchestrator.config.document import Location
from orchestrator.config.project import Project
from orchestrator.config.settings import Settings
from orchestrator.results import Revision
from orchestrator.submit.files import at_revision
from orchestrator.submit.revisions import Source
from orchestrator.submit.uploads import Uploader
from workers.errors import CodeError, UsageError
from workers.protocol import Pack, Side
from workers.text import placeholders, printable


@dataclass(frozen=True)
class Inputs:
    """`packs` gives each side's commit, if workers cannot read the repository."""

    project: Project
    source: Source | None
    revisions: dict[Side, Revision]
    settings: Settings
    uploader: Uploader
    packs: Callable[[Side], list[Pack]]

    @contextmanager
    def blaming(self, location: Location) -> Iterator[None]:
        """Errors about a file point at the line that names it."""
        try:
            yield
        except (UsageError, CodeError) as error:
            raise self.project.document.error(location, str(error)) from error
        except (PermissionError, FileNotFoundError, NotADirectoryError) as error:
            raise self.project.document.error(location, f"cannot read {error.filename}: {error.strerror}") from error

    @contextmanager
    def local(self, written: str, side: Side, kind: str) -> Iterator[Path]:
        path, revision = self.project.resolve(written), self.revisions[side]
        with at_revision(path, self.source, revision, self.settings.scratch) as found:
            if not (found.is_dir() if kind == "folder" else found.is_file()):
                when = "" if found == path.resolve() else f" at revision {revision.short}"
                unset = "".join(f"; nothing sets {{{name}}}" for name in sorted(placeholders(written)))
                raise UsageError(f"there is no {kind} {path}{when}{unset}")
            yield found


def file_name(location: str, *, is_url: bool) -> str | None:
    name = printable(posixpath.basename(unquote(urlsplit(location).path) if is_url else location))
    return name if name.strip(".") else None
