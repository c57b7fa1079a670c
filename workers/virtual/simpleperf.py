"""A script that turns a recording of Linux perf into the output of `simpleperf report-sample --protobuf`.

A virtual phone's simpleperf records with the host's perf, so its samples are real.
"""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from workers.profiles.simpleperf_format import message, write_trace

_FRAME = re.compile(rb"\s*([0-9a-f]+) (.*) \((.*)\)")
_UNKNOWN = b"[unknown]"
_TIMEOUT_S = 240


@cache
def _segments(path: bytes) -> list[tuple[int, int, int]]:
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    try:
        with open(path, "rb") as file:  # noqa: PTH123
            return [
                (one["p_offset"], one["p_filesz"], one["p_vaddr"]) for one in ELFFile(file).iter_segments("PT_LOAD")
            ]
    except (OSError, ELFError):
        return []


def _address(path: bytes, offset: int) -> int:
    """perf gives an offset into the file, and simpleperf the address that the file's symbols use."""
    return next((offset - at + address for at, size, address in _segments(path) if 0 <= offset - at < size), offset)


def _records(listing: bytes) -> Iterator[bytes]:
    files: dict[bytes, tuple[int, dict[bytes, int]]] = {}
    record, count = message("Records"), 0
    for block in listing.split(b"\n\n"):
        period, *lines = block.strip().split(b"\n")
        frames: list[dict[str, int]] = []
        for offset, symbol, path in (frame.groups() for frame in map(_FRAME.fullmatch, lines) if frame):
            if frames and path == _UNKNOWN:  # like simpleperf, stop where frame pointers lead nowhere
                break
            number, symbols = files.setdefault(path, (len(files), {}))
            if symbol == _UNKNOWN:
                frames.append({"file": number, "symbol": -1, "address": _address(path, int(offset, 16))})
            else:
                frames.append({"file": number, "symbol": symbols.setdefault(symbol, len(symbols))})
        if frames:
            count += 1
            yield record(samples=[{"frames": frames, "nanoseconds": int(period)}]).SerializeToString()
    yield record(totals=[{"samples": count, "lost": 0}]).SerializeToString()
    for path, (number, symbols) in files.items():
        on_the_phone = path.removeprefix(bytes(Path(os.environ["SYSTEM"]).resolve()))
        yield record(
            files=[{"id": number, "path": on_the_phone, "symbols": symbols, "mangled": symbols}]
        ).SerializeToString()


def _main(perf: str, *arguments: str) -> int:
    source, target = (arguments[arguments.index(flag) + 1] for flag in ("-i", "-o"))
    command = [perf, "script", "-i", source, "-F", "period,ip,sym,dso", "--no-demangle", "--no-inline"]
    listed = subprocess.run(command, stdout=subprocess.PIPE, timeout=_TIMEOUT_S, check=False)
    Path(target).write_bytes(write_trace(_records(listed.stdout)))
    return listed.returncode


if __name__ == "__main__":
    sys.exit(_main(*sys.argv[1:]))
