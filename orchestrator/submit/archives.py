"""Extracts one file from a zip (APK, AAR, JAR) or tar archive. Member names are never used as paths on disk."""

import lzma
import posixpath
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from workers.common.blobs import CHUNK
from workers.common.errors import UsageError
from workers.common.text import shorten, suggest

MOST_BYTES = 8 << 30
_DAMAGE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    RuntimeError,
    KeyError,
    OSError,
    UnicodeDecodeError,
)


def read_member(archive: Path, member: str, shown: str) -> Iterator[bytes]:
    """Yields the content of one archive member in chunks. `shown` is the archive's name in errors."""
    try:
        if zipfile.is_zipfile(archive):
            with zipfile.ZipFile(archive) as zipped:
                name = _find(member, [info.filename for info in zipped.infolist() if not info.is_dir()], shown)
                yield from _chunks(zipped.open(name), zipped.getinfo(name).file_size)
        elif tarfile.is_tarfile(archive):
            with tarfile.open(archive) as tarred:
                name = _find(member, [info.name for info in tarred if not info.isdir()], shown)
                yield from _chunks(tarred.extractfile(name), tarred.getmember(name).size)
        else:
            raise UsageError(f"{shown} is not a zip or tar archive, or is cut short")
    except _DAMAGE as error:
        raise UsageError(f"cannot read {member} from {shown}: {error}") from error


def _find(member: str, names: Sequence[str], shown: str) -> str:
    by_path = {posixpath.normpath(name): name for name in names}
    if found := by_path.get(posixpath.normpath(member)):
        return found
    namesakes = [path for path in by_path if posixpath.basename(path) == posixpath.basename(member)]
    raise UsageError(f"{shown} has no {member}; {shorten(suggest(member, namesakes or by_path), 300)}")


def _chunks(file: IO[bytes] | None, size: int) -> Iterator[bytes]:
    if file is None or size > MOST_BYTES:
        raise UsageError(f"the member is not a plain file of at most {MOST_BYTES >> 30} GiB")
    with file:
        while chunk := file.read(CHUNK):
            yield chunk
