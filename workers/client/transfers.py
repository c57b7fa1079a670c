"""Resumable uploads and downloads of blobs, and the host's blob cache."""

import json
import threading
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import httpx

from workers.client.http import Client, Refused, Unavailable
from workers.common.blobs import CHUNK, BlobBusy, BlobStore, HashMismatch, read_chunks
from workers.common.errors import Cancelled, LabError
from workers.protocol import Hashes

# A blob used this recently is not evicted: a job may be about to push it to a phone.
_IN_USE_S = 3600


def missing(client: Client, hashes: Collection[str]) -> list[str]:
    """Returns the hashes that the coordinator lacks. Asking protects the other blobs from pruning for a day."""
    if not hashes:
        return []
    return Hashes.model_validate_json(client.call("POST", "/blobs/missing", Hashes(hashes=list(hashes)))).hashes


def size_of(client: Client, sha256: str) -> int:
    def once() -> int:
        with client.send("HEAD", f"/blobs/{sha256}") as response:
            return int(response.headers["Content-Length"])

    return client.persist(once)


def read_blob(client: Client, sha256: str) -> bytes | None:
    """Returns a blob's content, or None if it is no longer stored."""
    try:
        return client.call("GET", f"/blobs/{sha256}")
    except Refused as refused:
        if refused.status != httpx.codes.NOT_FOUND:
            raise
        return None


def upload(client: Client, sha256: str, path: Path) -> None:
    size, offset = path.stat().st_size, 0

    def once() -> None:
        nonlocal offset
        if size > CHUNK:
            state = json.loads(client.call("GET", f"/blobs/{sha256}/upload", patience_s=0))
            if state["stored"]:
                return
            offset = min(size, state["received"])
        length = {"Content-Length": str(size - offset)}
        try:
            with client.send("PUT", f"/blobs/{sha256}", _exactly(path, offset, size), {"offset": offset}, length):
                pass
        except Refused as refused:
            if offset and refused.status in (httpx.codes.BAD_REQUEST, httpx.codes.CONFLICT):
                raise Unavailable("the part that was uploaded earlier is unusable") from refused
            raise

    client.persist(once, progress=lambda: offset)


def _exactly(path: Path, offset: int, size: int) -> Iterator[bytes]:
    """Yields the file from `offset` to `size`, cut or padded if it changes meanwhile. The hash check catches that."""
    left = size - offset
    for chunk in read_chunks(path, offset):
        yield chunk[:left]
        if (left := left - len(chunk)) <= 0:
            return
    yield from (bytes(min(CHUNK, left - at)) for at in range(0, left, CHUNK))


def download(client: Client, sha256: str, into: BlobStore, cancel: threading.Event | None = None) -> Path:
    def once() -> None:
        if into.has(sha256):
            return
        resumed = False
        try:
            with into.resuming(sha256) as writer:
                # One byte is fetched again, so that the range is never empty.
                offset = max(0, into.partial_size(sha256) - 1)
                headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={offset}-"} if offset else {})
                with client.send("GET", f"/blobs/{sha256}", headers=headers) as response:
                    resumed = response.status_code == httpx.codes.PARTIAL_CONTENT
                    writer.go_on_from(offset if resumed else 0)
                    for chunk in response.iter_bytes(CHUNK):
                        if cancel and cancel.is_set():
                            raise Cancelled
                        writer.write(chunk)
        except BlobBusy as busy:
            raise Unavailable(str(busy), httpx.codes.LOCKED) from busy
        except HashMismatch as mismatch:
            if resumed:
                raise Unavailable("the part that was downloaded earlier is unusable") from mismatch
            with suppress(LabError):  # so that the next submission stores it afresh
                client.call("POST", f"/blobs/{sha256}/verify")
            raise

    client.persist(once, cancel=cancel, progress=lambda: into.partial_size(sha256))
    return into.path(sha256)


class BlobCache(BlobStore):
    """One attempt's view of the host's blob store, which downloads missing blobs on demand.

    Blobs that the attempt publishes are uploaded with its next report.
    """

    def __init__(self, root: Path, client: Client, cancel: threading.Event | None = None) -> None:
        super().__init__(root)
        self._client = client
        self._cancel = cancel
        self._published: dict[str, None] = {}

    def fetch(self, sha256: str) -> Path:
        return self.path(sha256) if self.renew(sha256) else download(self._client, sha256, self, self._cancel)

    def publish(self, chunks: Iterable[bytes]) -> str:
        sha256 = self.add(chunks)
        self._published[sha256] = None
        return sha256

    def take_published(self) -> list[str]:
        published, self._published = self._published, {}
        return list(published)


def trim_cache(cache: BlobStore, most_bytes: int, keep: Collection[str]) -> None:
    """Removes the least recently used blobs until the cache fits, except those in `keep` or recently used."""
    entries, recently = cache.by_last_use(), time.time() - _IN_USE_S
    total = sum(size for _, size, _ in entries)
    for _, size, path in entries:
        if total > most_bytes and path.name not in keep and cache.remove_unless_used(path, recently):
            total -= size
