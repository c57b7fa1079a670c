"""Removes the files that nothing needs, and keeps a home under its size cap. Database rows are never removed."""

import math
import shutil
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta

from filelock import FileLock, Timeout
from sqlalchemy import select
from sqlalchemy.orm import Session

from orchestrator.api_models.farm import Pruned, StoredKind
from orchestrator.config.settings import Settings
from orchestrator.store.database import Database
from orchestrator.store.inventory import (
    DAY_S,
    Stored,
    downloads,
    name_kinds,
    sizes_besides_blobs,
    stored_blobs,
    virtual_copies,
)
from orchestrator.store.removal_lock import removing_blobs
from orchestrator.store.retention import RunIds, blobs_of, pinned_blobs, recent_runs
from orchestrator.store.tables import Run
from workers.common.blobs import BlobStore
from workers.common.text import byte_size
from workers.virtual.storage import copies_on, running_lock

# Recently used blobs are kept: a client uploads its files, or finds them stored, before any run refers to them.
_GRACE_S = DAY_S
# With no coordinator, nobody is about to submit a run. Only a pin can be on its way, which takes a moment.
_IDLE_GRACE_S = 5
_NOT_MADE_AGAIN = ("logs", "outputs")


def prune(database: Database, settings: Settings, keep: timedelta | None, dry_run: bool = False) -> Pruned:
    """Removes what only runs older than `keep` need, and then as much more as the size cap requires."""
    with ExitStack() as stack:
        if not dry_run:
            stack.enter_context(removing_blobs(settings))
        is_idle = stack.enter_context(_coordinator_kept_out(settings))
        spare_before = time.time() - (_IDLE_GRACE_S if is_idle else _GRACE_S)
        with database.reading() as session:
            blobs = stored_blobs(session, settings)
            total = sizes_besides_blobs(session, settings).total() + sum(one.size for one in blobs)
            most = total if settings.max_bytes is None else settings.max_bytes
            if keep is None and total <= most:
                return Pruned(blobs=0, bytes=0)
            pinned = pinned_blobs(session)
            free = [one for one in blobs if one.kind != "unknown" and one.path.name not in pinned]
            phones = [phone for phone in virtual_copies(settings) if _is_off(phone)]
            chosen = [] if keep is None else _expired(session, free, phones, keep)
            if (excess := total - _size(chosen) - most) > 0:
                taken = {one.path for one in chosen}
                rest = [one for one in _spare(session, settings, free, spare_before) + phones if one.path not in taken]
                chosen += _oldest(rest, excess)
        removed = [one for one in chosen if dry_run or _remove(one, settings)]
    parts = Counter[StoredKind]()
    for one in removed:
        parts[one.kind] += one.size
    left, pinned_bytes = total - parts.total(), _size([one for one in blobs if one.path.name in pinned])
    return Pruned(
        blobs=sum(one.kind not in ("virtual", "caches") for one in removed),
        bytes=parts.total(),
        parts=dict(parts.most_common()),
        over_cap=_over_cap(most, left, pinned_bytes) if left > most else None,
    )


def _size(things: list[Stored]) -> int:
    return sum(one.size for one in things)


@contextmanager
def _coordinator_kept_out(settings: Settings) -> Iterator[bool]:
    """Takes the home's coordinator lock if there is a cap and no coordinator. Yields whether it did."""
    with ExitStack() as stack:
        is_taken = False
        with suppress(Timeout):
            if settings.max_bytes:
                stack.enter_context(FileLock(settings.coordinator_lock, timeout=0, mode=0o600))
                is_taken = True
        yield is_taken


def _is_off(phone: Stored) -> bool:
    with suppress(Timeout), running_lock(phone.path):
        return True
    return False


def _not_needed(session: Session, blobs: list[Stored], runs: RunIds, since: float) -> list[Stored]:
    """Returns the blobs that were last used before `since` and that these runs do not refer to, with their kinds."""
    needed = {sha256 for sha256, _ in blobs_of(session, runs)}
    name_kinds(session, found := [one for one in blobs if one.used_at < since and one.path.name not in needed])
    return found


def _expired(session: Session, blobs: list[Stored], phones: list[Stored], keep: timedelta) -> list[Stored]:
    idle = [phone for phone in phones if phone.used_at < time.time() - keep.total_seconds()]
    return _not_needed(session, blobs, recent_runs(keep), time.time() - _GRACE_S) + idle


def _spare(session: Session, settings: Settings, blobs: list[Stored], since: float) -> list[Stored]:
    """Lists the files that the cap may remove. The newest run keeps its own, since its report's advice needs them."""
    newest, yesterday = select(Run.id).order_by(Run.id.desc()).limit(1), time.time() - _GRACE_S
    found = [*_not_needed(session, blobs, newest, since), *downloads(settings)]
    return [one for one in found if one.used_at < (yesterday if one.kind in _NOT_MADE_AGAIN else since)]


def _oldest(things: list[Stored], excess: int) -> list[Stored]:
    """Chooses enough to free `excess` bytes. What cannot be made again goes last, and only if that meets the cap."""
    if _size(things) < excess:
        return [one for one in things if one.kind not in _NOT_MADE_AGAIN]
    chosen = []
    for one in sorted(things, key=lambda one: (one.kind in _NOT_MADE_AGAIN, one.used_at)):
        if excess > 0:
            chosen.append(one)
            excess -= one.size
    return chosen


def _remove(one: Stored, settings: Settings) -> bool:
    """Removes a thing, unless it has come into use since it was listed."""
    if one.kind != "virtual":
        return BlobStore(settings.blobs).remove_unless_used(one.path, math.nextafter(one.used_at, math.inf))
    with suppress(Timeout), running_lock(one.path):
        for folder in copies_on(one.path):
            with suppress(FileNotFoundError):
                shutil.rmtree(folder)
        return True
    return False


def _over_cap(most: int, left: int, pinned: int) -> str:
    return (
        f"The size cap of {byte_size(most)} cannot be met: {byte_size(left)} must stay. {byte_size(pinned)} of that is"
        " pinned, and the rest is results, or files that are in use or were used lately."
        " See `phonerack db usage`, and unpin a baseline or raise PHONERACK_MAX_GB."
    )
