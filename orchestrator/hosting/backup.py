"""Takes a backup: a snapshot of the database, and the blobs that the snapshot names."""

import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import IO

from sqlalchemy import JSON, URL, Text, cast, func, select
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from orchestrator.config.settings import Settings
from orchestrator.store.backup_file import FORMAT, Manifest, write_backup
from orchestrator.store.baselines import files_of
from orchestrator.store.copying import copy_rows, filled_tables
from orchestrator.store.database import Database
from orchestrator.store.removal_lock import keeping_blobs
from orchestrator.store.retention import hashes_in
from orchestrator.store.tables import Base, Baseline, Run, now
from orchestrator.store.trigger_tables import RegisteredProject
from workers.common.blobs import BlobStore, hash_file
from workers.common.errors import LabError, UsageError


@dataclass(frozen=True)
class Contents:
    """What a backup holds. `bare_pins` are the pinned runs that lack some of their files."""

    manifest: Manifest
    runs: int
    blobs: int
    damaged: int
    bare_pins: list[int]
    has_secrets: bool


@contextmanager
def snapshot_file(settings: Settings) -> Iterator[tuple[Path, Settings]]:
    """Yields a temporary path for a SQLite database, and the settings that open it."""
    with tempfile.TemporaryDirectory(dir=settings.scratch) as folder:
        path = Path(folder, "snapshot.db")
        yield path, replace(settings, database_url=URL.create("sqlite", database=str(path)).render_as_string())


def bare_pins(session: Session, blobs: BlobStore, damaged: Collection[str] = ()) -> list[int]:
    pinned = session.scalars(select(Run).where(Run.id.in_(select(Baseline.run_id))).order_by(Run.id))
    return [run.id for run in pinned if any(one in damaged or not blobs.has(one) for one in files_of(run))]


def count_runs(session: Session) -> int:
    return session.scalar(select(func.count()).select_from(Run)) or 0


def _take_snapshot(database: Database, path: Path, of_path: Settings) -> None:
    if database.engine.name == "sqlite":
        with database.engine.connect().execution_options(bare=True) as connection:
            connection.exec_driver_sql("VACUUM INTO ?", (str(path),))
        return
    with (
        database.engine.connect().execution_options(isolation_level="REPEATABLE READ") as source,
        Database(of_path) as snapshot,
        snapshot.writing() as target,
    ):
        copy_rows(source, target.connection())


def _named_blobs(session: Session, blobs: BlobStore) -> list[Path]:
    """Lists the stored blobs whose hash is in any text of the database, so that no new column can be missed."""
    stored, named = {path.name for path in blobs.root.glob("??/*")}, set[str]()
    for table in Base.metadata.sorted_tables:
        if texts := [cast(column, Text) for column in table.c if isinstance(column.type, JSON | Text)]:
            named.update(one for one in hashes_in(session, select(*texts)) if one in stored)
    return [blobs.path(one) for one in sorted(named) if blobs.has(one)]


def back_up(settings: Settings, into: IO[bytes]) -> Contents:
    blobs, nothing = BlobStore(settings.blobs), f"there is nothing to back up in {settings.home}"
    if not (settings.database_url or (settings.home / "phonerack.db").exists()):
        raise UsageError(f"{nothing}; check PHONERACK_HOME and PHONERACK_DATABASE_URL")
    # A blob is stored before any row names it, so with pruning held off, all that the snapshot needs is there.
    with keeping_blobs(settings), snapshot_file(settings) as (path, of_path):
        taken_at = now()
        with Database(settings) as database:
            try:
                _take_snapshot(database, path, of_path)
            except DBAPIError as error:
                raise LabError(f"cannot copy the database: {str(error.orig).splitlines()[0]}") from error
        with Database(of_path) as snapshot, snapshot.reading() as session:
            if not filled_tables(session.connection()):
                raise UsageError(f"{nothing}: its database is empty")
            named, runs = _named_blobs(session, blobs), count_runs(session)
            has_secrets = any(any(one.values()) for one in session.scalars(select(RegisteredProject.secrets)))
        manifest = Manifest(
            kind="phonerack backup",
            format=FORMAT,
            version=version("phonerack"),
            taken_at=taken_at,
            database_sha256=hash_file(path),
            blob_bytes=sum(one.stat().st_size for one in named),
        )
        end = write_backup(into, manifest, path, named)
        with Database(of_path) as snapshot, snapshot.reading() as session:
            bare = bare_pins(session, blobs, end.damaged)
    return Contents(manifest, runs, end.blobs - len(end.damaged), len(end.damaged), bare, has_secrets)
