"""Parses a log in one pass, with all the readers of this package."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import cached_property

from workers.common.text import printable
from workers.logs.blocks import LogBlock, blocks
from workers.logs.diagnosis import Diagnoser, Diagnosis
from workers.logs.figures import FigureReader
from workers.logs.litert_offload import LitertReader
from workers.logs.llama_offload import LlamaReader
from workers.logs.records import COUNTER, LoggedMetric
from workers.protocol.offload import Offload

_GGML_PREFIXES = {"ggml_vulkan": "vulkan", "ggml_opencl": "opencl", "ggml-hex": "hexagon"}
_DRIVERS = {
    "OpenCL": re.compile(r"ggml_opencl: OpenCL driver: ([^\n]{1,200})"),
    "Vulkan": re.compile(r"ulkan(?:: 0 =|0:) ([^\n|]{1,200}) \| uma"),
    "Genie": re.compile(r"Using libGenie\.so version (\S{1,40})"),
}


class Log:
    """A parsed log: its measurements, offload, driver versions and cause of failure.

    `pieces` are joined with no separator. `figures` and `offload` are in the log's order.
    """

    def __init__(self, pieces: Iterable[str]) -> None:
        self._figures, self._litert, self._diagnoser = FigureReader(), LitertReader(), Diagnoser()
        self._llama = {"console": LlamaReader(), "logcat": LlamaReader()}
        self.drivers: dict[str, str] = {}
        for block in blocks(pieces):
            self._feed(block)

    @classmethod
    def of(cls, *streams: str) -> "Log":
        """Parse several whole streams, such as stdout and stderr, as one log."""
        return cls(piece for stream in streams for piece in (stream, "\n"))

    def _feed(self, block: LogBlock) -> None:
        for reader in (self._figures, self._litert, self._diagnoser, self._llama[block.channel]):
            reader.feed(block)
        for name, pattern in _DRIVERS.items():
            if match := pattern.search(block.text):
                self.drivers[name] = printable(match[1])

    @cached_property
    def figures(self) -> list[LoggedMetric]:
        return self._figures.figures()

    @cached_property
    def offload(self) -> list[Offload]:
        """How much work each backend took. Empty if llama.cpp knew of no device other than the CPU."""
        return [] if all(entry.backend == "cpu" for entry in self._entries) else self._entries

    @cached_property
    def _entries(self) -> list[Offload]:
        return [*(self._llama["console"].entries() or self._llama["logcat"].entries()), *self._litert.entries()]

    @property
    def cpu_only(self) -> bool:
        """Whether the log shows that no accelerator did any work. False if the log does not say."""
        return bool(self._entries or self.fallback) and not any(entry.accelerates for entry in self._entries)

    @property
    def is_cut(self) -> bool:
        """Whether findings were dropped because the log has too many."""
        return self._figures.full or self._litert.full or any(reader.full for reader in self._llama.values())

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
