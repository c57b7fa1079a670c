"""Project + the user's choices -> a submission."""

import posixpath
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from orchestrator.config.document import Location
from orchestrator.config.project import Project
from orchestrator.config.settings import Settings
from orchestrator.planning.submission import BuildRequest, Submission, SuiteRequest
from orchestrator.results import Revision
from orchestrator.submit.downloads import download_hugging_face, download_url
from orchestrator.submit.files import at_revision
from orchestrator.submit.revisions import find_source
from orchestrator.submit.uploads import Uploader
from workers.blobs import BlobStore
from workers.build.tree import scan
from workers.errors import CodeError, UsageError
from workers.protocol import Cell, File, Recipe, Side, Tree
from workers.runtimes.registry import load_runtime
from workers.text import fill, placeholders, printable, spell, suggest


@dataclass(frozen=True)
class Request:
    head: str = "HEAD"
    base: str | None = None
    suites: Sequence[str] = ()
    phones: Sequence[str] = ()
    dirty: bool = False
    strict: bool = False
    baseline: bool | None = None
    noise_pairs: int | None = None


class Preparer:
    """Making one checks the request and resolves its revisions, which needs no coordinator."""

    def __init__(self, project: Project, request: Request, settings: Settings) -> None:
        self._project = project
        self._config = project.config
        self._request = request
        self._scratch = settings.scratch
        for name in request.suites:
            if name not in project.cells:
                raise UsageError(f"no suite is called '{name}'; {suggest(name, project.cells)}")
        self._cells = {name: cells for name, cells in project.cells.items() if name in (request.suites or [name])}
        self._builds = {cell.build: self._config.builds[cell.build] for cells in self._cells.values() for cell in cells}
        self._source = find_source(project, settings.mirrors)
        self._models: dict[tuple[str, str, Side | None], File] = {}
        self.warnings: list[str] = []
        self._revisions: dict[Side, Revision] = {"head": self._head()}
        if request.noise_pairs:
            self._revisions["base"] = self._revisions["head"]
        elif request.base is not None:
            self._revisions["base"] = self._revision(request.base)

    def _revision(self, name: str) -> Revision:
        if found := self._source and self._source.revision(name):
            return found
        folders = [build.dir for build in self._builds.values() if build.dir]
        # Prebuilt files need no commit: either their folder is named after the release, or there is one version.
        if len(folders) == len(self._builds) and (name == "HEAD" or any("rev" in placeholders(d) for d in folders)):
            return Revision(name=printable(name))
        if self._source is None:
            raise UsageError(
                f"cannot find revision '{name}': {self._project.folder} is not in a git repository, and the config"
                " names no 'repo'"
            )
        raise UsageError(f"unknown revision '{name}' in {self._source.location}")

    def _head(self) -> Revision:
        head, source = self._revision(self._request.head), self._source
        checked_out = source and source.work_tree and head.commit and head.commit == source.repository.commit_of("HEAD")
        if self._request.dirty:
            if not (source and checked_out):
                raise UsageError("--dirty needs a local repository, and the revision that is checked out there")
            return source.snapshot(head)
        if source and checked_out and source.is_dirty():
            self.warnings.append("uncommitted changes are not part of this run; --dirty includes them")
        return head

    def submission(self, uploader: Uploader, owner: str | None) -> Submission:
        try:
            suites = {name: self._suite(name, uploader) for name in self._cells}
            builds = {name: self._build(name, uploader) for name in self._builds}
        finally:
            uploader.save()
        return Submission(
            project=printable(self._project.name),
            config=self._project.document.text,
            head=self._revisions["head"],
            base=self._revisions.get("base"),
            builds=builds,
            suites=suites,
            unselected_suites=[name for name in self._project.cells if name not in suites],
            phones=[printable(name) for name in self._request.phones],
            strict=self._request.strict,
            baseline=self._request.baseline,
            noise_pairs=self._request.noise_pairs,
            warnings=self.warnings,
            owner=owner,
        )

    @contextmanager
    def _blaming(self, location: Location) -> Iterator[None]:
        """Errors about a file point at the line that names it."""
        try:
            yield
        except (UsageError, CodeError) as error:
            raise self._project.document.error(location, str(error)) from error
        except (PermissionError, FileNotFoundError, NotADirectoryError) as error:
            raise self._project.document.error(location, f"cannot read {error.filename}: {error.strerror}") from error

    @contextmanager
    def _local(self, written: str, side: Side, kind: str) -> Iterator[Path]:
        path, revision = self._project.resolve(written), self._revisions[side]
        with at_revision(path, self._source, revision, self._scratch) as found:
            if not (found.is_dir() if kind == "folder" else found.is_file()):
                when = "" if found == path.resolve() else f" at revision {revision.short}"
                unset = "".join(f"; nothing sets {{{name}}}" for name in sorted(placeholders(written)))
                raise UsageError(f"there is no {kind} {path}{when}{unset}")
            yield found

    def _build(self, name: str, uploader: Uploader) -> BuildRequest:
        build = self._builds[name]
        sides: dict[Side, Recipe | Tree] = {}
        cached = []
        for side, revision in self._revisions.items():
            if build.run:
                assert self._source and revision.commit
                sides[side] = Recipe(
                    repo=self._source.location, commit=revision.commit, run=build.run, timeout_s=build.timeout_s
                )
                continue
            written, before = fill(str(build.dir), {"rev": revision.name}), uploader.uploads
            with self._blaming(("builds", name, "dir")), self._local(written, side, "folder") as folder:
                sides[side] = tree = scan(folder, uploader.store)
                if not tree.files:
                    raise UsageError(f"the folder {self._project.resolve(written)} has no files")
            if uploader.uploads == before:
                cached.append(side)
        return BuildRequest(target=build.target, needs=build.needs or [], sides=sides, cached=cached)

    def _suite(self, name: str, uploader: Uploader) -> SuiteRequest:
        suite = self._config.suites[name]
        options = sorted(load_runtime(suite.runtime).file_options)

        def files(cell: Cell, side: Side) -> dict[str, File]:
            return {
                key: self._model(str(cell.options[key]), cell, side, uploader) for key in options if cell.options[key]
            }

        return SuiteRequest(
            runtime=suite.runtime,
            phones=suite.phones,
            measure=self._config.measure_of(suite),
            cells=[
                cell.model_copy(update={"files": {side: files(cell, side) for side in self._revisions}})
                for cell in self._cells[name]
            ],
            reference_name=" ".join(f"{key}={spell(value)}" for key, value in suite.compare.items()),
            known_failures=suite.known_failures or [],
        )

    def _model(self, name: str, cell: Cell, side: Side, uploader: Uploader) -> File:
        model = self._config.models[name]
        location = fill(model.location, {"rev": self._revisions[side].name, **cell.params})
        key = (name, location, side if model.path else None)
        if key not in self._models:
            with self._blaming(("models", name)):
                self._models[key] = self._store_model(name, location, side, uploader)
        return self._models[key]

    def _store_model(self, name: str, location: str, side: Side, uploader: Uploader) -> File:
        model = self._config.models[name]
        file_name = printable(posixpath.basename(unquote(urlsplit(location).path) if model.url else location))
        file_name = file_name if file_name.strip(".") else name

        def store(path: Path, sha256: str) -> File:
            if model.sha256 not in (None, sha256):
                raise UsageError(f"{location} has sha256 {sha256}, not {model.sha256}")
            return File(path=file_name, sha256=uploader.store(path, sha256), size=path.stat().st_size)

        if model.path:
            with self._local(location, side, "file") as path:
                return store(path, uploader.hash(path))
        if model.sha256 and uploader.client.has_blob(model.sha256):
            return File(path=file_name, sha256=model.sha256, size=uploader.client.blob_size(model.sha256))
        uploader.tell(f"fetching {file_name}")
        if model.hf:
            path = download_hugging_face(location, model.revision)
            return store(path, uploader.hash(path))
        with tempfile.TemporaryDirectory(dir=self._scratch, prefix="download-") as folder:
            return store(download_url(location, str(model.sha256), BlobStore(Path(folder))), str(model.sha256))
