"""The runtimes for ExecuTorch's runners."""

import re
import shlex
import statistics
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, Literal, TypeVar

from pydantic import Field

from workers.runtimes import (
    NUMBER,
    BuildPath,
    Case,
    Finding,
    FirstSuite,
    FlatBufferTable,
    Hardware,
    Inputs,
    Log,
    LoggedMetric,
    LogReader,
    Malformed,
    ModelFormat,
    Offload,
    Options,
    Output,
    Place,
    Reading,
    Runtime,
    Signature,
    Text,
    ToolError,
    Usage,
    Window,
    evidence_in,
    json_objects,
    scaled,
)

_GENERATION, _INFERENCE = "generation", "inference"
_STATISTICS, _ANSWER = "PyTorchObserver ", "\n--- answer\n"
_DELEGATES = {"xnnpack": "XnnpackBackend", "vulkan": "VulkanBackend", "qnn": "QnnBackend"}
_QNN_HARDWARE: dict[str, Hardware] = {"1": "gpu", "2": "npu", "3": "npu", "4": "npu"}
_QNN_STARTED = re.compile(r"parameters for Qnn executorch backend type (\d)")
_QNN_FAILED = (
    "Init failed for backend Qnn",
    "Fail to configure Qnn",
    "Transport layer setup failed",
    "Can't create context from binary",
    "Failed to finalize Qnn Graph",
)
_LOADED = re.compile(rf"Model loaded in ({NUMBER}) ms\.")
_EXECUTED = re.compile(rf"Model executed successfully ([1-9]\d{{0,8}}) time\(s\) in ({NUMBER}) ms")
_ITERATION = re.compile(rf"Iteration \d{{1,9}} of \d{{1,9}}: ({NUMBER}) ms")
# The line that starts with "Total" divides by the inputs, and not by the inferences.
_QNN_TIMES = re.compile(rf"(Total )?\b\d{{1,9}} inferences? took {NUMBER} ms, avg ({NUMBER}) ms")
# A chat template's marks around the answer, such as <|eot_id|>, and the role that follows one.
_MARK = r"<[\w|/]{1,40}>"
_TEMPLATE = re.compile(rf"\A(?:\s{{0,9}}{_MARK}(?:assistant|model)?){{1,9}}|{_MARK}\s{{0,9}}\Z")
# The text summary, for a log that lacks the JSON. Each has its scale.
_SUMMARY = {
    "load_ms": (rf"Model Load Time:\s{{1,40}}({NUMBER}) \(seconds", 1e3),
    "ttft_ms": (rf"Time to first generated token:\s{{1,40}}({NUMBER}) \(seconds", 1e3),
    "prefill_tps": (rf"Prompt evaluation:[^\n]{{1,80}}?Rate:\s{{1,40}}({NUMBER})", 1),
    "decode_tps": (rf"Generated \d{{1,9}} tokens:[^\n]{{1,80}}?Rate:\s{{1,40}}({NUMBER})", 1),
}
# The codes of runtime/core/error.h that name a cause. A build without logging shows nothing else.
_BEFORE_A_CODE = (
    r"method \S{1,200} failed with (?:status|error) ",
    r"Init failed for backend \w{1,80}: ",
    r"\[Execu[Tt]orch Error ",
)
_CODES = (
    ("unsupported_op", "14", "Link the runner with a kernel library that has the model's operators."),
    ("out_of_memory", "[23]1", ""),
    ("bad_model_file", "23", ""),
    ("runtime_abi_mismatch", "30", "The model was exported for another version of its backend. Export it again."),
)
_VULKAN_RETURNED = r"vk[A-Z]\w{1,60}\([^\n]{0,300}? returned "


class ExecutorchLog(LogReader):
    """Reads the runners' times. The backend is fixed in the model, and only QNN logs that it started."""

    def __init__(self) -> None:
        self._observed: set[str] = set()
        self._summary: deque[LoggedMetric] = deque(maxlen=1000)
        self._qnn: str | None = None
        self._failed = False

    def feed(self, text: str) -> Iterator[Finding]:
        for stats in json_objects(text, "inference_end_ms"):
            with suppress(ValueError, KeyError, TypeError, ArithmeticError):
                for figure in _observed(stats):
                    if figure.value > 0:
                        self._observed.add(figure.name)
                        yield figure
        for name, (line, scale) in _SUMMARY.items():
            self._summary += [LoggedMetric(name, scaled(float(value), scale)) for value in re.findall(line, text)]
        yield from (LoggedMetric("load_ms", float(value)) for value in _LOADED.findall(text))
        yield from (LoggedMetric("latency_ms", float(total) / int(runs)) for runs, total in _EXECUTED.findall(text))
        for is_total, mean in _QNN_TIMES.findall(text) if " ms, avg " in text else ():
            if is_total:
                self._summary.append(LoggedMetric("latency_ms", float(mean)))
            else:
                self._observed.add("latency_ms")
                yield LoggedMetric("latency_ms", float(mean))
        if started := _QNN_STARTED.search(text):
            self._qnn = started[1]
        self._failed |= any(words in text for words in _QNN_FAILED)

    def finish(self) -> Iterator[Finding]:
        yield from (figure for figure in self._summary if figure.name not in self._observed)
        if self._qnn:
            hardware = _QNN_HARDWARE.get(self._qnn)
            yield Offload(backend="qnn", unit="nodes", hardware=hardware, extent="none" if self._failed else None)


def _observed(stats: Mapping[str, Any]) -> Iterator[LoggedMetric]:
    """Computes metrics from the statistics. The times in them are clock readings, and 0 means not recorded."""

    def between(start: str, end: str) -> float:
        first, last = float(stats.get(f"{start}_ms", 0)), float(stats.get(f"{end}_ms", 0))
        per_second = float(stats.get("SCALING_FACTOR_UNITS_PER_SECOND", 1000))
        return 1000 * (last - first) / per_second if first and last else 0

    yield LoggedMetric("load_ms", between("model_load_start", "model_load_end"))
    yield LoggedMetric("ttft_ms", between("inference_start", "first_token"))
    if elapsed := between("inference_start", "prompt_eval_end"):
        yield LoggedMetric("prefill_tps", 1000 * float(stats["prompt_tokens"]) / elapsed)
    if elapsed := between("prompt_eval_end", "inference_end"):
        yield LoggedMetric("decode_tps", 1000 * float(stats["generated_tokens"]) / elapsed)


def _delegates(file: Window) -> set[str] | None:
    """Checks that a program is whole, and returns the backends that it was lowered to. None for a bundled one."""
    if (mark := file.read(4, 2)) != b"ET":
        if mark == b"BP":
            return None
        raise Malformed("is not an ExecuTorch program")
    program = FlatBufferTable(file)
    if file.read(8, 2) == b"eh":
        file.require(file.number("Q", 16), "its program")
        for segment in program.tables(4):
            if size := segment.number(1, "Q"):
                file.require(file.number("Q", 24) + segment.number(0, "Q") + size, "a segment")
    return {delegate.string(0) for method in program.tables(1) for delegate in method.tables(7)}


_MODEL = ModelFormat("pte", "*.pte", _delegates)


class RunnerOptions(Options):
    model: str
    args: list[str] = Field(default_factory=list, description="Further arguments for the program.")


class PortableOptions(RunnerOptions):
    backend: Literal["xnnpack", "vulkan", "qnn"] | None = Field(None, description="What the model was exported for.")
    threads: int | None = Field(None, ge=1, description="The number of CPU threads.")

    threads_follow_cores = True


RunnerOptionsT = TypeVar("RunnerOptionsT", bound=RunnerOptions)


class _Runner(Runtime[RunnerOptionsT]):
    reads_logcat = True
    log_reader = ExecutorchLog
    model_formats = {"model": _MODEL}
    signatures = (
        Signature("unsupported_op", r"Missing operator: ", "Link the runner with a kernel library that has it."),
        Signature("unsupported_op", r"Backend \w{1,80} is not registered", "Link the runner with the model's backend."),
        Signature("no_device", r"Backend \w{1,80} is not available\.", "The phone lacks this backend's hardware."),
        Signature("unsupported_op", r"Could not find ShaderInfo with name "),
        Signature("unsupported_op", r"kernel '\w{1,60}::[\w.]{1,100}' not found\.", weight="hint"),
        Signature("unsupported_op", r"Unhandled dtype \w{1,20} for "),
        Signature("bad_model_file", r"' != expected 'ET\d\d'"),
        Signature("bad_model_file", r"File size is too small"),
        Signature("bad_model_file", r"> file_size_ \d"),
        Signature("bad_model_file", r"Failed to parse model file "),
        Signature("missing_input", r"Failed to open [^\n]{1,500}?\.pt[ed]: No such file"),
        Signature("missing_library", r"Cannot Open QNN library "),
        Signature("wrong_result", r"Test_result: FAIL", "The output is not the one bundled with the model.", "fatal"),
        Signature("out_of_memory", r"Memory allocation failed: \d{1,20}B requested"),
        Signature("cannot_start", r"ERROR: unknown command line flag '"),
        Signature("no_device", r"Pytorch Vulkan Runtime: ", "The phone has no Vulkan driver that ExecuTorch can use."),
        Signature("gpu_feature_missing", r"Missing support for extension or physical device feature: "),
        Signature("gpu_device_lost", rf"{_VULKAN_RETURNED}-4\b", "The GPU driver reset. Try a smaller input."),
        Signature("out_of_memory", rf"{_VULKAN_RETURNED}-[12]\b"),
        Signature("runtime_abi_mismatch", r"Unknown QNN (?:Binary|Graph)Info version \d", weight="hint"),
        *(
            Signature(kind, rf"{words}0x{code}\b", advice, "hint")
            for kind, code, advice in _CODES
            for words in _BEFORE_A_CODE
        ),
        Signature("crash", r"vkCreateComputePipelines\([^\n]{0,300}? returned -", "The GPU driver refused a shader."),
        Signature("crash", r"Attempted to resize a static tensor", "An input has another shape than in the export."),
        *(
            Signature("crash", words, "An input has another type or shape than in the export.")
            for words in (
                r"Input \d{1,9} has unexpected scalar type",
                r"input tensor's scalartype does not meet requirement",
                r"Error setting input \d{1,9}: 0x",
            )
        ),
        Signature("crash", r"KernelCall failed at instruction ", weight="fatal"),
        Signature("crash", r"CALL_DELEGATE execute failed at instruction ", weight="fatal"),
        Signature("crash", r"XNN Runtime invoke failed with code", weight="fatal"),
        Signature("crash", r"qnn_graph_execute failed", weight="fatal"),
        Signature("load_failed", r"Failed to finalize Qnn Graph", "QNN took a node that it could not compile."),
        Signature("load_failed", r"Init failed for backend \w", weight="fatal"),
        Signature("load_failed", r"Loading of method \S{1,200} failed with status", weight="fatal"),
        Signature("load_failed", r"loading method \S{1,200} failed with error 0x"),
        Signature("load_failed", r"Failed parsing tensor at index \d"),
        Signature("load_failed", r"Failed to create llama runner", weight="fatal"),
        Signature("crash", r"Execution of method \S{1,200} failed with status", weight="fatal"),
        Signature("crash", r"Failed to (?:run|warmup) llama runner", weight="fatal"),
        Signature("crash", r"Execution failed for method: "),
        Signature("load_failed", r"\[Execu[Tt]orch Error 0x"),
    )

    def backend(self, options: RunnerOptionsT) -> str | None:
        return options.backend if isinstance(options, PortableOptions) else "qnn"

    def preflight(self, options: RunnerOptionsT, inputs: Inputs) -> None:
        model, wanted = inputs.models["model"], self.backend(options)
        if wanted and (found := model.read(_delegates)) is not None and _DELEGATES[wanted] not in found:
            kind = "model_not_compiled_for_npu" if wanted == "qnn" else "cannot_start"
            exported = ", ".join(sorted(found)[:5]) or "the CPU's plain kernels"
            raise ToolError(kind, f"cannot run {model.name} on {wanted}: it was exported for {exported}")

    def _command(
        self, options: RunnerOptionsT, place: Place, needed: Mapping[str, object], wished: Mapping[str, object]
    ) -> str:
        """`wished` flags are left out for a version that lacks them."""
        program = place.program(*self.programs)
        usage = Usage(place.help(program))
        flags = {"model_path": place.paths["model"], **needed}
        flags |= {name: value for name, value in wished.items() if usage.lists(f"-{name}", f"--{name}")}
        words = [f"--{name}={value}" for name, value in flags.items() if value is not None]
        return f"{program} {shlex.join([*words, *options.args])}"

    def _inferences(self, output: Output) -> Log:
        log = self.parse_or_fail(output.stdout, output.stderr, output.logcat)
        if "latency_ms" not in log.metrics:
            raise ToolError("missing_metric", "printed no time: build it with -DEXECUTORCH_ENABLE_LOGGING=ON")
        return log


class ExecutorOptions(PortableOptions):
    runs: int = Field(50, ge=1, description="Within one launch.")


class ExecutorRunner(_Runner[ExecutorOptions]):
    """Runs `executor_runner` on inputs of ones, to measure inference latency."""

    options = ExecutorOptions
    programs = ("executor_runner", "xnn_executor_runner", "vulkan_executor_runner")
    first_suite = FirstSuite()

    def cases(self, options: ExecutorOptions) -> list[Case]:
        return [Case(_INFERENCE, {"latency_ms": "lower"})]

    def command(self, options: ExecutorOptions, place: Place) -> str:
        needed = {"num_executions": options.runs + 1, "cpu_threads": options.threads}
        return self._command(options, place, needed, {"print_output": "none", "etdump_path": f"{place.scratch}/etdump"})

    def read(self, options: ExecutorOptions, output: Output) -> Reading:
        log = self._inferences(output)
        metrics = log.metrics
        # It has no warm-up, so its first run serves as one.
        times = _ITERATION.findall(output.stdout + output.stderr) or _ITERATION.findall(output.logcat)
        if times[1:]:
            metrics["latency_ms"] = statistics.fmean(map(float, times[1:]))
        return Reading({_INFERENCE: metrics}, **evidence_in(log))


class QnnExecutorOptions(RunnerOptions):
    inputs: BuildPath | None = Field(None, description="A list file in the build. Default: inputs of ones.")
    runs: int = Field(50, ge=1, description="For each input, within one launch.")


class QnnExecutorRunner(_Runner[QnnExecutorOptions]):
    """Runs `qnn_executor_runner`, to measure inference latency. With `inputs`, it writes its results to `output/`."""

    options = QnnExecutorOptions
    programs = ("qnn_executor_runner",)
    first_suite = FirstSuite()

    def cases(self, options: QnnExecutorOptions) -> list[Case]:
        return [Case(_INFERENCE, {"latency_ms": "lower"})]

    def preflight(self, options: QnnExecutorOptions, inputs: Inputs) -> None:
        super().preflight(options, inputs)
        if options.inputs:  # or it would use inputs of ones
            inputs.in_build(options.inputs)

    def command(self, options: QnnExecutorOptions, place: Place) -> str:
        needed = {"iteration": options.runs, "warm_up": 5, "output_folder_path": "output"}
        needed["input_list_path"] = options.inputs or f"{place.scratch}/no_inputs"
        wished = {"etdump_path": f"{place.scratch}/etdump", "performance_output_path": f"{place.scratch}/speed"}
        return "mkdir -p output && " * bool(options.inputs) + self._command(options, place, needed, wished)

    def read(self, options: QnnExecutorOptions, output: Output) -> Reading:
        log = self._inferences(output)
        mean = statistics.fmean(figure.value for figure in log.figures if figure.name == "latency_ms")
        return Reading({_INFERENCE: log.metrics | {"latency_ms": mean}}, **evidence_in(log))


class _PromptOptions(RunnerOptions):
    tokenizer: str = Field(description="A name from `models`.")
    prompt: Text = Field(description="The text to continue.")
    length: int = Field(128, ge=2, description="The most tokens of the prompt and the answer together.")


PromptOptionsT = TypeVar("PromptOptionsT", bound=_PromptOptions)


class _Llm(_Runner[PromptOptionsT]):
    file_options = frozenset({"model", "tokenizer"})
    model_formats = {"model": _MODEL, "tokenizer": ModelFormat("tokenizer", "tokenizer.*")}

    def cases(self, options: PromptOptionsT) -> list[Case]:
        return [Case(_GENERATION, {"prefill_tps": "higher", "decode_tps": "higher"})]

    def _generation(self, options: PromptOptionsT, place: Place) -> dict[str, object]:
        return {"tokenizer_path": place.paths["tokenizer"], "seq_len": options.length, "temperature": 0}


class LlmOptions(_PromptOptions, PortableOptions):
    pass


class LlmRunner(_Llm[LlmOptions]):
    """Generates text from a prompt with `llama_main`, with greedy sampling."""

    options = LlmOptions
    programs = ("llama_main",)
    first_suite = FirstSuite({"prompt": "Once upon a time"})

    def command(self, options: LlmOptions, place: Place) -> str:
        needed = self._generation(options, place) | {"prompt": options.prompt, "cpu_threads": options.threads}
        return self._command(options, place, needed, {"etdump_path": f"{place.scratch}/etdump"})

    def read(self, options: LlmOptions, output: Output) -> Reading:
        # Generated text could imitate any log line, so only the statistics that end stdout are parsed.
        text, marker, stats = output.stdout.rpartition(_STATISTICS)
        log = self.parse_or_fail(marker and stats, output.stderr, output.logcat)
        return Reading({_GENERATION: log.metrics}, text.removeprefix(options.prompt).strip(), True, **evidence_in(log))


class QnnLlmOptions(_PromptOptions):
    decoder: Text = Field(description="The model's family, for its chat template: llama3, qwen3 and so on.")


class QnnLlmRunner(_Llm[QnnLlmOptions]):
    """Answers a prompt with `qnn_llama_runner`, with greedy sampling."""

    options = QnnLlmOptions
    programs = ("qnn_llama_runner",)
    first_suite = FirstSuite({"prompt": "Name three colours.", "decoder": "llama3"})

    def command(self, options: QnnLlmOptions, place: Place) -> str:
        answer = f"{place.scratch}/answer"
        needed = self._generation(options, place) | {"decoder_model_version": options.decoder, "output_path": answer}
        run = self._command(options, place, needed, {"performance_output_path": f"{place.scratch}/speed"})
        # It does not see a prompt that is joined to its flag.
        prompt = shlex.join(["--prompt", options.prompt])
        return f"{run} {prompt} && printf %s {shlex.quote(_ANSWER)} && cat {shlex.quote(answer)}"

    def read(self, options: QnnLlmOptions, output: Output) -> Reading:
        printed, _, chat = output.stdout.partition(_ANSWER)
        log = self.parse_or_fail(printed, output.stderr, output.logcat)
        # The file repeats the prompt, inside the template.
        echo = re.search(rf"(?:\A|[>\n]){re.escape(options.prompt)}", chat)
        answer = _TEMPLATE.sub("", chat[echo.end() if echo else 0 :]).strip()
        return Reading({_GENERATION: log.metrics}, answer, True, **evidence_in(log))
