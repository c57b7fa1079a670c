"""Sends the request of a server runtime to the server under test on the phone."""

import random
import re
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Protocol, Self

from workers.common.errors import Cancelled, LabError
from workers.device.adb_device import AdbDevice
from workers.device.launching import LaunchResult
from workers.runtimes import Options
from workers.runtimes.serving import BrokenOff, Connect

_PORTS = range(20_000, 30_000)  # below those that the kernel hands out by itself
_TIME_TO_DIE_S = 2


def free_port(phone: AdbDevice) -> int:
    taken = phone.ask("cat /proc/net/tcp /proc/net/tcp6 2>/dev/null; true", "looking for a free port")
    used = {int(port, 16) for port in re.findall(r"^ *\d+: \w+:(\w{4}) ", taken, re.M)}
    return random.choice([port for port in _PORTS if port not in used])


class Asker(Protocol):
    """What talks to a server: a `ServerRuntime`, or a launch that asks a dataset's prompts."""

    def ask(self, options: Any, connect: Connect) -> str: ...


class ServerRequest:
    """Queries the server on a thread, while the launch follows the server's process. It sets `news` at its end."""

    def __init__(
        self,
        phone: AdbDevice,
        runtime: Asker,
        options: Options,
        port: int,
        news: threading.Event | None = None,
    ) -> None:
        self.port = port
        self._news = news or threading.Event()
        self.reply = ""
        self.error: Exception | None = None
        self._phone = phone
        self._over = threading.Event()
        self._done_at = float("inf")
        self._stream: socket.socket | None = None
        self._thread = threading.Thread(target=self._ask, args=(runtime, options), daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()
        if self._stream:
            with suppress(OSError):
                self._stream.shutdown(socket.SHUT_RDWR)
        self._thread.join(30)

    def is_done(self, _: object) -> bool:
        return time.monotonic() >= self._done_at

    def mishap(self, ended: LaunchResult) -> str | None:
        """Returns the failure kind if the infrastructure may have kept a live server from answering.

        Call it after the launch has ended.
        """
        if not self.error or ended.exit_code is not None:
            return None
        with suppress(LabError), self._phone.connect(self.port):
            return "port_taken"  # ours has ended, so another program listens there
        return "connection_lost" if isinstance(self.error, BrokenOff) else None

    def _ask(self, runtime: Asker, options: Options) -> None:
        try:
            self.reply = runtime.ask(options, self._connect)
        except Cancelled:
            return
        except Exception as error:  # raised again by whoever reads the result
            self.error = error
        # A server that broke off may be dying, and its exit status says more than our signal would.
        self._done_at = time.monotonic() + (_TIME_TO_DIE_S if self.error else 0)
        self._news.set()

    @contextmanager
    def _connect(self) -> Iterator[socket.socket]:
        """Connects to the server. The socket needs no timeout: it is shut when the launch ends, which has one."""
        if self._over.is_set():
            raise Cancelled
        with self._phone.connect(self.port) as self._stream:
            if self._over.is_set():
                raise Cancelled
            yield self._stream
