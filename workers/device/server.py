"""The adb server: finding or starting it, and its list of devices."""

import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import adbutils
from adbutils import AdbConnection, AdbError

from workers.errors import LabError
from workers.process import Service, environment_without_secrets

REPLY_TIMEOUT_S = 15.0
LINK_ERRORS = (AdbError, OSError, EOFError)
NO_DISCOVERY = {"ADB_MDNS": "0", "ADB_EMU": "0", "ADB_USB": "0"}


def frame_request(service: str) -> bytes:
    data = service.encode(errors="surrogateescape")
    return b"%04x%s" % (len(data), data)


def is_address(serial: str) -> bool:
    return bool(re.fullmatch(r"[\w.%:\[\]-]+:\d{1,5}", serial))


class _Connection(AdbConnection):
    def __init__(self, host: str, port: int) -> None:
        self._address = (host, port)
        super().__init__(host, port)

    def _safe_connect(self) -> socket.socket:
        # The original answers a refusal by starting a server on the default port, whatever ours is.
        connection = socket.create_connection(self._address, REPLY_TIMEOUT_S)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection

    def send_command(self, cmd: str) -> None:
        # The original can write short.
        self.conn.sendall(frame_request(cmd))


class AdbServer:
    def __init__(self, port: int) -> None:
        self.port = port

    @contextmanager
    def request(self, service: str) -> Iterator[AdbConnection]:
        connection = _Connection("127.0.0.1", self.port)
        # Closing the socket directly skips the 10 ms that adbutils sleeps on each close.
        with connection.conn:
            connection.send_command(service)
            connection.check_okay()  # type: ignore[no-untyped-call]
            yield connection

    def ask(self, service: str) -> str:
        try:
            with self.request(service) as connection:
                return connection.read_string_block()
        except (*LINK_ERRORS, ValueError) as error:
            raise LabError(f"adb server on port {self.port}: {error or 'no answer'}") from error

    def is_listening(self) -> bool:
        with socket.socket() as probe:
            probe.settimeout(1)
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def devices(self) -> dict[str, str]:
        """Every device's state by adb serial. Both may contain spaces, which adbutils' list splits on."""
        rows = (line.partition("\t") for line in self.ask("host:devices").splitlines())
        return {serial: state for serial, _, state in rows if state}

    def connect(self, address: str) -> None:
        """Failure comes back as ordinary text, so only the device list can tell."""
        with suppress(LabError):
            self.ask(f"host:connect:{address}")

    def reconnect(self, serial: str) -> None:
        """Drops the link and makes it again. Over USB, and for what it discovered, the server does the second part."""
        with suppress(LabError):
            self.ask(f"host:disconnect:{serial}" if is_address(serial) else f"host-serial:{serial}:reconnect")
        if is_address(serial):
            self.connect(serial)

    @contextmanager
    def running(self, log: Path, *, private: bool = False) -> Iterator["AdbServer"]:
        """Use the server on this port, or run one for the duration. A private one discovers nothing."""
        if self.is_listening():
            if private:
                raise LabError(f"port {self.port}, chosen for a private adb server, is already in use")
            yield self
            return
        env = environment_without_secrets()
        env.pop("ADB_SERVER_SOCKET", None)
        if private:
            env |= NO_DISCOVERY | {"HOME": str(log.parent)}
        with Service("the adb server", [adb_program(), "-P", str(self.port), "server", "nodaemon"], log, env) as adb:
            adb.wait_until(self.is_listening)
            yield self


def adb_program() -> str:
    try:
        return adbutils.adb_path()
    except AdbError as error:
        raise LabError("adb was not found: install Android's platform-tools and put adb on PATH") from error
