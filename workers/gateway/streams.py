"""Byte streams to a phone's services, and the copying between two of them."""

import socket
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Protocol

from workers.common.errors import LabError
from workers.protocol.leases import MOST_MESSAGE_BYTES

# What the gateway may ask about its phone, besides opening one of the phone's own services.
FEATURES, STATE = b"features", b"get-state"


class ServiceRefused(LabError):
    """A request to adb was not carried out. The message is shown by the program that made it."""


class Stream(Protocol):
    """A two-way stream. Reading and writing may be on two threads, and raise OSError once it is broken."""

    def read(self) -> bytes:
        """Waits for some bytes. They are empty once the other end has finished."""

    def write(self, data: bytes) -> None: ...

    def finish(self) -> None:
        """Tells the other end that nothing more will be written."""

    def cut(self) -> None:
        """Breaks the stream, and wakes whichever thread waits on it."""


# Opens the service with this name on the phone, such as `shell:ls`, or raises LabError.
Opener = Callable[[bytes], AbstractContextManager[Stream]]


class SocketStream:
    """A `Stream` on a socket. It waits without a limit, since a shell may be silent; the lease's end cuts it.

    Nothing is written once `is_allowed` is false, so a process that was frozen sends nothing when it wakes.
    """

    def __init__(self, connection: socket.socket, is_allowed: Callable[[], bool] = lambda: True) -> None:
        connection.settimeout(None)
        self._socket = connection
        self._is_allowed = is_allowed
        self._is_cut = False

    def read(self) -> bytes:
        if not (data := self._socket.recv(MOST_MESSAGE_BYTES)) and self._is_cut:
            raise ConnectionAbortedError
        return data

    def write(self, data: bytes) -> None:
        if not self._is_allowed():
            self.cut()
        self._socket.sendall(data)

    def finish(self) -> None:
        self._socket.shutdown(socket.SHUT_WR)

    def cut(self) -> None:
        self._is_cut = True
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)


class ClientStream(SocketStream):
    """The stream of a user's program. Once cut, closing its socket resets it, so that half an answer is an error."""

    def cut(self) -> None:
        self._is_cut = True
        with suppress(OSError):
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self._socket.shutdown(socket.SHUT_RD)


class OpenStreams:
    """The streams that are in use, so that all can be cut at once. Any that opens after that is cut too."""

    def __init__(self) -> None:
        self._streams: set[Stream] = set()
        self._is_cut = False

    @contextmanager
    def holding(self, stream: Stream) -> Iterator[Stream]:
        self._streams.add(stream)
        try:
            if self._is_cut:
                stream.cut()
            yield stream
        finally:
            self._streams.discard(stream)

    def cut(self) -> None:
        self._is_cut = True
        for stream in list(self._streams):
            stream.cut()


def relay(client: Stream, phone: Stream) -> bool:
    """Copies both ways until both ends have finished, or either is broken. Returns whether the phone's broke first."""
    broken: list[Stream] = []

    def copy(source: Stream, target: Stream) -> None:
        try:
            while data := source.read():
                with suppress(OSError):  # its last words, such as an exit status, must still get through
                    target.write(data)
            with suppress(OSError):
                target.finish()
        except OSError:
            broken.append(source)
            source.cut()
            target.cut()

    sending = threading.Thread(target=copy, args=(client, phone), daemon=True)
    sending.start()
    copy(phone, client)
    sending.join()
    return broken[:1] == [phone]


def ask(opener: Opener, question: bytes) -> bytes:
    """The answer to `FEATURES` or `STATE`."""
    with opener(question) as stream:
        try:
            answer = b"".join(iter(stream.read, b""))
            with suppress(OSError):
                stream.finish()
        except OSError as error:
            raise ServiceRefused("the connection to the phone dropped") from error
    return answer[4:]  # after its length
