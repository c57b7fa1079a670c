"""Starts virtual phones and attaches them to an adb server."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import Timeout

from workers.device.adb_server import AdbServer
from workers.virtual.phone import VirtualPhone
from workers.virtual.profiles import PROFILES
from workers.virtual.storage import running_lock


@contextmanager
def virtual_phones(server: AdbServer, folder: Path, profiles: Sequence[str]) -> Iterator[list[VirtualPhone]]:
    """Run one virtual phone for each profile, attached to `server`.

    Each phone keeps its storage and identity under `folder` from one start to the next.
    """
    with ExitStack() as stack:
        phones = []
        for profile in profiles:
            name = _reserve(stack, folder, profile)
            phone = VirtualPhone(folder / name, PROFILES[profile], f"VIRTUAL-{name.upper()}")
            phones.append(stack.enter_context(phone))
            phone.plug_in(server)
        yield phones


def _reserve(stack: ExitStack, folder: Path, profile: str) -> str:
    """Lock and return the name of the first phone of this profile that no process is running."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in (f"{profile}-{number}" for number in itertools.count(1)):
        with suppress(Timeout):
            stack.enter_context(running_lock(folder / name))
            break
    return name
