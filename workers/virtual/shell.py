"""adb's shell service for a virtual phone."""

import os
import selectors
import signal
import struct
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress

from workers.common.process import kill_group
from workers.virtual.system import System
from workers.virtual.transport import AdbStream

_STDIN, _STDOUT, _STDERR, _EXIT, _CLOSE_STDIN = range(5)


class _PathFilter:
    """Removes the host's path prefixes from output, even a prefix that is split between two reads."""

    def __init__(self, prefixes: tuple[bytes, ...]) -> None:
        self._prefixes = prefixes
        self._held = b""

    def feed(self, chunk: bytes) -> bytes:
        data = self._held + chunk
        for prefix in self._prefixes:
            data = data.replace(prefix, b"")
        starts = (size for prefix in self._prefixes for size in range(len(prefix)) if data.endswith(prefix[:size]))
        cut = len(data) - (max(starts) if chunk else 0)
        self._held = data[cut:]
        return data[:cut]


class Shell:
    """Runs a phone's shell commands as host processes, translating paths between the phone and the host."""

    def __init__(self, system: System) -> None:
        self._system = system
        self._groups: set[int] = set()

    def kill_all(self) -> None:
        for group in list(self._groups):
            kill_group(group)

    def run(self, stream: AdbStream, command: bytes, *, v2: bool, before_exit: Callable[[], None]) -> None:
        boot = self._system.boots
        with subprocess.Popen(
            [b"/bin/sh", b"-c", self._system.to_host(command)] if command else ["/bin/sh"],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE if v2 else subprocess.STDOUT,
            cwd=self._system.folder,
            env=self._system.environment,
            start_new_session=True,
        ) as process:
            self._groups.add(process.pid)
            threading.Thread(target=self._feed, args=(stream, process, v2, boot), daemon=True).start()
            self._relay(stream, process, v2)
        try:
            os.killpg(process.pid, 0)
        except OSError:  # nothing is left in the group, so its id may be reused
            self._groups.discard(process.pid)
        before_exit()
        if v2:
            code = process.returncode
            stream.write(struct.pack("<BIB", _EXIT, 1, code if code >= 0 else 128 - code))

    def _relay(self, stream: AdbStream, process: subprocess.Popen[bytes], v2: bool) -> None:
        """Copy the process's output to the stream."""
        with selectors.DefaultSelector() as selector:
            for kind, pipe in ((_STDOUT, process.stdout), (_STDERR, process.stderr)):
                if pipe:
                    selector.register(pipe, selectors.EVENT_READ, (kind, _PathFilter(self._system.host_prefixes)))
            while selector.get_map():
                for key, _ in selector.select():
                    kind, paths = key.data
                    chunk = os.read(key.fd, 1 << 16)
                    if not chunk:
                        selector.unregister(key.fileobj)
                    if data := paths.feed(chunk):
                        stream.write(struct.pack("<BI", kind, len(data)) + data if v2 else data)

    def _feed(self, stream: AdbStream, process: subprocess.Popen[bytes], v2: bool, boot: int) -> None:
        """Copy the stream to the process's stdin, and send SIGHUP when the stream closes."""
        assert process.stdin
        with suppress(EOFError):
            while True:
                kind, length = struct.unpack("<BI", stream.read(5)) if v2 else (_STDIN, 1)
                data = stream.read(length)
                with suppress(OSError, ValueError):  # the command need not read its input
                    if kind == _STDIN:
                        process.stdin.write(data)
                    elif kind == _CLOSE_STDIN:
                        process.stdin.close()
        # A reboot drops the link first. Kill the processes outright, so that none can clean up on SIGHUP.
        if boot != self._system.boots and process.pid in self._groups:
            kill_group(process.pid)
        # Like adbd, hang up on the direct child only.
        process.send_signal(signal.SIGHUP)
        with suppress(OSError):
            process.stdin.close()
