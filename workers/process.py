"""Host processes that have a deadline and cannot outlive their owner."""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Self

from workers.deadline import POLL_S, Deadline
from workers.errors import LabError
from workers.text import decode, last_lines

# A watcher in the child's group blocks on a pipe that only the owner holds. However the owner ends,
# kill -9 included, the read returns and the watcher ends the group.
_LIFELINE = """exec 3<&0 </dev/null
(trap '' TERM; read -r _ <&3; kill -s TERM 0
 n=0; while [ $((n += 1)) -le 50 ] && kill -0 $$; do sleep 0.2; done; kill -s KILL 0) >/dev/null 2>&1 &
exec "$@" 3<&-"""


def kill_group(group: int, signal_number: int = signal.SIGKILL) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal_number)


def environment_without_secrets() -> dict[str, str]:
    """This process's environment, less the farm's token and addresses."""
    return {name: value for name, value in os.environ.items() if not name.startswith("PHONERACK_")}


class Child:
    """A process in a session of its own, so that Ctrl-C reaches only the owner, who stops it in order."""

    def __init__(
        self,
        argv: Sequence[str],
        *,
        stdout: IO[bytes],
        stderr: IO[bytes] | None = None,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        grace_s: float = 0,
    ) -> None:
        self._grace_s = grace_s
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", _LIFELINE, "sh", *argv],
            stdin=subprocess.PIPE,
            stdout=stdout,
            stderr=stderr or stdout,
            cwd=cwd,
            env=env,
            start_new_session=True,
        )

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def wait(self, deadline: Deadline, watch: Callable[[], None] = lambda: None) -> int:
        while True:
            with suppress(subprocess.TimeoutExpired):
                return self._process.wait(POLL_S)
            deadline.check()
            watch()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            if self._grace_s and self.running:
                self._process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(self._grace_s)
        finally:
            kill_group(self.pid)
            self._process.communicate()


class Service(Child):
    """A server that logs to a file, whose end is shown if the server dies."""

    def __init__(
        self,
        name: str,
        argv: Sequence[str],
        log: Path,
        env: Mapping[str, str] | None = None,
        grace_s: float = 5,
    ) -> None:
        self._name = name
        self._log = log
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("wb") as file:
            super().__init__(argv, stdout=file, env=env, cwd=log.parent, grace_s=grace_s)

    def check_running(self) -> None:
        if not self.running:
            raise LabError(f"{self._name} stopped unexpectedly:\n{last_lines(decode(self._log.read_bytes()), 8)}")

    def wait_until(self, ready: Callable[[], object], seconds: float = 60) -> None:
        deadline = Deadline(seconds, f"starting {self._name}")
        while not ready():
            self.check_running()
            deadline.check()
            time.sleep(0.02)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])
