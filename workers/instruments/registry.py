"""Finds instruments, the built-in ones included, through the `phonerack.instruments` entry point."""

from collections.abc import Iterable
from functools import cache
from importlib.metadata import EntryPoints, entry_points

from workers.common.errors import UsageError
from workers.common.text import suggest
from workers.instruments.interface import Instrument
from workers.protocol.expectations import Direction

# Every job has these. The first one's wrapper is the innermost.
BUILT_IN = ("peak-memory", "counters", "energy", "operators", "simpleperf")


@cache
def _installed() -> EntryPoints:
    return entry_points(group="phonerack.instruments")


@cache
def load_instrument(name: str) -> type[Instrument]:
    installed = _installed()
    if name not in installed.names:
        raise UsageError(f"no instrument is called '{name}'; {suggest(name, installed.names)}")
    try:
        instrument = installed[name].load()
    except Exception as error:
        raise UsageError(f"instrument '{name}' ({installed[name].value}) cannot be loaded: {error!r}") from error
    if not (isinstance(instrument, type) and issubclass(instrument, Instrument)):
        raise UsageError(f"instrument '{name}' ({installed[name].value}) is not a subclass of Instrument")
    return instrument


def metrics_of(names: Iterable[str] | None) -> dict[str, Direction]:
    return {metric: better for name in names or () for metric, better in load_instrument(name).metrics.items()}
