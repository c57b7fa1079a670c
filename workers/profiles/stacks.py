"""Adds up one launch's samples by call stack."""

from collections.abc import Callable
from dataclasses import dataclass

from google.protobuf.message import DecodeError

from workers.artifacts.symbols import SymbolTable
from workers.common.text import decode
from workers.profiles.functions import UNNAMED, Functions, library_of
from workers.profiles.simpleperf_format import BadTrace, message, split_trace

# The numbers of a sample's functions, from the running one outwards.
Stack = tuple[int, ...]
DEEPEST = 64
_MOST_LOST = 0.05
_LONGEST_SAMPLE_MS = 10_000
_FRAME_TAG = 3 << 3 | 2


@dataclass(frozen=True)
class Stacks:
    """The milliseconds of CPU time in each of a launch's stacks, and the number of samples that they come from."""

    times_ms: dict[Stack, float]
    samples: int


class _Frames(dict[bytes, int]):
    """The number of each frame's function, by the frame's bytes."""

    def __init__(self, functions: Functions, files: dict[int, tuple[str, list[bytes], SymbolTable | None]]) -> None:
        self._functions, self._files, self._parse = functions, files, message("Frame").FromString

    def __missing__(self, data: bytes) -> int:
        frame = self._parse(data)
        library, symbols, table = self._files[frame.file]
        symbol = decode(symbols[at]) if (at := frame.symbol) >= 0 else table and table.name_at(frame.address)
        number = self[data] = self._functions.number(library, symbol or UNNAMED)
        return number


def read_stacks(trace: bytes, functions: Functions, unstripped: Callable[[str], SymbolTable | None]) -> Stacks:
    """Reads a trace in simpleperf's format. `unstripped` gives the symbols of a file that has none on the phone."""
    try:
        return _read(trace, functions, unstripped)
    except (DecodeError, LookupError):
        raise BadTrace("it is damaged") from None


def _read(trace: bytes, functions: Functions, unstripped: Callable[[str], SymbolTable | None]) -> Stacks:
    counts, summary = split_trace(trace)
    files = {
        file.id: (library_of(path := decode(file.path)), list(file.mangled or file.symbols), unstripped(path))
        for file in summary.files
    }
    totals = summary.totals[0]
    if (found := sum(counts.values())) != totals.samples:
        raise BadTrace(f"it has {found:,} of its {totals.samples:,} samples")
    if totals.lost > _MOST_LOST * (totals.samples + totals.lost):
        raise BadTrace(f"the phone lost {totals.lost:,} samples and kept {totals.samples:,}")
    times_ms: dict[Stack, float] = {}
    number_of, parse = _Frames(functions, files).__getitem__, message("Stack").FromString
    known: dict[bytes, tuple[Stack, float]] = {}
    for data, count in counts.items():
        # Most samples differ only in their first frame, which follows its field's tag and its one-byte size.
        end = 2 + data[1]
        if not (callers := known.get(rest := data[end:])):
            sample = parse(rest)
            callers = known[rest] = tuple(map(number_of, sample.frames[: DEEPEST - 1])), sample.nanoseconds / 1e6
        if data[0] != _FRAME_TAG or callers[1] > _LONGEST_SAMPLE_MS:
            raise BadTrace("it is damaged")
        stack = (number_of(data[2:end]), *callers[0])
        times_ms[stack] = times_ms.get(stack, 0) + count * callers[1]
    return Stacks(times_ms, totals.samples)
