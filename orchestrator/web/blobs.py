"""API routes that upload and download blobs. Transfers are streamed and resumable in both directions."""

import asyncio
import errno
from typing import Annotated

from fastapi import APIRouter, HTTPException, Path, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse
from pydantic import BaseModel

from orchestrator.web.auth import FETCH, STORE, Access, Caller, Who
from orchestrator.web.untrusted import Confinement
from workers.common.blobs import CHUNK, BlobStore, BlobWriter
from workers.protocol import Hashes

Hash = Annotated[str, Path(pattern=r"^[0-9a-f]{64}$")]
MOST_BLOB_BYTES = 64 << 30
_STALL_S = 60


class Upload(BaseModel):
    """The state of a blob's upload: whether it is complete, and how many bytes of a partial one have arrived."""

    stored: bool
    received: int


class _BlobResponse(FileResponse):
    chunk_size = CHUNK


def blob_routes(blobs: BlobStore, access: Access, confinement: Confinement) -> list[APIRouter]:
    fetching, asking = access.router(FETCH, "blobs"), access.router(STORE, "blobs")
    storing = access.router(STORE, "blobs", MOST_BLOB_BYTES)

    def receiving(who: Caller) -> BlobStore:
        return blobs if who.trusted else confinement.store_of(who)

    def may_fetch(who: Caller, sha256: str) -> bool:
        return who.trusted or confinement.needs(who, sha256)

    def is_stored(who: Caller, sha256: str) -> bool:
        """Whether the blob is stored. An untrusted caller learns this only of blobs that it uploaded."""
        return (who.trusted or confinement.has_sent(who, sha256)) and blobs.renew(sha256)

    @fetching.head("/blobs/{sha256}", response_class=FileResponse)
    @fetching.get("/blobs/{sha256}", response_class=FileResponse)
    def download(sha256: Hash, who: Who) -> FileResponse:
        """Downloads a blob. The `Range` header is supported."""
        if not (may_fetch(who, sha256) and blobs.has(sha256)):
            raise HTTPException(404, f"blob {sha256} is not stored")
        return _BlobResponse(
            blobs.path(sha256), media_type="application/octet-stream", headers={"X-Content-Type-Options": "nosniff"}
        )

    @asking.post("/blobs/missing")
    def find_missing(asked: Hashes, who: Who) -> Hashes:
        """Returns the hashes of the blobs that are not stored. The stored ones are kept for at least another day."""
        return Hashes(hashes=[sha256 for sha256 in asked.hashes if not is_stored(who, sha256)])

    @asking.get("/blobs/{sha256}/upload")
    def get_upload(sha256: Hash, who: Who) -> Upload:
        """Returns an upload's state. `received` is the offset from which an interrupted upload can resume."""
        return Upload(stored=is_stored(who, sha256), received=receiving(who).partial_size(sha256))

    @asking.post("/blobs/{sha256}/verify")
    def verify(sha256: Hash, who: Who) -> dict[str, bool]:
        """Hashes a stored blob again, and removes it if it is damaged."""
        return {"damaged": may_fetch(who, sha256) and blobs.drop_if_damaged(sha256)}

    @storing.put("/blobs/{sha256}", status_code=204)
    async def upload(sha256: Hash, request: Request, who: Who, offset: Annotated[int, Query(ge=0)] = 0) -> None:
        """Uploads a blob. The body holds its bytes from `offset` to the end."""
        full, length = (
            HTTPException(507, "the coordinator's disk is full"),
            int(request.headers.get("content-length", 0)),
        )
        if offset > (received := receiving(who).partial_size(sha256)):
            raise HTTPException(409, f"only {received} bytes were received")
        try:
            with receiving(who).resuming(sha256) as writer:
                await run_in_threadpool(writer.go_on_from, offset)
                if not blobs.fits(length):
                    raise full
                await _receive(request, writer)
                await run_in_threadpool(writer.sync)
            if not who.trusted:
                confinement.note_sent(who, sha256)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise full from error

    return [fetching, asking, storing]


async def _receive(request: Request, writer: BlobWriter) -> None:
    chunks = request.stream()
    while True:
        try:
            # A sender that has vanished would keep the blob locked.
            chunk = await asyncio.wait_for(anext(chunks, None), _STALL_S)
        except TimeoutError:
            raise HTTPException(408, f"nothing arrived for {_STALL_S} s") from None
        if chunk is None:
            return
        if chunk:
            await run_in_threadpool(writer.write, chunk)
