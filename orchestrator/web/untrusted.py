"""Confines an untrusted token to its own workers' attempts, the blobs that those need, and its own uploads."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from pydantic import BaseModel
from sqlalchemy import select

from orchestrator.scheduling.assign_builds import build_order
from orchestrator.scheduling.attempts import WANTED, LeaseRefused
from orchestrator.scheduling.orders import job_order
from orchestrator.store.database import Database
from orchestrator.store.tables import Attempt, Worker
from orchestrator.web.auth import Caller
from workers.common.blobs import BlobStore, hash_json, write_atomically
from workers.common.errors import UsageError
from workers.protocol import File, Pack, Produced, Tree

_ORDERS_KEPT = 256


def _blobs_in(value: object) -> Iterator[str]:
    """Yields the hashes of the blobs that a value refers to.

    They are found by type and not by pattern, since a fork's build can name a file after any hash.
    """
    if isinstance(value, File | Pack):
        yield value.sha256
    elif isinstance(value, Produced):
        yield from value.files.values()
    elif isinstance(value, BaseModel):
        yield from _blobs_in(vars(value))
    elif isinstance(value, dict | list | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _blobs_in(part)


def own_host(who: Caller, host: str = "") -> str:
    """Returns the host name to record for an untrusted worker.

    The prefix ties the worker to its token. A token's name has no slash, so the prefix is unambiguous.
    """
    return f"{who.name}/{host}"


class Confinement:
    """Checks which attempts and blobs an untrusted token may access, and tracks what it has uploaded."""

    def __init__(self, database: Database, blobs: BlobStore) -> None:
        self._database = database
        self._blobs = blobs
        self._needed_by = lru_cache(_ORDERS_KEPT)(self._read_order)

    def _read_order(self, attempt_id: int) -> frozenset[str]:
        with self._database.reading() as session:
            attempt = session.get_one(Attempt, attempt_id)
            if attempt.build:
                return frozenset(_blobs_in(build_order(attempt.build)))
            return frozenset(_blobs_in(job_order(session, attempt.job) if attempt.job else None))

    def _workers(self, who: Caller) -> list[str]:
        with self._database.reading() as session:
            found = session.execute(select(Worker.name, Worker.host).filter_by(trusted=False))
            return [name for name, host in found if host.startswith(own_host(who))]

    def require_attempt(self, who: Caller, attempt: int) -> None:
        with self._database.reading() as session:
            worker = session.scalar(select(Attempt.worker).filter_by(id=attempt))
        if worker not in self._workers(who):
            raise LeaseRefused(f"attempt {attempt} is not yours")

    def _live_attempts(self, who: Caller) -> list[int]:
        own = WANTED.where(Attempt.worker.in_(self._workers(who)), Attempt.owner.is_not(None))
        with self._database.reading() as session:
            return list(session.scalars(own))

    def needs(self, who: Caller, sha256: str) -> bool:
        """Whether a job or build that the caller is running needs this blob."""
        return any(sha256 in self._needed_by(attempt) for attempt in self._live_attempts(who))

    def store_of(self, who: Caller) -> BlobStore:
        """Returns the blob store with a separate partial-upload folder for this caller.

        A finished blob is verified by its hash. A partial one cannot be, so untrusted callers must not share them.
        """
        return BlobStore(self._blobs.root, f"partial-{hash_json(who.name)[:16]}")

    def _receipt(self, who: Caller, sha256: str) -> Path:
        """Returns the path of the empty file that records an upload. It is pruned like a partial transfer."""
        return self._blobs.root / f"sent-{hash_json(who.name)[:16]}" / sha256

    def note_sent(self, who: Caller, sha256: str) -> None:
        write_atomically(self._receipt(who, sha256), "", private=True)

    def has_sent(self, who: Caller, sha256: str) -> bool:
        return self._receipt(who, sha256).exists()

    def require_sent(self, who: Caller, attempt: int, tree: Tree | None, log: str | None) -> None:
        """Rejects a result that names a blob which the caller neither uploaded nor was given for this attempt.

        Otherwise a build could claim to have made any blob, and the caller's next job could download it.
        """
        if attempt not in self._live_attempts(who):
            return  # no job will use what it reports
        for sha256 in {*_blobs_in(tree), *filter(None, [log])} - self._needed_by(attempt):
            if not self.has_sent(who, sha256):
                raise UsageError(f"blob {sha256} was not uploaded by this worker")
