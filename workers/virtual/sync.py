"""adb's file transfer (sync) service for a virtual phone.

It copies adbd's quirks: sizes are 32-bit, the owner's permissions are given to everyone, and files are written in
place.
"""

import errno
import os
import struct
from collections.abc import Iterator
from pathlib import Path

from workers.virtual.system import System
from workers.virtual.transport import AdbStream

_FRAME = 64 << 10


def serve_sync(stream: AdbStream, system: System) -> None:
    while True:
        request, length = struct.unpack("<4sI", stream.read(8))
        if request == b"QUIT" or length > 1024:
            return
        argument = os.fsdecode(stream.read(length))
        try:
            if request == b"STAT":
                stream.write(b"STAT" + _describe(system.host_path(argument)))
            elif request == b"LIST":
                _list(stream, system.host_path(argument))
            elif request == b"RECV":
                _send_file(stream, system.host_path(argument))
            elif request == b"SEND":
                _receive_file(stream, system, argument)
            else:
                raise OSError(errno.EINVAL, "unknown request")
        except OSError as error:
            message = str(error.strerror).encode()
            stream.write(b"FAIL" + struct.pack("<I", len(message)) + message)
            while stream.read(_FRAME):  # until the client notices and hangs up
                pass


def _describe(path: Path) -> bytes:
    try:
        info = path.lstat()
    except OSError:
        return bytes(12)
    return struct.pack("<III", info.st_mode, info.st_size % 2**32, int(info.st_mtime) % 2**32)


def _list(stream: AdbStream, folder: Path) -> None:
    for path in folder.iterdir() if folder.is_dir() else ():
        name = os.fsencode(path.name)
        stream.write(b"DENT" + _describe(path) + struct.pack("<I", len(name)) + name)
    stream.write(b"DONE" + bytes(16))


def _send_file(stream: AdbStream, path: Path) -> None:
    with path.open("rb") as file:
        while chunk := file.read(_FRAME):
            stream.write(b"DATA" + struct.pack("<I", len(chunk)) + chunk)
    stream.write(b"DONE" + bytes(4))


def _frames(stream: AdbStream) -> Iterator[bytes | int]:
    """Yield each chunk of a pushed file, and then its modification time."""
    while True:
        kind, number = struct.unpack("<4sI", stream.read(8))
        if kind != b"DATA":
            yield number
            return
        if number > _FRAME:
            raise OSError(errno.EINVAL, "oversize data message")
        yield stream.read(number)


def _receive_file(stream: AdbStream, system: System, argument: str) -> None:
    name, _, mode = argument.rpartition(",")
    path = system.host_path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    free = system.free_bytes()
    try:
        with path.open("wb", buffering=0) as file:
            for frame in _frames(stream):
                if isinstance(frame, int):
                    os.utime(path, (frame, frame))
                elif free is not None and file.tell() + len(frame) > free:
                    raise OSError(errno.ENOSPC, "No space left on device")
                else:
                    file.write(frame)
    except (OSError, EOFError):
        path.unlink(missing_ok=True)
        raise
    path.chmod((int(mode, 0) >> 6 & 0o7) * 0o111)
    stream.write(b"OKAY" + bytes(4))
