"""The `Runtime` base class, and the types that its methods take and return."""

import posixpath
import re
import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, ClassVar, Generic, TypedDict, TypeVar

from pydantic import AfterValidator, Field, JsonValue

from workers.artifacts.bounded_reader import Window
from workers.common.errors import CodeError
from workers.common.placeholders import fill_shell
from workers.logs.formats import LogFormat
from workers.logs.operators import Operator
from workers.logs.reader import Log
from workers.protocol.expectations import ConfigModel, Direction, OneOrMore
from workers.protocol.offload import Offload

if TYPE_CHECKING:
    from workers.runtimes.inputs import Inputs

ANY_ACCELERATOR = "accelerator"
_PLATFORM = r"android(?:[_-](?:arm64(?:-v8a)?|aarch64|arm|armv7a?|armeabi-v7a|x86_64|x86))?"


def without_platform(file_name: str) -> str:
    """Strip the platform from a file name: `litert_lm_main.android_arm64` gives `litert_lm_main`."""
    return re.sub(rf"^{_PLATFORM}[_-]|[._-]{_PLATFORM}$", "", file_name)


class ToolError(CodeError):
    """A failure that a tool's exit status does not show. The message completes the sentence "the program ..."."""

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
    """The pydantic model of a suite's `with` keys. Each runtime subclasses it to add its own."""

    model: str | None = Field(None, description="A name from `models`, or a list of those that must lie in one folder.")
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

    # Whether an unset `threads` becomes the number of `cores`, for a tool that would count the whole phone's.
    threads_follow_cores: ClassVar[bool] = False


@dataclass(frozen=True)
class Case:
    """One row of results that each launch must report.

    `params` turns the parameters that the user wrote into this case's own, which identify its history. A value replaces
    a parameter, and None removes one that does not apply to this case. `deterministic` names the metrics that are the
    same in every launch, and so need no repeats. Each of the `groups` stands for any number of metrics called
    `GROUP.NAME`, whose names only the output gives.
    """

    name: str
    metrics: Mapping[str, Direction]
    params: Mapping[str, JsonValue] = field(default_factory=dict)
    deterministic: Collection[str] = ()
    groups: Mapping[str, Direction] = field(default_factory=dict)


@dataclass(frozen=True)
class Place:
    """The files and values that a launch's command can use on the phone.

    The build's `files` are in the current folder. `paths` has the path on the phone for each of the runtime's
    `file_options`. `scratch` is a folder that is empty when each launch starts.

    `write` and `read` pass a file between the sides of a comparison, for a runtime that `hands_over`. The other side
    runs first and gets the path in `write`. The head then gets it in `read`.

    `profiled` names the cases that a profile is to explain, the worst first, and is empty in a launch that is measured.
    The command may then leave out other cases, and turn on the tool's own timing of operators.
    """

    files: Sequence[str]
    paths: Mapping[str, str]
    values: Mapping[str, JsonValue]
    write: str | None = None
    read: str | None = None
    scratch: str = "."
    profiled: Sequence[str] = ()
    _ask: Callable[[str], str] = field(default=lambda _: "", repr=False)

    def program(self, name: str, *older_names: str) -> str:
        """The shell-quoted path of the first of these names that the build has, in any of its folders.

        The file's name may have a platform prefix or suffix, as files from releases do.
        """
        for wanted in (name, *older_names):
            if found := [path for path in self.files if posixpath.normpath(wanted) in (path, posixpath.basename(path))]:
                return shlex.quote("./" + min(found, key=len))
        for wanted in (name, *older_names):
            if found := [path for path in self.files if without_platform(posixpath.basename(path)) == wanted]:
                return shlex.quote("./" + min(found, key=lambda path: (not re.search("arm64|aarch64", path), path)))
        raise CodeError(f"the build has no file called {name}")

    def help(self, program: str, flag: str = "--help") -> str:
        """The program's output for this flag, cached for the job. Empty until the build is on the phone."""
        return self._ask(f"{program} {flag}")

    def fill(self, command: str) -> str:
        """Replace `{model}` and the suite's other `{names}` in a shell command, safely quoted."""
        return fill_shell(command, {**self.values, **self.paths})


@dataclass(frozen=True)
class Output:
    """What one launch printed. `logcat` has the launch's own lines, if the runtime sets `reads_logcat`."""

    stdout: str
    stderr: str
    logcat: str = ""


@dataclass(frozen=True)
class Span:
    """When a case's timed work ran: for `seconds`, until the tool printed this `line` of stdout, counted from 0."""

    line: int
    seconds: float


@dataclass(frozen=True)
class TextLosses:
    """What shows the uncertainty of a perplexity. All are natural logarithms.

    `chunks` has the perplexity of each equal part of the text. `error` is the standard error of the whole, and
    `paired_error` that of its ratio to the other side's, if the tool compared them token by token.
    """

    chunks: Sequence[float] = ()
    error: float | None = None
    paired_error: float | None = None


@dataclass(frozen=True)
class Reading:
    """The results parsed from one launch's output.

    `metrics` is keyed by case name, then by metric. `text` is what the tool produced. If it is `generated` language, it
    must not be empty, looping or garbled. Set `cpu_only` only if the output shows that the CPU did the work, not
    because it mentions no accelerator. `spans` lets each case have its own power, apart from loading and other cases.
    `operators` are shown in a profile, and never tested.
    """

    metrics: Mapping[str, Mapping[str, float]]
    text: str | None = None
    generated: bool = False
    offload: Sequence[Offload] = ()
    cpu_only: bool = False
    drivers: Mapping[str, str] = field(default_factory=dict)
    spans: Mapping[str, Span] = field(default_factory=dict)
    operators: Sequence[Operator] = ()
    losses: TextLosses | None = None


@dataclass(frozen=True)
class ModelFormat:
    """A kind of file that a runtime loads.

    `pattern` matches the usual names, such as `*.onnx`. `check` raises `Malformed` for a file that no version of the
    tool can load. A format that Phonerack itself reads, such as `gguf`, needs none.
    """

    name: str
    pattern: str
    check: Callable[[Window], object] | None = None


@dataclass(frozen=True)
class FirstSuite:
    """The suite that `phonerack init` writes when it finds a runtime's program.

    `options` should make a quick run. `folder_with` is the name of the file that marks a model's folder, for a runtime
    that takes one in its `folder` option.
    """

    options: Mapping[str, JsonValue] = field(default_factory=dict)
    sweeps_threads: bool = False
    folder_with: str | None = None


class _Evidence(TypedDict):
    offload: Sequence[Offload]
    cpu_only: bool
    drivers: Mapping[str, str]
    operators: Sequence[Operator]


def evidence_in(log: Log) -> _Evidence:
    """The fields of a `Reading` that say where the work ran, as keyword arguments."""
    return {"offload": log.offload, "cpu_only": log.cpu_only, "drivers": log.drivers, "operators": log.own_operators}


OptionsT = TypeVar("OptionsT", bound=Options)


class Runtime(LogFormat, ABC, Generic[OptionsT]):
    """The base class of runtimes, which build one tool's command line and parse its output.

    A runtime knows nothing of phones or verdicts. The attributes of `LogFormat` say what its log can show.
    """

    options: type[OptionsT]
    # The names that the tool's program has had, the latest first.
    programs: ClassVar[tuple[str, ...]] = ()

    # Options that hold a shell command. Their `{name}` placeholders are left for `Place.fill`.
    shell_options: ClassVar[frozenset[str]] = frozenset()

    # Options that name an entry of `models`, which is then put on the phone.
    file_options: ClassVar[frozenset[str]] = frozenset({"model"})

    # The format of the file that each of those options names. Preflight checks it, and `init` looks for one. An
    # optional one must be named after the model.
    model_formats: ClassVar[Mapping[str, ModelFormat]] = {}

    # Without it, `init` does not propose this runtime.
    first_suite: ClassVar[FirstSuite | None] = None

    reads_logcat: ClassVar[bool] = False

    # Further metrics that a launch may give. They are compared and shown, and fail a case only under `expect`.
    informing_metrics: ClassVar[Mapping[str, Direction]] = {}

    # Whether the tool prints its operators' times when `Place.profiled` is set, even with no accelerator.
    times_operators: ClassVar[bool] = False

    # Whether the tool repeats its work until a time is up, so that slower code makes no longer launch. A profile then
    # explains only the worst case, and is scaled to its `latency_ms`.
    runs_for_a_set_time: ClassVar[bool] = False

    def backend(self, options: OptionsT) -> str | None:
        """The backend that these options ask for. If the CPU does the work instead, the case fails."""
        return None

    def hands_over(self, options: OptionsT) -> bool:
        """Whether the head needs a file from the side that it is compared with; see `Place`."""
        return False

    def libraries(self, options: OptionsT) -> Collection[str]:
        """The libraries that the tool loads by name for these options. Each must be in the build or on the phone."""
        return ()

    def preflight(self, options: OptionsT, inputs: "Inputs") -> None:
        """Raises `ToolError` if the case cannot run with these files. Nothing has been pushed yet."""

    def parse(self, *streams: str) -> Log:
        """Reads streams as `explain` would: with the common readers, and with this runtime's own."""
        return Log.of(*streams, tools=[self])

    def parse_or_fail(self, *streams: str) -> Log:
        """Like `parse`, but raises `ToolError` if the log shows a failure. Many tools exit 0 after one."""
        log = self.parse(*streams)
        if found := log.diagnosis():
            raise ToolError(found.kind, "exited 0 after an error")
        return log

    @abstractmethod
    def cases(self, options: OptionsT) -> Sequence[Case]: ...

    @abstractmethod
    def command(self, options: OptionsT, place: Place) -> str:
        """The shell command of one launch."""

    @abstractmethod
    def read(self, options: OptionsT, output: Output) -> Reading: ...
