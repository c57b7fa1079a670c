"""Finds instruments, the built-in ones included, through the `phonerack.instruments` entry point."""

from collections.abc import Iterable
from functools import cache
from importlib.metadata import EntryPoints, entry_points

from workers.common.plugins import load_plugin
from workers.instruments.interface import Instrument
from workers.protocol.expectations import Direction

# Every job has these. The first one's wrapper is the innermost.
BUILT_IN = ("peak-memory", "counters", "energy", "operators", "simpleperf")


@cache
def _installed() -> EntryPoints:
    return entry_points(group="phonerack.instruments")


@cache
def load_instrument(name: str) -> type[Instrument]:
    instrument: type[Instrument] = load_plugin(_installed(), name, Instrument)
    return instrument


def metrics_of(names: Iterable[str] | None) -> dict[str, Direction]:
    return {metric: better for name in names or () for metric, better in load_instrument(name).metrics.items()}
