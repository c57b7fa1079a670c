"""Detects a file's format from its first bytes, and calls the parser for that format."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from workers.artifacts.apk import Apk, read_apk
from workers.artifacts.bounded_reader import Artifact, Malformed, Window
from workers.artifacts.elf import Elf, read_elf
from workers.artifacts.gguf import Gguf, read_gguf
from workers.artifacts.litertlm import Litertlm, read_litertlm
from workers.artifacts.tflite import Tflite, read_tflite
from workers.common.errors import UsageError

UNKNOWN = "unknown"
_LFS = b"version https://git-lfs"
MODEL_FORMATS = ("gguf", "litertlm", "tflite")
_FORMATS: dict[str, tuple[int, bytes, type[Artifact], Callable[[Window, Any], None]]] = {
    "gguf": (0, b"GGUF", Gguf, read_gguf),
    "litertlm": (0, b"LITERTLM", Litertlm, read_litertlm),
    "tflite": (4, b"TFL3", Tflite, read_tflite),
    "elf": (0, b"\x7fELF", Elf, read_elf),
    "apk": (0, b"PK\3\4", Apk, read_apk),
}


def format_of(start: bytes) -> str:
    return next((name for name, (at, magic, _, _) in _FORMATS.items() if start.startswith(magic, at)), UNKNOWN)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Window, bytes]]:
    """A window on the file, and its first bytes."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):  # opening a pipe would wait for ever
            raise UsageError(f"{path} is not a plain file")
        with path.open("rb") as file:
            window = Window(file, os.fstat(file.fileno()).st_size)
            yield window, window.read(0, min(window.size, 200))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error


def read_artifact(path: Path) -> Artifact:
    """Parse as much of a file as possible. Errors in its content are listed in `problems`, not raised."""
    with _opened(path) as (window, start):
        return _unknown(start, window.size) if format_of(start) == UNKNOWN else _read(format_of(start), window)


def read_with(path: Path, name: str, check: Callable[[Window], object] | None) -> Artifact:
    """Like `read_artifact`, for a format whose runtime brings the `check`."""
    with _opened(path) as (window, start):
        found = Artifact(name, window.size, list(filter(None, [failed_download(start)])))
        try:
            if check and not found.problems:
                check(window)
        except Malformed as problem:
            found.note(problem)
        return found


def _read(name: str, window: Window) -> Artifact:
    _, _, kind, read = _FORMATS[name]
    found = kind(name, window.size)
    try:
        read(window, found)
    except Malformed as problem:
        found.note(problem)
    return found


def failed_download(start: bytes) -> str | None:
    """What a file with these first bytes is instead of a model, if it is one of the usual mistakes."""
    if start.startswith(_LFS):
        return "the file is only a Git LFS pointer: run `git lfs pull`"
    if start.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        return "the file is a web page, as a failed download leaves"
    return None if start else "the file is empty"


def _unknown(start: bytes, size: int) -> Artifact:
    problem = failed_download(start) or "the file is not GGUF, .litertlm, .tflite, ELF or APK"
    return Artifact(UNKNOWN, size, [problem], truncated=start.startswith(_LFS))
