"""Keeps a worker's reports on disk until the coordinator accepts them, across restarts of either side."""

import itertools
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

import httpx
from pydantic import BaseModel, ValidationError

from workers.client.http import Client, Refused, Unavailable
from workers.client.transfers import missing, upload
from workers.common.blobs import BlobStore, write_atomically
from workers.common.errors import HostError
from workers.protocol import AttemptOutcome, CellResult

# HTTP statuses that drop a report. Any other refusal, such as for a revoked token, can be fixed, so the report is kept.
_FINAL = (400, 409, 413, 422)
_MOST_CRASHES = 5
_SMALL, _MOST_ATTACHED = 64 << 10, 100


class ReportRejected(HostError):
    """Raised when a report was dropped because the coordinator will never accept it."""


class _WaitingReport(BaseModel):
    attempt: int
    route: Literal["results", "finish"]
    body: str
    blobs: list[str]


class ReportOutbox:
    """An on-disk queue of the cell results and attempt outcomes that the coordinator has yet to receive."""

    def __init__(self, folder: Path, client: Client, blobs: BlobStore) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._client = client
        self._blobs = blobs
        self._numbers = itertools.count()
        self._crashes: Counter[Path] = Counter()

    def put(self, attempt: int, report: CellResult | AttemptOutcome, blobs: Sequence[str]) -> None:
        """Queues a report. Small blobs are embedded in its cell result, and the rest are uploaded on delivery."""
        route: Literal["results", "finish"] = "results" if isinstance(report, CellResult) else "finish"
        if result := report if isinstance(report, CellResult) else report.last:
            small = [sha256 for sha256 in blobs if self._blobs.path(sha256).stat().st_size <= _SMALL][:_MOST_ATTACHED]
            result = result.model_copy(update={"attached": [self._blobs.path(one).read_bytes() for one in small]})
            report = result if isinstance(report, CellResult) else report.model_copy(update={"last": result})
            blobs = [sha256 for sha256 in blobs if sha256 not in small]
        parcel = _WaitingReport(attempt=attempt, route=route, body=report.model_dump_json(), blobs=list(blobs))
        write_atomically(self._folder / f"{attempt}-{next(self._numbers):012}.json", parcel.model_dump_json())

    def __len__(self) -> int:
        return len(self._waiting(None))

    def blobs(self) -> set[str]:
        """The hashes of the blobs that queued reports need."""
        return {sha256 for path in self._waiting(None) if (parcel := _read(path)) for sha256 in parcel.blobs}

    def deliver(self, attempt: int | None = None) -> bytes | None:
        """Sends the queued reports of one attempt, or of all attempts, in order. Returns the last reply."""
        answer = None
        for path in self._waiting(attempt):
            try:
                if parcel := _read(path):
                    answer = self._send(parcel)
            except (Refused, Unavailable) as error:
                # A report that crashes the coordinator every time would otherwise hold its phone for ever.
                self._crashes[path] += error.status == httpx.codes.INTERNAL_SERVER_ERROR
                if error.status not in _FINAL and self._crashes[path] < _MOST_CRASHES:
                    raise
                self._drop(path)
                raise ReportRejected(f"a report was not taken: {error}") from error
            self._drop(path)
        return answer

    def _waiting(self, attempt: int | None) -> list[Path]:
        return sorted(self._folder.glob(f"{attempt or '[0-9]*'}-*.json"))

    def _send(self, parcel: _WaitingReport) -> bytes:
        for sha256 in missing(self._client, parcel.blobs):
            if self._blobs.has(sha256):
                upload(self._client, sha256, self._blobs.path(sha256))
        return self._client.call(
            "POST", f"/attempts/{parcel.attempt}/{parcel.route}", parcel.body.encode(), patience_s=0
        )

    def _drop(self, path: Path) -> None:
        path.unlink(missing_ok=True)
        self._crashes.pop(path, None)


def _read(path: Path) -> _WaitingReport | None:
    with suppress(FileNotFoundError, ValidationError):
        return _WaitingReport.model_validate_json(path.read_bytes())
    return None
