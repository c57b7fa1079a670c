"""A runtime knows one tool's command line and output, and nothing of phones or verdicts."""

import posixpath
import re
import shlex
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, ClassVar, Generic, TypeVar

from pydantic import AfterValidator, Field, JsonValue

from workers.errors import CodeError
from workers.expectations import Direction, Written
from workers.protocol import Offload
from workers.text import fill_shell

__all__ = ["Case", "Offload", "Options", "Output", "Place", "Reading", "Runtime"]


def _cores(text: str) -> str:
    if text not in ("big", "little") and not re.fullmatch(r"(0x)?0*[1-9a-f][0-9a-f]{0,7}", text, re.I):
        raise ValueError(f"expected big, little or a hexadecimal mask such as f0, not '{text}'")
    return text


class Options(Written):
    """The keys of a suite's `with`. Subclass it; it is a pydantic model."""

    model: str | None = None
    cores: Annotated[str, AfterValidator(_cores)] | None = None
    env: dict[Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")], str] = Field(default_factory=dict)


@dataclass(frozen=True)
class Case:
    """One row that each launch must report.

    `params` adjusts the parameters that the user wrote to this case's own: a value replaces one, and
    None removes one that is not about this case. They identify the case's history. `deterministic`
    names metrics that are the same in every launch, and so need no repeats.
    """

    name: str
    metrics: Mapping[str, Direction]
    params: Mapping[str, JsonValue] = field(default_factory=dict)
    deterministic: Collection[str] = ()


@dataclass(frozen=True)
class Place:
    """Where a launch happens: the build's `files` are in the current folder.

    `paths` has the phone's path for each of the runtime's `file_options`. In a comparison by a runtime
    that `hands_over`, the other side runs first and gets a path to `write`; the head gets it to `read`.
    """

    files: Sequence[str]
    paths: Mapping[str, str]
    values: Mapping[str, JsonValue]
    write: str | None = None
    read: str | None = None

    def program(self, name: str) -> str:
        """The build's file with this name, wherever it lies, quoted for the shell."""
        found = [path for path in self.files if posixpath.basename(path) == name]
        if not found:
            raise CodeError(f"the build has no file called {name}")
        return shlex.quote("./" + min(found, key=len))

    def fill(self, command: str) -> str:
        """Replace `{model}` and the suite's other `{names}` in a shell command, safely quoted."""
        return fill_shell(command, {**self.values, **self.paths})


@dataclass(frozen=True)
class Output:
    stdout: str
    stderr: str


@dataclass(frozen=True)
class Reading:
    """What one launch reported.

    `metrics` is by case name, then by metric. `text` is what the tool produced; if it is
    `generated` language, it must not be empty, looping or garbled. `cpu_only` needs positive evidence, not silence.
    """

    metrics: Mapping[str, Mapping[str, float]]
    text: str | None = None
    generated: bool = False
    offload: Sequence[Offload] = ()
    cpu_only: bool = False


OptionsT = TypeVar("OptionsT", bound=Options)


class Runtime(ABC, Generic[OptionsT]):
    options: type[OptionsT]
    # The names that the tool's program has had, the latest first.
    programs: ClassVar[tuple[str, ...]] = ()

    # Options that hold a shell command. Their `{names}` are left for `Place.fill`.
    shell_options: ClassVar[frozenset[str]] = frozenset()

    # Options that name an entry of `models`, which is then put on the phone.
    file_options: ClassVar[frozenset[str]] = frozenset({"model"})

    def hands_over(self, options: OptionsT) -> bool:
        """Whether the head needs a file from the side that it is compared with; see `Place`."""
        return False

    @abstractmethod
    def cases(self, options: OptionsT) -> Sequence[Case]: ...

    @abstractmethod
    def command(self, options: OptionsT, place: Place) -> str:
        """The shell command of one launch."""

    @abstractmethod
    def read(self, options: OptionsT, output: Output) -> Reading: ...
