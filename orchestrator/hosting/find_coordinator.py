"""Allows one coordinator for each PHONERACK_HOME, and lets other commands in that home find it."""

import fcntl
import itertools
import json
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from orchestrator.config.settings import Settings
from workers.common.blobs import write_atomically
from workers.common.errors import UsageError
from workers.common.process import try_lock

_ADDRESS = "coordinator.json"


@contextmanager
def sole_coordinator(settings: Settings, tell: Callable[[str], None]) -> Iterator[None]:
    """Holds the home's coordinator lock. Waits for a local run to end, but fails if `phonerack serve` is running."""
    lock = FileLock(settings.coordinator_lock, mode=0o600)
    for tries in itertools.count():
        with suppress(Timeout):
            lock.acquire(timeout=0.5 if tries else 0)
            break
        if served(settings):
            raise UsageError(f"`phonerack serve` is using {settings.home}; set PHONERACK_HOME to another folder")
        if not tries:
            tell(f"waiting for another run in {settings.home} to end")
    try:
        yield
    finally:
        lock.release()


def home_marker(settings: Settings) -> Path | None:
    """Returns the file that shows that `serve` has used this home, if there is one.

    Its name is random, since two hosts may use the same path.
    """
    return next(settings.home.glob("coordinator-*.marker"), None)


def mark_home(settings: Settings) -> Path:
    (marker := home_marker(settings) or settings.home / f"coordinator-{uuid.uuid4().hex}.marker").touch(0o600)
    return marker


@contextmanager
def announcing(settings: Settings, url: str, token: str) -> Iterator[None]:
    """Publishes the coordinator's URL and token in a file that only this user can read.

    The file stays locked while the coordinator runs, so that readers can recognise a stale one.
    """
    path = settings.home / _ADDRESS
    write_atomically(path, json.dumps({"url": url, "token": token}), private=True)
    with path.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def find_farm(settings: Settings) -> tuple[str, str | None] | None:
    """Returns the URL and token of the configured coordinator, or else of the `serve` running in this home."""
    return (settings.url, settings.token) if settings.url else served(settings)


def served(settings: Settings) -> tuple[str, str] | None:
    """Returns the URL and the owner's token of the `serve` running in this home, if there is one."""
    with suppress(FileNotFoundError), (settings.home / _ADDRESS).open() as file:
        if not try_lock(file, shared=True):
            found = json.load(file)
            return found["url"], found["token"]
    return None
