"""Hashes local files, at most once while they stay unchanged, and uploads those that are new."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from workers.client.http import Client, Refused
from workers.client.transfers import missing, size_of, upload
from workers.common.blobs import BlobStore, HashMismatch, hash_file, read_chunks, write_atomically
from workers.common.errors import UsageError

# A file that changed this recently can change again without a new timestamp.
_SETTLED_NS = 2 * 10**9
_WORTH_TELLING = 50 << 20


class Uploader:
    """Stores files as blobs, and caches their hashes.

    `to` is a client of the coordinator or, inside the coordinator, its own blob store.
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
        name, stamp = str(path.resolve()), f"{info.st_size} {info.st_ino} {info.st_mtime_ns} {info.st_ctime_ns}"
        known_stamp, sha256 = self._cache.get(name, ("", ""))
        if known_stamp != stamp:
            self._tell_if_large("hashing", path)
            sha256 = hash_file(path)
            if time.time_ns() - info.st_ctime_ns > _SETTLED_NS:
                self._cache[name] = [stamp, sha256]
        return sha256

    def store(self, path: Path, sha256: str | None = None) -> str:
        sha256 = sha256 or self.hash(path)
        if not self.has(sha256):
            self._tell_if_large("storing", path)
            try:
                if isinstance(self._to, BlobStore):
                    self._to.add(read_chunks(path), sha256)
                else:
                    upload(self._to, sha256, path)
            except (Refused, HashMismatch) as error:
                if isinstance(error, Refused) and error.status != 400:
                    raise
                raise UsageError(f"{path} changed while it was being read") from error
            self.uploads += 1
        return sha256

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
        if (size := path.stat().st_size) >= _WORTH_TELLING:
            self.tell(f"{doing} {path.name} ({size / 1e6:,.0f} MB)")
