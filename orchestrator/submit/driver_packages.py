"""Finds the Vulkan driver in what people download: an adrenotools zip, a Magisk module, or Mesa's files.

What is taken from each form:

- An adrenotools zip, or its folder: the `libraryName` of `meta.json`, and the libraries beside it.
- A Magisk module's zip, or its folder: its `vulkan.*.so`, and the libraries beside it. Its scripts are not run.
- An ICD manifest (`.json`): the library that its `library_path` names.
- A library (`.so`): that file.

On Android, a driver for the Khronos loader works only if the build has such a loader as `lib/libvulkan.so`, or the
suite's `run_as` app has one.
"""

import itertools
import json
import posixpath
import re
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from orchestrator.submit.archives import read_member
from workers.artifacts.detect import read_artifact
from workers.artifacts.elf import Elf
from workers.build.tree import MOST_FILES
from workers.common.blobs import BlobStore
from workers.common.errors import UsageError
from workers.common.text import decode_saved, printable, shorten, some
from workers.protocol import is_library

_MOST_PARTS, _MOST_BYTES, _MOST_JSON_BYTES, _MOST_SYMBOLS = 200, 2 << 30, 1 << 20, 100_000
_PLAIN_NAME = re.compile(r"\w[\w.+@-]{0,100}", re.ASCII)
_Loader = Literal["android", "khronos"]
_ENTRY_POINTS: dict[str, _Loader] = {"HMI": "android", "vk_icdGetInstanceProcAddr": "khronos"}

# A package's libraries and JSON files on the disk, by their paths within it.
Parts = Mapping[str, Path]


@dataclass(frozen=True)
class Package:
    """A driver's main library, and the libraries `beside` it. `meta` and `icd` are empty if it has no such file."""

    name: str
    library: Path
    elf: Elf
    loader: _Loader
    beside: Parts
    meta: Mapping[str, Any]
    icd: Mapping[str, Any]


def _is_part(path: str) -> bool:
    name = posixpath.basename(path)
    return bool(_PLAIN_NAME.fullmatch(name)) and (is_library(name) or name.endswith(".json"))


def _check_size(sizes: list[int], shown: str) -> None:
    if len(sizes) > _MOST_PARTS or sum(sizes) > _MOST_BYTES:
        raise UsageError(f"{shown} has over {_MOST_PARTS} libraries or {_MOST_BYTES >> 30} GiB; name only the driver")


def parts_of_folder(folder: Path, shown: str) -> Parts:
    found = [path for path in itertools.islice(folder.rglob("*"), MOST_FILES) if _is_part(path.name) and path.is_file()]
    _check_size([path.stat().st_size for path in found], shown)
    return {path.relative_to(folder).as_posix(): path for path in sorted(found)}


def parts_of_zip(archive: Path, shown: str, scratch: BlobStore) -> Parts:
    try:
        with zipfile.ZipFile(archive) as zipped:
            members = [info for info in zipped.infolist() if _is_part(info.filename)]
    except (zipfile.BadZipFile, UnicodeDecodeError, NotImplementedError) as error:
        raise UsageError(f"{shown} is not a zip archive, or is cut short") from error
    _check_size([info.file_size for info in members], shown)
    return {info.filename: scratch.path(scratch.add(read_member(archive, info.filename, shown))) for info in members}


def read_json(path: Path, shown: str) -> Mapping[str, Any]:
    if path.stat().st_size > _MOST_JSON_BYTES:
        raise UsageError(f"{shown} is over {_MOST_JSON_BYTES >> 20} MiB")
    try:
        found = json.loads(decode_saved(path.read_bytes()), strict=False)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{shown} is not valid JSON: {error}") from error
    return found if isinstance(found, dict) else {}


def icd_of(manifest: Mapping[str, Any]) -> Mapping[str, Any]:
    """The `ICD` entry of a driver's manifest, which has a `library_path`. It is empty for any other file."""
    icd = manifest.get("ICD")
    return icd if isinstance(icd, dict) and isinstance(icd.get("library_path"), str) else {}


def _loader_of(library: Path) -> _Loader | None:
    """The loader whose entry point a library exports. Older Mesa for Android exports both."""
    from elftools.elf.elffile import ELFFile  # slow to load

    try:
        with library.open("rb") as file:
            elf: Any = ELFFile(file)
            tables = list(elf.iter_sections("SHT_DYNSYM")) or elf.iter_segments("PT_DYNAMIC")  # sections are quicker
            symbols = itertools.islice((one for table in tables for one in table.iter_symbols()), _MOST_SYMBOLS)
            exported = {one.name for one in symbols if one["st_shndx"] != "SHN_UNDEF"}
    except Exception:  # the library's exceptions have no common base class
        return None
    return next((loader for name, loader in _ENTRY_POINTS.items() if name in exported), None)


def find_driver(parts: Parts, shown: str) -> Package:
    documents = {name: read_json(path, printable(name)) for name, path in parts.items() if name.endswith(".json")}
    meta = next((one for name, one in documents.items() if posixpath.basename(name) == "meta.json"), {})
    icds = {posixpath.basename(icd["library_path"]): icd for one in documents.values() if (icd := icd_of(one))}
    libraries = [name for name in parts if name not in documents]
    named = [str(meta["libraryName"])] if meta.get("libraryName") else list(icds)
    candidates = [name for name in libraries if not named or posixpath.basename(name) in named]
    if not candidates:
        raise UsageError(f"{shown} has no {shorten(printable(some(named, 3)), 300) or 'shared library'}")
    read = {name: read_artifact(parts[name]) for name in candidates}
    drivers = {
        name: (elf, loader)
        for name, elf in read.items()
        if isinstance(elf, Elf) and not elf.problems and (loader := _loader_of(parts[name]))
        # Every one of Android's hardware modules exports HMI.
        if named or len(libraries) == 1 or "vulkan" in posixpath.basename(name) or loader == "khronos"
    }
    if not drivers:
        name, problems = printable(posixpath.basename(candidates[0])), read[candidates[0]].problems
        why = problems[0] if problems else f"it exports neither {' nor '.join(_ENTRY_POINTS)}"
        raise UsageError(f"{name} is no Vulkan driver: {why}" if len(read) == 1 else f"{shown} has no Vulkan driver")
    # A Magisk module may have the driver twice, and programs are 64-bit.
    name, *others = [name for name, (elf, _) in drivers.items() if elf.bits == 64] or drivers
    if others:
        raise UsageError(f"{shown} has several drivers, {printable(some([name, *others], 4))}; name one of them")
    folder, own = posixpath.split(name)
    beside = {posixpath.basename(one): parts[one] for one in libraries if posixpath.dirname(one) == folder}
    del beside[own]
    return Package(own, parts[name], *drivers[name], beside, meta, icds.get(own, {}))
