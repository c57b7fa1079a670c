"""The interface through which a runtime teaches the log reader its own tool's lines."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from workers.logs.operators import Operator
from workers.logs.records import LoggedMetric
from workers.logs.signatures import Signature
from workers.protocol.offload import Hardware, Offload


@dataclass(frozen=True)
class Driver:
    """The version of a driver or library, as a log gives it."""

    name: str
    version: str


Finding = LoggedMetric | Offload | Operator | Driver


class LogReader:
    """Finds one tool's figures, offload, operator times and drivers. Each log gets a new reader.

    `explain` gives every log to every reader, so match only what is particular to the tool.
    """

    def feed(self, text: str) -> Iterable[Finding]:
        """Reads the next whole lines, which have no colours or logcat prefixes, and a line break at each end."""
        return ()

    def finish(self) -> Iterable[Finding]:
        """The findings that had to wait for the end of the log."""
        return ()


class LogFormat:
    """What one tool's log can say."""

    # The lines that show why a launch failed, the most specific first.
    signatures: ClassVar[Sequence[Signature]] = ()

    # Regular expressions for the lines which show that the tool gave up an accelerator, and went on with the CPU.
    fallbacks: ClassVar[Sequence[str]] = ()

    # The tool's own backends, which `expect.backend` can then name, with the hardware of each if that is fixed.
    backends: ClassVar[Mapping[str, Hardware | None]] = {}

    log_reader: ClassVar[type[LogReader] | None] = None
