"""Keeps a home closed to other users, and gives each process a scratch folder in it."""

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
# A home may be a folder that has other things too, and those are left as they are.
_OURS = ("blobs", "cache", "logs", "reports", "phonerack.db*", "coordinator*", "*.key", "workers")
# Where adb and git add to folders that are closed already.
_GROWING = ("logs/**/*", "cache/*", "cache/*/*")
# What lies inside these are the files of builds and phones, whose modes have a meaning.
_SEALED_ONLY = ("demo", "scratch", "virtual")

_opened: set[Path] = set()
_guard = threading.Lock()
_scratch: dict[tuple[int, Path], tuple[Path, int]] = {}  # with its lock, by process and home


def open_home(home: Path) -> None:
    try:
        home.mkdir(parents=True, exist_ok=True, mode=0o700)
    except OSError as error:
        raise UsageError(f"PHONERACK_HOME: cannot use {home} as a folder: {error.strerror}") from error
    if not os.access(home, os.W_OK):
        raise UsageError(f"PHONERACK_HOME: cannot write to {home}")
    if (mode := home.stat().st_mode) & OTHERS and not mode & stat.S_ISVTX:  # /tmp is not ours to close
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
    """Only a folder that is open is searched, so a home that is closed costs a few listings."""
    for pattern in (*_OURS, *_SEALED_ONLY, *_GROWING):
        for path in home.glob(pattern):
            _close(path)


def _close(path: Path) -> None:
    # The home itself is closed already, so one that is gone or another user's is no leak.
    with suppress(OSError):
        mode = path.lstat().st_mode
        if mode & OTHERS and not stat.S_ISLNK(mode):
            if stat.S_ISDIR(mode) and path.name not in _SEALED_ONLY:
                for inner in path.iterdir():
                    _close(inner)
            path.chmod(mode & ~OTHERS)  # last, so that a search that was cut short is made again


@contextmanager
def _sole_user_of(folder: Path) -> Iterator[None]:
    """So that no scratch folder is seen between being made and being locked."""
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def own_scratch(home: Path) -> Path:
    """This process's folder. The first call also removes those of processes that were killed."""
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
    """At a command's end: removes its scratch folders, and closes what git and other tools have made."""
    for key in [key for key in _scratch if key[0] == os.getpid()]:
        folder, lock = _scratch.pop(key)
        shutil.rmtree(folder, ignore_errors=True)
        os.close(lock)
    while _opened:
        _close_contents(_opened.pop())
