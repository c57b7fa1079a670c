"""Adds up one launch's samples by call stack."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from google.protobuf.message import DecodeError

from workers.artifacts.symbols import SymbolTable
from workers.common.text import decode
from workers.profiles.functions import UNNAMED, Functions, library_of
from workers.profiles.simpleperf_format import BadTrace, join_records, message

# The numbers of a sample's functions, from the running one outwards.
Stack = tuple[int, ...]
DEEPEST = 64
_MOST_LOST = 0.05
_LONGEST_SAMPLE_NS = 10**10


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
        symbol = decode(symbols[frame.symbol]) if frame.symbol >= 0 else table and table.name_at(frame.address)
        number = self[data] = self._functions.number(library, symbol or UNNAMED)
        return number


def read_stacks(trace: bytes, functions: Functions, unstripped: Callable[[str], SymbolTable | None]) -> Stacks:
    """Reads a trace in simpleperf's format. `unstripped` gives the symbols of a file that has none on the phone."""
    try:
        return _read(join_records(trace), functions, unstripped)
    except (DecodeError, LookupError):
        raise BadTrace("it is damaged") from None


def _read(records: bytes, functions: Functions, unstripped: Callable[[str], SymbolTable | None]) -> Stacks:
    summary = message("Summary").FromString(records)
    files = {
        file.id: (library_of(path := decode(file.path)), list(file.mangled or file.symbols), unstripped(path))
        for file in summary.files
    }
    # Without times, threads and, if no table needs them, addresses, most samples are equal.
    samples = message("Stacks" if any(table for _, _, table in files.values()) else "NamedStacks").FromString(records)
    samples.DiscardUnknownFields()
    counts = Counter(message("Samples").FromString(samples.SerializeToString()).samples)
    totals = summary.totals[0]
    if counts.total() != totals.samples:
        raise BadTrace(f"it has {counts.total():,} of its {totals.samples:,} samples")
    if totals.lost > _MOST_LOST * (totals.samples + totals.lost):
        raise BadTrace(f"the phone lost {totals.lost:,} samples and kept {totals.samples:,}")
    times_ms: dict[Stack, float] = {}
    number_of, parse = _Frames(functions, files).__getitem__, message("Stack").FromString
    for data, count in counts.items():
        sample = parse(data)
        if not (stack := tuple(map(number_of, sample.frames[:DEEPEST]))) or sample.nanoseconds > _LONGEST_SAMPLE_NS:
            raise BadTrace("it is damaged")
        times_ms[stack] = times_ms.get(stack, 0) + count * sample.nanoseconds / 1e6
    return Stacks(times_ms, totals.samples)
