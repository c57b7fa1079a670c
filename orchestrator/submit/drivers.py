"""Turns a build's `driver` into the files that are added to the build."""

import json
import posixpath
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from orchestrator.config.sources import DriverSource
from orchestrator.submit.downloads import download_url
from orchestrator.submit.driver_packages import (
    Package,
    Parts,
    find_driver,
    icd_of,
    parts_of_folder,
    parts_of_zip,
    read_json,
)
from orchestrator.submit.inputs import Inputs, file_name
from workers.common.blobs import BlobStore, hash_json
from workers.common.errors import UsageError
from workers.common.placeholders import fill
from workers.common.text import printable, shorten
from workers.device.carried_driver import ALIAS, DESCRIPTION, FOLDER, MANIFEST, CarriedDriver
from workers.device.library_alias import alias_without_its_name
from workers.protocol import File, Side, is_library
from workers.runtimes import AppRuntime
from workers.runtimes.registry import load_runtime

_ELF_HEADER_BYTES = 64


def driver_files(inputs: Inputs, build: str, side: Side) -> list[File]:
    config, uploader = inputs.project.config, inputs.uploader
    if not (source := config.builds[build].driver):
        return []
    location = fill(source.location, {"rev": inputs.revisions[side].name})
    with inputs.blaming(("builds", build, "driver")), ExitStack() as stack:
        for name, suite in config.suites.items():
            if build in suite.build and isinstance(load_runtime(suite.runtime), AppRuntime):
                raise UsageError(f"suite {name} starts an app, and without root only a program can be given a driver")
        folder = stack.enter_context(tempfile.TemporaryDirectory(dir=inputs.settings.scratch, prefix="driver-"))
        scratch, shown = BlobStore(Path(folder)), file_name(location, is_url=bool(source.url)) or location
        if source.url:
            found = inputs.settings.downloads / hash_json([location, source.sha256])
            if not found.exists() and (stand_in := uploader.stand_in(location, source.sha256)):
                return [File(path=DESCRIPTION, sha256=stand_in, size=0)]
            if not found.exists():
                uploader.tell(f"fetching {shown}")
                found.parent.mkdir(parents=True, exist_ok=True)
                download_url(location, source.sha256, scratch).replace(found)
        else:
            found = stack.enter_context(inputs.local(location, side, source.kind))
            if source.sha256 and (sha256 := uploader.hash(found)) != source.sha256:
                raise UsageError(f"{location} has sha256 {sha256}, not {source.sha256}")
        parts: Parts
        if source.kind == "folder":
            parts = parts_of_folder(found, shown)
        elif is_library(shown):
            parts = {shown: found}
        elif shown.endswith(".json"):
            library = _library_of(inputs, source, location, found)
            parts = {
                shown: found,
                posixpath.basename(library): stack.enter_context(inputs.local(library, side, "file")),
            }
        else:
            parts = parts_of_zip(found, shown, scratch)
        return [
            File(path=path, sha256=uploader.store(file), size=file.stat().st_size)
            for path, file in _laid_out(find_driver(parts, shown), inputs, scratch)
        ]


def _library_of(inputs: Inputs, source: DriverSource, location: str, manifest: Path) -> str:
    """Where the library that a manifest names is, as the config would write it."""
    if not (icd := icd_of(read_json(manifest, location))):
        raise UsageError(f"{location} is no ICD manifest; for an adrenotools package, name its zip or its folder")
    library = str(icd["library_path"])
    # A pull request can edit a manifest, and must not choose among the farm's files that way.
    is_of_a_mirror = inputs.source and not inputs.source.work_tree and not location.startswith(("/", "~"))
    if source.url or "/" not in library or "\0" in library or (is_of_a_mirror and library.startswith("/")):
        raise UsageError(f"{location} does not show where {printable(library)} is; name that library itself")
    return posixpath.join(posixpath.dirname(location) or ".", library)


def _laid_out(package: Package, inputs: Inputs, scratch: BlobStore) -> Iterator[tuple[str, Path]]:
    """Each file's path in the build, and on the disk. The libraries stay as they are."""

    def written(content: bytes) -> Path:
        return scratch.path(scratch.add([content]))

    # The alias will be called vulkan.NAME.so, and would find itself if it needed a file of that name.
    library = f"lib{package.name}" if package.name.startswith("vulkan.") else package.name
    meta, least_api = package.meta, str(package.meta.get("minApi"))
    name, version = (" ".join(printable(str(meta.get(key) or "")).split()) for key in ("name", "driverVersion"))
    title = name if version in name else f"{name or package.name} {version}"
    driver = CarriedDriver(
        title=f"{shorten(title or package.name, 100)} ({inputs.uploader.hash(package.library)[:8]})",
        library=library,
        loader=package.loader,
        machine=package.elf.machine,
        least_api=int(least_api) if least_api.isdecimal() and len(least_api) < 4 else 0,
        needs_glibc="libc.so.6" in package.elf.needed,
    )
    yield from ((f"{FOLDER}/{name}", path) for name, path in {**package.beside, library: package.library}.items())
    yield DESCRIPTION, written(driver.model_dump_json().encode())
    if package.loader == "android":
        with package.library.open("rb") as file:
            yield ALIAS, written(alias_without_its_name(library, file.read(_ELF_HEADER_BYTES)))
    else:
        # The loader asks a driver for its real version, unless the manifest says 1.0.
        icd = {"api_version": "1.3.0", **package.icd, "library_path": f"./{library}"}
        yield MANIFEST, written(json.dumps({"file_format_version": "1.0.1", "ICD": icd}).encode())
