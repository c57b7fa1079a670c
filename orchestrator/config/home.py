"""Keeps the home folder (PHONERACK_HOME) private, and gives each process a scratch folder in it."""

import fcntl
import os
import shutil
import stat
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from workers.common.errors import UsageError

OTHERS = stat.S_IRWXG | stat.S_IRWXO
# Phonerack's own entries. The home folder may hold other files too, whose modes are left alone.
_OURS = ("blobs", "cache", "logs", "reports", "phonerack.db*", "coordinator*", "*.key", "workers")
# Places where adb and git create files inside folders that are already private.
_GROWING = ("logs/**/*", "cache/*", "cache/*/*")
# Only these folders themselves are made private: they hold files of builds and phones, whose modes matter.
_SEALED_ONLY = ("demo", "scratch", "virtual")

_opened: set[Path] = set()
_guard = threading.Lock()
_scratch: dict[tuple[int, Path], tuple[Path, int]] = {}  # (pid, home) -> (folder, lock descriptor)


def open_home(home: Path) -> None:
    """Creates the home folder if needed, checks that it is writable, and removes other users' access to it."""
    try:
        home.mkdir(parents=True, exist_ok=True, mode=0o700)
    except OSError as error:
        raise UsageError(f"PHONERACK_HOME: cannot use {home} as a folder: {error.strerror}") from error
    if not os.access(home, os.W_OK):
        raise UsageError(f"PHONERACK_HOME: cannot write to {home}")
    if (mode := home.stat().st_mode) & OTHERS and not mode & stat.S_ISVTX:  # leave a shared folder like /tmp alone
        with suppress(OSError):
            home.chmod(mode & ~OTHERS)
    if home.stat().st_mode & OTHERS:
        raise UsageError(
            f"PHONERACK_HOME: {home} is open to other users, and cannot be closed; name a folder of your own,"
            f" such as {home / 'phonerack'}"
        )
    _close_contents(home)
    _opened.add(home)


def _close_contents(home: Path) -> None:
    """Removes other users' access to Phonerack's files in the home.

    Folders that are already private are not searched, so a private home costs only a few listings.
    """
    for pattern in (*_OURS, *_SEALED_ONLY, *_GROWING):
        for path in home.glob(pattern):
            _close(path)


def _close(path: Path) -> None:
    # The home itself is already private, so skipping a vanished file or another user's leaks nothing.
    with suppress(OSError):
        mode = path.lstat().st_mode
        if mode & OTHERS and not stat.S_ISLNK(mode):
            if stat.S_ISDIR(mode) and path.name not in _SEALED_ONLY:
                for inner in path.iterdir():
                    _close(inner)
            path.chmod(mode & ~OTHERS)  # last, so that an interrupted search is repeated next time


@contextmanager
def _sole_user_of(folder: Path) -> Iterator[None]:
    """Locks the scratch root, so that no process sees a new scratch folder before its owner has locked it."""
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def own_scratch(home: Path) -> Path:
    """Returns this process's scratch folder. The first call also removes those left by killed processes."""
    with _guard:
        key, root = (os.getpid(), home), home / "scratch"
        if key not in _scratch or not _scratch[key][0].is_dir():
            with _sole_user_of(root):
                others = list(root.iterdir())
                folder = Path(tempfile.mkdtemp(dir=root, prefix=""))
                fcntl.flock(lock := os.open(folder, os.O_RDONLY), fcntl.LOCK_EX)
            _scratch[key] = folder, lock
            for other in others:
                _remove_if_abandoned(other)
        return _scratch[key][0]


def _remove_if_abandoned(folder: Path) -> None:
    with suppress(OSError):  # it is locked, or already gone
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(folder, ignore_errors=True)
        finally:
            os.close(descriptor)


def leave_homes() -> None:
    """Cleans up after a command: removes its scratch folders, and makes files from git and other tools private."""
    for key in [key for key in _scratch if key[0] == os.getpid()]:
        folder, lock = _scratch.pop(key)
        shutil.rmtree(folder, ignore_errors=True)
        os.close(lock)
    while _opened:
        _close_contents(_opened.pop())
