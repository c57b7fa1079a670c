"""Hashes local files, at most once while they stay unchanged, and uploads those that are new."""

import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from workers.client.http import Client, Refused
from workers.client.transfers import missing, size_of, upload
from workers.common.blobs import BlobStore, hash_file, read_chunks, write_atomically
from workers.common.errors import HostError, UsageError

# A file that changed this recently can change again without a new timestamp.
_SETTLED_NS = 2 * 10**9
_LARGE = 50 << 20


def _stamp(info: os.stat_result) -> str:
    return f"{info.st_size} {info.st_ino} {info.st_mtime_ns} {info.st_ctime_ns}"


def _changed(path: Path) -> UsageError:
    return UsageError(f"{path} changed while it was being read")


class Uploader:
    """Stores files as blobs, and caches their hashes.

    `to` is a client of the coordinator or, in the coordinator's own process, its blob store.
    """

    fetches = True

    def __init__(self, to: Client | BlobStore, hash_cache: Path, tell: Callable[[str], None]) -> None:
        self._to = to
        self.tell = tell
        self.uploads = 0
        self._cache_path = hash_cache
        self._cache: dict[str, list[str]] = {}
        with suppress(OSError, ValueError, TypeError):
            self._cache = dict(json.loads(hash_cache.read_bytes()))

    def hash(self, path: Path) -> str:
        info = path.stat()
        if not (sha256 := self._known_hash(path, info)):
            self._tell_if_large("hashing", path)
            self._note_hash(path, info, sha256 := hash_file(path))
        return sha256

    def _known_hash(self, path: Path, info: os.stat_result) -> str | None:
        stamp, sha256 = self._cache.get(str(path.resolve()), ("", ""))
        return sha256 if stamp == _stamp(info) else None

    def _note_hash(self, path: Path, info: os.stat_result, sha256: str) -> None:
        if time.time_ns() - info.st_ctime_ns > _SETTLED_NS:
            self._cache[str(path.resolve())] = [_stamp(info), sha256]

    def store(self, path: Path, sha256: str | None = None) -> str:
        """Stores a file unless its content is stored already, and returns its hash."""
        info = path.stat()
        sha256 = sha256 or self._known_hash(path, info)
        if not sha256 and isinstance(self._to, BlobStore) and info.st_size >= _LARGE and self._to.fits(info.st_size):
            # It is probably new, so one pass both copies and hashes it.
            self._note_hash(path, info, sha256 := self._copy(path, self._to))
            return sha256
        sha256 = sha256 or self.hash(path)
        if not self.has(sha256):
            if isinstance(self._to, BlobStore):
                self._copy(path, self._to, sha256)
            else:
                self._upload(path, self._to, sha256)
        return sha256

    def _copy(self, path: Path, blobs: BlobStore, expected: str | None = None) -> str:
        """Copies a file into the store. A link would be quicker, but a later edit of the file would change the blob."""
        info = path.stat()
        if not blobs.fits(info.st_size):
            raise HostError(f"cannot store {path.name}: the disk of {blobs.root} is full")
        self._tell_if_large("storing", path)
        with blobs.writing() as writer:
            for chunk in read_chunks(path):
                writer.write(chunk)
            sha256 = writer.hash.hexdigest()
            is_whole = sha256 == expected if expected else _stamp(path.stat()) == _stamp(info)
            if not is_whole:
                raise _changed(path)
            if blobs.renew(sha256):
                writer.abandon()
            else:
                writer.sync()
                self.uploads += 1
        return sha256

    def _upload(self, path: Path, client: Client, sha256: str) -> None:
        self._tell_if_large("storing", path)
        try:
            upload(client, sha256, path)
        except Refused as refused:
            if refused.status != 400:
                raise
            raise _changed(path) from refused
        self.uploads += 1

    def has(self, sha256: str) -> bool:
        return self._to.renew(sha256) if isinstance(self._to, BlobStore) else not missing(self._to, [sha256])

    def size_of(self, sha256: str) -> int:
        return self._to.path(sha256).stat().st_size if isinstance(self._to, BlobStore) else size_of(self._to, sha256)

    def stand_in(self, location: str, sha256: str | None) -> str | None:
        """A placeholder hash to use instead of downloading a file. It is None except in a dry run."""
        return None

    def save(self) -> None:
        """Writes the hash cache to the disk, dropping the entries of deleted files."""
        alive = {name: entry for name, entry in self._cache.items() if Path(name).exists()}
        write_atomically(self._cache_path, json.dumps(alive), private=True)

    def _tell_if_large(self, doing: str, path: Path) -> None:
        if (size := path.stat().st_size) >= _LARGE:
            self.tell(f"{doing} {path.name} ({size / 1e6:,.0f} MB)")
