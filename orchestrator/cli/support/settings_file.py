"""Loads settings.env from the home folder into the environment. Variables that are already set win."""

import io
import os
import shlex
from dataclasses import fields

from dotenv.parser import parse_stream

from orchestrator.config.home import OTHERS
from orchestrator.config.settings import Settings, home_folder
from workers.common.errors import UsageError
from workers.common.text import decode_saved, suggest

NAME = "settings.env"
_MOST_BYTES = 64 << 10
_SETTINGS = [f"PHONERACK_{one.name.upper()}" for one in fields(Settings)]
_OF_ANDROID = ("ADB_SERVER_SOCKET", "ANDROID_ADB_SERVER_PORT", "ANDROID_NDK_HOME", "ANDROID_HOME")


# The variables that stand in for flags. Reading them from the commands would import every command.
_OF_FLAGS = [
    f"PHONERACK_{name}"
    for names in (
        "HOST PORT OPEN_READING LEASE LONGEST_LEASE ABSENCE QUARANTINE KEEP RATE_LIMIT PROXY",
        "NAME RECOVER BOOT_TIMEOUT CONNECT BUILDS TRUST_BUILDS UNTRUSTED CACHE_GB DRAIN",
    )
    for name in names.split()
]


_from_file: set[str] = set()


def own_environment() -> dict[str, str]:
    """The user's environment, for the user's own command. It lacks the file's settings, which may be secrets."""
    return {name: value for name, value in os.environ.items() if name not in _from_file}


def apply_settings_file() -> None:
    path = home_folder() / NAME
    if not os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises if the folder is unreadable
        return
    if path.stat().st_mode & OTHERS:
        raise UsageError(f"other users can read or change the settings; type: chmod 600 {shlex.quote(str(path))}")
    try:
        with path.open("rb") as file:
            raw = file.read(_MOST_BYTES + 1)
        if len(raw) > _MOST_BYTES:
            raise UsageError(f"{path}: larger than the limit of {_MOST_BYTES >> 10} KiB")
        text = decode_saved(raw)
    except (OSError, UnicodeError) as error:
        raise UsageError(f"{path}: {getattr(error, 'strerror', None) or 'not UTF-8 text'}") from None
    known, found = {*_SETTINGS, *_OF_ANDROID, *_OF_FLAGS}, {}
    for entry in parse_stream(io.StringIO(text, newline=None)):
        written = entry.original.string
        # No message repeats the line, which may hold a secret.
        where = f"{path}:{entry.original.line + written[: len(written) - len(written.lstrip())].count(chr(10))}"
        if entry.error or (entry.key and entry.value is None) or "\0" in written:
            raise UsageError(f"{where}: expected NAME=VALUE")
        if entry.key == "PHONERACK_HOME":
            raise UsageError(f"{where}: PHONERACK_HOME says where this file is, so set it in the environment")
        if entry.key and entry.key not in known:
            raise UsageError(f"{where}: no setting is called {entry.key}; {suggest(entry.key.upper(), known)}")
        if entry.key and entry.value:
            found[entry.key] = entry.value
    # A token is for one farm, and must not be sent to another that the environment names.
    if os.environ.get("PHONERACK_URL", found.get("PHONERACK_URL")) != found.get("PHONERACK_URL"):
        found.pop("PHONERACK_TOKEN", None)
    _from_file.update(found.keys() - os.environ.keys())
    for name, value in found.items():
        os.environ.setdefault(name, value)
