"""Files named by their SHA-256: the coordinator's store and each host's cache."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, BinaryIO

from boltons.fileutils import atomic_save

from workers.common.errors import HostError
from workers.common.process import try_lock

CHUNK = 1 << 20


class BlobBusy(HostError):
    def __init__(self, sha256: str) -> None:
        super().__init__(f"blob {sha256} is being written by another transfer")


class HashMismatch(HostError):
    def __init__(self, expected: str, found: str) -> None:
        super().__init__(f"expected sha256 {expected}, but the content has {found}")


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_json(value: object) -> str:
    """Stored keys depend on this exact encoding."""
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
    """An `opener` for `open`, whose new file only its owner can read."""
    return os.open(path, flags, 0o600)


def make_private_folder(folder: Path) -> None:
    """With those above it that are missing, which `mkdir` would leave open."""
    if not folder.is_dir():
        make_private_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)


def replacing(path: Path, mode: int | None = None) -> AbstractContextManager[BinaryIO]:
    """Opens a file that appears whole or not at all, even after a power cut. Without `mode` it keeps the old one's."""
    opened: AbstractContextManager[BinaryIO] = atomic_save(
        str(path), part_file=f".phonerack-{uuid.uuid4().hex}", file_perms=mode
    )
    return opened


def write_atomically(path: Path, text: str, *, private: bool = False) -> None:
    """A `private` file, and any folder that is made for it, is closed to other users."""
    if private:
        make_private_folder(path.parent)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path, 0o600 if private else None) as file:
        file.write(text.encode())


def _holds(file: IO[Any], path: Path) -> bool:
    """Takes the file's lock. Its last holder may have moved or removed what was opened here."""
    with suppress(FileNotFoundError):
        return try_lock(file) and os.path.samestat(os.fstat(file.fileno()), path.stat())
    return False


class BlobWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.hash = hashlib.sha256()

    def write(self, chunk: bytes) -> None:
        self.hash.update(chunk)
        self._file.write(chunk)

    def sync(self) -> None:
        """Or a power cut could leave a short file under the blob's name."""
        _sync(self._file)

    def go_on_from(self, offset: int) -> None:
        """Keeps that much of what an earlier transfer left."""
        self._file.truncate(offset)
        self._file.seek(0)
        while chunk := self._file.read(CHUNK):
            self.hash.update(chunk)


class BlobStore:
    def __init__(self, root: Path, partial: str = "partial") -> None:
        self.root = root
        self._partial = root / partial

    def path(self, sha256: str) -> Path:
        return self.root / sha256[:2] / sha256

    def fetch(self, sha256: str) -> Path:
        """A store that is a cache gets the blob first."""
        return self.path(sha256)

    def has(self, sha256: str) -> bool:
        return self.path(sha256).is_file()

    def renew(self, sha256: str) -> bool:
        """Like `has`, and counts as a use: a blob's time is that of its last one."""
        try:
            os.utime(self.path(sha256))
        except FileNotFoundError:
            return False
        return True

    def by_last_use(self) -> list[tuple[float, int, Path]]:
        """The time, size and path of every blob and unfinished transfer."""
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
        """The blob appears whole and verified, or not at all."""
        make_private_folder(self._partial)
        while True:
            partial = self._partial / uuid.uuid4().hex
            with open(partial, "wb", opener=privately) as file:
                if not _holds(file, partial):  # it was taken for abandoned
                    continue
                try:
                    writer = BlobWriter(file)
                    yield writer
                    file.flush()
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
        """Removes what killed writers left. A living one holds its file's lock."""
        for partial in self._partial.glob("*"):
            with suppress(FileNotFoundError), partial.open("rb") as file:
                if _holds(file, partial):
                    partial.unlink()
