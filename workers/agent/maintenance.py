"""A worker's background tasks: polling phones, and maintaining adb, wireless links, tools and the cache."""

import threading
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from typing import get_args

from workers.agent.outbox import ReportOutbox
from workers.agent.settings import WorkerSettings
from workers.build.tools import installed_tools, toolchain_identities
from workers.client.transfers import trim_cache
from workers.common.blobs import BlobStore, write_atomically
from workers.common.periodic import Periodic
from workers.common.plugins import plugin_names
from workers.device.adb_server import AdbServer, is_address
from workers.device.watcher import Watcher
from workers.protocol import Heartbeat, PluginKind
from workers.runtimes.built_in.pytest_suite import PYTEST

_LOOK_S, _CONNECT_S, _TOOLS_S, _TRIM_S = 0.25, 3.0, 300.0, 600.0


def _plugins(settings: WorkerSettings) -> dict[PluginKind, list[str]]:
    """A host that takes no builds runs none of the user's code, and so no pytest suite."""
    return {
        kind: [name for name in plugin_names(kind) if settings.builds or name != PYTEST]
        for kind in get_args(PluginKind)
    }


class HostMaintenance:
    """Runs a worker's periodic background tasks, and describes the host for heartbeats."""

    def __init__(self, settings: WorkerSettings, adb: AdbServer, outbox: ReportOutbox) -> None:
        self._settings = settings
        self._adb = adb
        self._outbox = outbox
        self._own_adb = ExitStack()
        self._addresses = set(settings.addresses)
        identity = settings.folder / "identity"
        if not identity.exists():
            write_atomically(identity, uuid.uuid4().hex)
        self._about = Heartbeat(
            host=identity.read_text() if settings.unattended else "",
            trusted=settings.trusted,
            # A local worker shares its Python with the command, which has loaded all that the config names.
            plugins=_plugins(settings) if settings.unattended else None,
        )
        self.watcher = Watcher(adb)
        self.tools_changed = threading.Event()

    def describe(self) -> Heartbeat:
        return self._about.model_copy(update={"phones": self.watcher.statuses})

    def start(self, in_use: Callable[[], set[str]]) -> None:
        """Finds the host's tools and phones, so that `describe` is accurate, then starts the periodic tasks."""
        if self._settings.unattended:
            self._keep_links()
        self._find_tools()
        self.watcher.poll(in_grace_period=True)
        self._note_addresses()

        def look() -> None:
            self.watcher.poll(in_use())
            self._note_addresses()

        Periodic("watching phones", look, _LOOK_S).start(at_once=False)
        Periodic("connecting phones", self._keep_links, _CONNECT_S).start(at_once=False)
        Periodic("finding tools", self._find_tools, _TOOLS_S, self.tools_changed).start(at_once=False)
        if most := self._settings.cache_bytes:
            cache = BlobStore(self._settings.blobs)
            Periodic("trimming the cache", lambda: trim_cache(cache, most, self._outbox.blobs()), _TRIM_S).start(
                at_once=False
            )

    def _find_tools(self) -> None:
        if self._settings.builds:
            found = {"tools": installed_tools(), "toolchains": toolchain_identities()}
            self._about = self._about.model_copy(update=found)

    def _note_addresses(self) -> None:
        """Remembers the addresses of wireless phones, so that they can be reconnected.

        adb gives up on a wireless phone after about a minute, and a new adb server knows none.
        """
        wireless = {seen.adb_serial for seen in self.watcher.statuses if seen.facts and is_address(seen.adb_serial)}
        self._addresses = self._addresses | wireless

    def _keep_links(self) -> None:
        """Starts the adb server if it is down, and reconnects missing wireless phones."""
        if not self._adb.is_listening():
            self._own_adb.close()
            log_file = self._settings.folder / "adb.log"
            self._own_adb.enter_context(self._adb.running(log_file, private=self._settings.private_adb))
        for address in self._addresses - self._adb.devices().keys():
            self._adb.connect(address)
