"""Assembles a virtual phone from its files, its adb transport and its services."""

import socket
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Self

from workers.common.deadline import Deadline
from workers.common.errors import LabError
from workers.device.adb_server import AdbServer
from workers.virtual.keys import Keys
from workers.virtual.profiles import Profile
from workers.virtual.shell import Shell
from workers.virtual.sockets import tcp_service
from workers.virtual.sync import serve_sync
from workers.virtual.system import System
from workers.virtual.transport import AdbStream, Faults, Link, Service


class VirtualPhone:
    """One virtual phone, which listens on loopback for an adb server."""

    def __init__(self, folder: Path, profile: Profile, serial: str, faults: Faults | None = None) -> None:
        self.system = System(folder, profile, serial)
        self.faults = faults or Faults()
        self._shell = Shell(self.system)
        self._keys = Keys()
        self._links: set[Link] = set()
        self._server: AdbServer | None = None
        self._unplugged = False
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.adb_serial = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.faults.thawed.set()
        with suppress(LabError):
            self.unplug()
        with self._listener, suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._power_off()
        self.system.close()

    def plug_in(self, server: AdbServer) -> None:
        """Connect to an adb server, and wait until the server lists the phone."""
        self._server, self._unplugged = server, False
        self._keys.homes |= {Path.home(), server.home or Path.home()}
        # A server on a port may be another user's, with a key that cannot be read. Anyone can use such a server anyway.
        self._keys.is_pairing = server.home is None
        try:
            # A failure to connect comes back as ordinary text, so only the device list can tell.
            answer = server.ask(f"host:connect:{self.adb_serial}")
            deadline = Deadline(15, f"connecting a virtual phone ({answer})")
            while server.devices().get(self.adb_serial) != self.faults.state:
                deadline.check()
                time.sleep(0.02)
        finally:
            self._keys.is_pairing = False

    def unplug(self) -> None:
        """Disconnect from the adb server until `plug_in` is called again. Processes on the phone keep running."""
        server, self._server, self._unplugged = self._server, None, True
        if server:
            server.ask(f"host:disconnect:{self.adb_serial}")
        for link in list(self._links):
            link.drop()
        if server:
            server.await_disconnection(self.adb_serial)

    def reboot(self) -> None:
        self.system.boot()
        self._power_off()

    def _power_off(self) -> None:
        for link in list(self._links):
            link.drop()
        self._shell.kill_all()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                if self._unplugged:
                    connection.close()
                    continue
                link = Link(connection, self.system.model, self.faults, self._keys, self._find_service)
                threading.Thread(target=self._serve, args=(link,), daemon=True).start()

    def _serve(self, link: Link) -> None:
        self._links.add(link)
        link.serve()
        self._links.discard(link)

    def _find_service(self, name: bytes) -> Service | None:
        head, _, command = name.partition(b":")
        kind, *options = head.split(b",")
        if kind in (b"shell", b"exec"):
            return partial(self._run, command=command, v2=b"v2" in options)
        if kind == b"tcp":
            return tcp_service(command)
        if kind == b"sync":
            return partial(serve_sync, system=self.system)
        return (lambda _: self.reboot()) if kind == b"reboot" else None

    def _run(self, stream: AdbStream, command: bytes, v2: bool) -> None:
        self._shell.run(stream, command, v2=v2, before_exit=self._reboot_if_asked)

    def _reboot_if_asked(self) -> None:
        if self.system.reboot_requested:
            self.reboot()
