"""The runtime for Qualcomm's `qnn-net-run`."""

import posixpath
import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, Self

from pydantic import Field, model_validator

from workers.runtimes import (
    NUMBER,
    BuildPath,
    Case,
    CodeError,
    Driver,
    Finding,
    FirstSuite,
    Hardware,
    Inputs,
    LoggedMetric,
    LogReader,
    ModelFormat,
    Offload,
    Operator,
    Options,
    Output,
    Place,
    Reading,
    Runtime,
    Signature,
    ToolError,
    evidence_in,
    scaled,
)

_CASE, _VIEWER, _FINISHED = "inference", "qnn-profile-viewer", "Finished Executing Graphs"
_HARDWARE: dict[str, Hardware] = {"htp": "npu", "dsp": "npu", "gpu": "gpu", "cpu": "cpu"}
_SAY_MORE = "Add --log_level debug to `args` for the cause."
_FAILURE = r' failure"? {0,200}\n'  # Genie quotes the line
_VERSION = re.compile(r"qnn-net-run build version: (\S{1,40})")
_HEADING = re.compile(r"((?:De-)?Init|Compose Graphs|Finalize|Execute) Stats(?: \((\w{1,9})\))?:")
_TIME = re.compile(rf"NetRun: {{1,9}}({NUMBER}) {{1,9}}us")
_ON_THE_NPU = re.compile(rf"Backend \(Accelerator \(execute\) time\): {{1,9}}({NUMBER}) {{1,9}}us")
_NODE = re.compile(r"\n\s{0,40}+([^\n]{1,300}?)[: ]OpId_\d{1,9} \(cycles\): {1,9}(\d{1,20}) {1,9}cycles")


class NetRunLog(LogReader):
    """Reads what `qnn-profile-viewer` prints of a run. Each graph of the model has its own times, which are added."""

    def feed(self, text: str) -> Iterator[Finding]:
        if version := _VERSION.search(text):
            yield Driver("QNN", version[1])
        if "NetRun:" not in text:
            return
        parts, loading_us = _HEADING.split(text), 0.0
        for stage, kind, section in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
            time_us = sum(map(float, _TIME.findall(section)))
            if stage in ("Init", "Compose Graphs", "Finalize"):
                loading_us += time_us
            elif kind == "Average" and time_us:
                yield LoggedMetric("load_ms", scaled(loading_us, 1e-3))
                yield LoggedMetric("latency_ms", scaled(time_us, 1e-3))
                loading_us = 0
                if npu_us := sum(map(float, _ON_THE_NPU.findall(section))):
                    yield Offload(backend="qnn", unit="nodes", hardware="npu", extent="all")
                    # Nodes are timed in cycles, so each gets its share of the NPU's time.
                    nodes = [(name, int(cycles)) for name, cycles in _NODE.findall(section)]
                    total = sum(cycles for _, cycles in nodes)
                    yield from (Operator(name, "qnn", npu_us / 1000 * one / total) for name, one in nodes if one)


class NetRunOptions(Options):
    model: str
    inputs: BuildPath = Field("input_list.txt", description="A list file in the build.")
    qnn_backend: Literal["htp", "gpu", "dsp", "cpu"] = Field("htp", description="Where the model runs.")
    timed: bool = Field(True, description="Whether to read its times, with qnn-profile-viewer in the build.")
    runs: int | None = Field(None, ge=1, description="Within one launch. Default: one for each line of `inputs`.")
    args: list[str] = Field(default_factory=list, description="Further arguments for the program.")

    @model_validator(mode="after")
    def _one_backend(self) -> Self:
        if any(word.partition("=")[0] == "--backend" for word in self.args):
            raise ValueError("use the key 'qnn_backend' instead of --backend in args")
        return self

    @property
    def library(self) -> str:
        return f"libQnn{self.qnn_backend.title()}.so"


class QnnNetRun(Runtime[NetRunOptions]):
    """Runs a context binary, a model library or a DLC file on one QNN backend."""

    options = NetRunOptions
    programs = ("qnn-net-run",)
    model_formats = {"model": ModelFormat("qnn", "*.serialized.bin")}
    first_suite = FirstSuite()
    reads_logcat = True
    times_operators = True
    log_reader = NetRunLog
    signatures = (
        Signature("missing_library", r"Unable to load (?:backend|model)\. pal::dynamicloading::dlError"),
        Signature("missing_input", r"Failed to open input file: "),
        Signature("missing_input", r"Could not read input lists"),
        Signature("cannot_start", r"file size \d{1,20}[^\n]{0,200}?must (?:match|be multiples of)", weight="hint"),
        Signature("unsupported_op", r"Failed to validate op \S{1,200} with error", weight="hint"),
        Signature("crash", rf"Graph Execution{_FAILURE}", _SAY_MORE, "fatal"),
        Signature(
            "load_failed",
            r"Device Creation failure",
            "QNN could not open its device. Check that the build has the Stub and Skel libraries for this SoC, and"
            " add --log_level debug to `args` for the cause.",
            "fatal",
        ),
        *(
            Signature("load_failed", stage + _FAILURE, _SAY_MORE, "fatal")
            for stage in (
                "Backend Initialization",
                "Context Creation",
                "Create From Binary",
                "Graph Prepare",
                "Graph Finalize",
                "Profiling Initialization",
                "Register Op Packages",
                "Setup Input and Output Tensors",
            )
        ),
        Signature("load_failed", r"Error initializing QNN Function Pointers", weight="fatal"),
    )

    def cases(self, options: NetRunOptions) -> list[Case]:
        return [Case(_CASE, {"latency_ms": "lower"} if options.timed else {})]

    def backend(self, options: NetRunOptions) -> str:
        return "cpu" if options.qnn_backend == "cpu" else "qnn"

    def libraries(self, options: NetRunOptions) -> list[str]:
        return [options.library]

    def preflight(self, options: NetRunOptions, inputs: Inputs) -> None:
        inputs.in_build(options.inputs)

    def command(self, options: NetRunOptions, place: Place) -> str:
        model = place.paths["model"]
        kinds = {".so": ["--model"], ".dlc": ["--model", "libQnnModelDlc.so", "--dlc_path"]}
        words = ["--backend", options.library, *kinds.get(posixpath.splitext(model)[1], ["--retrieve_context"]), model]
        words += ["--input_list", options.inputs, "--output_dir", "output"]
        words += ["--num_inferences", str(options.runs)] if options.runs else []
        words += ["--profiling_level", "detailed" if place.profiled else "basic"] * options.timed
        run = f"{place.program(*self.programs)} {shlex.join([*words, *options.args])}"
        if not options.timed:
            return run
        try:
            viewer = place.program(_VIEWER)
        except CodeError as error:
            raise CodeError(f"{error}, which reads its times; add it, or set `timed: false`") from error
        # It numbers each profile that it adds to the folder.
        return f"rm -f output/qnn-profiling-data* && {run} && {viewer} --input_log output/qnn-profiling-data_0.log"

    def read(self, options: NetRunOptions, output: Output) -> Reading:
        log = self.parse_or_fail(output.stdout, output.stderr, output.logcat)
        if not log.metrics.get("latency_ms") and _FINISHED not in output.stdout + output.stderr + output.logcat:
            raise ToolError("missing_metric", "exited 0 but did not finish running its graphs")
        # It loads one backend and has no fallback, so a run that ends was all on that one.
        entry = Offload(backend="qnn", unit="nodes", hardware=_HARDWARE[options.qnn_backend], extent="all")
        reading = Reading({_CASE: log.metrics}, **evidence_in(log))
        return replace(reading, offload=[entry], cpu_only=not entry.accelerates)
