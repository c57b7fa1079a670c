"""Prepares a build's log for storage, and scans it for compile errors and host problems."""

import re
from pathlib import Path

from humanize import naturalsize

from workers.common.secret_masking import SecretMasker
from workers.common.text import decode

_START_BYTES, _END_BYTES = 1 << 20, 3 << 20
_PACKAGE = (
    r"CMake Error.*\n\s+(?:Could NOT find (\S+)|By not providing \"Find(\S+)\.cmake\""
    r"|Could not find a (?:package )?configuration file (?:provided by|for package)\s+\"(\S+)\")"
)
_SIGNS = {
    _PACKAGE: "the build needs {}, which CMake cannot find: install it, or give its folder under the build's `defines`",
    r"(?m)([^\s:]+): (?:[Cc]ommand )?not found$|^g?make\S*: ([^\s:]+): No such file": (
        "the build needs {}, a command that this host lacks: install it"
    ),
    r"error: '?([^\s:']+)(?:: No such file|' file not found)|(?:cannot find|unable to find library) (-l[\w.+-]+)"
    r"|No module named '(\S+)'|Package '?([^\s']+?)'?,? (?:was )?not found": (
        "the build needs {}, which it cannot find: install its package"
    ),
    "No space left on device|Disk quota exceeded": "the host may be out of disk: free some",
    "File size limit exceeded|File too large": "a file passed the host's limit: raise `ulimit -f`",
    r"(?m)Killed signal terminated|unable to execute command: Killed|virtual memory exhausted|Cannot allocate memory"
    r"|terminated with signal 9|out of memory|(?:^|\] )Killed(?:: 9)?$": (
        "the host may have run out of memory: lower CMAKE_BUILD_PARALLEL_LEVEL, or make's -j"
    ),
    r"Could not resolve host|Temporary failure in name resolution|Connection (?:refused|timed out|reset)|curl: \(\d+\)"
    r"|Network is unreachable|Failed to connect": "a download failed: check the host's network, or use `add`",
}
_COMPILE_ERROR = re.compile(r"(?m)^\S+:\d+(?::\d+)?: error: |undefined (?:reference to|symbol:) ")


def stored_log(path: Path, redactor: SecretMasker) -> str:
    """Reads a log with its secrets masked. Keeps only the start and the end of a long log."""
    with path.open("rb") as file:
        if (left_out := path.stat().st_size - _START_BYTES - _END_BYTES) <= 0:
            return redactor.text(decode(file.read(_START_BYTES + _END_BYTES)))
        start = file.read(_START_BYTES)
        file.seek(_START_BYTES + left_out)
        end = file.read(_END_BYTES)
    # Drop the lines that were cut, because the masker would not recognise part of a secret.
    kept = decode(start.rpartition(b"\n")[0]), decode(end.partition(b"\n")[2])
    return redactor.text(f"\n[{naturalsize(left_out)} left out]\n".join(kept))


def host_advice(log: str) -> str | None:
    """Returns advice if the log shows a host problem, such as a missing package or a full disk."""
    for sign, advice in _SIGNS.items():
        if found := re.search(sign, log):
            return advice.format(next(filter(None, found.groups()), ""))
    return None


def has_compile_error(log: str) -> bool:
    return bool(_COMPILE_ERROR.search(log))
