"""Runs one runtime's `LogReader` over a log, and keeps a limited number of its findings."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property

from workers.common.text import printable, shorten
from workers.logs.blocks import MOST_FINDINGS, Channel, LogBlock
from workers.logs.figures import is_measured
from workers.logs.formats import Driver, Finding, LogFormat, LogReader
from workers.logs.operators import Operator, OperatorTotals
from workers.logs.records import LoggedMetric
from workers.protocol.offload import Offload

log = logging.getLogger(__name__)


def _name(text: str) -> str:
    return shorten(printable(text), 200)


class _Findings:
    """The findings of one channel."""

    def __init__(self, tool: LogFormat, reader: LogReader) -> None:
        self._tool = tool
        self.reader = reader
        self.figures: list[LoggedMetric] = []
        self.offload: list[Offload] = []
        self.operators = OperatorTotals()
        self.drivers: dict[str, str] = {}
        self.full = False

    def add(self, findings: Iterable[Finding]) -> None:
        for found in findings:
            if isinstance(found, Operator):
                self.operators.add([found])
            elif len(self.figures) + len(self.offload) + len(self.drivers) >= MOST_FINDINGS:
                self.full = True
            elif isinstance(found, Driver):
                self.drivers[_name(found.name)] = _name(found.version)
            elif isinstance(found, Offload):
                hardware = found.hardware or self._tool.backends.get(found.backend)
                self.offload.append(found.model_copy(update={"hardware": hardware}))
            elif is_measured(found):
                self.figures.append(
                    LoggedMetric(_name(found.name), found.value, _name(found.case) if found.case else None)
                )


class ToolFindings:
    """What one runtime's reader finds. Tools write to the console and to logcat, so the console is preferred.

    If a `guarded` reader raises, it is reported, and none of its findings count.
    """

    def __init__(self, tool: LogFormat, reader: type[LogReader], guarded: bool) -> None:
        self._tool, self._reader, self._guarded = tool, reader, guarded
        self._failed = False
        with self._guard():
            self._start(reader)

    def _start(self, reader: type[LogReader]) -> None:
        self._channels: dict[Channel, _Findings] = {
            "console": _Findings(self._tool, reader()),
            "logcat": _Findings(self._tool, reader()),
        }

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._guarded:
                raise
            name = f"{self._reader.__module__}.{self._reader.__qualname__}"
            log.warning("the log reader %s failed, so its findings are left out: %s", name, _name(repr(error)))
            self._failed = True
            self._start(LogReader)  # which finds nothing

    def feed(self, block: LogBlock) -> None:
        own = self._channels[block.channel]
        with self._guard():
            own.add(own.reader.feed(block.text))

    @cached_property
    def _finished(self) -> tuple[_Findings, _Findings]:
        with self._guard():
            for own in self._channels.values():
                own.add(own.reader.finish())
        return self._channels["console"], self._channels["logcat"]

    @property
    def figures(self) -> list[LoggedMetric]:
        console, logcat = self._finished
        printed = {(figure.name, figure.case) for figure in console.figures}
        return console.figures + [figure for figure in logcat.figures if (figure.name, figure.case) not in printed]

    @property
    def offload(self) -> list[Offload]:
        console, logcat = self._finished
        return console.offload or logcat.offload

    @property
    def operators(self) -> list[Operator]:
        console, logcat = self._finished
        return console.operators.rows() or logcat.operators.rows()

    @property
    def drivers(self) -> dict[str, str]:
        console, logcat = self._finished
        return logcat.drivers | console.drivers

    @property
    def is_cut(self) -> bool:
        return any(own.full or own.operators.full for own in self._finished) or self._failed
