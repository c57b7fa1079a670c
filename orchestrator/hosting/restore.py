"""Restores a backup into an empty database, whole or not at all."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import IO

from sqlalchemy import select
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from orchestrator.api_models.farm import GONE
from orchestrator.config.settings import Settings
from orchestrator.hosting.backup import bare_pins, count_runs, snapshot_file
from orchestrator.hosting.find_coordinator import sole_coordinator
from orchestrator.scheduling import attempts, leases, workers
from orchestrator.scheduling.runs import cancel_run
from orchestrator.scheduling.timing import Timing
from orchestrator.store.backup_file import BackupReader
from orchestrator.store.copying import copy_rows, filled_tables
from orchestrator.store.database import Database
from orchestrator.store.removal_lock import keeping_blobs
from orchestrator.store.restore import revoke_tokens_and_posts
from orchestrator.store.schema import NewerSchema
from orchestrator.store.secret_vault import KeyLost
from orchestrator.store.tables import Attempt, Run, Worker
from orchestrator.store.trigger_tables import RegisteredProject
from workers.common.blobs import BlobStore
from workers.common.errors import LabError, UsageError
from workers.common.text import some

_WHY = "it was under way when the restored backup was taken"


@dataclass(frozen=True)
class Restored:
    """What a restore brought back and what it ended. `lost_keys` says which projects' secrets cannot be read."""

    taken_at: datetime
    runs: int
    blobs: int
    cancelled: list[int]
    tokens: int
    posts: int
    bare_pins: list[int]
    lost_keys: list[str]


def restore_backup(settings: Settings, file: IO[bytes], name: str, tell: Callable[[str], None]) -> Restored:
    backup, blobs = BackupReader(file, name), BlobStore(settings.blobs)
    with sole_coordinator(settings, tell), keeping_blobs(settings), Database(settings) as database:
        database.claim_coordination()
        with database.reading() as session:
            _require_empty(session, settings)
        with _migrated_snapshot(settings, backup) as snapshot, _taken_back_on_failure(database, blobs) as added:
            end = backup.read_blobs(blobs, added)
            for sha256, used_at in added.items():
                os.utime(blobs.path(sha256), (used_at, used_at))
            os.sync()  # once, since one flush for each of a million logs would take hours
            try:
                with snapshot.engine.connect() as source, database.writing() as session:
                    _require_empty(session, settings)  # a command may have written meanwhile
                    copy_rows(source, session.connection())
                    cancelled = _end_live_work(session)
                    tokens, posts = revoke_tokens_and_posts(session)
                    return Restored(
                        taken_at=backup.manifest.taken_at,
                        runs=count_runs(session),
                        blobs=end.blobs - len(end.damaged),
                        cancelled=cancelled,
                        tokens=tokens,
                        posts=posts,
                        bare_pins=bare_pins(session, blobs),
                        lost_keys=list(_lost_keys(session, database)),
                    )
            except DBAPIError as error:
                raise LabError(f"the database refused the rows of {name}: {str(error.orig).splitlines()[0]}") from error


def _require_empty(session: Session, settings: Settings) -> None:
    if filled := filled_tables(session.connection()):
        place = (
            "PHONERACK_DATABASE_URL to a new database" if settings.database_url else "PHONERACK_HOME to a new folder"
        )
        raise UsageError(
            f"the database {session.connection().engine.url.database} is not empty: it has {some(filled, 3)};"
            f" set {place}, and restore there"
        )


@contextmanager
def _migrated_snapshot(settings: Settings, backup: BackupReader) -> Iterator[Database]:
    with snapshot_file(settings) as (path, of_path):
        backup.read_database(path)
        try:
            with Database(of_path) as snapshot:
                yield snapshot
        except NewerSchema:
            raise backup.too_new() from None


@contextmanager
def _taken_back_on_failure(database: Database, blobs: BlobStore) -> Iterator[dict[str, float]]:
    """Yields a record for the blobs that are added, and removes those if the block fails."""
    added: dict[str, float] = {}
    try:
        yield added
    except BaseException:
        with database.reading() as session:
            is_committed = count_runs(session)  # an interrupt can come just after the commit
        for sha256 in () if is_committed else added:
            blobs.path(sha256).unlink(missing_ok=True)
        raise


def _end_live_work(session: Session) -> list[int]:
    """Ends what no worker or user is doing any more. Returns the numbers of the cancelled runs."""
    runs = session.scalars(select(Run).filter_by(status="running").order_by(Run.id)).all()
    for run in runs:
        cancel_run(run, _WHY)
    for lease in session.scalars(leases.LIVE).all():
        leases.end(lease, _WHY)
    for attempt in session.scalars(select(Attempt).filter_by(ended_at=None)).all():
        attempts.release(session, attempt, Timing(), None)
    for worker in session.scalars(select(Worker).where(Worker.state.not_in(GONE))).all():
        workers.lose(session, worker)
    return [run.id for run in runs]


def _lost_keys(session: Session, database: Database) -> Iterator[str]:
    for project in session.scalars(select(RegisteredProject)):
        try:
            database.vault.decrypt(project.name, project.secrets)
        except KeyLost as lost:
            yield str(lost)
