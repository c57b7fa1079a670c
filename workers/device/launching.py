"""Runs the code under test on a phone, and leaves none of its processes behind."""

import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from shlex import quote

from workers.common.errors import Cancelled, DeadlineExceeded, LabError
from workers.common.text import decode
from workers.device.adb_device import ROOT, AdbDevice, LiveInput, OutputFlood, Transcript, removing
from workers.device.app_records import UNDO_INSTALLS
from workers.device.launch_spec import SCRATCH, LaunchSpec
from workers.device.stalls import Stalled, StallMeter, stalls_to

_RECORDS = f"{ROOT}/launches"
_KILL_TIMEOUT_S, _LAST_WORDS_S, _ASK_AGAIN_S = 10.0, 5.0, 1.0
_MOST_TIMED_LINES = 1000
# The last thing on stderr: the phone's uptime at the launch's start and end.
_TIMES = re.compile(rb"\n--- uptime ([\d.]*) ([\d.]*)\n\Z")
_LONGEST_EXTENSION_S = 60.0


def processes_of(marker: str) -> str:
    """A command that lists /proc/PID/environ for each process of a launch.

    A process group is not enough: `setsid` and `timeout` leave it. But children keep their environment.
    """
    # Not -F: with it, the grep of Android 11 to 13 sees nothing after the first variable.
    return f'grep -al "PHONERACK_LAUNCH={marker}" /proc/[0-9]*/environ 2>/dev/null'


# The loop catches processes that fork meanwhile.
_SWEEP = (
    'signal() { found=$(grep -al -e "PHONERACK_LAUNCH=$1" -e "^Max file locks  *$1 "'
    ' /proc/[0-9]*/environ /proc/[0-9]*/limits 2>/dev/null); [ -n "$found" ] || return 1; last=;'
    ' for f in $found; do f=${f%/*}; case "$last" in *"$f "*) continue;; esac; last="$last$f ";'
    ' kill -s "$2" ${f##*/} 2>/dev/null; done; true; };'
    ' sweep() { for _ in 1 2 3 4 5; do signal "$1" KILL || break; done; }; '
)


def _emptying(folder: str) -> str:
    """A command that removes a folder, even if a program made part of it read-only."""
    return f"[ ! -e {folder} ] || rm -rf {folder} 2>/dev/null || {{ chmod -R u+rwx {folder}; rm -rf {folder}; }}"


def as_user(package: str | None, script: str) -> str:
    """A command that runs `script` with an app's rights, or the shell's. Its `$1` is passed on."""
    return f'run-as {package} sh -c {quote(script)} sh "${{1-}}"' if package else script


@dataclass(frozen=True)
class LaunchResult:
    """The output, exit status and timing of a launch.

    `stopped` is set if the launch exceeded its time or output limit. A launch that Phonerack ended because its work was
    done has neither `exit_code` nor `stopped`. `sections` has each wrapper's output by its name. `uptime_s` is the
    phone's at the start and the end, and `lines_at_s` has the time into the launch at which each of the first lines of
    stdout arrived.
    """

    stdout: str
    stderr: str
    exit_code: int | None
    stopped: str | None
    duration_s: float
    marker: str = ""
    sections: Mapping[str, str] = field(default_factory=dict)
    began: float = field(default_factory=time.monotonic)
    uptime_s: tuple[float, float] | None = None
    lines_at_s: Sequence[float] = ()


@dataclass
class Remote:
    """The means by which another thread works a program that stays loaded.

    `turn` numbers the program's current piece of work, and is None while it is idle. Each turn has the whole time
    limit. Setting `abandoned` kills the program.
    """

    stdin: LiveInput = field(default_factory=LiveInput)
    transcript: Transcript = field(default_factory=Transcript)
    turn: int | None = 0
    abandoned: bool = False


class _Timer:
    """A launch's time limit, extended by infrastructure stalls.

    The host's clock alone cannot show an overrun, so the timer asks the phone whether the program is still running.
    """

    def __init__(self, phone: AdbDevice, marker: str, timeout_s: float, meter: StallMeter) -> None:
        self._phone = phone
        self._marker = marker
        self._timeout_s = timeout_s
        self._meter = meter
        self._deadline = phone.deadline(timeout_s, "the launch")
        self._is_ending = False
        self.began = time.monotonic()
        self.overran = False

    def allow_only(self, seconds: float) -> None:
        """Replaces the limit with a short grace period, for a program that was told to exit."""
        self._deadline, self._is_ending = self._phone.deadline(seconds, "ending a launch"), True

    def check(self) -> None:
        try:
            self._deadline.check()
        except DeadlineExceeded:
            if self._is_ending:
                raise
            asked_at = time.monotonic()
            question = f"[ ! -e {_RECORDS}/{self._marker} ] || echo running"
            is_running = bool(self._phone.ask(question, "looking at a launch", _KILL_TIMEOUT_S))
            # Credit stalled time: the program may be waiting for the host to read output, send a request or end it.
            owed_s = self.began + self._timeout_s + self._meter.stalled_s - asked_at
            self.overran = is_running and owed_s <= 0
            if self.overran or asked_at - self.began > 2 * self._timeout_s + _LONGEST_EXTENSION_S:
                raise
            self._deadline = self._phone.deadline(owed_s if is_running else _ASK_AGAIN_S, "the launch")


def launch(
    phone: AdbDevice,
    spec: LaunchSpec,
    *,
    watch: Callable[[], object] = lambda: None,
    is_done: Callable[[Transcript], bool] = lambda _: False,
    remote: Remote | None = None,
) -> LaunchResult:
    """Runs a launch to its end. `watch` is called often while the program works.

    Raises Stalled if the launch overran and an infrastructure stall may be the cause.
    """
    stdin = remote.stdin if remote else b""
    remote = remote or Remote()
    marker, run_as, timeout_s, transcript = spec.marker, spec.run_as, spec.timeout_s, remote.transcript
    lines_at_s: list[float] = []
    counted = 0
    stopped, done, timed = None, False, remote.turn
    timer: _Timer

    def check() -> None:
        nonlocal done, timer, timed, counted
        if remote.abandoned or (phone.cancel and phone.cancel.is_set()):
            raise Cancelled
        if (turn := remote.turn) != timed or turn is None:
            timer, timed = _Timer(phone, marker, timeout_s, meter), turn
        if turn is None:
            return
        timer.check()
        watch()
        if (room := _MOST_TIMED_LINES - len(lines_at_s)) and len(transcript.stdout) > counted:
            lines_at_s.extend([time.monotonic() - timer.began] * min(room, transcript.stdout.count(b"\n", counted)))
            counted = len(transcript.stdout)
        if not done and is_done(transcript):
            done = True
            phone.ask(as_user(run_as, f"{_SWEEP}signal {marker} TERM; true"), "ending a launch", _KILL_TIMEOUT_S)
            timer.allow_only(_LAST_WORDS_S)

    with stalls_to(phone) as meter:
        timer = _Timer(phone, marker, timeout_s, meter)
        try:
            phone.shell(_script(spec), check, stdin=stdin, into=transcript)
        except (DeadlineExceeded, OutputFlood) as error:
            # If this fails too, the phone hung and not the program, which is an infrastructure fault.
            _kill(phone, marker, run_as)
            stopped = None if done else "timeout" if isinstance(error, DeadlineExceeded) else "output_flood"
        except (Cancelled, LabError):
            with suppress(LabError):
                _kill(phone, marker, run_as)
            raise
        duration_s, stalled_s = time.monotonic() - timer.began, meter.stalled_s
    uptime_s = None
    if times := _TIMES.search(bytes(transcript.stderr[-100:])):
        del transcript.stderr[-len(times[0]) :]
        uptime_s = (float(times[1]), float(times[2])) if times[1] and times[2] else None
    if uptime_s and (stalled_s or duration_s > timeout_s):
        duration_s, lines_at_s = uptime_s[1] - uptime_s[0], []
    was_late = stopped == "timeout" or (not stopped and duration_s > timeout_s and (stalled_s > 0 or not done))
    if was_late and not timer.overran and (stopped or stalled_s):
        raise Stalled(f"the worker, its adb server or the link to {phone.adb_serial} stood still during a launch")
    stdout, stderr, sections = decode(bytes(transcript.stdout)), decode(bytes(transcript.stderr)), {}
    for wrapper in reversed(spec.wrappers):
        stderr, sections[wrapper.name] = wrapper.split(stderr)
    exit_code = None if done else transcript.exit_code
    stopped = "timeout" if was_late else stopped
    return LaunchResult(
        stdout, stderr, exit_code, stopped, duration_s, marker, sections, timer.began, uptime_s, lines_at_s
    )


def _marking(marker: str) -> str:
    return f"{{ ulimit -S -x {marker} || ulimit -S -w {marker}; }} 2>/dev/null; "  # shells differ on the letter


def adopt_processes(phone: AdbDevice, marker: str) -> str:
    """Returns a prefix for shell commands. `stop_leftovers` then ends whatever they start, as it does a launch's."""
    phone.ask(f"mkdir -p {_RECORDS} && echo 0 >{_RECORDS}/{marker}", "preparing the phone")
    return f"{_marking(marker)}export PHONERACK_LAUNCH={marker}; "


def _script(spec: LaunchSpec) -> str:
    """Builds the shell script for a launch. The script keeps a record file on the phone while it runs."""
    marker, run_as, scratch = spec.marker, spec.run_as, spec.scratch
    body = (
        f"{_SWEEP}ulimit -c 0; {_emptying(scratch)}; mkdir -p {scratch}; "
        f"{spec.script(_marking(marker))}; sweep {marker}; exit $status"
    )
    return (
        f"set -- {quote(spec.command)}; mkdir -p {_RECORDS}; echo $$ {run_as or ''} >{_RECORDS}/{marker}; "
        # adbd's children are nearly the last to be killed when memory runs out. This is a foreground app's score.
        "echo 0 2>/dev/null >/proc/self/oom_score_adj; "
        f"log -t phonerack {marker} 2>/dev/null; read -r began _ 2>/dev/null </proc/uptime; ({as_user(run_as, body)}); "
        f"status=$?; read -r ended _ 2>/dev/null </proc/uptime; rm -f {_RECORDS}/{marker}; "
        'echo "\n--- uptime $began $ended" >&2; exit $status'
    )


def _kill(phone: AdbDevice, marker: str, run_as: str | None) -> None:
    group = f'read -r group _ <{_RECORDS}/{marker} && kill -s KILL -- "-$group"'
    # Only an app's own user can see and signal what runs with its rights.
    sweep = as_user(run_as, f"{_SWEEP}sweep {marker}")
    forget = removing(f"{_RECORDS}/{marker}")
    phone.uncancellable().ask(f"({group}) 2>/dev/null; {sweep}; {forget}", "stopping a launch", _KILL_TIMEOUT_S)


# Finds processes by marker only, because process ids are reused.
STOP_LEFTOVERS = (
    f'{_SWEEP}for record in {_RECORDS}/*; do [ -f "$record" ] || continue; read -r _ app <"$record"; '
    f'set -- "${{record##*/}}"; sweep "$1"; [ -z "$app" ] || {as_user("$app", _SWEEP + "sweep $1")}; '
    + removing('"$record"')
    + f"; done; status=$?; {_emptying(SCRATCH)}; {UNDO_INSTALLS}; [ $status = 0 ]"
)


def stop_leftovers(phone: AdbDevice) -> None:
    """Ends the launches of a job whose worker or link died, and removes its temporary files and apps."""
    phone.ask(STOP_LEFTOVERS, "stopping earlier launches", 300)


@contextmanager
def pausing(phone: AdbDevice, run_as: str | None) -> Iterator[Callable[[str | None, str | None], bool]]:
    """Yields a function that stops the launch with one marker, and lets the one with another go on.

    It returns whether the latter lost a process while it was stopped. A shell stays open for this, and remembers each
    launch's processes, so a switch is one round trip.
    """
    script = (
        'count() { n=0; for p in $pids; do read -r stat </proc/$p/stat && case "$stat" in *") Z "*) ;;'
        " *) n=$((n + 1));; esac; done; };"
        ' while read -r stop go; do lost=; if [ "$stop" != - ]; then eval "pids=\\$of_$stop";'
        f' [ -n "$pids" ] || for f in $({processes_of("$stop")}); do f=${{f%/*}}; pids="$pids ${{f##*/}}"; done;'
        ' kill -s STOP $pids; count; eval "of_$stop=\\$pids had_$stop=$n"; fi;'
        ' if [ "$go" != - ]; then eval "pids=\\$of_$go had=\\$had_$go"; count; [ $n -ge "${had:-0}" ] || lost=lost;'
        ' kill -s CONT $pids; fi; echo "$lost"; done 2>/dev/null'
    )
    with phone.dialogue(as_user(run_as, script), "switching between programs") as shell:

        def switch(stop: str | None, go: str | None) -> bool:
            shell.say(f"{stop or '-'} {go or '-'}")
            return bool(shell.hear())

        yield switch
