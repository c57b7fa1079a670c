"""Lists what a home stores, with the size, kind and last use of each thing."""

import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from orchestrator.api_models.farm import StoredKind
from orchestrator.config.settings import Settings
from orchestrator.store.retention import blobs_of, recent_runs
from orchestrator.store.tables import DeletedRun, Run, now
from workers.common.blobs import BlobStore
from workers.virtual.storage import copies_on, phone_folders

DAY_S = 86_400


@dataclass(slots=True)
class Stored:
    """One thing that can be removed: a blob, a download, or the copies on a virtual phone."""

    kind: StoredKind
    path: Path
    size: int
    used_at: float


def size_on_disk(paths: Iterable[Path]) -> int:
    """Adds up files and folders. It follows no links inside them, and counts a file with several names once."""
    sizes = {}
    for top in paths:
        inside = (f"{folder}/{name}" for folder, _, names in os.walk(top) for name in names)
        for path in inside if top.is_dir() else [str(top)]:
            with suppress(FileNotFoundError):
                info = os.lstat(path)
                sizes[info.st_dev, info.st_ino] = info.st_size
    return sum(sizes.values())


def sizes_besides_blobs(session: Session, settings: Settings) -> Counter[StoredKind]:
    engine, home = session.connection().engine, settings.home
    if engine.name == "sqlite":
        database = size_on_disk(Path(f"{engine.url.database}{end}") for end in ("", "-wal"))
    else:
        database = session.scalar(select(func.pg_database_size(func.current_database()))) or 0
    return Counter[StoredKind](
        {
            "database": database,
            "logs": size_on_disk([settings.logs]),
            "reports": size_on_disk([home / "reports"]),
            "virtual": size_on_disk([settings.virtual]),
            "caches": size_on_disk(home / name for name in ("cache", "workers", "scratch", "demo")),
        }
    )


def stored_blobs(session: Session, settings: Settings) -> list[Stored]:
    """Lists the blobs and unfinished transfers, oldest first. Each is `unused` or `unknown` until `name_kinds`."""
    # Older blobs belong to a database that used this folder before.
    starts = (session.scalar(select(func.min(table.started_at))) for table in (Run, DeletedRun))
    ours_since = min(filter(None, starts), default=now()).timestamp() - DAY_S
    return [
        Stored("unused" if used_at >= ours_since else "unknown", path, size, used_at)
        for used_at, size, path in BlobStore(settings.blobs).by_last_use()
    ]


def name_kinds(session: Session, blobs: list[Stored]) -> None:
    """Gives each blob the kind that it has in some run. A long history's older runs are seldom needed for that."""
    unnamed = {one.path.name: one for one in blobs}
    age = timedelta(seconds=time.time() - min((one.used_at for one in blobs), default=0) + DAY_S)
    for runs in (recent_runs(age), select(Run.id).where(Run.finished_at <= now() - age)):
        for sha256, kind in blobs_of(session, runs) if unnamed else ():
            if one := unnamed.pop(sha256, None):
                one.kind = kind


def virtual_copies(settings: Settings) -> Iterator[Stored]:
    for phone in phone_folders(settings.virtual):
        if size := size_on_disk(copies_on(phone)):
            yield Stored("virtual", phone, size, phone.stat().st_mtime)  # each start writes to the folder


def downloads(settings: Settings) -> Iterator[Stored]:
    for path in settings.downloads.glob("*"):
        with suppress(FileNotFoundError):
            info = path.stat()
            yield Stored("caches", path, info.st_size, max(info.st_atime, info.st_mtime))
