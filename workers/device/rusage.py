"""Reads the peak memory of a launch's largest process from the kernel's rusage, through toybox's `time`.

Unlike sampling, this cannot miss a short peak.
"""

import re
from shlex import quote

from workers.device.adb_device import AdbDevice

_TIME = "toybox time -v"  # the shell's own `time` does not report memory
_FOLLOWS = "\n--- rusage\n"
_ROW = re.compile(r"^[A-Z][A-Za-z ()]+: [\d.]+\n", re.M)
_MAX_RSS = re.compile(r"^Max RSS \(KiB\): (\d{1,12})$", re.M)


def has_rusage(phone: AdbDevice) -> bool:
    """Whether the phone's toybox is recent enough to report peak memory."""
    return bool(_MAX_RSS.search(phone.sections({"rusage": f"{_TIME} true 2>&1"}, "checking time")["rusage"]))


def with_rusage(script: str) -> str:
    """A command that runs `script`, passing `$1` on, and then adds its use of resources to stderr."""
    # The shell in between turns a signal into 128 + its number, which `time` does not.
    noted = f"{script}; status=$?; printf %s {quote(_FOLLOWS)} >&2; exit $status"
    return f'{_TIME} sh -c {quote(noted)} sh "$1"'


def split_rusage(stderr: str) -> tuple[str, float | None]:
    """Splits stderr into the program's own output and its peak resident size in MB."""
    own, follows, rest = stderr.rpartition(_FOLLOWS)
    if not follows:
        return stderr, None
    peak = _MAX_RSS.search(rest)
    # A child that outlived the program can write among the rows.
    return own + _ROW.sub("", rest), round(int(peak[1]) / 1024, 1) if peak else None
