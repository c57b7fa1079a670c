"""The runtime for ncnn's `benchncnn`."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from workers.runtimes import (
    NUMBER,
    Case,
    Driver,
    Finding,
    FirstSuite,
    LoggedMetric,
    LogReader,
    Malformed,
    ModelFormat,
    Offload,
    OneOrMore,
    Operator,
    Options,
    Output,
    Place,
    Reading,
    Runtime,
    Signature,
    ToolError,
    Window,
    evidence_in,
)

_CASE, _OWN_NETWORKS = "inference", "networks"
_N = f" {{0,20}}({NUMBER})"
_TIMES = re.compile(rf"min ={_N} {{1,9}}max ={_N} {{1,9}}avg ={_N}(?=[ *_`]{{0,200}}\n| {{1,9}}\w{{1,20}} = )")
_BANNER = re.compile(r"\[(\d{1,2}) ([^\n\]]{1,200})\] {1,9}queueC=")
# whisper.cpp prints the same words after a colon.
_DEVICE = re.compile(r"gpu_device = (?<!: gpu_device = )(-?\d{1,2})[ *_`]{0,200}\n")
# Only builds with NCNN_BENCHMARK print these. The GPU's are in microseconds.
_LAYER = re.compile(rf"\n(\w{{1,100}}+) {{1,30}}+\S{{1,200}}+ {{1,60}}+({NUMBER})(ms|us)    \|")
_GPU_ERROR = "vk(?:QueueSubmit|WaitForFences) failed "
_NO_GPU = ("no vulkan device", "vkCreateInstance failed -", "vkCreateDevice failed -", "load vulkan driver failed")


class NcnnLog(LogReader):
    """Reads benchncnn's times and its device. A build with Vulkan lists the GPUs even if it does not use one."""

    def __init__(self) -> None:
        self._gpus: dict[str, str] = {}

    def feed(self, text: str) -> Iterator[Finding]:
        for row in _TIMES.finditer(text):
            before = text[max(0, row.start() - 300) : row.start()].rpartition("\n")[2]
            if before.endswith(" ") and (name := before.strip()):
                yield LoggedMetric("latency_ms", float(row[3]), name)
        self._gpus |= dict(_BANNER.findall(text) if "queueC=" in text else ())
        for device in dict.fromkeys(_DEVICE.findall(text) if "loop_count = " in text else ()):
            if device == "-1":
                yield Offload(backend="cpu", unit="layers")
            elif device in self._gpus:
                yield Driver("Vulkan", self._gpus[device])
                yield Offload(backend="vulkan", unit="layers", extent="none" if _NO_GPU[2] in text else None)
        for kind, time, unit in _LAYER.findall(text) if "s    |" in text else ():
            yield Operator(kind, "cpu", float(time)) if unit == "ms" else Operator(kind, "vulkan", float(time) / 1000)


def _check_model(file: Window) -> None:
    if not file.read(0, min(file.size, 20)).lstrip().startswith(b"7767517"):
        raise Malformed("is not ncnn's .param text, which starts with 7767517 and has no byte order mark")
    lines = [line for line in file.read(0, file.size).splitlines() if line.strip()][1:]
    layers = re.match(rb"\s*(\d{1,9})\s", lines[0]) if lines else None
    if not layers or len(lines) <= int(layers[1]):
        raise Malformed("is truncated: it has fewer layers than its second line says")


Shape = Annotated[str, Field(pattern=r"^\d{1,6}(x\d{1,6}){0,3}$")]


class NcnnOptions(Options):
    shape: OneOrMore[Shape] | None = Field(None, description="Each input's width x height x channels: 224x224x3.")
    backend: Literal["cpu", "vulkan"] = Field("cpu", description="Where the model runs.")
    threads: int = Field(4, ge=1, description="The number of CPU threads.")
    runs: int = Field(8, ge=1, description="Within one launch.")
    args: list[str] = Field(default_factory=list, description="Further arguments for the program.")

    @model_validator(mode="after")
    def _model_has_shape(self) -> Self:
        if bool(self.model) != bool(self.shape):
            raise ValueError("give a model and its shape, such as 224x224x3, or neither for benchncnn's own networks")
        return self


class Benchncnn(Runtime[NcnnOptions]):
    """Times a network's `.param` file with made-up weights. Without a model, each of its own networks is a case."""

    options = NcnnOptions
    programs = ("benchncnn",)
    model_formats = {"model": ModelFormat("ncnn", "*.param", _check_model)}
    first_suite = FirstSuite({"runs": 4})
    log_reader = NcnnLog
    fallbacks = _NO_GPU
    # It ignores the results of loading and running, and prints a time all the same.
    signatures = (
        Signature("gpu_device_lost", rf"{_GPU_ERROR}-4\b", "The GPU driver reset. Try a smaller input.", "fatal"),
        Signature("out_of_memory", r"vk(?:AllocateMemory failed |QueueSubmit failed (?=-[12]\b))-\d", weight="fatal"),
        Signature("unsupported_op", r"not exists or registered", weight="fatal"),
        Signature("bad_model_file", r"param is too old, please regenerate", weight="fatal"),
        Signature("bad_model_file", r"parse (?:magic|(?:layer|blob|bottom|top)_\w{1,9}) failed", weight="fatal"),
        Signature("bad_model_file", r"ModelBin read \w{1,40} failed", weight="fatal"),
        Signature("bad_model_file", r"invalid layer_count or blob_count", weight="fatal"),
        Signature("bad_model_file", r"parameter file has inconsistent content", weight="fatal"),
        Signature("bad_model_file", r"ParamDict load_param\w{0,4} \d{1,9} [^\n]{0,200}?failed", weight="fatal"),
        Signature("bad_model_file", r"layer load_(?:model|param) \d{1,9} [^\n]{0,200}?failed", weight="fatal"),
        Signature("missing_input", r"fopen [^\n]{1,500}?\.(?:param|bin) failed", weight="fatal"),
        Signature("missing_input", r"AAssetManager_open [^\n]{1,500}?\.(?:param|bin) failed", weight="fatal"),
        Signature("cannot_start", r"tensors while model has \d{1,9} inputs", "Give a `shape` for each input.", "fatal"),
        *(Signature("no_device", line, "The phone has no Vulkan driver that ncnn can use.") for line in _NO_GPU),
        Signature("crash", r"vkCreateComputePipelines failed -", "The GPU driver could not compile a shader.", "fatal"),
        Signature("crash", r"compile spir-v module failed", "ncnn could not compile a shader for this GPU.", "fatal"),
        Signature("crash", rf"{_GPU_ERROR}-\d", "The GPU driver refused the work. Try another driver.", "fatal"),
        Signature("load_failed", r"network graph not ready", weight="fatal"),
        Signature("load_failed", r"find_blob_index_by_name [^\n]{1,200}? failed", weight="fatal"),
        Signature("load_failed", r"layer (?:create_pipeline|upload_model) \d{1,9} [^\n]{0,200}?failed", weight="fatal"),
    )

    def cases(self, options: NcnnOptions) -> list[Case]:
        return [Case(_CASE, {"latency_ms": "lower"}) if options.model else Case(_OWN_NETWORKS, {})]

    def backend(self, options: NcnnOptions) -> str:
        return options.backend

    def command(self, options: NcnnOptions, place: Place) -> str:
        # Each valid value of powersave sets the cores, which would undo `cores`. Phonerack does the cooling.
        powersave, gpu = -1 if options.cores else 2, 0 if options.backend == "vulkan" else -1
        words: list[object] = [options.runs, options.threads, powersave, gpu, 0]
        if options.shape:
            shapes = ",".join(f"[{shape.replace('x', ',')}]" for shape in options.shape)
            words += [f"param={place.paths['model']}", f"shape={shapes}"]
        return f"{place.program(*self.programs)} {shlex.join(map(str, [*words, *options.args]))}"

    def read(self, options: NcnnOptions, output: Output) -> Reading:
        log = self.parse_or_fail(output.stdout, output.stderr)
        if not (rows := log.rows):
            raise ToolError("missing_metric", "ran no network")
        if options.model and len(rows) > 1:
            raise ToolError("cannot_start", "ran its own networks: this version takes no model")
        reading = Reading({_CASE: next(iter(rows.values()))} if options.model else rows, **evidence_in(log))
        # A build without Vulkan repeats the device that it was given, and lists no GPU.
        return reading if "queueC=" in output.stdout + output.stderr else replace(reading, cpu_only=True)
