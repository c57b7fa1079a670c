"""One coordinator for each PHONERACK_HOME, and how other commands in that home find it."""

import itertools
import json
import os
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from orchestrator.config.settings import Settings
from workers.blobs import privately
from workers.errors import UsageError
from workers.process import try_lock

_ADDRESS = "coordinator.json"


@contextmanager
def sole_coordinator(settings: Settings, tell: Callable[[str], None]) -> Iterator[None]:
    """Waits for a local run, which ends by itself."""
    with open(settings.home / "coordinator.lock", "w", opener=privately) as lock:
        for tries in itertools.count():
            if try_lock(lock):
                break
            if served(settings):
                raise UsageError(f"`phonerack serve` is using {settings.home}; set PHONERACK_HOME to another folder")
            if not tries:
                tell(f"waiting for another run in {settings.home} to end")
            time.sleep(0.1)
        yield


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
    partial = path.with_suffix(".partial")
    partial.unlink(missing_ok=True)
    with os.fdopen(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        try_lock(file)
        json.dump({"url": url, "token": token}, file)
        file.flush()
        partial.replace(path)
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
