"""Finds or starts the adb server, and lists its devices."""

import re
import select
import socket
import struct
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from workers.common.errors import HostError, LabError, UsageError
from workers.common.process import Service, environment_without_secrets

if TYPE_CHECKING:
    from adbutils import AdbConnection

REPLY_TIMEOUT_S = 15.0
LINK_ERRORS = (OSError, EOFError)
NO_DISCOVERY = {"ADB_MDNS": "0", "ADB_EMU": "0", "ADB_USB": "0"}

_LOOPBACK = "127.0.0.1"
_TCP = re.compile(r"tcp:(?:\[(?P<v6>.+)\]:|(?P<host>[^:]*):)?(?P<port>\d{1,5})")
_UNIX = re.compile(r"local(?P<kind>filesystem|abstract|):(?P<name>.+)")
# adb looks for USB phones once a second.
_UNCHANGED_S, _SEARCH_S, _HANDSHAKE_S = 1.2, 3.0, 8.0
_DISCONNECT_S, _START_S = 5.0, 60.0
_IN_HANDSHAKE = {"offline", "connecting", "authorizing"}


class AdbLost(HostError):
    """The adb server died, or does not answer."""


def frame_request(service: str) -> bytes:
    data = service.encode(errors="surrogateescape")
    return b"%04x%s" % (len(data), data)


def is_address(serial: str) -> bool:
    return bool(re.fullmatch(r"[\w.%:\[\]-]+:\d{1,5}", serial))


def _endpoint(address: int | str) -> tuple[str, int] | str:
    """A host and port, or the name of a Unix socket."""
    if isinstance(address, int):
        return _LOOPBACK, address
    if (tcp := _TCP.fullmatch(address)) and 0 < int(tcp["port"]) < 65536:
        host = tcp["v6"] or tcp["host"] or _LOOPBACK
        return _LOOPBACK if host == "localhost" else host, int(tcp["port"])
    if unix := _UNIX.fullmatch(address):
        return f"\0{unix['name']}" if unix["kind"] == "abstract" else unix["name"]
    raise UsageError(
        f"ADB_SERVER_SOCKET must be tcp:[HOST:]PORT, localfilesystem:PATH or localabstract:NAME, not '{address}'"
    )


class AdbServer:
    """A client for the adb server at `address`: a loopback port, or a socket in ADB_SERVER_SOCKET syntax."""

    def __init__(self, address: int | str) -> None:
        self.address = address
        self._endpoint = _endpoint(address)
        self.port = 0 if isinstance(self._endpoint, str) else self._endpoint[1]
        # Where a private server keeps its key.
        self.home = Path(self._endpoint.lstrip("\0")).parent if isinstance(self._endpoint, str) else None

    def __str__(self) -> str:
        return f"port {self.address}" if isinstance(self.address, int) else self.address

    @property
    def environment(self) -> dict[str, str]:
        """The environment variables that point the adb program at this server."""
        name = "ANDROID_ADB_SERVER_PORT" if isinstance(self.address, int) else "ADB_SERVER_SOCKET"
        return {name: str(self.address)}

    def _connect(self, seconds: float = REPLY_TIMEOUT_S) -> socket.socket:
        if not isinstance(self._endpoint, str):
            connection = socket.create_connection(self._endpoint, seconds)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return connection
        with socket.socket(socket.AF_UNIX) as connection:
            # With Python's own timeout, a full backlog is an error at once. The kernel's waits for room.
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", int(seconds), 0))
            connection.connect(self._endpoint)
            connection.settimeout(seconds)
            return connection.dup()

    @contextmanager
    def request(self, service: str) -> Iterator["AdbConnection"]:
        from workers.device.adb_connection import requesting

        with requesting(self._connect(), frame_request(service)) as connection:
            yield connection

    def ask(self, service: str) -> str:
        try:
            with self.request(service) as connection:
                return connection.read_string_block()
        except (*LINK_ERRORS, ValueError) as error:
            raise LabError(f"adb server on {self}: {error or 'no answer'}") from error

    def is_listening(self) -> bool:
        try:
            with self._connect(1):
                return True
        except (TimeoutError, BlockingIOError):  # a server that is frozen still has its socket
            return self._is_local
        except OSError:
            return False

    @property
    def _is_local(self) -> bool:
        return isinstance(self._endpoint, str) or self._endpoint[0] == _LOOPBACK

    @contextmanager
    def watched(self) -> Iterator[Callable[[], bool]]:
        """Yields a function that says whether this server has exited, even if another has replaced it."""
        try:
            idle = self._connect()
        except OSError as error:
            raise AdbLost(f"adb server on {self}: {error}") from error
        with idle:
            poll = select.poll()
            poll.register(idle, select.POLLIN)
            # A server that is exiting closes its connections one by one.
            yield lambda: bool(poll.poll(200))

    def devices(self) -> dict[str, str]:
        """Every device's state by adb serial. Both may contain spaces, which adbutils' list splits on.

        USB phones that share a serial are listed by their USB ports, which adb takes in place of a serial.
        """
        rows = [line.partition("\t")[::2] for line in self.ask("host:devices").splitlines() if "\t" in line]
        listed = dict(rows)
        for serial in (serial for serial, count in Counter(serial for serial, _ in rows).items() if count > 1):
            in_full = rf"^{re.escape(serial)} +(\S.*?) (usb:\S+)"
            if ports := {port: state for state, port in re.findall(in_full, self.ask("host:devices-l"), re.M)}:
                del listed[serial]
                listed |= ports
        return listed

    def has_online(self, count: int) -> bool:
        """Whether exactly this many devices are listed, and all are online."""
        return list(self.devices().values()) == ["device"] * count

    def connect(self, address: str) -> None:
        """Runs `adb connect`. adb reports failure as ordinary text, so check the device list for the result."""
        with suppress(LabError):
            self.ask(f"host:connect:{address}")

    def reconnect(self, serial: str) -> None:
        """Drops a phone's link and reconnects. The server itself reconnects USB and auto-discovered phones."""
        with suppress(LabError):
            self.ask(f"host:disconnect:{serial}" if is_address(serial) else f"host-serial:{serial}:reconnect")
        if is_address(serial):
            self.await_disconnection(serial)
            self.connect(serial)

    def await_disconnection(self, address: str) -> None:
        """Waits for a dropped link to leave the list. Until then adb answers "already connected", and does nothing."""
        end = time.monotonic() + _DISCONNECT_S
        with suppress(LabError):
            while address in self.devices() and time.monotonic() < end:
                time.sleep(0.02)

    @contextmanager
    def running(self, log: Path, *, private: bool = False) -> Iterator["AdbServer"]:
        """Use the server at this address, or run one for the duration. A private one discovers nothing."""
        if self.is_listening():
            if private:
                raise LabError(f"{self}, chosen for a private adb server, is already in use")
            yield self
            return
        env = self._own_environment()
        if private:
            self.home = self.home or log.parent
            env |= NO_DISCOVERY | {"HOME": str(self.home), "ANDROID_USER_HOME": str(self.home / ".android")}
        with Service("the adb server", [*self._command(), "server", "nodaemon"], log, env) as adb:
            adb.wait_until(self.is_listening)
            if not NO_DISCOVERY.items() <= env.items():
                self._settle()
            yield self

    def start_daemon(self) -> None:
        """Starts a server that stays, as any `adb` command does, unless one runs."""
        if self.is_listening():
            return
        env = self._own_environment()
        with suppress(subprocess.TimeoutExpired):
            quiet = subprocess.DEVNULL
            command = [*self._command(), "start-server"]
            subprocess.run(command, stdin=quiet, stdout=quiet, stderr=quiet, env=env, cwd="/", timeout=_START_S)
        if not NO_DISCOVERY.items() <= env.items():
            self._settle()

    def _command(self) -> list[str]:
        return [adb_program(), *(["-P", str(self.port)] if self.port else ["-L", str(self.address)])]

    def _own_environment(self) -> dict[str, str]:
        if not self._is_local:
            raise LabError(f"no adb server answers at {self}: start one on that host, or unset ADB_SERVER_SOCKET")
        elsewhere = ("ADB_SERVER_SOCKET", "ANDROID_ADB_SERVER_ADDRESS")
        return {name: value for name, value in environment_without_secrets().items() if name not in elsewhere}

    def _settle(self) -> None:
        """Waits until a new server's device list is stable.

        The server answers before it has searched Wi-Fi and, before adb 30, USB too.
        """
        started = changed = time.monotonic()
        listed = self.devices()
        while (now := time.monotonic()) < started + _HANDSHAKE_S:
            has_searched = now >= started + _SEARCH_S
            if has_searched and now >= changed + _UNCHANGED_S and not _IN_HANDSHAKE & set(listed.values()):
                return
            time.sleep(0.1)
            if (latest := self.devices()) != listed:
                listed, changed = latest, time.monotonic()


@contextmanager
def private_server(log: Path) -> Iterator[AdbServer]:
    """Runs an adb server for virtual phones, on a socket that only this user can reach."""
    # Not in the home or in $TMPDIR: a socket's path may have only about 100 bytes.
    with tempfile.TemporaryDirectory(prefix="phonerack-", dir="/tmp") as folder:
        # The key is kept for the next server, since making one is most of what a start costs.
        keys = log.parent.absolute() / ".android"
        keys.mkdir(mode=0o700, parents=True, exist_ok=True)
        Path(folder, ".android").symlink_to(keys)
        with AdbServer(f"localfilesystem:{folder}/adb").running(log, private=True) as server:
            yield server


def adb_program() -> str:
    from workers.device.adb_connection import find_adb

    return find_adb()
