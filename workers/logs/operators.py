"""Reads the times of operators from the logs of llama.cpp's accelerators and of LiteRT."""

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from workers.common.text import printable, shorten

CPU, DELEGATE = "cpu", "delegate"
_MOST_OPERATORS, _LONGEST_NAME = 5000, 200
_NUMBER = r"\d[\d.]{0,20}(?:e[+-]?\d{1,3})?"

# Older versions give no total. A name can have a fusion's prefix, a type and a shape.
_VULKAN = re.compile(rf"^([A-Z][^\n:]{{0,200}}): (\d{{1,9}}) x ({_NUMBER}) us\b", re.M)
_VULKAN_SHAPE = re.compile(r"\(.*|,? (?:[a-z]\w*=|dst\b|q\(|[A-Z]\w*=).*")
_HEXAGON = re.compile(
    rf"profile-op ([^\s|:]{{1,100}})[|: ](?:(?!profile-op )[^\n]){{0,4000}}?[| ](?:op-)?usec ({_NUMBER})"
)
_OPENCL_HEADER = "op name, kernel name, exec duration (ms)"
_OPENCL = re.compile(rf"^[^\n]{{0,200}}?,(\w{{1,100}}),({_NUMBER}),\d+x\d+x\d+,", re.M)
_LITERT_TABLE, _LITERT_START, _LITERT_RUNS = "= Run Order =", "Benchmark Initialization:", "Regular Benchmark Runs:"
_LONGEST_LINE = 1000
_LITERT_DELEGATE = re.compile(r"delegate|dispatch_op|^litert_", re.I)


@dataclass(frozen=True)
class Operator:
    """The time and the calls of one kind of operator in one launch. `backend` is where it ran."""

    name: str
    backend: str
    time_ms: float
    calls: int = 1


class OperatorTotals:
    """Adds up operators by name and backend. `full` is set when it drops some for lack of room."""

    def __init__(self) -> None:
        self._totals: dict[tuple[str, str], tuple[float, int]] = {}
        self.full = False

    def add(self, rows: Iterable[Operator]) -> None:
        totals = self._totals
        for row in rows:
            if (key := (row.name, row.backend)) not in totals:
                key = shorten(printable(row.name), _LONGEST_NAME), shorten(printable(row.backend), _LONGEST_NAME)
            time_ms, calls = totals.get(key, (0, 0))
            if key not in totals and len(totals) >= _MOST_OPERATORS:
                self.full = True
            elif math.isfinite(time_ms + row.time_ms) and row.time_ms >= 0:
                totals[key] = time_ms + row.time_ms, calls + int(row.calls)

    def rows(self) -> list[Operator]:
        return [Operator(*key, *total) for key, total in self._totals.items()]


class OperatorReader:
    """Adds up the operators that ggml and LiteRT timed. Shapes are left out, so that the rows are few.

    It remembers headings, since a table can go on in the next block of a log.
    """

    def __init__(self) -> None:
        self.totals = OperatorTotals()
        self._has_vulkan = self._has_opencl = False
        self._is_starting = self._header_is_next = False
        self._columns: list[str] = []

    def feed(self, text: str) -> None:
        for read in (self._vulkan, _hexagon, self._opencl, self._litert):
            self.totals.add(read(text))

    def _vulkan(self, text: str) -> Iterator[Operator]:
        self._has_vulkan |= "Vulkan Timings:" in text
        for row in _VULKAN.finditer(text) if self._has_vulkan else ():
            with suppress(ValueError):
                calls = int(row[2])
                yield Operator(_VULKAN_SHAPE.sub("", row[1]), "vulkan", calls * float(row[3]) / 1000, calls)

    def _opencl(self, text: str) -> Iterator[Operator]:
        """The first column is a tensor's name, so the rows are named by their kernels."""
        if not self._has_opencl:
            _, header, text = text.partition(_OPENCL_HEADER)
            self._has_opencl = bool(header)
        for row in _OPENCL.finditer(text):
            with suppress(ValueError):
                yield Operator(row[1], "opencl", float(row[2]), 1)

    def _litert(self, text: str) -> Iterator[Operator]:
        """Only the tables in run order count, and not those of the tool's start."""
        headings = (_LITERT_TABLE, _LITERT_START, _LITERT_RUNS)
        if not (self._header_is_next or self._columns or any(heading in text for heading in headings)):
            return
        for line in (line[:_LONGEST_LINE] for line in text.strip("\n").split("\n")):
            if _LITERT_START in line or _LITERT_RUNS in line:
                self._is_starting = _LITERT_START in line
            if self._header_is_next and "node type" in line:
                names = re.findall(r"\[([^\]]+)\]", line) or [name.strip() for name in line.split(",")]
                self._columns = [name.replace("_", " ").lower() for name in names[1:-1]]
            elif "====" in line or not line.strip():
                self._columns = []
            elif self._columns:
                yield from _litert_row(self._columns, line)
            self._header_is_next = _LITERT_TABLE in line and not self._is_starting


def read_operators(*streams: str, own: Iterable[Operator] = ()) -> list[Operator]:
    """Adds up a launch's operators: those in its streams, and a runtime's `own`."""
    totals = OperatorTotals()
    totals.add(own)
    for text in streams:
        reader = OperatorReader()
        reader.feed(text)
        totals.add(reader.totals.rows())
    return totals.rows()


def _hexagon(text: str) -> Iterator[Operator]:
    for row in _HEXAGON.finditer(text):
        if row[1] != "OPBATCH":  # the total of other rows
            with suppress(ValueError):
                yield Operator(row[1], "hexagon", float(row[2]) / 1000, 1)


def _litert_row(columns: list[str], line: str) -> Iterator[Operator]:
    # A type or a name can hold spaces and commas, so a row is found by its run of numbers.
    numbers = rf"[\s,]+(-?{_NUMBER}|-?nan)%?" * len(columns)
    if row := re.fullmatch(rf"(\S.*?){numbers}[\s,]+(.*)", " ".join(line.split())):
        kind, *values, name = row.groups()
        with suppress(KeyError, ValueError, OverflowError):
            found = dict(zip(columns, map(float, values), strict=True))
            calls, is_delegated = int(found["times called"]), name.startswith(("Delegate/", "[Delegate]"))
            backend = DELEGATE if is_delegated or _LITERT_DELEGATE.search(kind) else CPU
            yield Operator(kind.removeprefix("Delegate/"), backend, found["avg ms"] * calls, calls)
