"""adb's `tcp:` service for a virtual phone, whose loopback is the host's."""

import socket
import threading
from contextlib import suppress
from functools import partial

from workers.virtual.transport import AdbStream, Service


def tcp_service(port: bytes) -> Service | None:
    try:
        connection = socket.create_connection(("127.0.0.1", int(port)), timeout=5)
    except (OSError, ValueError, OverflowError):
        return None
    connection.settimeout(None)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return partial(_relay, connection)


def _relay(connection: socket.socket, stream: AdbStream) -> None:
    def to_the_port() -> None:
        with suppress(OSError, EOFError):
            while True:
                connection.sendall(stream.read_some())
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)

    threading.Thread(target=to_the_port, daemon=True).start()
    with connection, suppress(OSError):
        while data := connection.recv(1 << 16):
            stream.write(data)
