"""The fixture for the device contract checks: the phone, test files and assertion helpers."""

import random
import threading
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path

from workers.common.blobs import BlobStore
from workers.common.errors import LabError
from workers.common.text import shorten
from workers.device.adb_device import ROOT, AdbDevice
from workers.device.adb_server import AdbServer
from workers.device.flashing import Flasher, build_folder, stored_path
from workers.device.launch_spec import LaunchSpec
from workers.device.launching import LaunchResult, launch
from workers.protocol import File, PhoneFacts, Tree

AWKWARD = 'it\'s a "$(name)" 中*'
_MODEL_BYTES = 3_000_001  # spans several writes of a push, and ends in a partial frame


class Mismatch(LabError):
    """The phone did not behave as Phonerack requires.

    `what` is Phonerack's description. `got` is the phone's output, which is redacted in the report.
    """

    def __init__(self, what: str, got: object = "") -> None:
        self.what, self.got = what, shorten(got if isinstance(got, str) else repr(got), 400).strip()
        super().__init__(f"{what}: {self.got}" if self.got else what)


class Shortfall(Mismatch):
    """The phone lacks an optional capability. Phonerack still works on it, so this is only a warning."""


class NotOffered(Mismatch):
    """The phone lacks something that many phones lack. That is no fault, so it is only said."""


def expect(what: str, got: object, wanted: object) -> None:
    if got != wanted:
        raise Mismatch(f"{what} should be {wanted!r}, but was", repr(got))


def output(ended: LaunchResult) -> str:
    """Returns a launch's stdout. Raises Mismatch if the launch failed."""
    if ended.exit_code != 0:
        raise Mismatch(f"a command ended with {ended.stopped or f'status {ended.exit_code}'}", ended.stderr)
    return ended.stdout


class RecordingPhone(AdbDevice):
    """An AdbDevice that records the raw output given to the parsers, by section name."""

    def __init__(self, server: AdbServer, adb_serial: str, cancel: threading.Event | None) -> None:
        super().__init__(server, adb_serial, cancel)
        self.outputs: dict[str, str] = {}

    def sections(self, commands: dict[str, str], what: str, seconds: float = 30) -> dict[str, str]:
        found = super().sections(commands, what, seconds)
        self.outputs |= found
        return found

    def script(self, script: str, what: str, seconds: float = 60) -> str:
        output = super().script(script, what, seconds)
        if script.startswith("df "):
            self.outputs["df"] = output
        return output


class PhoneUnderCheck:
    """A phone being checked, with the test build and model that the checks push to it.

    Every test file is derived from a unique `mark`, so none is shared with a user's build.
    """

    def __init__(self, phone: RecordingPhone, scratch: Path) -> None:
        self.phone = phone
        self.facts: PhoneFacts | None = None
        self.mark = f"check-{uuid.uuid4().hex[:12]}"
        self.folder = f"{ROOT}/{self.mark}"
        self._store = BlobStore(scratch)
        self.content = random.Random(self.mark).randbytes(_MODEL_BYTES)
        self.model = self._file("model", self.content, 0o644)
        self.tree = Tree(
            files=[
                self._file("bin/tool", f"# {self.mark}\ncat lib/current\n".encode(), 0o755),
                self._file(f"lib/{AWKWARD}", self.mark.encode(), 0o640),
            ],
            links={"lib/current": AWKWARD},
            folders=["-empty"],
        )

    def _file(self, path: str, content: bytes, mode: int) -> File:
        return File(path=path, sha256=self._store.add([content]), size=len(content), mode=mode)

    def flash(self) -> int:
        """Pushes the test build and model, and returns the number of bytes sent."""
        flasher = Flasher(self.phone, self._store)
        flasher.flash([self.tree], {self.mark: self.model})
        return flasher.pushed_bytes

    def run(
        self,
        command: str,
        *,
        folder: str | None = None,
        env: Mapping[str, str] | None = None,
        timeout_s: float = 30,
        cores: str | None = None,
        watch: Callable[[str], object] = lambda _: None,
    ) -> LaunchResult:
        spec = LaunchSpec(command, folder or self.folder, timeout_s, env or {}, cores, scratch=f"{self.folder}/scratch")
        return launch(self.phone, spec, watch=lambda: watch(spec.marker))

    @property
    def removal(self) -> str:
        """An idempotent shell command that removes everything the checks put on the phone."""
        stored = [build_folder(self.tree), *map(stored_path, [self.model, *self.tree.files])]
        keys = [path.removeprefix(f"{ROOT}/") for path in stored]
        paths = [*keys, *(f"stamps/{key}" for key in keys), "partial", f"models/{self.mark}", self.mark]
        # A check's children may still be writing there, and a new file makes `rm` fail.
        removing = f"for _ in 1 2 3 4 5 6 7 8; do rm -rf {' '.join(paths)} && break; done"
        return f"[ ! -d {self.folder} ] || {{ cd {ROOT} && {removing}; }}"
