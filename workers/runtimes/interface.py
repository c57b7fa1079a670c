"""A runtime knows one tool's command line and output, and nothing of phones or verdicts."""

import posixpath
import re
import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, ClassVar, Generic, TypedDict, TypeVar

from pydantic import AfterValidator, Field, JsonValue

from workers.common.errors import CodeError
from workers.common.placeholders import fill_shell
from workers.logs.reader import Log
from workers.protocol.expectations import ConfigModel, Direction, OneOrMore
from workers.protocol.offload import Offload

__all__ = ["Case", "Offload", "Options", "Output", "Place", "Reading", "Runtime"]

ANY_ACCELERATOR = "accelerator"
_PLATFORM = r"android(?:[_-](?:arm64(?:-v8a)?|aarch64|arm|armv7a?|armeabi-v7a|x86_64|x86))?"


def without_platform(file_name: str) -> str:
    """Such as `litert_lm_main`, for `litert_lm_main.android_arm64`."""
    return re.sub(rf"^{_PLATFORM}[_-]|[._-]{_PLATFORM}$", "", file_name)


class ToolError(CodeError):
    """A failure that a tool reports while it exits 0. The message completes "the program ..."."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


def _package(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z]\w*(\.[A-Za-z]\w*)+", text, re.ASCII):
        raise ValueError(f"expected a package name such as com.example.app, not '{text}'")
    return text


def _event(text: str) -> str:
    if not re.fullmatch(r"[a-zA-Z][\w.-]{1,50}(:[uk])?", text, re.ASCII):
        raise ValueError(f"expected one of simpleperf's events, such as cpu-cycles, not '{text}'")
    return text


Package = Annotated[str, AfterValidator(_package)]


def _cores(text: str) -> str:
    if text not in ("big", "little") and not re.fullmatch(r"(0x)?0*[1-9a-f][0-9a-f]{0,7}", text, re.I):
        raise ValueError(f"expected big, little or a hexadecimal mask such as f0, not '{text}'")
    return text


class Options(ConfigModel):
    """The keys of a suite's `with`. Subclass it; it is a pydantic model."""

    model: str | None = Field(None, description="A name from `models`.")
    cores: Annotated[str, AfterValidator(_cores)] | None = Field(
        None, description="Pins it to big, little or a hexadecimal mask."
    )
    env: dict[Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")], str] = Field(
        default_factory=dict, description="Environment variables."
    )
    counters: OneOrMore[Annotated[str, AfterValidator(_event)]] | None = Field(
        None, description="Events for simpleperf, such as cpu-cycles."
    )
    run_as: Package | None = Field(None, description="A debuggable app to run inside.")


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
    `scratch` is a folder that is empty when each launch starts.
    """

    files: Sequence[str]
    paths: Mapping[str, str]
    values: Mapping[str, JsonValue]
    write: str | None = None
    read: str | None = None
    scratch: str = "."
    _ask: Callable[[str], str] = field(default=lambda _: "", repr=False)

    def program(self, name: str, *older_names: str) -> str:
        """The build's file with the first of these names that it has, wherever it lies, quoted for the shell.

        A name may have a platform before or after it, as releases' files do.
        """
        for wanted in (name, *older_names):
            if found := [path for path in self.files if posixpath.normpath(wanted) in (path, posixpath.basename(path))]:
                return shlex.quote("./" + min(found, key=len))
        for wanted in (name, *older_names):
            if found := [path for path in self.files if without_platform(posixpath.basename(path)) == wanted]:
                return shlex.quote("./" + min(found, key=lambda path: (not re.search("arm64|aarch64", path), path)))
        raise CodeError(f"the build has no file called {name}")

    def help(self, program: str, flag: str = "--help") -> str:
        """What the program prints for this flag, asked once in a job. Empty before the build is on the phone."""
        return self._ask(f"{program} {flag}")

    def fill(self, command: str) -> str:
        """Replace `{model}` and the suite's other `{names}` in a shell command, safely quoted."""
        return fill_shell(command, {**self.values, **self.paths})


@dataclass(frozen=True)
class Output:
    """`logcat` has the launch's own lines, for a runtime that `reads_logcat`."""

    stdout: str
    stderr: str
    logcat: str = ""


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
    drivers: Mapping[str, str] = field(default_factory=dict)


class _Evidence(TypedDict):
    offload: Sequence[Offload]
    cpu_only: bool
    drivers: Mapping[str, str]


def evidence_in(log: Log) -> _Evidence:
    return {"offload": log.offload, "cpu_only": log.cpu_only, "drivers": log.drivers}


OptionsT = TypeVar("OptionsT", bound=Options)


class Runtime(ABC, Generic[OptionsT]):
    options: type[OptionsT]
    # The names that the tool's program has had, the latest first.
    programs: ClassVar[tuple[str, ...]] = ()

    # Options that hold a shell command. Their `{names}` are left for `Place.fill`.
    shell_options: ClassVar[frozenset[str]] = frozenset()

    # Options that name an entry of `models`, which is then put on the phone.
    file_options: ClassVar[frozenset[str]] = frozenset({"model"})

    reads_logcat: ClassVar[bool] = False

    def backend(self, options: OptionsT) -> str | None:
        """The backend that these options ask for. If the CPU does the work instead, the case fails."""
        return None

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
