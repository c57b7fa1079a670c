"""Sets up what a worker needs on its host: an adb server, a locked folder and, optionally, virtual phones."""

import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from orchestrator.config.settings import Settings, configured_adb_port
from workers.common.errors import UsageError
from workers.common.process import Service, environment_without_secrets, try_lock
from workers.device.adb_server import AdbServer, private_server


def module(name: str) -> list[str]:
    """Returns the command line that runs a Python module with this interpreter."""
    return [sys.executable, "-P", "-m", name]


def configured_adb() -> AdbServer:
    """Returns the adb server that the `adb` program would use."""
    port, host = configured_adb_port(), os.environ.get("ANDROID_ADB_SERVER_ADDRESS", "").strip()
    return AdbServer(os.environ.get("ADB_SERVER_SOCKET", "").strip() or (f"tcp:{host}:{port}" if host else port))


def _is_adb_named() -> bool:
    return any(map(os.environ.get, ("ADB_SERVER_SOCKET", "ANDROID_ADB_SERVER_ADDRESS", "ANDROID_ADB_SERVER_PORT")))


def _virtual_link() -> Path:
    """Returns the path of the symlink that points to the adb socket of `phonerack virtual` while it runs."""
    return Settings.from_environment().virtual / "adb"


def local_adb() -> AdbServer:
    """Returns the adb server for local commands.

    That is the one set in the environment, or else that of `phonerack virtual`, or else adb's default.
    """
    if not _is_adb_named():
        with suppress(OSError):
            socket = _virtual_link().readlink()
            # After a `kill -9` and a restart of the computer, another user could make a folder of that name.
            if (
                socket.parent.lstat().st_uid == os.getuid()
                and (found := AdbServer(f"localfilesystem:{socket}")).is_listening()
            ):
                return found
    return configured_adb()


@contextmanager
def own_adb() -> Iterator[AdbServer]:
    with (
        tempfile.TemporaryDirectory(prefix="phonerack-") as folder,
        local_adb().running(Path(folder, "adb.log")) as server,
    ):
        yield server


@contextmanager
def adb_for_virtual_phones() -> Iterator[AdbServer]:
    """Starts a private adb server that this home's other commands can find.

    If the environment names a server, or `phonerack virtual` already has one, that is used instead.
    """
    if _is_adb_named() or not local_adb().port:
        with own_adb() as server:
            yield server
        return
    link = _virtual_link()
    with private_server(link.with_name("adb.log")) as server:
        link.unlink(missing_ok=True)
        link.symlink_to(str(server.address).partition(":")[2])
        try:
            yield server
        finally:
            link.unlink(missing_ok=True)


@contextmanager
def sole_worker(folder: Path) -> Iterator[None]:
    """Locks a worker's folder, so that only one worker of that name runs here."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        if not try_lock(lock):
            raise UsageError(f"a worker called '{folder.name}' is already running here; give this one another --name")
        yield


def virtual_phones_process(adb: AdbServer, folder: Path, profiles: Sequence[str], log: Path) -> Service:
    """Starts virtual phones in a separate process, so that their work does not slow the worker."""
    argv = [*module("workers.virtual"), str(adb.address), str(folder), *profiles]
    return Service("the virtual phones", argv, log, environment_without_secrets())


def wait_for_virtual_phones(process: Service, adb: AdbServer, count: int) -> None:
    process.wait_until(lambda: adb.has_online(count))
