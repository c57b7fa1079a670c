"""The runtimes for LiteRT's `benchmark_model` and Qualcomm's `qtld-net-run`."""

import posixpath
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from pydantic import Field

from workers.runtimes import (
    BuildPath,
    Case,
    CodeError,
    FirstSuite,
    Hardware,
    Log,
    ModelFormat,
    Options,
    Output,
    Place,
    Reading,
    Runtime,
    ToolError,
    Usage,
    evidence_in,
)

_CASE = "inference"
_QNN_DELEGATE = "libQnnTFLiteDelegate.so"
_UNUSED = re.compile(r"Unconsumed cmdline flags: (.*)")
# A second parser in the tool reads flags with these prefixes, so they work even when reported as unconsumed.
_VENDORS = ("qualcomm_", "mediatek_", "google_tensor_", "intel_openvino_", "samsung_")


class QnnOptions(Options):
    model: str
    qnn_backend: Literal["htp", "gpu", "dsp"] = Field("htp", description="The hardware for the QNN delegate.")
    args: list[str] = Field(default_factory=list, description="Further arguments for the program.")

    def reading(self, output: Output) -> Reading:
        """Parse a launch's output. Where the log does not name QNN's hardware, `qnn_backend` gives it."""
        log = Log.of(output.stdout, output.stderr, output.logcat)
        hardware: Hardware = "gpu" if self.qnn_backend == "gpu" else "npu"
        known = [
            entry.model_copy(update={"hardware": entry.hardware or hardware}) if entry.backend == "qnn" else entry
            for entry in log.offload
        ]
        return replace(Reading({_CASE: log.metrics}, **evidence_in(log)), offload=known)


class BenchmarkOptions(QnnOptions):
    delegate: Literal["cpu", "xnnpack", "gpu", "nnapi", "qnn", "npu"] = Field(
        "xnnpack", description="Where the model runs."
    )
    delegate_options: dict[str, str] = Field(
        default_factory=dict, description="Options of TFLite's QNN delegate, and otherwise flags."
    )
    threads: int | None = Field(None, ge=1, description="The number of CPU threads.")
    runs: int = Field(50, ge=1, description="Within one launch.")


class BenchmarkModel(Runtime[BenchmarkOptions]):
    """Runs `benchmark_model`, either the TFLite tool or LiteRT's newer one, to measure inference latency."""

    options = BenchmarkOptions
    programs = ("benchmark_model", "android_aarch64_benchmark_model")
    model_formats = {"model": ModelFormat("tflite", "*.tflite")}
    first_suite = FirstSuite(sweeps_threads=True)
    reads_logcat = True
    times_operators = True

    def cases(self, options: BenchmarkOptions) -> list[Case]:
        return [Case(_CASE, {"latency_ms": "lower"})]

    def backend(self, options: BenchmarkOptions) -> str:
        return options.delegate

    def command(self, options: BenchmarkOptions, place: Place) -> str:
        program = place.program(*self.programs)
        usage = Usage(place.help(program))
        flags = {"graph": place.paths["model"], "num_runs": options.runs, "num_threads": options.threads}
        if usage.lists("--report_peak_memory_footprint"):
            flags["report_peak_memory_footprint"] = "true"
        is_newer = usage.lists("--use_npu") or (not usage.is_known and _needs_the_newer(options, place))
        flags |= (
            _accelerator_flags(options, place) | options.delegate_options
            if is_newer
            else _delegate_flags(options, place)
        )
        if place.profiled:
            # Without the least times, a slower side would make fewer runs in the same time.
            timing = {
                "use_profiler" if is_newer else "enable_op_profiling": "true",
                "min_secs": 0,
                "warmup_min_secs": 0,
            }
            flags |= {name: value for name, value in timing.items() if usage.allows(f"--{name}")}
        # The tool takes the first value of a repeated flag, so leave out the flags that `args` sets.
        given = _flag_names(options.args)
        words = [f"--{name}={value}" for name, value in flags.items() if value is not None and name not in given]
        return f"{program} {shlex.join([*words, *options.args])}"

    def read(self, options: BenchmarkOptions, output: Output) -> Reading:
        # The tool only warns of unknown flags, so a sweep over a mistyped one would measure one thing many times.
        unused = _flag_names(" ".join(_UNUSED.findall(f"{output.stdout}\n{output.stderr}")).split())
        for name in (*options.delegate_options, *_flag_names(options.args)):
            if name in unused and not name.startswith(_VENDORS):
                raise ToolError("cannot_start", f"ignored --{name}: it has no such flag, or needs it as --{name}=VALUE")
        return options.reading(output)


def _flag_names(words: Sequence[str]) -> list[str]:
    return [word.lstrip("-").partition("=")[0] for word in words if word.startswith("-")]


def dispatch_folder(place: Place) -> str | None:
    """The folder of the build that holds LiteRT's NPU dispatch library, if there is one."""
    found = (path for path in place.files if posixpath.basename(path).startswith("libLiteRtDispatch"))
    return next((posixpath.dirname(f"./{path}") for path in found), None)


def _needs_the_newer(options: BenchmarkOptions, place: Place) -> bool:
    """Whether only the newer tool could run this: the NPU is wanted, and the build has no QNN delegate."""
    return options.delegate in ("qnn", "npu") and _QNN_DELEGATE not in map(posixpath.basename, place.files)


def _accelerator_flags(options: BenchmarkOptions, place: Place) -> dict[str, str]:
    """The flags that select the hardware in the newer `benchmark_model`."""
    if options.delegate == "nnapi" or options.qnn_backend != "htp":
        raise CodeError("LiteRT's newer benchmark_model has no NNAPI, and only QNN's htp backend")
    if options.delegate in ("qnn", "npu"):
        folder = dispatch_folder(place) or "."
        return {"use_npu": "true", "dispatch_library_path": folder, "compiler_plugin_library_path": folder}
    return {"use_gpu" if options.delegate == "gpu" else "use_cpu": "true"}


def _delegate_flags(options: BenchmarkOptions, place: Place) -> dict[str, str]:
    """The flags that select the delegate in TFLite's `benchmark_model`."""
    if options.delegate in ("qnn", "npu"):
        # Some builds of the delegate count its nodes only at log level 3. It silently drops a malformed pair.
        pairs = {"backend_type": options.qnn_backend, "log_level": "3"} | options.delegate_options
        if malformed := [key for key, value in pairs.items() if set(f"{key}{value}") & set(":;")]:
            raise CodeError(f"the delegate option {malformed[0]} cannot hold : or ;")
        return {
            "external_delegate_path": shlex.split(place.program(_QNN_DELEGATE))[0],
            "external_delegate_options": ";".join(f"{key}:{value}" for key, value in pairs.items()),
        }
    own = {"use_xnnpack": "false"} if options.delegate == "cpu" else {f"use_{options.delegate}": "true"}
    return own | options.delegate_options


class NetRunOptions(QnnOptions):
    inputs: BuildPath = Field(description="A list file in the build.")


class NetRun(Runtime[NetRunOptions]):
    """Runs a model through the QNN delegate with `qtld-net-run`."""

    options = NetRunOptions
    programs = ("qtld-net-run",)
    reads_logcat = True

    def cases(self, options: NetRunOptions) -> list[Case]:
        return [Case(_CASE, {})]

    def backend(self, options: NetRunOptions) -> str:
        return "qnn"

    def command(self, options: NetRunOptions, place: Place) -> str:
        words = ["--model", place.paths["model"], "--input", options.inputs, "--output", "output"]
        return (
            f"{place.program(*self.programs)} {shlex.join([*words, '--backend', options.qnn_backend, *options.args])}"
        )

    def read(self, options: NetRunOptions, output: Output) -> Reading:
        return options.reading(output)
