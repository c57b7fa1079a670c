"""Accepts this user's connections on a loopback port, and serves each on a thread."""

import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from workers.common.deadline import POLL_S
from workers.common.same_user import is_another_users
from workers.gateway.streams import OpenStreams, SocketStream

LOOPBACK = "127.0.0.1"


class Listener:
    """A listening socket. Closing it also cuts the connections that it accepted."""

    def __init__(self, port: int, serve: Callable[[socket.socket], None]) -> None:
        self._socket = socket.create_server((LOOPBACK, port), backlog=128)
        self.port: int = self._socket.getsockname()[1]
        self._serve = serve
        self._clients = OpenStreams()
        self._is_closed = False
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._is_closed = True
        with self._socket, suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._clients.cut()

    def _accept(self) -> None:
        while not self._is_closed:
            try:
                client, (_, port) = self._socket.accept()
            except OSError:  # closed, or out of file descriptors for now
                time.sleep(POLL_S)
            else:
                threading.Thread(target=self._admit, args=(client, port), daemon=True).start()

    def _admit(self, client: socket.socket, port: int) -> None:
        with client, suppress(OSError), self._clients.holding(SocketStream(client)):
            if not is_another_users(port, self.port):
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._serve(client)
