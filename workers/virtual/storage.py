"""Finds the copies of builds and models on the virtual phones of a folder, which a later run pushes again."""

from pathlib import Path

from filelock import BaseFileLock, FileLock

# Of Phonerack's own folders on a phone. The rest of them, and a user's files, cannot be made again.
_COPIES = ("stamps", "models", "parked", "builds", "files", "partial", "repro")


def running_lock(phone: Path) -> BaseFileLock:
    """The lock that is held while the phone in this folder runs. Taking it raises `Timeout` if it is held."""
    return FileLock(phone.with_name(f"{phone.name}.lock"), timeout=0)


def phone_folders(folder: Path) -> list[Path]:
    return [data.parent for data in sorted(folder.glob("*/data"))]


def copies_on(phone: Path) -> list[Path]:
    return [phone / "data/local/tmp/phonerack" / name for name in _COPIES]
