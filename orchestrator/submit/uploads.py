"""Hashes local files, at most once while they stay unchanged, and uploads those that are new."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from workers.agent.client import Client, Refused
from workers.agent.transfers import missing, upload
from workers.blobs import hash_file, write_atomically
from workers.errors import UsageError

# A file that changed this recently can change again without a new timestamp.
_SETTLED_NS = 2 * 10**9
_WORTH_TELLING = 50 << 20


class Uploader:
    def __init__(self, client: Client, hash_cache: Path, tell: Callable[[str], None]) -> None:
        self.client = client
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
        if missing(self.client, [sha256]):
            self._tell_if_large("storing", path)
            try:
                upload(self.client, sha256, path)
            except Refused as refused:
                if refused.status != 400:
                    raise
                raise UsageError(f"{path} changed while it was being read") from refused
            self.uploads += 1
        return sha256

    def save(self) -> None:
        alive = {name: entry for name, entry in self._cache.items() if Path(name).exists()}
        write_atomically(self._cache_path, json.dumps(alive))

    def _tell_if_large(self, doing: str, path: Path) -> None:
        if (size := path.stat().st_size) >= _WORTH_TELLING:
            self.tell(f"{doing} {path.name} ({size / 1e6:,.0f} MB)")
