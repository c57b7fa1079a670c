import os
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from workers.common.blobs import BlobStore, hash_file
from workers.common.errors import LabError
from workers.device.adb_device import AdbDevice
from workers.protocol import File


def require(present, what):
    """Skip where a tool is missing, except in CI."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.03)
    return result


def wait_until_it_answers(adb, adb_serial):
    """adb lists a phone as `device` for a moment after its link drops, so only an answer shows that it is back."""

    def answers():
        with suppress(LabError):
            return AdbDevice(adb, adb_serial).ask("echo back", "waiting for the phone")

    wait_for(answers)


class Sleep:
    """A long `sleep` command whose processes can be told from all others on the host."""

    def __init__(self):
        self.seconds = f"100.{uuid.uuid4().int % 10**8}"

    def __str__(self):
        return f"sleep {self.seconds}"

    def alive(self):
        return [p for p in psutil.process_iter(["cmdline"]) if self.seconds in (p.info["cmdline"] or [])]


class HostFiles(BlobStore):
    """A flasher's source that needs no coordinator."""

    def publish(self, chunks):
        return self.add(chunks)

    def link(self, path):
        """Stores a large file without a copy."""
        sha256 = hash_file(path)
        self.path(sha256).parent.mkdir(parents=True, exist_ok=True)
        if not self.has(sha256):
            self.path(sha256).symlink_to(path)
        return sha256

    def file(self, path, content, mode=0o644):
        if isinstance(content, Path):
            return File(path=path, sha256=self.link(content), size=content.stat().st_size)
        return File(path=path, sha256=self.add([content]), size=len(content), mode=mode)


@contextmanager
def with_command(virtual, name, body):
    path = virtual.system.folder / "system/bin" / name
    before = path.read_text() if path.exists() else f'#!/bin/sh\nPATH=/usr/bin:/bin exec {name} "$@"'
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    yield
    path.write_text(before)
