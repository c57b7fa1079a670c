"""Parses a log in one pass, with all the readers of this package."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property

from workers.common.text import printable
from workers.logs.blocks import LogBlock, blocks
from workers.logs.diagnosis import Diagnoser, Diagnosis
from workers.logs.figures import FigureReader
from workers.logs.formats import LogFormat
from workers.logs.litert_offload import LitertReader
from workers.logs.llama_offload import LlamaReader
from workers.logs.operators import Operator, OperatorReader
from workers.logs.records import COUNTER, LoggedMetric
from workers.logs.tool_findings import ToolFindings
from workers.protocol.offload import Offload

_GGML_PREFIXES = {"ggml_vulkan": "vulkan", "ggml_opencl": "opencl", "ggml-hex": "hexagon"}
_DRIVERS = {
    "OpenCL": re.compile(r"ggml_opencl: OpenCL driver: ([^\n]{1,200})"),
    "Vulkan": re.compile(r"ulkan(?:: 0 =|0:) ([^\n|]{1,200}) \| uma"),
}


class Log:
    """A parsed log: its measurements, offload, driver versions and cause of failure.

    `pieces` are joined with no separator. `tools` are the runtimes whose own lines are read too. An error in the
    reader of an only tool is raised. Among several tools it costs only that one's findings.
    """

    def __init__(self, pieces: Iterable[str], tools: Sequence[LogFormat] = ()) -> None:
        self._figures, self._litert, self._diagnoser = FigureReader(), LitertReader(), Diagnoser(tools)
        self._llama = {"console": LlamaReader(), "logcat": LlamaReader()}
        # Runtimes that share a reader must not count its findings twice.
        readers = {tool.log_reader: tool for tool in reversed(tools) if tool.log_reader}
        self._tools = [ToolFindings(tool, reader, guarded=len(tools) > 1) for reader, tool in reversed(readers.items())]
        self._operators = {"console": OperatorReader(), "logcat": OperatorReader()}
        self._drivers: dict[str, str] = {}
        for block in blocks(pieces):
            self._feed(block)

    @classmethod
    def of(cls, *streams: str, tools: Sequence[LogFormat] = ()) -> "Log":
        """Parse several whole streams, such as stdout and stderr, as one log."""
        return cls((piece for stream in streams for piece in (stream, "\n")), tools)

    def _feed(self, block: LogBlock) -> None:
        for reader in (self._figures, self._litert, self._diagnoser, self._llama[block.channel]):
            reader.feed(block)
        for tool in self._tools:
            tool.feed(block)
        self._operators[block.channel].feed(block.text)
        for name, pattern in _DRIVERS.items():
            if match := pattern.search(block.text):
                self._drivers[name] = printable(match[1])

    @cached_property
    def figures(self) -> list[LoggedMetric]:
        """The measurements. A runtime's own reading of a metric replaces the common one."""
        own = [figure for tool in self._tools for figure in tool.figures]
        known = {(figure.name, figure.case) for figure in own}
        return [figure for figure in self._figures.figures() if (figure.name, figure.case) not in known] + own

    @property
    def drivers(self) -> dict[str, str]:
        return self._drivers | {name: version for tool in self._tools for name, version in tool.drivers.items()}

    @property
    def own_operators(self) -> list[Operator]:
        """The times of operators that the runtimes' readers found."""
        return [row for tool in self._tools for row in tool.operators]

    @property
    def operators(self) -> list[Operator]:
        console, logcat = (reader.totals.rows() for reader in self._operators.values())
        return (console or logcat) + self.own_operators

    @cached_property
    def offload(self) -> list[Offload]:
        """How much work each backend took. Empty if the tool used no backend other than the plain CPU."""
        return [] if all(entry.backend == "cpu" for entry in self._entries) else self._entries

    @cached_property
    def _entries(self) -> list[Offload]:
        llama = self._llama["console"].entries() or self._llama["logcat"].entries()
        return [*llama, *self._litert.entries(), *(entry for tool in self._tools for entry in tool.offload)]

    @property
    def cpu_only(self) -> bool:
        """Whether the log shows that no accelerator did any work. False if the log does not say."""
        return bool(self._entries or self.fallback) and not any(entry.accelerates for entry in self._entries)

    @property
    def is_cut(self) -> bool:
        """Whether findings were dropped, because the log has too many or a runtime's reader failed."""
        return (
            self._figures.full
            or self._litert.full
            or any(reader.full for reader in self._llama.values())
            or any(reader.totals.full for reader in self._operators.values())
            or any(tool.is_cut for tool in self._tools)
        )

    @property
    def metrics(self) -> dict[str, float]:
        """The last value of each metric that belongs to no row."""
        return {figure.name: figure.value for figure in self.figures if figure.case is None}

    @property
    def rows(self) -> dict[str, dict[str, float]]:
        """The metrics of each row, by the row's name.

        A sweep inside a tool repeats a row with other settings. The repeats are named with `#2`, `#3` and so on.
        """
        rows, seen = {}, Counter[str]()
        for figure in self.figures:
            if figure.case is not None:
                seen[figure.case] += 1
                rows[figure.case + (f"#{seen[figure.case]}" if seen[figure.case] > 1 else "")] = {
                    figure.name: figure.value
                }
        return rows

    @property
    def fallback(self) -> str | None:
        """The line that shows that an accelerator went unused, unless another accelerator took over."""
        line = self._diagnoser.fallback
        started = {backend for reader in self._llama.values() for backend in reader.banners}
        gave_up = {backend for prefix, backend in _GGML_PREFIXES.items() if prefix in (line or "")}
        if any(entry.accelerates for entry in self.offload) or (gave_up and started - gave_up and not self._entries):
            return None
        return line

    def diagnosis(self, *, failed: bool = False, killed: bool = False) -> Diagnosis | None:
        preludes = ("load_ms", "peak_memory_mb", COUNTER)
        has_result = any(not figure.name.startswith(preludes) for figure in self.figures)
        return self._diagnoser.diagnosis(has_result=has_result, failed=failed, killed=killed)
