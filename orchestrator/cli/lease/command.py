"""Runs the user's command or shell on the user's own terminal, for as long as the lease lasts."""

import os
import signal
import subprocess
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path

from orchestrator.cli.support.output import tell
from workers.common.deadline import POLL_S
from workers.common.errors import LabError

_LAST_WORDS_S, _NEWS_S = 10, 2
# Waits on a pipe that only this process holds, and ends the command if that closes without a word, as after kill -9.
_LIFELINE = 'read -r _ || kill -s "$1" "$2"'


def run_command(
    command: Sequence[str], env: Mapping[str, str], ended: Future[str], broken: Collection[bytes], *, is_shell: bool
) -> int:
    """Returns the command's exit status, as a shell gives it. If the lease ends first, stops it and raises.

    A shell is left open instead, since it may hold unsaved work. `broken` has the kinds of adb's streams that broke.
    """
    stop = signal.SIGHUP if is_shell else signal.SIGTERM  # an interactive shell ignores SIGTERM
    with subprocess.Popen(command, env=env) as process:
        _pass_on_signals(process, stop)
        watch = ["/bin/sh", "-c", _LIFELINE, "sh", stop.name.removeprefix("SIG"), str(process.pid)]
        quiet = subprocess.DEVNULL
        with subprocess.Popen(
            watch, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
        ) as guard:
            while process.poll() is None and not ended.done():
                with suppress(subprocess.TimeoutExpired):
                    process.wait(POLL_S)
            was_cut_short = process.returncode is None
            if was_cut_short and is_shell:
                tell(f"\nThe lease has ended: {ended.result()}. Type `exit` to leave this shell.")
            elif was_cut_short:
                process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_LAST_WORDS_S)
                process.kill()
            status = process.wait()
            guard.communicate(b"\n")
    if not is_shell:
        if broken:  # a farm cuts the streams before it says that the lease has ended
            wait([ended], _NEWS_S)
        # A command that fails as its phone is taken away has not failed by itself.
        if was_cut_short or (ended.done() and (status or broken)):
            raise LabError(f"the lease ended before the command did: {ended.result()}")
        if not status and b"exec" in broken:  # adb exits with 0 however such a stream ends
            raise LabError(
                "the connection to the phone broke during `adb exec-out` or the like, so data may be missing"
            )
    return status if status >= 0 else 128 - status


def _pass_on_signals(process: subprocess.Popen[bytes], stop: signal.Signals) -> None:
    """Leaves it to the command whether a signal ends it. The phone is kept until it has cleaned up."""

    def pass_on(number: int, _: object) -> None:
        if number == signal.SIGTERM:
            process.send_signal(stop)
        elif number == signal.SIGHUP or not _is_in_foreground():  # a terminal's keys reach the command too
            process.send_signal(number)

    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, pass_on)


def _is_in_foreground() -> bool:
    with suppress(OSError), Path("/dev/tty").open("rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
