"""Runs pytest once on the host, in a copy of one side's build, with adb aimed at the job's phone."""

import json
import os
import shutil
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest_phonerack
from pytest_phonerack.excerpts import ends
from workers.common.deadline import POLL_S
from workers.common.process import Child, fixed_environment
from workers.common.text import decode
from workers.device.flashing import build_folder, model_path
from workers.device.lock import verify_lock
from workers.device.stalls import Stalled, stalls_to
from workers.gateway.direct import phone_access
from workers.measure.context import JobContext
from workers.measure.launch.failures import Failure, NoVerdict
from workers.measure.pytest_run.records import Records
from workers.measure.variant import Variant
from workers.runtimes.built_in.pytest_suite import PytestOptions

OUT_OF_TIME = "out_of_time"
_OF_THE_HOST = ("ANDROID_HOME", "ANDROID_SDK_ROOT", "ANDROID_NDK_HOME", "JAVA_HOME", "LD_LIBRARY_PATH")
_CONSTANT = {"LANG": "C.UTF-8", "TZ": "UTC", "COLUMNS": "120", "PYTHONUNBUFFERED": "1"}
_OWN_ARGUMENTS = ("-p", "pytest_phonerack.recorder", "--rootdir=.", "--color=no", "--show-capture=no")
_MOST_BYTES, _KEPT_CONSOLE = 256 << 20, 1 << 20
_VERIFY_EVERY_S, _LONG_STALL_S, _GRACE_S = 3, 5, 2
_SENT_BY_OTHERS = (signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGTERM)


@dataclass
class Ended:
    """What one run of pytest left. `failure` is set if it died or was stopped; `folder` is where it ran."""

    folder: str
    records: Records = field(default_factory=Records)
    exit_code: int | None = None
    failure: Failure | None = None
    console: str = ""


class PytestProcess:
    """One run of pytest. `watch` is called often while it works."""

    def __init__(self, context: JobContext, variant: Variant, watch: Callable[[Records], None]) -> None:
        self._context = context
        self._variant = variant
        self._watch = watch
        self._options = PytestOptions.model_validate(variant.cell.options)

    def run(self, scratch: Path, arguments: Sequence[str], only: Sequence[str]) -> Ended:
        """With `only`, tests that are not under one of those node ids are left out."""
        context, order = self._context, self._context.order
        about = order.phone.model_dump() | {"alias": order.alias, "tags": order.tags, "adb_serial": order.adb_serial}
        with TemporaryDirectory(dir=scratch, prefix="pytest-", ignore_cleanup_errors=True) as name:
            folder = Path(name).resolve()
            self._lay_out(folder)
            ended = Ended(str(folder / "build"))
            recording = {"PHONERACK_RECORDING": json.dumps({"path": str(folder / "records"), "only": list(only)})}
            with phone_access(context.phone, about) as access, (folder / "console").open("ab") as console:
                env = self._environment(folder, access) | recording
                command = [self._python(folder, env), "-m", "pytest", *_OWN_ARGUMENTS, *arguments]
                with Child(command, stdout=console, cwd=folder / "build", env=env, grace_s=_GRACE_S) as child:
                    try:
                        self._follow(child, folder, ended)
                    except Failure as failure:
                        ended.failure = failure
            ended.console = _kept(folder / "console")
        # Whatever the tests made of it, a phone that was lost meanwhile is the lab's.
        verify_lock(self._context.phone)
        return ended

    def _lay_out(self, folder: Path) -> None:
        tree, build = self._variant.tree, folder / "build"
        paths = [*tree.folders, *self._variant.paths]
        # A tree can come from a client, and links come last, so that nothing is written through one.
        if outside := [path for path in paths if not Path(os.path.normpath(build / path)).is_relative_to(build)]:
            raise NoVerdict(f"the build's {outside[0]} lies outside its folder")
        for place in (build, folder / "tmp", folder / "plugin", *(build / path for path in tree.folders)):
            place.mkdir(parents=True, exist_ok=True)
        for path in self._variant.paths:
            (build / path).parent.mkdir(parents=True, exist_ok=True)
        for file in tree.files:
            self._context.phone.pause(0)  # raises once the job is cancelled
            # A copy, because a test may write to it.
            shutil.copyfile(self._context.blobs.fetch(file.sha256), build / file.path)
            (build / file.path).chmod(file.mode & 0o777)
        for path, target in tree.links.items():
            (build / path).symlink_to(target)
        (folder / "plugin" / pytest_phonerack.__name__).symlink_to(Path(pytest_phonerack.__file__).parent)
        (folder / "records").touch()
        # pytest's search for a config ends here, before it reaches the host's own files.
        (folder / "pytest.ini").touch()

    def _environment(self, folder: Path, access: Mapping[str, str]) -> dict[str, str]:
        variant, own = self._variant, self._options.env
        ours = {**access, "PYTHONPATH": str(folder / "plugin"), "PHONERACK_BUILD": build_folder(variant.tree)}
        if model := variant.files.get("model"):
            ours["PHONERACK_MODEL"] = model_path(variant.folder_of("model"), model)
        joined = {name: own[name] + os.pathsep + ours[name] for name in ("PATH", "PYTHONPATH") if name in own}
        return fixed_environment(*_OF_THE_HOST) | _CONSTANT | {"TMPDIR": str(folder / "tmp")} | own | ours | joined

    def _python(self, folder: Path, env: Mapping[str, str]) -> str:
        name = os.path.expanduser(self._options.interpreter)  # noqa: PTH111 - Path raises for an unknown user
        if found := shutil.which(folder / "build" / name if "/" in name else name, path=env["PATH"]):
            return str(found)
        raise NoVerdict(f"the worker's host has no {name}; install it there, or change the suite's `python`")

    def _follow(self, child: Child, folder: Path, ended: Ended) -> None:
        """Waits for pytest to end, and raises Failure if it did not end in the ordinary way."""
        context, records, timeout_s = self._context, ended.records, self._context.order.measure.timeout_s
        verified_at = moved_at = time.monotonic()
        with (folder / "records").open("rb") as file, stalls_to(context.phone) as stalls:
            stalled_s = 0.0
            while child.running:
                context.phone.pause(POLL_S)
                if records.follow(file):
                    moved_at, stalled_s = time.monotonic(), stalls.stalled_s
                self._watch(records)
                if time.monotonic() > verified_at + _VERIFY_EVERY_S:  # or a test may wait long for a phone that is gone
                    verify_lock(self._context.phone)
                    verified_at = time.monotonic()
                if max(file.tell(), (folder / "console").stat().st_size) > _MOST_BYTES:
                    raise Failure("output_flood", f"printed more than {_MOST_BYTES >> 20} MiB")
                if time.monotonic() > moved_at + timeout_s and child.running:
                    if (lost_s := stalls.stalled_s - stalled_s) >= min(_LONG_STALL_S, timeout_s / 2):
                        raise Stalled(f"the worker or its link to the phone stood still for {lost_s:.0f} s in a test")
                    advice = "If it needs longer, raise measure.timeout_s."
                    raise Failure("timeout", f"did not finish within {timeout_s:g} s", advice=advice)
                if not context.budget.left_s and child.running:
                    raise Failure(OUT_OF_TIME, "ran out of time", advice="raise measure.budget_s")
            records.follow(file)
        ended.exit_code = code = child.wait(context.phone.deadline(1, "ending pytest"))
        if code < 0:
            ended.exit_code = 128 - code
            raise Failure("killed" if -code in _SENT_BY_OTHERS else "crash", f"died of {_signal_name(-code)}")
        if not records.is_finished:
            raise Failure("exit_status", f"exited with status {code}")


def _signal_name(number: int) -> str:
    with suppress(ValueError):
        return signal.Signals(number).name
    return f"signal {number}"


def _kept(console: Path) -> str:
    with console.open("rb") as file:
        start = file.read(_KEPT_CONSOLE)
        file.seek(max(len(start), console.stat().st_size - _KEPT_CONSOLE))
        return ends(decode(start + file.read(_KEPT_CONSOLE)), _KEPT_CONSOLE)
