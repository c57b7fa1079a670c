"""One coordinator for each PHONERACK_HOME, and how other commands in that home find it."""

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
    """Waits for a local run, which ends by itself."""
    lock = FileLock(settings.home / "coordinator.lock", mode=0o600)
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
    """The file that shows that `serve` has used this home. Its name is random, since two hosts may use one path."""
    return next(settings.home.glob("coordinator-*.marker"), None)


def mark_home(settings: Settings) -> Path:
    (marker := home_marker(settings) or settings.home / f"coordinator-{uuid.uuid4().hex}.marker").touch(0o600)
    return marker


@contextmanager
def announcing(settings: Settings, url: str, token: str) -> Iterator[None]:
    """The file is locked for as long as it is true, and only this user can read it."""
    path = settings.home / _ADDRESS
    write_atomically(path, json.dumps({"url": url, "token": token}), private=True)
    with path.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def find_farm(settings: Settings) -> tuple[str, str | None] | None:
    """The URL and the token of the coordinator that commands are to use, if one is running."""
    return (settings.url, settings.token) if settings.url else served(settings)


def served(settings: Settings) -> tuple[str, str] | None:
    """The URL and the owner's token of the `serve` that runs in this home."""
    with suppress(FileNotFoundError), (settings.home / _ADDRESS).open() as file:
        if not try_lock(file, shared=True):
            found = json.load(file)
            return found["url"], found["token"]
    return None
