"""A script that provides Android's `stat -c` and `sha256sum`, for hosts whose own commands differ."""

import hashlib
import os
import re
import stat
import sys
from datetime import UTC, datetime
from pathlib import Path


def _describe(template: str, path: str) -> str:
    info = os.lstat(path)
    seconds, nanoseconds = divmod(info.st_mtime_ns, 10**9)
    fields = {
        "n": path,
        "s": str(info.st_size),
        "i": str(info.st_ino),
        "a": f"{stat.S_IMODE(info.st_mode):o}",
        "y": f"{datetime.fromtimestamp(seconds, UTC):%F %T}.{nanoseconds:09} +0000",
    }
    return re.sub("%(.)", lambda match: fields.get(match[1], "?"), template)


def _main(name: str, *arguments: str) -> None:
    if name == "stat":
        for path in arguments[2:]:
            print(_describe(arguments[1], path))
        return
    for path in arguments or ("-",):
        with os.fdopen(0, "rb", closefd=False) if path == "-" else Path(path).open("rb") as file:
            print(f"{hashlib.file_digest(file, 'sha256').hexdigest()}  {path}")


if __name__ == "__main__":
    try:
        _main(*sys.argv[1:])
    except OSError as error:
        sys.exit(f"{sys.argv[1]}: {error.filename}: {error.strerror}")
