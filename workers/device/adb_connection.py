"""All use of adbutils. It is slow to import, so only a process that talks to an adb server loads this module."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager

import adbutils
from adbutils import AdbConnection, AdbError

from workers.common.errors import LabError


class _Connection(AdbConnection):
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        super().__init__("", 0)

    def _safe_connect(self) -> socket.socket:
        # If refused, adbutils' version starts a server on the default port, whichever port we use.
        return self._connection


@contextmanager
def requesting(link: socket.socket, request: bytes) -> Iterator[AdbConnection]:
    """Sends a request, and yields the connection once the server accepts. A refusal is raised as ConnectionError."""
    try:
        # Closing the socket directly skips the 10 ms that adbutils sleeps on each close.
        with link:
            connection = _Connection(link)
            link.sendall(request)  # adbutils' `send_command` can send only part of it
            connection.check_okay()  # type: ignore[no-untyped-call]
            yield connection
    except AdbError as error:
        raise ConnectionError(str(error)) from error


def find_adb() -> str:
    try:
        return adbutils.adb_path()
    except AdbError as error:
        raise LabError("adb was not found: install Android's platform-tools and put adb on PATH") from error
