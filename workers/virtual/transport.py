"""The device side of adb's transport protocol: one connection to an adb server carries many streams."""

import os
import queue
import socket
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from workers.virtual.keys import Keys

_HEADER = struct.Struct("<4sIIIII")
_VERSION = 0x01000001
_MAX_PAYLOAD = 1 << 20
_TOKEN, _SIGNATURE, _PUBLIC_KEY = 1, 2, 3


@dataclass
class Faults:
    """The faults to inject into a phone's adb connection. They can be changed while the phone runs.

    Clearing `thawed` freezes all traffic until it is set again.
    """

    state: str = "device"  # or unauthorized, offline, recovery
    shell_v2: bool = True
    drop_after_bytes: int | None = None  # happens once
    thawed: threading.Event = field(default_factory=threading.Event)

    def __post_init__(self) -> None:
        self.thawed.set()


class AdbStream:
    """One adb stream within a `Link`, with blocking reads and writes and adb's flow control."""

    def __init__(self, link: "Link", local: int, remote: int) -> None:
        self._link = link
        self._ids = (local, remote)
        self._inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._unread = memoryview(b"")
        self._may_write = threading.Semaphore()
        self._closed = False

    def receive(self, payload: bytes) -> None:
        if payload:
            self._inbox.put(payload)
        else:
            self._link.send(b"OKAY", *self._ids)

    def acknowledged(self) -> None:
        self._may_write.release()

    def hang_up(self) -> None:
        self._closed = True
        self._inbox.put(b"")
        self._may_write.release()

    def read(self, count: int) -> bytes:
        """Read exactly `count` bytes. Raises EOFError if the stream closes first."""
        parts = []
        while count:
            if not self._unread:
                self._unread = memoryview(self._inbox.get())
                if not self._unread:
                    raise EOFError
                self._link.send(b"OKAY", *self._ids)
            parts.append(self._unread[:count])
            self._unread = self._unread[count:]
            count -= len(parts[-1])
        return b"".join(parts)

    def read_some(self) -> bytes:
        """Wait for data, and return the rest of the current packet."""
        return self.read(1) + self.read(len(self._unread))

    def write(self, data: bytes) -> None:
        self._may_write.acquire()
        if self._closed:
            self._may_write.release()
            raise EOFError
        self._link.send(b"WRTE", *self._ids, data)

    def close(self) -> None:
        if not self._closed:
            self._may_write.acquire(timeout=10)  # the last write must be acknowledged first
            self._link.send(b"CLSE", *self._ids)
        self.hang_up()


Service = Callable[[AdbStream], None]


class Link:
    """One connection from an adb server. It authenticates the server, and runs a service for each stream."""

    def __init__(
        self, connection: socket.socket, model: str, faults: Faults, keys: Keys, find: Callable[[bytes], Service | None]
    ) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket = connection
        self._model = model
        self._faults = faults
        self._keys = keys
        self._token = os.urandom(20)
        self._is_authorized = False
        self._find = find
        self._sending = threading.Lock()
        self._streams: dict[int, AdbStream] = {}
        self._last_id = 0

    def send(self, command: bytes, first: int, second: int, payload: bytes = b"") -> None:
        self._faults.thawed.wait()
        magic = int.from_bytes(command, "little") ^ 0xFFFFFFFF
        checksum = sum(payload) if command in (b"CNXN", b"AUTH") else 0
        with self._sending, suppress(OSError):  # `serve` notices a dead link
            self._socket.sendall(_HEADER.pack(command, first, second, len(payload), checksum, magic) + payload)

    def drop(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def serve(self) -> None:
        with self._socket, self._socket.makefile("rb") as reader, suppress(OSError):
            while len(header := reader.read(_HEADER.size)) == _HEADER.size:
                command, first, second, length, _, _ = _HEADER.unpack(header)
                if length > _MAX_PAYLOAD or self._drops_within(length):
                    break
                self._faults.thawed.wait()
                self._handle(command, first, second, reader.read(length))
        for stream in list(self._streams.values()):
            stream.hang_up()

    def _drops_within(self, length: int) -> bool:
        """Count `length` bytes against the `drop_after_bytes` fault, and return whether to drop the connection."""
        left = self._faults.drop_after_bytes
        if left is not None:
            self._faults.drop_after_bytes = left - length if left > length else None
        return left is not None and left <= length

    def _handle(self, command: bytes, first: int, second: int, payload: bytes) -> None:
        stream = self._streams.get(second)
        if command in (b"CNXN", b"AUTH"):
            self._shake_hands(first if command == b"AUTH" else None, payload)
        elif command == b"OPEN" and self._is_authorized:
            self._open(first, payload.partition(b"\0")[0])
        elif stream and command == b"WRTE":
            stream.receive(payload)
        elif stream and command == b"OKAY":
            stream.acknowledged()
        elif stream and command == b"CLSE":
            stream.hang_up()

    def _shake_hands(self, kind: int | None, payload: bytes) -> None:
        """Handle one step of adb's authentication handshake.

        A server signs a token with each of its keys in turn, and then offers its public key.
        """
        faults = self._faults
        if faults.state == "offline":
            return
        self._is_authorized = faults.state != "unauthorized" and (
            (kind == _SIGNATURE and self._keys.verify(self._token, payload))
            or (kind == _PUBLIC_KEY and self._keys.pair(payload))
        )
        if not self._is_authorized and kind != _PUBLIC_KEY:
            self._token = os.urandom(20)
            self.send(b"AUTH", _TOKEN, 0, self._token)
        elif self._is_authorized:
            features = "shell_v2,cmd" if faults.shell_v2 else "cmd"
            banner = f"{faults.state}::ro.product.name=virtual;ro.product.model={self._model};features={features}"
            self.send(b"CNXN", _VERSION, _MAX_PAYLOAD, banner.encode())

    def _open(self, remote: int, name: bytes) -> None:
        service = self._find(name)
        if service is None:
            self.send(b"CLSE", 0, remote)
            return
        local = self._last_id = self._last_id + 1
        stream = self._streams[local] = AdbStream(self, local, remote)
        self.send(b"OKAY", local, remote)

        def run() -> None:
            try:
                with suppress(EOFError):
                    service(stream)
            finally:
                stream.close()
                del self._streams[local]

        threading.Thread(target=run, daemon=True).start()
