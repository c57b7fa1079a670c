"""`adb forward` for a gateway. Its ports open on the computer that runs adb, and never on the phone's host."""

import os
import re
import socket
import threading
from contextlib import suppress

from workers.common.errors import Cancelled, LabError
from workers.common.text import decode
from workers.gateway.listener import Listener
from workers.gateway.streams import ClientStream, Opener, ServiceRefused, relay

_MOST_FORWARDS = 100
_REQUEST = re.compile(rb"(norebind:)?tcp:(\d{1,5});([!-~]{1,300})")


class _Forward:
    def __init__(self, port: int, service: bytes, opener: Opener) -> None:
        self.service = service
        self._open = opener
        self.listener = Listener(port, self._serve)

    def _serve(self, client: socket.socket) -> None:
        with suppress(LabError, Cancelled), self._open(self.service) as phone:
            relay(ClientStream(client), phone)


class Forwards:
    """The forwarded ports of one phone, each with the service that it leads to."""

    def __init__(self, opener: Opener) -> None:
        self._open = opener
        self._lock = threading.Lock()
        self._by_name: dict[bytes, _Forward] = {}

    def lines(self) -> list[bytes]:
        with self._lock:
            return [b"%s %s" % (name, forward.service) for name, forward in self._by_name.items()]

    def add(self, request: bytes) -> int:
        """Carries out a request such as `tcp:0;tcp:8080`, and returns the port."""
        if not (found := _REQUEST.fullmatch(request)) or (port := int(found[2])) > 65535:
            raise ServiceRefused("a lease forwards only from a port, as in `adb forward tcp:8080 tcp:8080`")
        with self._lock:
            if (known := self._by_name.get(b"tcp:%d" % port)) and not found[1]:
                known.service = found[3]
                return port
            if len(self._by_name) >= _MOST_FORWARDS:
                raise ServiceRefused(f"a lease forwards at most {_MOST_FORWARDS} ports")
            try:
                forward = _Forward(port, found[3], self._open)
            except OSError as error:
                raise ServiceRefused(f"cannot listen on port {port}: {os.strerror(error.errno or 0)}") from error
            self._by_name[b"tcp:%d" % forward.listener.port] = forward
            return forward.listener.port

    def remove(self, name: bytes) -> None:
        with self._lock:
            if name not in self._by_name:
                raise ServiceRefused(f"{decode(name[:60])} is not forwarded")
            self._by_name.pop(name).listener.close()

    def remove_all(self) -> None:
        with self._lock:
            while self._by_name:
                self._by_name.popitem()[1].listener.close()
