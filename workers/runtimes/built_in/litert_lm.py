"""The runtime for LiteRT-LM's programs."""

import posixpath
import re
import shlex
from typing import Literal, Self

from pydantic import Field, model_validator

from workers.runtimes import (
    Case,
    CodeError,
    FirstSuite,
    Log,
    ModelFormat,
    Options,
    Output,
    Place,
    Reading,
    Runtime,
    Text,
    Usage,
    evidence_in,
)
from workers.runtimes.built_in.litert import dispatch_folder

_CASE = "generation"
_SUMMARY = "BenchmarkInfo:"
_IGNORED = re.compile(r"--(?:benchmark\w*|max_num_tokens|litert_dispatch_lib_dir)\b")


def _usage(text: str) -> Usage:
    """Parse the help text, without the flags that the program lists but ignores.

    A recent `litert_lm_main` lists the flags that it shares with the advanced program, and reads few of them.
    """
    return Usage(_IGNORED.sub("", text) if "litert_lm_main.cc:" in text and "shared_flags.cc:" in text else text)


class LitertLmOptions(Options):
    model: str
    backend: Literal["cpu", "gpu", "npu"] = Field("cpu", description="Where the model runs.")
    prompt: Text | None = Field(None, description="The text to continue.")
    pp: int | None = Field(None, ge=1, description="The prompt's length, instead of a prompt.")
    tg: int | None = Field(None, ge=1, description="The number of tokens to generate.")
    context: int | None = Field(None, ge=1, description="The context's size, in tokens.")
    threads: int | None = Field(None, ge=1, description="The number of CPU threads.")
    args: list[str] = Field(default_factory=list, description="Further arguments for the program.")

    @model_validator(mode="after")
    def _one_kind_of_input(self) -> Self:
        if self.prompt and (self.pp or self.tg):
            raise ValueError("give a prompt, or pp and tg, but not both")
        return self


class LitertLm(Runtime[LitertLmOptions]):
    """Runs LiteRT-LM with a prompt or with fixed token counts, on the CPU, GPU or NPU."""

    options = LitertLmOptions
    programs = ("litert_lm_advanced_main", "litert_lm_main")
    model_formats = {"model": ModelFormat("litertlm", "*.litertlm")}
    first_suite = FirstSuite({"prompt": "Name three colours."})
    reads_logcat = True

    def cases(self, options: LitertLmOptions) -> list[Case]:
        return [Case(_CASE, {"prefill_tps": "higher", "decode_tps": "higher"})]

    def backend(self, options: LitertLmOptions) -> str:
        return options.backend

    def command(self, options: LitertLmOptions, place: Place) -> str:
        program = place.program(*self.programs)
        usage, folder = _usage(place.help(program, "--helpfull")), dispatch_folder(place)
        needed = {"max_num_tokens": options.context, "num_cpu_threads": options.threads}
        wished: dict[str, object] = {"benchmark": "true", "report_peak_memory_footprint": "true"}
        if not options.prompt:
            needed |= {"benchmark_prefill_tokens": options.pp or 256, "benchmark_decode_tokens": options.tg or 128}
            wished["async"] = "false"  # older versions ignore the counts otherwise
        if lacking := [name for name, value in needed.items() if value and not usage.allows(f"--{name}")]:
            raise CodeError(f"{program} takes no --{lacking[0]}; put litert_lm_advanced_main in the build")
        wished["litert_dispatch_lib_dir"] = folder if options.backend == "npu" else None
        flags = {"model_path": place.paths["model"], "backend": options.backend, "input_prompt": options.prompt}
        chosen = flags | needed | {name: value for name, value in wished.items() if usage.allows(f"--{name}")}
        words = [f"--{name}={value}" for name, value in chosen.items() if value is not None]
        command = f"{program} {shlex.join([*words, *options.args])}"
        if options.backend == "npu" and folder and not usage.allows("--litert_dispatch_lib_dir"):
            # Without the flag, the program looks for the dispatch libraries in the model's folder.
            beside = shlex.quote(posixpath.dirname(place.paths["model"]))
            return f'ln -sf "$PWD"/{shlex.quote(folder)}/*.so {beside} && {command}'
        return command

    def read(self, options: LitertLmOptions, output: Output) -> Reading:
        # Generated text could imitate any log line, so only the last summary in stdout is parsed.
        screen, summary = output.stdout, ""
        if _SUMMARY in screen and _SUMMARY not in output.stderr:
            screen, _, summary = screen.rpartition(_SUMMARY)
        log = Log.of(summary, output.stderr, output.logcat)
        text = None
        if options.prompt:
            echo = re.search(rf"(?:^|\n)input_prompt: {re.escape(options.prompt)}\n", screen)
            text = screen[echo.end() if echo else 0 :].strip("\n")
        return Reading({_CASE: log.metrics}, text, generated=text is not None, **evidence_in(log))
