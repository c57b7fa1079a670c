"""Content-addressed file storage by SHA-256, for the coordinator's store and each host's cache."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, BinaryIO

from boltons.fileutils import atomic_save

from workers.common.errors import HostError
from workers.common.process import try_lock

CHUNK = 1 << 20
# New blobs must leave this much space free, since the database may be on the same disk.
_KEPT_FREE = 64 << 20


class BlobBusy(HostError):
    """Another transfer is writing the same blob."""

    def __init__(self, sha256: str) -> None:
        super().__init__(f"blob {sha256} is being written by another transfer")


class HashMismatch(HostError):
    """A blob's content does not have the expected hash."""

    def __init__(self, expected: str, found: str) -> None:
        super().__init__(f"expected sha256 {expected}, but the content has {found}")


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_json(value: object) -> str:
    """Returns the SHA-256 of a value's JSON. Stored keys depend on this exact encoding."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def read_chunks(path: Path, offset: int = 0) -> Iterator[bytes]:
    with path.open("rb") as file:
        file.seek(offset)
        while chunk := file.read(CHUNK):
            yield chunk


def _sync(file: IO[Any]) -> None:
    file.flush()
    os.fsync(file.fileno())


def privately(path: str, flags: int) -> int:
    """An `opener` for `open` that creates files which only their owner can read."""
    return os.open(path, flags, 0o600)


def make_private_folder(folder: Path) -> None:
    """Creates a folder and its missing parents with mode 0700. `mkdir` would not apply the mode to parents."""
    if not folder.is_dir():
        make_private_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)


def replacing(path: Path, mode: int | None = None) -> AbstractContextManager[BinaryIO]:
    """Opens a file for atomic replacement, safe against power loss. Without `mode`, keeps the old file's mode."""
    opened: AbstractContextManager[BinaryIO] = atomic_save(
        str(path), part_file=f".phonerack-{uuid.uuid4().hex}", file_perms=mode
    )
    return opened


def write_atomically(path: Path, text: str, *, private: bool = False) -> None:
    """Writes a text file atomically. With `private`, the file and any new folders are closed to other users."""
    if private:
        make_private_folder(path.parent)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path, 0o600 if private else None) as file:
        file.write(text.encode())


def _holds(file: IO[Any], path: Path) -> bool:
    """Tries to lock the file, and checks that it is still at `path`: the last holder may have moved or removed it."""
    with suppress(FileNotFoundError):
        return try_lock(file) and os.path.samestat(os.fstat(file.fileno()), path.stat())
    return False


class BlobWriter:
    """Writes a blob to a file, hashing it on the way."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.hash = hashlib.sha256()
        self.is_abandoned = False

    def write(self, chunk: bytes) -> None:
        self.hash.update(chunk)
        self._file.write(chunk)

    def sync(self) -> None:
        """Flushes to disk, so that a power cut cannot leave a truncated file under the blob's name."""
        _sync(self._file)

    def abandon(self) -> None:
        """Makes the store keep nothing of what was written."""
        self.is_abandoned = True

    def go_on_from(self, offset: int) -> None:
        """Resumes an earlier transfer, keeping its first `offset` bytes."""
        self._file.truncate(offset)
        self._file.seek(0)
        while chunk := self._file.read(CHUNK):
            self.hash.update(chunk)


class BlobStore:
    """A folder of files that are named by their SHA-256."""

    def __init__(self, root: Path, partial: str = "partial") -> None:
        self.root = root
        self._partial = root / partial

    def path(self, sha256: str) -> Path:
        return self.root / sha256[:2] / sha256

    def fetch(self, sha256: str) -> Path:
        """Returns a blob's local path. A subclass that is a cache downloads the blob first."""
        return self.path(sha256)

    def has(self, sha256: str) -> bool:
        return self.path(sha256).is_file()

    def renew(self, sha256: str) -> bool:
        """Like `has`, but also updates the blob's modification time, which records its last use."""
        try:
            os.utime(self.path(sha256))
        except FileNotFoundError:
            return False
        return True

    def fits(self, size: int) -> bool:
        """Whether the disk has room for this many more bytes."""
        make_private_folder(self.root)
        return size + _KEPT_FREE <= shutil.disk_usage(self.root).free

    def by_last_use(self) -> list[tuple[float, int, Path]]:
        """Lists the last use, size and path of every blob and unfinished transfer, oldest first."""
        found = []
        for path in self.root.glob("*/*"):
            with suppress(FileNotFoundError):
                info = path.stat()
                found.append((info.st_mtime, info.st_size, path))
        return sorted(found)

    def remove_unless_used(self, path: Path, since: float) -> bool:
        with suppress(FileNotFoundError):
            if path.stat().st_mtime < since:
                path.unlink()
                return True
        return False

    @contextmanager
    def writing(self, expected: str | None = None) -> Iterator[BlobWriter]:
        """Yields a writer for a new blob, which is stored complete and verified, or not at all."""
        make_private_folder(self._partial)
        while True:
            partial = self._partial / uuid.uuid4().hex
            with open(partial, "wb", opener=privately) as file:
                if not _holds(file, partial):  # `discard_partial` got to the file before we locked it
                    continue
                try:
                    writer = BlobWriter(file)
                    yield writer
                    file.flush()
                    if not writer.is_abandoned:
                        self._keep(partial, writer, expected)
                    return
                finally:
                    partial.unlink(missing_ok=True)

    @contextmanager
    def resuming(self, sha256: str) -> Iterator[BlobWriter]:
        """Like `writing`, but what arrived before an error stays for the next try. Call `go_on_from` first."""
        make_private_folder(self._partial)
        partial = self._partial / sha256
        with open(partial, "a+b", opener=privately) as file:
            if not _holds(file, partial):
                raise BlobBusy(sha256)
            writer = BlobWriter(file)
            yield writer
            file.flush()
            self._keep(partial, writer, sha256)

    def partial_size(self, sha256: str) -> int:
        try:
            return (self._partial / sha256).stat().st_size
        except FileNotFoundError:
            return 0

    def _keep(self, partial: Path, writer: BlobWriter, expected: str | None) -> None:
        found = writer.hash.hexdigest()
        if expected not in (None, found):
            partial.unlink()
            raise HashMismatch(str(expected), found)
        self.path(found).parent.mkdir(mode=0o700, exist_ok=True)
        partial.replace(self.path(found))

    def add(self, chunks: Iterable[bytes], expected: str | None = None) -> str:
        with self.writing(expected) as writer:
            for chunk in chunks:
                writer.write(chunk)
        return writer.hash.hexdigest()

    def drop_if_damaged(self, sha256: str) -> bool:
        damaged = self.has(sha256) and hash_file(self.path(sha256)) != sha256
        if damaged:
            self.path(sha256).unlink(missing_ok=True)
        return damaged

    def discard_partial(self) -> None:
        """Removes the partial files of killed writers. A live writer holds its file's lock, so its file stays."""
        for partial in self._partial.glob("*"):
            with suppress(FileNotFoundError), partial.open("rb") as file:
                if _holds(file, partial):
                    partial.unlink()
