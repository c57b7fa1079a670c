"""The runtime for Qualcomm's `genie-t2t-run`."""

import json
import re
import shlex
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

from pydantic import Field

from workers.runtimes import (
    NUMBER,
    BuildPath,
    Case,
    Driver,
    Finding,
    LoggedMetric,
    LogReader,
    Offload,
    Options,
    Output,
    Place,
    Reading,
    Runtime,
    Signature,
    Text,
    Usage,
    evidence_in,
    scaled,
)

_CASE = "generation"


# Each metric's key in the JSON profile, and its rounder line on the console, with that line's scale.
_FIGURES = {
    "load_ms": ("init-time", rf"Init Time: ({NUMBER}) us", 1e-3),
    "ttft_ms": ("time-to-first-token", None, 1),
    "prefill_tps": ("prompt-processing-rate", rf"Prompt Processing Rate ?: ({NUMBER}) toks/sec", 1),
    "decode_tps": ("token-generation-rate", rf"Token Generation Rate ?: ({NUMBER}) toks/sec", 1),
}
_TO_MS = {"ns": 1e-6, "us": 1e-3, "ms": 1.0, "s": 1e3}
_NOT_LOADED = ("From Binary FAILED", "Failure to initialize model", "Failed to create the dialog")


class GenieLog(LogReader):
    """Reads Genie's profile, or else its console's figures. A context binary always runs on the NPU."""

    def __init__(self) -> None:
        self._profiled: set[str] = set()
        self._printed: deque[LoggedMetric] = deque(maxlen=1000)
        self._has_context = self._failed = False

    def feed(self, text: str) -> Iterator[Finding]:
        for name, (key, line, scale) in _FIGURES.items():
            for entry in re.findall(rf'"{key}"\s{{0,9}}:\s{{0,99}}(\{{[^{{}}]{{1,500}}\}})', text):
                with suppress(ValueError, KeyError, TypeError, OverflowError):
                    found = json.loads(entry)
                    if value := scaled(float(found["value"]), _TO_MS[found["unit"]] if name.endswith("_ms") else 1):
                        self._profiled.add(name)
                        yield LoggedMetric(name, value)
            self._printed += [
                LoggedMetric(name, scaled(float(n), scale)) for n in (re.findall(line, text) if line else ())
            ]
        if version := re.search(r"Using libGenie\.so version (\S{1,40})", text):
            yield Driver("Genie", version[1])
        self._has_context |= "Using create From Binary" in text
        self._failed |= any(words in text for words in _NOT_LOADED)

    def finish(self) -> Iterator[Finding]:
        yield from (figure for figure in self._printed if figure.name not in self._profiled)
        if self._has_context:
            yield Offload(backend="qnn", unit="nodes", hardware="npu", extent="none" if self._failed else "all")


class GenieOptions(Options):
    config: BuildPath = Field("genie_config.json", description="Genie's JSON file, in the build.")
    prompt: Text = Field(description="The text to continue.")
    args: list[str] = Field(default_factory=list, description="Further arguments for the program.")


class Genie(Runtime[GenieOptions]):
    """Runs `genie-t2t-run` on a prompt. Genie's config and the files that it names are part of the build."""

    options = GenieOptions
    programs = ("genie-t2t-run",)
    reads_logcat = True
    log_reader = GenieLog
    signatures = (
        Signature("missing_input", r"Can't access model file : "),
        Signature(
            "load_failed",
            r"Unknown \w{1,40} config key: ",
            "This version of Genie does not know the key. Use the SDK that the config was written for.",
        ),
        Signature("load_failed", r"Failed to create the Genie Dialog"),  # the example app
        Signature("crash", r"Failed to query\.", "The lines before this one may say why.", "fatal"),
        *(Signature("load_failed", words, weight="fatal") for words in _NOT_LOADED),
    )

    def cases(self, options: GenieOptions) -> list[Case]:
        return [Case(_CASE, {"prefill_tps": "higher", "decode_tps": "higher"})]

    def command(self, options: GenieOptions, place: Place) -> str:
        program, profile = place.program(*self.programs), shlex.quote(f"{place.scratch}/profile.json")
        command = f"{program} {shlex.join(['-c', options.config, '-p', options.prompt, *options.args])}"
        if not Usage(place.help(program)).lists("--profile"):
            return command

        return f"{command} --profile {profile} && cat {profile} >&2"

    def read(self, options: GenieOptions, output: Output) -> Reading:
        before, _, rest = output.stdout.partition("[PROMPT]:")
        answer, ended, after = rest.partition(options.prompt)[2].partition("[BEGIN]:")[2].rpartition("[END]")
        if not ended:
            before, _, rest = output.stdout.partition("[BEGIN]:")
            answer, ended, after = rest.rpartition("[END]")
        log = self.parse(before, after if ended else "", output.stderr, output.logcat)
        return Reading({_CASE: log.metrics}, answer.strip(), generated=True, **evidence_in(log))
