"""What a worker needs on its host: a folder of its own and, if asked, virtual phones."""

import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from orchestrator.config.settings import configured_adb_port
from workers.device.server import AdbServer
from workers.errors import UsageError
from workers.process import Service, environment_without_secrets, try_lock


def module(name: str) -> list[str]:
    return [sys.executable, "-P", "-m", name]


@contextmanager
def own_adb() -> Iterator[AdbServer]:
    with (
        tempfile.TemporaryDirectory(prefix="phonerack-") as folder,
        AdbServer(configured_adb_port()).running(Path(folder, "adb.log")) as server,
    ):
        yield server


@contextmanager
def sole_worker(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        if not try_lock(lock):
            raise UsageError(f"a worker called '{folder.name}' is already running here; give this one another --name")
        yield


@contextmanager
def virtual_rack(adb: AdbServer, folder: Path, profiles: Sequence[str], log: Path) -> Iterator[Service]:
    """In a process of their own, so that their work does not slow the worker's."""
    argv = [*module("workers.virtual"), str(adb.port), str(folder), *profiles]
    with Service("the virtual phones", argv, log, environment_without_secrets()) as rack:
        rack.wait_until(lambda: list(adb.devices().values()) == ["device"] * len(profiles))
        yield rack
