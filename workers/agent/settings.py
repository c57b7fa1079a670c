"""A worker's settings, and the file that shows whether it is in contact with the coordinator."""

import os
import time
from pathlib import Path

from pydantic import BaseModel

from workers.common.errors import UsageError
from workers.device.recovery import Remedies

# How long a worker takes, at most, to stop what is running and leave.
STOP_TIMEOUT_S = 25
SILENT_S = 60


class WorkerSettings(BaseModel):
    """The settings of one worker. The defaults are those of a local run.

    No other worker may use `folder`. An `unattended` worker starts adb and connects its wireless phones by itself. A
    worker with no broker gets its work in heartbeat replies.
    """

    name: str
    url: str
    token: str
    broker_url: str | None
    trusted: bool = True
    adb_port: int | str  # or a socket, as in ADB_SERVER_SOCKET
    private_adb: bool = False
    awaited_phones: int = 0  # virtual ones, which start while the worker does
    folder: Path
    blobs: Path
    mirrors: Path
    unattended: bool = False
    builds: bool = True
    kept_from_coordinator: bool = False
    addresses: list[str] = []
    remedies: Remedies = Remedies()
    cache_bytes: int | None = None
    drain_s: float = 0

    @property
    def scratch(self) -> Path:
        return self.folder / "scratch"

    def require_apart_from(self, marker: Path | str | None) -> None:
        """Raises UsageError if this worker must be isolated from the coordinator but can read its home folder.

        `marker` is a file in that folder. The folder holds an admin token and the key to projects' secrets.
        """
        if self.kept_from_coordinator and marker and os.access(marker, os.R_OK):
            raise UsageError(
                "a config's commands would run here, and could read the coordinator's secrets in"
                f" {Path(marker).parent}; run the worker as another user"
                + (", or add --trust-builds if all who can start a run may be admins" if self.trusted else "")
            )


def pulse_file(folder: Path) -> Path:
    """The file whose modification time is that of the last answered heartbeat."""
    return folder / "pulse"


def is_in_touch(folder: Path) -> bool:
    pulse = pulse_file(folder)
    return pulse.exists() and time.time() - pulse.stat().st_mtime <= SILENT_S
