"""Diagnoses a failed launch from how it ended, its console output and logcat."""

import re
import traceback
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from workers.artifacts.instructions import USUALLY_GUARDED
from workers.common.errors import CodeError, JobAborted
from workers.common.text import last_lines
from workers.device.adb_device import OutputFlood
from workers.device.launching import LaunchResult
from workers.logs.blocks import blocks
from workers.logs.diagnosis import VAGUE, Diagnoser
from workers.logs.formats import LogFormat
from workers.logs.signatures import advice_for

# Android's signal numbers, which may differ from the host's.
_SIGNALS = {1: "SIGHUP", 2: "SIGINT", 4: "SIGILL", 5: "SIGTRAP", 6: "SIGABRT", 7: "SIGBUS", 8: "SIGFPE"}
_SIGNALS |= {9: "SIGKILL", 11: "SIGSEGV", 15: "SIGTERM"}
# In a pipeline or a script, the status is a later command's, and only the shell's own line reports a crash.
_CRASHES = {"Segmentation fault": "SIGSEGV", "Illegal instruction": "SIGILL", "Bus error": "SIGBUS"}
_CRASHES |= {"Aborted": "SIGABRT", "Floating point exception": "SIGFPE"}
_TOLD_BY_A_SHELL = re.compile(rf"(?m)(?:^|: line \d+: +\d+ )({'|'.join(_CRASHES)})(?: ?\(core dumped\))?(?: *$| {{2}})")
_SENT_BY_OTHERS = ("SIGHUP", "SIGINT", "SIGKILL", "SIGTERM")
# A busy phone can cause one of these by itself.
_SOFT = ("timeout", "killed", "missing_metric", "connection_lost", "port_taken")
# These say only that something went wrong, so even a vague line of the log says more.
_BLANK = ("exit_status", "missing_metric", "unreadable_output", "missing_file", "no_answer", "connection_lost")
_CERTAIN = ("timeout", "output_flood", "illegal_instruction")
_WORDING = {
    "wrong_architecture": "was built for another kind of processor",
    "connection_lost": "lost its connection before it had answered",
    "port_taken": "found its port taken",
}


class Failure(CodeError):
    """A failure of the program under test, with its kind and advice.

    `message` completes "the program ...". `detail` is the log line that shows the cause, or else the last lines.
    """

    def __init__(self, kind: str, message: str, detail: str | None = None, advice: str | None = None) -> None:
        super().__init__(message)
        self.kind = kind
        self.detail = detail or None
        self.advice = advice or advice_for(kind)
        self.could_be_the_phone = kind in _SOFT
        self.quotes_stdout = False


class NoVerdict(JobAborted):
    """Raised when a cell cannot be finished, and skipping it could hide a fault of the head."""


def cannot_start(why: CodeError | str) -> Failure:
    return Failure("cannot_start", f"cannot start: {why}")


def raised(error: Exception) -> str:
    """Describes an unexpected exception and where it came from, in one line for a plugin's author."""
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {last_lines(str(error), 1)} ({Path(place.filename).name}, line {place.lineno})"


def how_it_died(ended: LaunchResult, timeout_s: float) -> Failure | None:
    if ended.stopped == "timeout":
        return Failure("timeout", f"did not finish within {timeout_s:g} s")
    if ended.stopped:
        return Failure(ended.stopped, _WORDING.get(ended.stopped, str(OutputFlood())))
    told = None if ended.exit_code else _TOLD_BY_A_SHELL.search(ended.stderr)
    if not ended.exit_code and not told:
        return None
    if name := _CRASHES[told[1]] if told else _SIGNALS.get((ended.exit_code or 0) - 128):
        kind = "illegal_instruction" if name == "SIGILL" else "killed" if name in _SENT_BY_OTHERS else "crash"
        return Failure(kind, f"died of {name}")
    return Failure("exit_status", f"exited with status {ended.exit_code}")


def diagnosed(
    failure: Failure,
    ended: LaunchResult,
    logcat: str,
    tools: Sequence[LogFormat],
    has: Collection[str],
    used: Callable[[], Sequence[str]],
) -> Failure:
    """Refines a failure with the cause that the logs show.

    `has` lists the phone's CPU features, and `used` returns those that the build's code uses.
    """
    diagnoser = Diagnoser(tools)
    for block in blocks([ended.stdout, "\n", ended.stderr, "\n", logcat]):
        diagnoser.feed(block)
    found = diagnoser.diagnosis(has_result=False, failed=True, killed=failure.kind == "killed")
    kind, message, advice = failure.kind, str(failure), failure.advice
    detail = last_lines(ended.stderr, 12) or (ended.stdout.strip() and f"stdout:\n{last_lines(ended.stdout, 12)}")
    quotes_stdout = not last_lines(ended.stderr, 1)
    if found and _says_more(found.kind, kind):
        if found.kind != kind:
            message = _WORDING.get(found.kind, f"{message} ({found.kind})")
        kind, advice = found.kind, found.advice
        # If the matched line is vague, keep the lines around it.
        if found.line and (kind not in VAGUE or found.line not in detail or quotes_stdout):
            detail, quotes_stdout = found.line, False
    if kind == "illegal_instruction":
        message += _missing_features(found.features if found and found.features else used(), has)
        advice = advice_for(kind)
    refined = Failure(kind, message, detail, advice)
    refined.quotes_stdout = quotes_stdout and bool(detail)
    # A server that cannot listen exits by itself, so there its ending says nothing about whose fault it is.
    if kind != "port_taken":
        refined.could_be_the_phone = failure.could_be_the_phone and kind in (*_SOFT, "out_of_memory")
    return refined


def _says_more(logged: str, ending: str) -> bool:
    """Whether the kind of failure found in the log is more informative than the kind from how the launch ended."""
    if ending in _CERTAIN:
        return logged == ending
    # An app that went away seems killed, until its log shows a crash.
    return logged not in VAGUE or ending in (*_BLANK, logged) or (ending, logged) == ("killed", "crash")


def _missing_features(used: Sequence[str], has: Collection[str]) -> str:
    telling = [name for name in used if name not in USUALLY_GUARDED]
    if lacking := [name for name in telling or used if name not in has]:
        return f": its code uses {', '.join(lacking)}, which the phone lacks"
    return f": its code uses {', '.join(telling)}, though the phone lists that" if telling else ""
