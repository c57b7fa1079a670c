"""HTTP to the coordinator, for workers and for the command line alike."""

import json
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import httpx
from pydantic import BaseModel

from workers.blobs import CHUNK, BlobStore, read_chunks
from workers.errors import LabError
from workers.protocol import API

_TIMEOUT = httpx.Timeout(60, connect=10)
_RETRY_PAUSES_S = (0.2, 1, 3)


class Refused(LabError):
    """The coordinator understood and said no, so asking again will not help."""

    def __init__(self, response: httpx.Response) -> None:
        self.status = response.status_code
        try:
            self.detail = str(json.loads(response.read())["detail"])
        except (ValueError, KeyError, TypeError):
            self.detail = response.reason_phrase
        super().__init__(f"the coordinator answered {self.status}: {self.detail}")


class Client:
    def __init__(self, url: str, token: str) -> None:
        self._http = httpx.Client(
            base_url=url.rstrip("/") + API,
            headers={"Authorization": f"Bearer {token}"},
            timeout=_TIMEOUT,
            trust_env=httpx.URL(url).host not in ("127.0.0.1", "localhost", "::1"),  # no proxy for loopback
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    @contextmanager
    def _send(self, method: str, path: str, content: Iterable[bytes] | bytes | None) -> Iterator[httpx.Response]:
        kind = "application/json" if method == "POST" else "application/octet-stream"
        try:
            with self._http.stream(method, path, content=content, headers={"Content-Type": kind}) as response:
                if response.is_client_error or response.status_code == httpx.codes.INSUFFICIENT_STORAGE:
                    raise Refused(response)
                yield response.raise_for_status()
        except httpx.HTTPError as error:
            raise LabError(f"no answer from the coordinator: {error or type(error).__name__}") from error

    def call(self, method: str, path: str, body: BaseModel | None = None, *, repeatable: bool = True) -> bytes:
        pauses = list(_RETRY_PAUSES_S if repeatable else ())
        while True:
            try:
                with self._send(method, path, body.model_dump_json().encode() if body else None) as response:
                    return response.read()
            except LabError as error:
                if isinstance(error, Refused) or not pauses:
                    raise
                time.sleep(pauses.pop(0))

    def find(self, method: str, path: str) -> bytes | None:
        try:
            return self.call(method, path)
        except Refused as refused:
            if refused.status == httpx.codes.NOT_FOUND:
                return None
            raise

    def has_blob(self, sha256: str) -> bool:
        return self.find("HEAD", f"/blobs/{sha256}") is not None

    def blob_size(self, sha256: str) -> int:
        with self._send("HEAD", f"/blobs/{sha256}", None) as response:
            return int(response.headers["Content-Length"])

    def upload(self, sha256: str, path: Path) -> None:
        with self._send("PUT", f"/blobs/{sha256}", read_chunks(path)) as response:
            response.read()

    def download(self, sha256: str, into: BlobStore) -> None:
        with self._send("GET", f"/blobs/{sha256}", None) as response:
            into.add(response.iter_bytes(CHUNK), sha256)


class BlobCache(BlobStore):
    """A host's blobs, kept in step with the coordinator's."""

    def __init__(self, root: Path, client: Client) -> None:
        super().__init__(root)
        self._client = client

    def fetch(self, sha256: str) -> Path:
        if not self.has(sha256):
            self._client.download(sha256, self)
        return self.path(sha256)

    def publish(self, chunks: Iterable[bytes]) -> str:
        sha256 = self.add(chunks)
        if not self._client.has_blob(sha256):
            self._client.upload(sha256, self.path(sha256))
        return sha256
