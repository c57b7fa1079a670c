"""The format of a backup: a tar file that is written and read as a stream.

manifest.json    what the file is
phonerack.db     a SQLite database, whichever kind it came from, so that later releases can migrate it
blobs/<sha256>   each stored file that the database names
end.json         shows that nothing was cut off
"""

import hashlib
import io
import os
import re
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import IO, Literal

from pydantic import BaseModel, ValidationError

from workers.common.blobs import CHUNK, BlobStore, HashMismatch, hash_file, privately
from workers.common.errors import HostError, UsageError
from workers.common.text import byte_size

FORMAT = 1
_MANIFEST, _DATABASE, _END = "manifest.json", "phonerack.db", "end.json"
_BLOB = re.compile(r"blobs/([0-9a-f]{64})")
_MOST_JSON_BYTES = 16 << 20


class _Label(BaseModel):
    """The part of the manifest that no later format may change."""

    kind: Literal["phonerack backup"]
    format: int
    version: str


class Manifest(_Label):
    """The start of a backup. `blob_bytes` is the size of the files that follow the database."""

    taken_at: datetime
    database_sha256: str
    blob_bytes: int


class End(BaseModel):
    """The end of a backup. `damaged` are those of its `blobs` that had already rotted in the store."""

    blobs: int = 0
    damaged: list[str] = []


class _Hashing:
    """Hashes a file as tarfile reads it."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.hash = file, hashlib.sha256()

    def read(self, count: int) -> bytes:
        self.hash.update(chunk := self._file.read(count))
        return chunk


def write_backup(into: IO[bytes], manifest: Manifest, database: Path, blobs: list[Path]) -> End:
    end = End()
    with tarfile.open(fileobj=into, mode="w|", bufsize=CHUNK, copybufsize=CHUNK) as tar:  # type: ignore[call-overload]

        def add(name: str, file: IO[bytes], used_at: float = manifest.taken_at.timestamp()) -> str:
            entry = tarfile.TarInfo(name)
            entry.size, entry.mtime, entry.mode = file.seek(0, io.SEEK_END), int(used_at), 0o600
            file.seek(0)
            tar.addfile(entry, read := _Hashing(file))
            tar.members.clear()  # or memory grows with the number of files
            return read.hash.hexdigest()

        add(_MANIFEST, io.BytesIO(manifest.model_dump_json().encode()))
        with database.open("rb") as file:
            add(_DATABASE, file)
        for path in blobs:
            with suppress(FileNotFoundError), path.open("rb") as file:  # a worker may have had it dropped as rotten
                if add(f"blobs/{path.name}", file, os.fstat(file.fileno()).st_mtime) != path.name:
                    end.damaged.append(path.name)
                end.blobs += 1
        add(_END, io.BytesIO(end.model_dump_json().encode()))
    return end


class BackupReader:
    """Reads a backup's parts, which must be asked for in their order. No name in it is ever used as a path."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self.name = name
        try:
            self._tar = tarfile.open(fileobj=file, mode="r|*", bufsize=1 << 16)  # noqa: SIM115 - it holds no file of its own
            label = _Label.model_validate_json(text := self._text(self._next(_MANIFEST)))
        except (tarfile.TarError, ValidationError, UsageError):
            raise UsageError(f"{name} is not a backup from `phonerack db backup`, or its start is damaged") from None
        self.version = label.version
        if label.format > FORMAT:
            raise self.too_new()
        with self._checking():
            self.manifest = Manifest.model_validate_json(text)

    def too_new(self) -> UsageError:
        return UsageError(f"{self.name} is from a newer Phonerack ({self.version}); upgrade Phonerack")

    def _damaged(self, how: str) -> UsageError:
        return UsageError(f"{self.name} is damaged: {how}")

    @contextmanager
    def _checking(self) -> Iterator[None]:
        try:
            yield
        except tarfile.TarError as error:
            raise UsageError(f"{self.name} is cut short or damaged: {error}") from error
        except ValidationError as error:
            raise self._damaged("its description cannot be read") from error

    def _next(self, expected: str | None = None) -> tarfile.TarInfo:
        entry = self._tar.next()
        self._tar.members.clear()  # type: ignore[attr-defined]
        if entry is None:
            raise tarfile.ReadError("it ends before its last part")
        is_known = entry.name == expected if expected else entry.name == _END or _BLOB.fullmatch(entry.name)
        if not (is_known and entry.isreg()):
            raise self._damaged(f"it holds '{entry.name[:100]}', which does not belong there")
        return entry

    def _chunks(self, entry: tarfile.TarInfo) -> Iterator[bytes]:
        file = self._tar.extractfile(entry)
        assert file
        while chunk := file.read(CHUNK):
            yield chunk

    def _text(self, entry: tarfile.TarInfo) -> bytes:
        if entry.size > _MOST_JSON_BYTES:
            raise self._damaged(f"its {entry.name} is too large")
        return b"".join(self._chunks(entry))

    def read_database(self, into: Path) -> None:
        with self._checking(), open(into, "wb", opener=privately) as file:
            file.writelines(self._chunks(self._next(_DATABASE)))
        if hash_file(into) != self.manifest.database_sha256:
            raise self._damaged("its database does not have the right hash")

    def read_blobs(self, into: BlobStore, added: dict[str, float]) -> End:
        """Stores the blobs. Those that are new to the store are noted in `added` as it goes, with their last use."""
        count, damaged = 0, set()
        with self._checking():
            while blob := _BLOB.fullmatch((entry := self._next()).name):
                count += 1
                if not into.fits(entry.size):
                    size = byte_size(self.manifest.blob_bytes)
                    raise HostError(f"the disk of {into.root} is full; the backup's files take {size}")
                if not into.has(blob[1]):
                    added[blob[1]] = entry.mtime
                try:
                    into.add(self._chunks(entry), blob[1])
                except HashMismatch:
                    damaged.add(blob[1])
                    added.pop(blob[1], None)
            end = End.model_validate_json(self._text(entry))
        if wrong := damaged - set(end.damaged):
            raise self._damaged(f"its file {min(wrong)[:12]} does not have the right hash")
        if count != end.blobs:
            raise self._damaged(f"it holds {count:,} of its {end.blobs:,} files")
        return end
