"""A small adb server on loopback that shows one phone, for plain `adb` and for libraries such as adbutils.

It answers requests about the server by itself, so that only the phone's own services go any further.
"""

import json
import os
import re
import select
import shutil
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from workers.common.errors import Cancelled, LabError
from workers.common.text import decode, printable
from workers.device.adb_server import REPLY_TIMEOUT_S, adb_program
from workers.gateway.forwards import Forwards
from workers.gateway.listener import LOOPBACK, Listener
from workers.gateway.services import not_allowed
from workers.gateway.streams import FEATURES, STATE, ClientStream, Opener, ServiceRefused, ask, relay

_OKAY = b"OKAY"
_VERSION = b"%04x" % 41  # every adb since platform-tools 29
_TRANSPORT_ID = 1
_LOOK_AGAIN_S = 0.5
_HOST = re.compile(rb"(?:host|host-usb|host-local|host-transport-id:%d):(.*)" % _TRANSPORT_ID, re.S)
_ANY_PHONE = re.compile(rb"tport:(?:any|usb|local)|transport-(?:any|usb|local|id:%d)" % _TRANSPORT_ID)
_A_PHONE = re.compile(rb"(?:host-serial|host-transport-id|(?:host:)?(?:tport:serial|transport|transport-id)):")
_WAIT = re.compile(rb"wait-for-(?:any|usb|local)-([a-z-]+)")


def _block(data: bytes) -> bytes:
    return b"%04x%s" % (len(data), data)


def _read_request(client: socket.socket) -> bytes:
    def read(count: int) -> bytes:
        data = b""
        while len(data) < count:
            if not (more := client.recv(count - len(data))):
                raise EOFError
            data += more
        return data

    return read(int(read(4), 16))


def _hangs_up_soon(client: socket.socket) -> bool:
    poll = select.poll()
    poll.register(client, select.POLLIN)
    return bool(poll.poll(1000 * _LOOK_AGAIN_S))


class _Gateway:
    def __init__(self, serial: str, model: str, opener: Opener, forwards: Forwards, broken: set[bytes]) -> None:
        self._serial = serial.encode()
        self._model = re.sub(r"\W", "_", model, flags=re.ASCII).encode()
        self._open = opener
        self._forwards = forwards
        self._broken = broken
        self._features: bytes | None = None

    def serve(self, client: socket.socket) -> None:
        with suppress(OSError, EOFError, ValueError):
            try:
                client.settimeout(REPLY_TIMEOUT_S)
                while self._answer(client, _read_request(client)):
                    client.settimeout(None)  # libraries choose the phone first, and may use it much later
            except (LabError, Cancelled) as error:
                client.sendall(b"FAIL" + _block(f"phonerack: {printable(str(error))}".encode()[:1000]))

    def _answer(self, client: socket.socket, request: bytes) -> bool:
        """Carries out one request. Returns whether it only chose the phone, so that another follows."""
        if not request.startswith(b"host"):
            with self._open(request) as phone:
                client.sendall(_OKAY)
                if relay(ClientStream(client), phone):
                    self._broken.add(request.partition(b":")[0])
            return False
        found = _HOST.fullmatch(request)
        command = found[1] if found else request.removeprefix(b"host-serial:%s:" % self._serial)
        if _ANY_PHONE.fullmatch(command) or command in (b"tport:serial:" + self._serial, b"transport:" + self._serial):
            client.sendall(_OKAY + (_TRANSPORT_ID.to_bytes(8, "little") if command.startswith(b"tport") else b""))
            return True
        if _A_PHONE.match(command):
            raise ServiceRefused(f"this lease reaches only {decode(self._serial)}")
        if waiting := _WAIT.fullmatch(command):
            self._wait_for(client, waiting[1].split(b"-"))
        elif command in (b"track-devices", b"track-devices-l"):
            self._track(client, command.endswith(b"-l"))
        else:
            client.sendall(_OKAY + self._reply_to(command))
        return False

    def _reply_to(self, command: bytes) -> bytes:
        match command.partition(b":"):
            case b"version", b"", b"":
                return _block(_VERSION)
            case b"devices" | b"devices-l", b"", b"":
                return _block(self._listing(command.endswith(b"-l")))
            case b"features" | b"host-features", b"", b"":
                self._features = self._features or ask(self._open, FEATURES)
                return _block(self._features)
            case b"get-state", b"", b"":
                return _block(ask(self._open, STATE))
            case b"get-serialno", b"", b"":
                return _block(self._serial)
            case b"list-forward", b"", b"":
                return _block(b"".join(b"%s %s\n" % (self._serial, line) for line in self._forwards.lines()))
            case b"forward", _, ports:
                return _OKAY + _block(b"%d" % self._forwards.add(ports))
            case b"killforward", _, port:
                self._forwards.remove(port)
                return _OKAY
            case b"killforward-all", b"", b"":
                self._forwards.remove_all()
                return _OKAY
        raise not_allowed(b"kill-server" if command == b"kill" else command)

    def _state(self) -> bytes:
        try:
            return ask(self._open, STATE)
        except ServiceRefused:
            return b"offline"

    def _listing(self, in_full: bool) -> bytes:
        if in_full:
            return b"%-22s %s model:%s transport_id:%d\n" % (self._serial, self._state(), self._model, _TRANSPORT_ID)
        return b"%s\t%s\n" % (self._serial, self._state())

    def _wait_for(self, client: socket.socket, wanted: list[bytes]) -> None:
        states = {b"offline" if state == b"disconnect" else state for state in wanted}
        client.sendall(_OKAY)
        while self._state() not in states:
            if _hangs_up_soon(client):
                return
        client.sendall(_OKAY)

    def _track(self, client: socket.socket, in_full: bool) -> None:
        client.sendall(_OKAY + _block(told := self._listing(in_full)))
        while not _hangs_up_soon(client):
            if (listing := self._listing(in_full)) != told:
                client.sendall(_block(told := listing))


@contextmanager
def adb_gateway(
    opener: Opener, about: Mapping[str, object], broken: set[bytes] | None = None
) -> Iterator[dict[str, str]]:
    """Serves the phone for the length of the block, and yields the environment variables that aim adb at it.

    `about` describes the phone, and has its `adb_serial`. `broken` gets the kind, such as `exec`, of each stream that
    breaks on the way to the phone, before its program can tell.
    """
    serial, forwards = str(about["adb_serial"]), Forwards(opener)
    gateway = _Gateway(
        serial, str(about.get("model") or "phone"), opener, forwards, set() if broken is None else broken
    )
    try:
        with Listener(0, gateway.serve) as listener:
            yield {
                # With a numeric host, adb takes the server for a remote one, and never starts another in its place.
                "ADB_SERVER_SOCKET": f"tcp:{LOOPBACK}:{listener.port}",
                "ANDROID_ADB_SERVER_HOST": LOOPBACK,
                "ANDROID_ADB_SERVER_PORT": str(listener.port),
                "ANDROID_SERIAL": serial,
                "PATH": path_with_adb(),
                "PHONERACK_PHONE": json.dumps(about),
            }
    finally:
        forwards.remove_all()


def path_with_adb() -> str:
    path = os.environ.get("PATH", os.defpath)
    with suppress(LabError):  # a library may need no adb program
        return path if shutil.which("adb") else f"{path}{os.pathsep}{Path(adb_program()).parent}"
    return path
