"""Holds a phone by running `phonerack lease`, which gives it back when its stdin closes."""

import json
import os
import shutil
import subprocess
import sysconfig
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from datetime import UTC, datetime
from functools import cache
from typing import Any

import pytest

_LISTING_S, _RELEASE_S = 180, 60
# No test begins after this share of a lease, so that the lease seldom ends during one.
_USED_SHARE = 0.75


def _command() -> str:
    found = shutil.which("phonerack", path=sysconfig.get_path("scripts")) or shutil.which("phonerack")
    return found or pytest.fail("the `phonerack` command, which leases a phone, is not on PATH", pytrace=False)


@cache
def known_phones() -> list[dict[str, Any]]:
    done = subprocess.run(
        [_command(), "devices", "--json"], stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=_LISTING_S
    )
    if not done.stdout.startswith("["):
        pytest.fail(f"Phonerack cannot list the phones: {done.stderr.strip()}", pytrace=False)
    return [facts for facts in json.loads(done.stdout) if facts["health"] != "unusable"]


class Lease:
    """A leased phone. The constructor waits for it, for as long as the command does."""

    def __init__(self, options: Sequence[str], config: pytest.Config) -> None:
        capture = config.pluginmanager.getplugin("capturemanager")
        with capture.global_and_fixture_disabled() if capture else nullcontext():
            terminal = os.dup(2)
        # In a session of its own, so that after Ctrl-C the fixtures can still tidy up the phone.
        self._process = subprocess.Popen(
            [_command(), "lease", *options, "--json"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        self._said: deque[bytes] = deque(maxlen=5)
        self._relay = threading.Thread(target=self._pass_on_progress, args=[terminal], daemon=True)
        self._relay.start()
        assert self._process.stdout
        try:
            line = self._process.stdout.readline()
        except BaseException:
            self._process.terminate()
            self.end()
            raise
        if not line:
            self.end()
            pytest.fail(f"no phone was leased: {b''.join(self._said).decode(errors='replace')}".strip(), pytrace=False)
        granted = json.loads(line)
        self.facts: dict[str, Any] = granted["phone"]
        now = datetime.now(UTC)
        self._renew_at = now + _USED_SHARE * (datetime.fromisoformat(granted["until"]) - now)
        self._environment: dict[str, str] = granted["environment"]

    def _pass_on_progress(self, terminal: int) -> None:
        assert self._process.stderr
        with self._process.stderr as lines:
            for line in lines:
                self._said.append(line)
                with suppress(OSError):
                    os.write(terminal, b"\nphonerack: " + line)
        os.close(terminal)

    @property
    def has_time_left(self) -> bool:
        return self._process.poll() is None and datetime.now(UTC) < self._renew_at

    @contextmanager
    def aiming_adb(self) -> Iterator[None]:
        """Makes `adb`, and adbutils' own client, reach this phone."""
        import adbutils  # before the variables change, since its client keeps what they say at this moment

        with pytest.MonkeyPatch.context() as patch:
            for name, value in self._environment.items():
                patch.setenv(name, value)
            # Tests may hold the client since their import, so it changes in place.
            for name, value in vars(adbutils.AdbClient()).items():
                patch.setattr(adbutils.adb, name, value)
            yield

    def end(self) -> None:
        process = self._process
        assert process.stdin and process.stdout
        process.stdin.close()
        try:
            process.wait(_RELEASE_S)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
        process.stdout.close()
        self._relay.join(1)
