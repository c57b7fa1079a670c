"""Turns a build's config into a recipe or an uploaded folder for each side, with its added files."""

import posixpath
import tempfile
from pathlib import Path

from orchestrator.config.sources import AddedFile, BuildConfig
from orchestrator.planning.submission import BuildRequest
from orchestrator.submit.archives import read_member
from orchestrator.submit.downloads import download_url
from orchestrator.submit.drivers import driver_files
from orchestrator.submit.inputs import Inputs, file_name
from workers.build.tree import scan
from workers.common.blobs import BlobStore, hash_json
from workers.common.errors import UsageError
from workers.common.placeholders import fill
from workers.device.carried_driver import FOLDER
from workers.protocol import CMakeRecipe, File, Recipe, Side, Tree
from workers.runtimes.registry import load_runtime

# For suites that do not say which program they run.
_USUAL_LLAMA_RUNTIMES = ("llama-bench", "llama-completion")


def build_request(inputs: Inputs, name: str) -> BuildRequest:
    build, uploader = inputs.project.config.builds[name], inputs.uploader
    sides: dict[Side, Recipe | Tree] = {}
    cached = []
    for side, revision in inputs.revisions.items():
        before, added = uploader.uploads, _added_files(inputs, name, side) + driver_files(inputs, name, side)
        if not build.dir:
            assert inputs.source and revision.commit
            sides[side] = Recipe(
                repo=inputs.source.location,
                commit=revision.commit,
                packs=inputs.packs(side),
                run=build.run or "",
                cmake=_cmake(inputs, name, build),
                added=added,
                env=build.env,
                timeout_s=build.timeout_s,
            )
            continue
        written = fill(build.dir, {"rev": revision.name})
        with inputs.blaming(("builds", name, "dir")), inputs.local(written, side, "folder") as folder:
            sides[side] = tree = scan(folder, uploader.store).with_files(added)
            if not tree.files:
                raise UsageError(f"the folder {written} has no files")
        if uploader.uploads == before:
            cached.append(side)
    return BuildRequest(target=build.target, needs=build.needs or [], sides=sides, cached=cached)


def _cmake(inputs: Inputs, name: str, build: BuildConfig) -> CMakeRecipe | None:
    if not build.recipe:
        return None
    targets: list[tuple[str, ...]] = [(target,) for target in build.targets or ()]
    if build.recipe == "llama.cpp" and not targets:
        # Every suite counts, selected or not, so that --suite finds the same build in the cache.
        used = [suite.runtime for suite in inputs.project.config.suites.values() if name in suite.build]
        usual = _USUAL_LLAMA_RUNTIMES if not all(load_runtime(runtime).programs for runtime in used) else ()
        targets = sorted({load_runtime(runtime).programs for runtime in (*used, *usual)} - {()})
    return CMakeRecipe(
        kind=build.recipe,
        source=build.source,
        targets=[list(names) for names in targets],
        backends=sorted(set(build.backends or ()) - {"cpu"}),
        cflags=build.cflags,
        defines={key: {True: "ON", False: "OFF"}[v] if isinstance(v, bool) else v for key, v in build.defines.items()},
        ccache=build.ccache,
    )


def _added_files(inputs: Inputs, name: str, side: Side) -> list[File]:
    files: dict[str, File] = {}
    for index, entry in enumerate(inputs.project.config.builds[name].add or ()):
        location = fill(entry.location, {"rev": inputs.revisions[side].name})
        with inputs.blaming(("builds", name, "add", index)):
            path = _destination(entry, location)
            if path in files:
                raise UsageError(f"{path} is added twice")
            if path.startswith(f"{FOLDER}/") and inputs.project.config.builds[name].driver:
                raise UsageError(f"{FOLDER}/ holds the build's `driver`; add what that needs to lib/")
            sha256, size = _stored(inputs, entry, location, side)
        # Archives and downloads lose the mode, and a program must be able to run.
        files[path] = File(path=path, sha256=sha256, size=size, mode=0o755)
    return list(files.values())


def _destination(entry: AddedFile, location: str) -> str:
    to = entry.to or "."
    if not to.endswith("/") and posixpath.normpath(to) != ".":
        return posixpath.normpath(to)
    if own := file_name(entry.member or location, is_url=bool(entry.url and not entry.member)):
        return posixpath.normpath(posixpath.join(to, own))
    raise UsageError("the file has no name of its own; give one with 'to'")


def _stored(inputs: Inputs, entry: AddedFile, location: str, side: Side) -> tuple[str, int]:
    uploader = inputs.uploader
    with tempfile.TemporaryDirectory(dir=inputs.settings.scratch, prefix="added-") as folder:
        scratch = BlobStore(Path(folder))
        if entry.path:
            with inputs.local(location, side, "file") as source:
                file = _verified(inputs, entry, location, source, scratch)
                return uploader.store(file), file.stat().st_size
        kept = inputs.settings.downloads / hash_json([location, entry.sha256, entry.member])
        if not kept.exists() and (stand_in := uploader.stand_in(location, entry.sha256)):
            return stand_in, 0
        if not kept.exists():
            uploader.tell(f"fetching {file_name(location, is_url=True) or location}")
            kept.parent.mkdir(parents=True, exist_ok=True)
            _verified(inputs, entry, location, download_url(location, None, scratch), scratch).replace(kept)
        return uploader.store(kept), kept.stat().st_size


def _verified(inputs: Inputs, entry: AddedFile, location: str, source: Path, scratch: BlobStore) -> Path:
    """Returns the file to add, extracted if necessary. Its `sha256` may match either the archive or the member."""
    file = scratch.path(scratch.add(read_member(source, entry.member, location))) if entry.member else source
    if entry.sha256:
        hashes = {location: inputs.uploader.hash(source), **({entry.member: file.name} if entry.member else {})}
        if entry.sha256 not in hashes.values():
            found = " and ".join(f"{name} has sha256 {sha256}" for name, sha256 in hashes.items())
            raise UsageError(f"{found}, not {entry.sha256}")
    return file
