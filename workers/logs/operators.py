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
_HEXAGON = re.compile(rf"profile-op ([^\s|:]{{1,100}})[|: ][^\n]{{0,4000}}?[| ](?:op-)?usec ({_NUMBER})")
_OPENCL_HEADER = "op name, kernel name, exec duration (ms)"
_OPENCL = re.compile(rf"^[^\n]{{0,200}}?,(\w{{1,100}}),({_NUMBER}),\d+x\d+x\d+,", re.M)
_LITERT_TABLE = re.compile(r"=+ Run Order =+\r?\n([^\n]*node type[^\n]*)\n(.*?)(?:\n[ \t\r]*\n|\n[^\n]*====|\Z)", re.S)
_LITERT_SECTION = re.compile(r"(Benchmark Initialization|Regular Benchmark Runs):")
_LITERT_DELEGATE = re.compile(r"delegate|dispatch_op|^litert_", re.I)


@dataclass(frozen=True)
class Operator:
    """The time and the calls of one kind of operator in one launch. `backend` is where it ran."""

    name: str
    backend: str
    time_ms: float
    calls: int = 1


class OperatorTotals:
    """Adds up operators by name and backend."""

    def __init__(self) -> None:
        self._totals: dict[tuple[str, str], tuple[float, int]] = {}

    def add(self, rows: Iterable[Operator]) -> None:
        totals = self._totals
        for row in rows:
            key = shorten(printable(row.name), _LONGEST_NAME), shorten(printable(row.backend), _LONGEST_NAME)
            if math.isfinite(row.time_ms) and row.time_ms >= 0 and (key in totals or len(totals) < _MOST_OPERATORS):
                time_ms, calls = totals.get(key, (0, 0))
                totals[key] = time_ms + row.time_ms, calls + row.calls

    def rows(self) -> list[Operator]:
        return [Operator(*key, *total) for key, total in self._totals.items()]


def library_operators(text: str) -> Iterator[Operator]:
    """The operators that ggml and LiteRT timed. Shapes are left out, so that the rows are few."""
    return (row for read in (_vulkan, _hexagon, _opencl, _litert) for row in read(text))


def read_operators(*streams: str, own: Iterable[Operator] = ()) -> list[Operator]:
    """Adds up a launch's operators: those in its streams, and a runtime's `own`."""
    totals = OperatorTotals()
    totals.add(own)
    for text in streams:
        totals.add(library_operators(text))
    return totals.rows()


def _vulkan(text: str) -> Iterator[Operator]:
    for row in _VULKAN.finditer(text) if "Vulkan Timings:" in text else ():
        with suppress(ValueError):
            yield Operator(_VULKAN_SHAPE.sub("", row[1]), "vulkan", int(row[2]) * float(row[3]) / 1000, int(row[2]))


def _hexagon(text: str) -> Iterator[Operator]:
    for row in _HEXAGON.finditer(text):
        if row[1] != "OPBATCH":  # the total of other rows
            with suppress(ValueError):
                yield Operator(row[1], "hexagon", float(row[2]) / 1000, 1)


def _opencl(text: str) -> Iterator[Operator]:
    """The first column is a tensor's name, so the rows are named by their kernels."""
    for row in _OPENCL.finditer(text.partition(_OPENCL_HEADER)[2]):
        with suppress(ValueError):
            yield Operator(row[1], "opencl", float(row[2]), 1)


def _litert(text: str) -> Iterator[Operator]:
    if " Run Order " not in text:
        return
    first, *sections = _LITERT_SECTION.split(text)
    runs = [body for title, body in zip(sections[::2], sections[1::2], strict=True) if title.startswith("Regular")]
    for header, body in (table for part in (first, *runs) for table in _LITERT_TABLE.findall(part)):
        names = re.findall(r"\[([^\]]+)\]", header) or [name.strip() for name in header.split(",")]
        figures = [name.replace("_", " ").lower() for name in names[1:-1]]
        # A type or a name can hold spaces and commas, so a row is found by its run of numbers.
        numbers = rf"[\s,]+(-?{_NUMBER}|-?nan)%?" * len(figures)
        pattern = re.compile(rf"\s*(\S.*?){numbers}[\s,]+(.*)")
        for row in filter(None, (pattern.fullmatch(" ".join(line[:1000].split())) for line in body.split("\n"))):
            kind, *values, name = row.groups()
            with suppress(KeyError, ValueError, OverflowError):
                found = dict(zip(figures, map(float, values), strict=True))
                calls, is_delegated = int(found["times called"]), name.startswith(("Delegate/", "[Delegate]"))
                backend = DELEGATE if is_delegated or _LITERT_DELEGATE.search(kind) else CPU
                yield Operator(kind.removeprefix("Delegate/"), backend, found["avg ms"] * calls, calls)
