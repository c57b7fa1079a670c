"""The runtimes for MNN's `benchmark.out` and `llm_bench`."""

import posixpath
import re
import shlex
from collections.abc import Iterator
from typing import Literal, TypeVar

from pydantic import Field

from workers.runtimes import (
    NUMBER,
    BuildPath,
    Case,
    CodeError,
    Finding,
    FirstSuite,
    FlatBufferTable,
    Inputs,
    LoggedMetric,
    LogReader,
    Malformed,
    ModelFormat,
    Offload,
    Operator,
    Options,
    Output,
    Place,
    Reading,
    Runtime,
    Signature,
    Usage,
    Window,
    evidence_in,
    row_name,
    scaled,
)

_CASE = "inference"
_FORWARD_TYPES = {"cpu": 0, "opencl": 3, "nnapi": 5, "vulkan": 7}
_CPU_EXTENSION = 13  # the type of a CPU session with half precision or AVX2
_PRECISIONS = {"normal": 0, "high": 1, "low": 2}
_INPUT = 21  # in the schema's OpParameter

_N = f" {{0,20}}({NUMBER})"
_TIMES = re.compile(rf"max ={_N} ?ms {{1,9}}min ={_N} ?ms {{1,9}}avg ={_N} ?ms")
# MNNV2Basic.out prints these two. It alone says which backend its session got.
_MEAN = re.compile(rf"Avg={_N} ms, (?:OpSum ={_N} ms )?min=")
_SESSION = re.compile(r"Session Info: memory use [^\n]{1,100}?, backendType is (\d{1,2})\b")
_ASKED = re.compile(r"Forward type: \*{0,2}([\w/]{1,20})\*{0,2}(?: thread=| {0,200}\n)")
_DEMO = {"prefill_tps": re.compile(f"prefill speed ={_N} tok/s"), "decode_tps": re.compile(f"decode speed ={_N} tok/s")}
# The common reader has llm_bench's rows of one figure, which are like llama-bench's.
_SPREAD = r" [^\s|]{1,3} {1,9}[\d.]{1,20}"
_BOTH = re.compile(
    rf"\| (?:pp|prompt=)(\d{{1,9}})(?:\+tg|<br>decode=)(\d{{1,9}}) {{0,40}}\|{_N}{_SPREAD} ?<br>{_N}{_SPREAD}"
)
_LOADING = re.compile(rf"iB \|[^\n]{{1,400}}?\d {{0,20}}\|{_N}{_SPREAD} {{0,20}}\| {{0,9}}\n")
_TABLE = "Sort by time cost !"
_NO_SHAPE = "The model's inputs have no fixed shape, or the wrong one. Convert it with fixed shapes."


class MnnLog(LogReader):
    """Reads MNN's figures and its times by operator. The benchmarks log only the backend that was asked for."""

    def __init__(self) -> None:
        self._has_loading_times = False
        self._asked_for_cpu: set[bool] = set()

    def feed(self, text: str) -> Iterator[Finding]:
        for row in _TIMES.finditer(text):
            before = text[max(0, row.start() - 340) : row.start()].rpartition("\n")[2]
            if float(row[1]):  # a session that cannot run takes no time
                yield LoggedMetric("latency_ms", float(row[3]), before.rpartition("[ - ]")[2].rstrip("_*").strip())
        yield from (LoggedMetric("latency_ms", float(mean)) for mean, _ in _MEAN.findall(text))
        used = {0 if number == _CPU_EXTENSION else number for number in map(int, _SESSION.findall(text))}
        yield from (Offload(backend=name, unit="nodes") for name, number in _FORWARD_TYPES.items() if number in used)
        self._asked_for_cpu |= {name == "CPU" for name in _ASKED.findall(text)}
        for metric, pattern in _DEMO.items():
            yield from (LoggedMetric(metric, float(rate)) for rate in pattern.findall(text))
        for prompt, generated, prefill, decode in _BOTH.findall(text) if "<br>" in text else ():
            yield LoggedMetric("prefill_tps", float(prefill), row_name("pp", int(prompt)))
            yield LoggedMetric("decode_tps", float(decode), row_name("tg", int(generated), int(prompt)))
        self._has_loading_times |= "loadingTime(s)" in text
        for seconds in _LOADING.findall(text) if self._has_loading_times else ():
            yield LoggedMetric("load_ms", scaled(float(seconds), 1e3))
        for table in text.split(_TABLE)[1:]:
            # In logcat each cell is a line, so the cells are joined by any white space.
            rows = table.partition("Flops Rate")[2].partition("total time :")[0]
            cells = rows.split()
            for name, time_ms, calls in zip(cells[::5], cells[1::5], cells[3::5], strict=False):
                if re.fullmatch(NUMBER, time_ms) and re.fullmatch(r"\d{1,9}(\.\d{1,9})?", calls):
                    yield Operator(name, "mnn", float(time_ms), round(float(calls)))

    def finish(self) -> Iterator[Finding]:
        # A request for the CPU is always met, unlike any other.
        if self._asked_for_cpu == {True}:
            yield Offload(backend="cpu", unit="nodes")


def _check_model(file: Window) -> None:
    """Reads each operator. The format has no mark of its own, and its version or its input is at the file's end."""
    try:
        net = FlatBufferTable(file)
        net.string(0)
        if extra := net.table(2):
            extra.string(2)
        if not [operator.string(3) for operator in net.tables(3)]:
            raise Malformed("has no operators")
        for operator in net.tables(3):
            if operator.number(1, "B") == _INPUT and (parameters := operator.table(2)):
                start, dimensions = parameters.vector(0)
                file.require(start + 4 * dimensions, "its input")
    except Malformed as problem:
        raise Malformed("is cut short, or is not an MNN model") from problem


class MnnOptions(Options):
    threads: int = Field(4, ge=1, description="The number of CPU threads. For OpenCL it is MNN's mask of modes.")
    precision: Literal["low", "normal", "high"] = Field("low", description="low allows half-precision floats.")
    args: list[str] = Field(default_factory=list, description="Further arguments for the program.")


MnnOptionsT = TypeVar("MnnOptionsT", bound=MnnOptions)


class _Mnn(Runtime[MnnOptionsT]):
    reads_logcat = True
    log_reader = MnnLog
    fallbacks = (
        r"Can't Find type=\d{1,3} backend, use 0 instead",
        r"backend don't Support Low Power, use 0 instead",
        r"OpenCL init error, fallback",
    )
    # Healthy runs cannot open cache files and files of /sys.
    signatures = (
        Signature("missing_input", r"Can't open file:[^\n]{1,500}?\.mnn(?:\.weight)? {0,200}\n"),
        Signature("missing_input", r"Create interpreter failed, open "),
        Signature("missing_input", r"\[Error\]: (?:tokenizer|LLM \w{1,9}) file not found", weight="fatal"),
        Signature("missing_input", r"Unable to open (?:llm_)?config file: "),
        Signature("bad_model_file", r"Invalidate buffer to create", weight="fatal"),
        Signature("bad_model_file", r"Model has no oplist", weight="fatal"),
        Signature("bad_model_file", r"Invalid Model, the \d{1,9} op is empty", weight="fatal"),
        Signature("unsupported_op", r"Create execution error : \d", weight="fatal"),
        Signature("unsupported_op", r"Don't support type [\[\d]", weight="hint"),
        Signature("load_failed", r"Compute Shape Error for ", _NO_SHAPE),
        # Older versions print this also for a model whose inputs the program goes on to resize.
        Signature("load_failed", r"Resize error for [^\n]{1,300}?code=3", _NO_SHAPE, "hint"),
        Signature("crash", r"Build program failed, err:", "The GPU driver could not compile a kernel.", "fatal"),
        Signature("out_of_memory", r"CL ERROR CODE : -[46], ", weight="fatal"),
        Signature("crash", r"CL ERROR CODE : -4[58], ", "The GPU driver has no such kernel, so none ran.", "fatal"),
        Signature("no_device", r"Runtime not valid for create session", "The build or the phone lacks this backend."),
        # The benchmark goes on to time a session that does nothing.
        Signature("load_failed", r"Can't run session because not resized", weight="fatal"),
        Signature("load_failed", r"max = {0,20}0\.000 ?ms {1,9}min = {0,20}0\.000 ?ms {1,9}avg =", weight="fatal"),
        Signature("load_failed", r"Load module failed, please check model", weight="fatal"),
    )


class BenchmarkOptions(MnnOptions):
    model: str
    backend: Literal["cpu", "opencl", "vulkan", "nnapi"] = Field("cpu", description="Where the model runs.")
    runs: int = Field(50, ge=1, description="Within one launch.")


class MnnBenchmark(_Mnn[BenchmarkOptions]):
    """Runs `benchmark.out` on made-up inputs, to measure inference latency."""

    options = BenchmarkOptions
    programs = ("benchmark.out",)
    model_formats = {"model": ModelFormat("mnn", "*.mnn", _check_model)}
    first_suite = FirstSuite(sweeps_threads=True)

    def cases(self, options: BenchmarkOptions) -> list[Case]:
        return [Case(_CASE, {"latency_ms": "lower"})]

    def backend(self, options: BenchmarkOptions) -> str:
        return options.backend

    def command(self, options: BenchmarkOptions, place: Place) -> str:
        folder = f"{place.scratch}/models"  # it runs every file in a folder
        settings = options.runs, 10, _FORWARD_TYPES[options.backend], options.threads, _PRECISIONS[options.precision]
        link = shlex.join(["ln", "-s", place.paths["model"], f"{folder}/model.mnn"])
        run = f"{place.program(*self.programs)} {shlex.join(map(str, [folder, *settings, *options.args]))}"
        return f"mkdir {shlex.quote(folder)} && {link} && {run}"

    def read(self, options: BenchmarkOptions, output: Output) -> Reading:
        log = self.parse_or_fail(output.stdout, output.stderr, output.logcat)
        return Reading({_CASE: log.rows.get("model.mnn", {})}, **evidence_in(log))


class LlmBenchOptions(MnnOptions):
    folder: BuildPath = Field(description="The model's folder, in the build.")
    backend: Literal["cpu", "opencl", "hexagon"] = Field("cpu", description="Where the model runs.")
    pp: int = Field(512, ge=1, description="The prompt's length.")
    tg: int = Field(128, ge=1, description="The number of tokens to generate.")
    repetitions: int = Field(2, ge=1, description="Within one launch.")


class LlmBench(_Mnn[LlmBenchOptions]):
    """Runs `llm_bench`. Prefill and decode are separate cases, as in llama-bench."""

    options = LlmBenchOptions
    programs = ("llm_bench",)
    times_operators = True
    first_suite = FirstSuite({"pp": 64, "tg": 32}, sweeps_threads=True, folder_with="llm_config.json")

    def cases(self, options: LlmBenchOptions) -> list[Case]:
        return [
            Case(row_name("pp", options.pp), {"prefill_tps": "higher"}, {"pp": options.pp, "tg": None}),
            Case(row_name("tg", options.tg), {"decode_tps": "higher"}, {"pp": None, "tg": options.tg}),
        ]

    def backend(self, options: LlmBenchOptions) -> str:
        return options.backend

    def preflight(self, options: LlmBenchOptions, inputs: Inputs) -> None:
        config = inputs.in_build(options.folder, "config.json").json()
        if "base_dir" not in config and config.get("is_single", True):
            inputs.in_build(options.folder, str(config.get("llm_model", "llm.mnn"))).read(_check_model)
            inputs.in_build(options.folder, str(config.get("llm_weight", "llm.mnn.weight")))

    def command(self, options: LlmBenchOptions, place: Place) -> str:
        program = place.program(*self.programs)
        usage = Usage(place.help(program))
        # It takes a backend that it does not know for the CPU.
        if usage.lists("--backends") and options.backend not in str(usage.entry("--backends")):
            raise CodeError(f"this llm_bench has no {options.backend} backend")
        rows = {"pp": options.pp, "tg": options.tg}
        pp, tg = (n if not place.profiled or row_name(kind, n) in place.profiled else 0 for kind, n in rows.items())
        words = ["-m", posixpath.join(".", options.folder, "config.json"), "-a", options.backend, "-p", pp, "-n", tg]
        words += ["-t", options.threads, "-c", _PRECISIONS[options.precision], "-rep", options.repetitions]
        words += ["--profile"] * bool(place.profiled and usage.lists("--profile"))
        return f"{program} {shlex.join(map(str, [*words, *options.args]))}"

    def read(self, options: LlmBenchOptions, output: Output) -> Reading:
        log = self.parse_or_fail(output.stdout, output.stderr, output.logcat)
        return Reading(log.rows, **evidence_in(log))
