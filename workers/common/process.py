"""Runs host subprocesses that have a deadline and cannot outlive their parent."""

import ctypes
import fcntl
import getpass
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Self

from workers.common.deadline import POLL_S, Deadline
from workers.common.errors import LabError
from workers.common.secret_masking import passwords_in
from workers.common.text import decode, last_lines

# A watcher in the child's group blocks on a pipe that only the owner holds. However the owner ends,
# kill -9 included, the read returns and the watcher ends the group.
_LIFELINE = """exec 3<&0 </dev/null
(trap '' TERM; read -r _ <&3; kill -s TERM 0
 n=0; while [ $((n += 1)) -le 50 ] && kill -0 $$; do sleep 0.2; done; kill -s KILL 0) >/dev/null 2>&1 &
exec "$@" 3<&-"""
_FARM_SETTING = re.compile(r"(PHONERACK|CELERY|POSTGRES|REDIS|REDISCLI)_|PG(PASS|HOST|USER|SERVICE|SSL)")
# A shorter secret may be an ordinary word that also appears in, say, PATH.
_SHORTEST_SECRET = 12
_PR_SET_DUMPABLE = 4
_PROXIES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
_FIXED = (
    *("PATH", "HOME", "USER", "LOGNAME", "TMPDIR", "XDG_CACHE_HOME", *_PROXIES, *map(str.upper, _PROXIES)),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"),
)


def kill_group(group: int, signal_number: int = signal.SIGKILL) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal_number)


def environment_without_secrets() -> dict[str, str]:
    """Returns this process's environment, without the farm's settings or any variable containing their secrets."""
    ours = {name: value for name, value in os.environ.items() if _FARM_SETTING.match(name)}
    secrets = [value for name, value in ours.items() if name.endswith(("TOKEN", "PASSWORD", "KEY", "SECRET"))]
    secrets += [found for value in ours.values() for found in passwords_in(value)]
    telling = [secret for secret in secrets if len(secret) >= _SHORTEST_SECRET]
    return {
        name: value
        for name, value in os.environ.items()
        if name not in ours and not any(secret in value for secret in telling)
    }


def is_farm_setting(name: str) -> bool:
    return bool(_FARM_SETTING.match(name))


def fixed_environment(*more: str) -> dict[str, str]:
    """Returns a minimal environment: what programs need to run and reach the network, plus the names in `more`.

    A proxy URL with a login counts as a secret, and is left out unless `more` names it.
    """
    own = environment_without_secrets()
    usual = [name for name in _FIXED if not (name.lower() in _PROXIES and "@" in own.get(name, ""))]
    return {name: own[name] for name in (*usual, *more) if name in own}


def variables_in(script: str) -> list[str]:
    """Lists the variables that a script reads, in shell, make or CMake syntax."""
    found = re.findall(r"(?<!\\)\$(?:\{|ENV\{)?([A-Za-z_]\w*)|\$\(([A-Z_][A-Z\d_]*)\)", script)
    return list(dict.fromkeys(one or other for one, other in found))


def hide_from_children() -> None:
    """On Linux, stops processes of the same user from reading this one's environment and memory under /proc."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)


class Child:
    """A subprocess whose whole process group is killed when the `with` block or the parent process ends.

    It runs in its own session, so Ctrl-C reaches only the parent, which can then stop it cleanly.
    """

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
        self._is_stopped = False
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
        self.stop(self._grace_s)

    def stop(self, grace_s: float) -> None:
        """Gives the process `grace_s` to end after SIGTERM, and then kills its group. A second call does nothing."""
        if self._is_stopped:  # the group's id may be another's by now
            return
        try:
            if grace_s and self.running:
                self._process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(grace_s)
        finally:
            kill_group(self.pid)
            self._is_stopped = True
            self._process.communicate()


class Service(Child):
    """A server subprocess that logs to a file. If the server dies, the error shows the end of the log."""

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
        log.touch(0o600)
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


def try_lock(file: IO[Any], *, shared: bool = False) -> bool:
    """Tries to lock a file without blocking. The lock lasts until the file is closed."""
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have none
        return "someone"
