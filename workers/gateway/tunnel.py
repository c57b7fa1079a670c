"""Both ends of the tunnel through the coordinator: the user's, and the worker's. Each only connects outwards."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from http import HTTPStatus

from websockets.exceptions import ConnectionClosed
from websockets.sync.client import ClientConnection

from workers.client.http import Client, Refused
from workers.client.web_sockets import web_socket
from workers.common.errors import Cancelled, LabError
from workers.common.periodic import Periodic
from workers.common.text import decode
from workers.gateway.streams import Opener, OpenStreams, ServiceRefused, Stream, relay
from workers.protocol.leases import ACCEPTED, OWNER_HEADER

_ANSWER_S, _PATIENCE_S, _RETRY_S = 60, 10, 0.5


class _TunnelStream:
    def __init__(self, connection: ClientConnection) -> None:
        self._connection = connection

    def read(self, seconds: float | None = None) -> bytes:
        try:
            return self._connection.recv(seconds, decode=False)
        except ConnectionClosed as error:
            raise ConnectionError((error.rcvd and error.rcvd.reason) or "the connection dropped") from error

    def write(self, data: bytes) -> None:
        try:
            self._connection.send(data)
        except ConnectionClosed as error:
            raise ConnectionError from error

    def finish(self) -> None:
        self.write(b"")

    def cut(self) -> None:
        self._connection.close_socket()


@contextmanager
def open_through(client: Client, lease: int, service: bytes) -> Iterator[Stream]:
    """Opens a service of the leased phone, from anywhere."""
    with ExitStack() as stack:
        try:
            connection = client.persist(
                lambda: stack.enter_context(web_socket(client, f"/leases/{lease}/adb")), patience_s=_PATIENCE_S
            )
            stream = _TunnelStream(connection)
            with suppress(ConnectionError):  # reading gives the cause
                stream.write(service)
            answer = stream.read(_ANSWER_S)
        except Refused as refused:
            raise ServiceRefused(refused.detail) from refused
        except OSError as error:
            raise ServiceRefused(f"no answer from the phone's worker: {error}") from error
        if answer != ACCEPTED:
            raise ServiceRefused(decode(answer))
        yield stream


class WorkerTunnel:
    """Keeps one spare connection open to the coordinator, which joins it to the user's next stream."""

    def __init__(self, client: Client, attempt: int, owner: str, opener: Opener, cancel: threading.Event) -> None:
        self._connect = partial(web_socket, client, f"/attempts/{attempt}/adb", {OWNER_HEADER: owner})
        self._open = opener
        self._cancel = cancel
        self._streams = OpenStreams()
        self._loop = Periodic("a lease's tunnel", self._await_request, 0, retry_s=_RETRY_S, stop_s=0)
        self._refusal: Refused | None = None

    @contextmanager
    def serving(self) -> Iterator[None]:
        """Serves for the length of the block. Sets `cancel` once the coordinator takes no more connections."""
        try:
            with self._loop:
                yield
        except Cancelled:
            if self._refusal and self._refusal.status != HTTPStatus.CONFLICT:  # which only says that it has ended
                raise self._refusal from None
            raise
        finally:
            self._streams.cut()

    def _await_request(self) -> None:
        with ExitStack() as stack:
            try:
                stream = _TunnelStream(stack.enter_context(self._connect()))
            except Refused as refused:
                self._refusal = refused
                self._loop.stopping.set()
                self._cancel.set()
                return
            stack.enter_context(self._streams.holding(stream))
            with suppress(ConnectionError):
                service = stream.read()
                threading.Thread(target=self._serve, args=(stream, service, stack.pop_all()), daemon=True).start()

    def _serve(self, stream: _TunnelStream, service: bytes, connection: ExitStack) -> None:
        with connection, suppress(OSError, Cancelled):
            try:
                with self._open(service) as phone:
                    stream.write(ACCEPTED)
                    relay(stream, phone)
            except LabError as error:
                stream.write(str(error).encode(errors="replace"))
