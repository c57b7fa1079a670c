"""Runs the code under test on a phone, and leaves no process of it behind."""

import shlex
import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from workers.device.phone import ROOT, OutputFlood, Phone, Transcript
from workers.errors import Cancelled, LabError, Overdue
from workers.text import decode

_RECORDS = f"{ROOT}/launches"
_KILL_TIMEOUT_S = 10.0


def processes_of(marker: str) -> str:
    """A command that lists /proc/PID/environ for each process of a launch.

    A process group is not enough: `setsid` and `timeout` leave it. But children keep their environment.
    """
    return f'grep -alF "PHONERACK_LAUNCH={marker}" /proc/[0-9]*/environ 2>/dev/null'


# The loop catches processes that fork meanwhile.
_SWEEP = (
    f'sweep() {{ for _ in 1 2 3 4 5; do found=$({processes_of("$1")}); [ -n "$found" ] || break;'
    " for f in $found; do f=${f%/environ}; kill -s KILL ${f##*/} 2>/dev/null; done; done;"
    f' rm -f {_RECORDS}/"$1"; }}; '
)


@dataclass(frozen=True)
class Ended:
    """A launch that exited, or that was `stopped` for its time or the size of its output."""

    stdout: str
    stderr: str
    exit_code: int | None
    stopped: str | None
    duration_s: float


def launch(
    phone: Phone,
    command: str,
    *,
    folder: str,
    env: Mapping[str, str],
    timeout_s: float,
    cores: str | None = None,
    watch: Callable[[str], object] = lambda _: None,
) -> Ended:
    """Run a shell command in `folder`. `cores` is a mask. `watch` is called often, with the launch's marker."""
    marker = uuid.uuid4().hex
    assignments = " ".join(f"{name}={shlex.quote(value)}" for name, value in env.items())
    pin = f"taskset {cores} " if cores else ""
    script = (
        f"{_SWEEP}mkdir -p {_RECORDS}; echo $$ >{_RECORDS}/{marker}; ulimit -c 0; "
        f"cd {shlex.quote(folder)} && {assignments} PHONERACK_LAUNCH={marker} {pin}sh -c {shlex.quote(command)}; "
        f"status=$?; sweep {marker}; exit $status"
    )
    deadline = phone.deadline(timeout_s, "the launch")
    transcript, stopped, started = Transcript(), None, time.monotonic()

    def check() -> None:
        deadline.check()
        watch(marker)

    try:
        phone.shell(script, check, into=transcript)
    except (Overdue, OutputFlood) as error:
        # If this fails too, it was the phone that hung and not the program: a lab fault.
        _kill(phone, marker)
        stopped = "timeout" if isinstance(error, Overdue) else "output_flood"
    except (Cancelled, LabError):
        with suppress(LabError):
            _kill(phone, marker)
        raise
    stdout, stderr = decode(bytes(transcript.stdout)), decode(bytes(transcript.stderr))
    return Ended(stdout, stderr, transcript.exit_code, stopped, time.monotonic() - started)


def _kill(phone: Phone, marker: str) -> None:
    group = f'read -r group <{_RECORDS}/{marker} && kill -s KILL -- "-$group"'
    phone.uncancellable().ask(f"{_SWEEP}({group}) 2>/dev/null; sweep {marker}", "stopping a launch", _KILL_TIMEOUT_S)


def stop_leftovers(phone: Phone) -> None:
    """End launches whose worker or link died. Only markers count here: process ids are reused."""
    phone.ask(
        f'{_SWEEP}for record in {_RECORDS}/*; do [ ! -f "$record" ] || sweep "${{record##*/}}"; done',
        "stopping earlier launches",
    )
