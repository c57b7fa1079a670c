"""The runtimes for ONNX Runtime's `onnxruntime_perf_test` and onnxruntime-genai's `model_benchmark`."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Literal, Self, TypeVar

from pydantic import Field, StrictBool, model_validator

from workers.runtimes import (
    BuildPath,
    Case,
    CodeError,
    FirstSuite,
    Inputs,
    ModelFormat,
    Options,
    Output,
    Place,
    Reading,
    Runtime,
    Signature,
    ToolError,
    Usage,
    evidence_in,
)
from workers.runtimes.built_in.onnx_log import PROFILE_PARTS, QNN_GAVE_UP, QNN_REFUSED, OnnxLog
from workers.runtimes.built_in.onnx_model import external_data_sizes, read_graph

_INFERENCE, _GENERATION = "inference", "generation"
_GENAI_CONFIG, _QNN_PLUGIN = "genai_config.json", "libonnxruntime_providers_qnn.so"
_OWN_MESSAGE = "ONNX Runtime refused the model or a call, and its message says why."


class OnnxOptions(Options):
    provider: Literal["cpu", "xnnpack", "nnapi", "qnn", "webgpu"] = Field("cpu", description="Where the model runs.")
    args: list[str] = Field(default_factory=list, description="Further arguments for the program.")


OnnxOptionsT = TypeVar("OnnxOptionsT", bound=OnnxOptions)


class _Onnx(Runtime[OnnxOptionsT]):
    """Only the verbose log shows the placement, and it slows each inference. So a short verbose run comes first."""

    reads_logcat = True
    times_operators = True
    log_reader = OnnxLog
    backends = {"webgpu": "gpu"}
    fallbacks = (
        QNN_GAVE_UP,
        r"umber of partitions supported by (?:QNN EP|NNAPI): 0\b",
        r"Falling back to \['CPUExecutionProvider'\]",
        r"not in available provider names\. ?Available providers: '(?:AzureExecutionProvider, )?CPUExecutionProvider'",
        r"Failed to create (?!Tensorrt)\w{1,40}ExecutionProvider\.",  # CUDA takes over from TensorRT
    )
    signatures = (
        Signature("cpu_fallback", r"fallback to CPU EP has been explicitly disabled", weight="fatal"),
        Signature("bad_model_file", r"rotobuf parsing failed"),
        Signature("bad_model_file", r"INVALID_PROTOBUF"),
        Signature("bad_model_file", r"ORT model verification failed"),
        Signature(
            "bad_model_file",
            r"ONNX format model is not supported in this build",
            "This minimal build reads only the ORT format. Convert the model, or use a full build.",
        ),
        Signature("bad_model_file", r"External initializer: [^\n]{1,400}? are out of bounds"),
        Signature("missing_input", r"Load model [^\n]{1,500}? failed\. File doesn't exist"),
        Signature("missing_input", r"Error opening [^\n]{0,500}?genai_config\.json"),
        Signature("missing_input", r"External data path does not exist: "),
        Signature("missing_input", r"there is no test (?:input )?data for "),
        Signature(
            "no_device",
            r"not supported in this build(?<=(?:der|QNN|API|ACK|GPU) is not supported in this build)",
            "Use a build of ONNX Runtime that has this provider.",
        ),
        Signature("no_device", r"Unknown provider name '", "This version of ONNX Runtime has no such provider."),
        Signature("unsupported_op", r"op_builder_helpers\.cc:\d{1,9} AddNnapi\w{1,40} ", "NNAPI refused the model."),
        Signature("unsupported_op", r"Could not find an implementation for \w"),
        Signature("unsupported_op", r"is not a registered function/op"),
        Signature("unsupported_op", r"No Op registered for \w"),
        Signature("unsupported_op", r"Unsupported model IR version: "),
        Signature("unsupported_op", r"Current official support for domain \S{1,40} is till opset"),
        Signature("unsupported_op", r"The model cannot run using (?:the )?current set of target devices"),
        Signature("unsupported_op", r"was inserted using the NHWC format as requested by \w"),
        Signature("unsupported_op", r"ResultCode: ANEURALNETWORKS_BAD_DATA", "NNAPI refused the model.", "hint"),
        Signature("unsupported_op", r"ERROR:could not create op: ", weight="hint"),
        Signature("out_of_memory", r"Failed to allocate memory for requested buffer"),
        Signature("crash", r"Non-zero status code returned while running ", weight="fatal"),
        Signature("crash", r"QNN graph execute error", weight="fatal"),
        *(
            Signature("crash", words, "An input has another shape or type than the model takes.")
            for words in (r"Invalid rank for input: ", r"Got invalid dimensions for input: ")
        ),
        Signature("crash", r"OrtSession\.run\(Native", "The model loaded, and failed when it ran.", "hint"),
        Signature("load_failed", QNN_REFUSED.pattern, "QNN took a node that it could not compile."),
        Signature("load_failed", r"Exception during initialization: "),
        Signature("load_failed", r"Load model from [^\n]{1,500}? failed:"),
        Signature("load_failed", r"Failed to load from EpContext model"),
        Signature(
            "load_failed",
            r"Error encountered while parsing '[^\n]{0,500}?genai_config\.json'",
            "This version of genai cannot read the config. Use the version that the model was built with.",
        ),
        Signature("load_failed", r"This is an invalid model\. ", _OWN_MESSAGE),
        # The exceptions of the Java and C# interfaces, whatever their message.
        Signature("load_failed", r"Error code - ORT_(?!EP_FAIL)\w{1,40} - message: ", _OWN_MESSAGE),
        Signature("load_failed", r"GenAIException: ", _OWN_MESSAGE),
    )

    def backend(self, options: OnnxOptionsT) -> str:
        return options.provider

    def _reading(self, case: str, stdout: str, output: Output) -> Reading:
        log = self.parse_or_fail(stdout, output.stderr, output.logcat)
        reading = Reading({case: log.metrics}, **evidence_in(log))
        # The timed run logs only errors, and may have fallen back although the verbose one did not.
        return replace(reading, offload=(), cpu_only=True) if QNN_GAVE_UP in output.stderr + output.logcat else reading


def _print_profiles(folder: str) -> str:
    return f"cat {shlex.quote(folder)}/*profile*.json | grep -oE {shlex.quote(PROFILE_PARTS)}"


class PerfTestOptions(OnnxOptions):
    model: str
    external_data: str | None = Field(None, description="A name from `models`: the file with the model's weights.")
    qnn_backend: Literal["htp", "gpu"] = Field("htp", description="The hardware for the QNN provider.")
    provider_options: dict[str, StrictBool | str] = Field(
        default_factory=dict,
        description="The provider's own options. NNAPI gets NNAPI_FLAG_CPU_DISABLED unless it is false here.",
    )
    dimensions: dict[str, int] = Field(default_factory=dict, description="Sizes of free dimensions. Others are 1.")
    threads: int | None = Field(None, ge=1, description="The number of CPU threads.")
    runs: int = Field(50, ge=1, description="Within one launch.")

    threads_follow_cores = True

    @model_validator(mode="after")
    def _one_provider(self) -> Self:
        if own := [word for word in self.args if word.partition("=")[0].lstrip("-") in ("e", "plugin_eps")]:
            raise ValueError(f"use the key 'provider' instead of {own[0]} in args")
        return self

    @property
    def all_provider_options(self) -> dict[str, str]:
        own = {key: str(int(one) if isinstance(one, bool) else one) for key, one in self.provider_options.items()}
        if self.provider == "nnapi":  # or NNAPI may use its own slow CPU code, and the log would not tell
            return {"NNAPI_FLAG_CPU_DISABLED": "1"} | own
        if self.provider == "qnn" and not own.keys() & {"backend_path", "backend_type"}:
            return {"backend_path": f"libQnn{self.qnn_backend.title()}.so"} | own
        return own


class PerfTest(_Onnx[PerfTestOptions]):
    """Runs `onnxruntime_perf_test` on made-up inputs, to measure inference latency."""

    options = PerfTestOptions
    programs = ("onnxruntime_perf_test",)
    file_options = frozenset({"model", "external_data"})
    model_formats = {
        "model": ModelFormat("onnx", "*.onnx", read_graph),
        "external_data": ModelFormat("weights", "*.onnx?data"),
    }
    first_suite = FirstSuite(sweeps_threads=True)

    def cases(self, options: PerfTestOptions) -> list[Case]:
        return [Case(_INFERENCE, {"latency_ms": "lower"})]

    def libraries(self, options: PerfTestOptions) -> list[str]:
        library = options.all_provider_options.get("backend_path")
        return [library] if library and "/" not in library else []

    def preflight(self, options: PerfTestOptions, inputs: Inputs) -> None:
        given = inputs.models.get("external_data")
        for name, size in inputs.models["model"].read(external_data_sizes).items():
            if not given or given.name != name:
                raise ToolError("missing_input", f"needs the model's weights, in {name}; give that as external_data")
            given.require(size)

    def command(self, options: PerfTestOptions, place: Place) -> str:
        program, model, before = place.program(*self.programs), place.paths["model"], ""
        if "external_data" in place.paths:  # it must be beside the model
            before = f"ln -s {shlex.join([model, place.paths['external_data'], place.scratch])} && "
            model = posixpath.join(place.scratch, posixpath.basename(model))
        words = ["-I", "-m", "times", *(["-x", str(options.threads)] if options.threads else [])]
        words += [word for name, size in options.dimensions.items() for word in ("-f", f"{name}:{size}")]
        words += ["-S", "1"] * Usage(place.help(program)).lists("-S", "--S")
        start = f"{program} {_provider_flags(options, place)} {shlex.join(words)}"

        def run(*more: str) -> str:
            return f"{start} {shlex.join([*options.args, *more, model])}"

        runs = "-r", str(options.runs)
        if place.profiled:
            return f"{before}{run(*runs, '-p', f'{place.scratch}/profile')} && {_print_profiles(place.scratch)}"
        return before + f"{run('-r', '1', '-v')} >/dev/null && " * (options.provider != "cpu") + run(*runs)

    def read(self, options: PerfTestOptions, output: Output) -> Reading:
        reading = self._reading(_INFERENCE, output.stdout, output)
        # Only a run on the CPU has no verbose part, and it has no other provider.
        return replace(reading, cpu_only=True) if options.provider == "cpu" and not reading.offload else reading


def _provider_flags(options: PerfTestOptions, place: Place) -> str:
    pairs = options.all_provider_options
    if malformed := [key for key, value in pairs.items() if re.search(r"[\s|;]", key + value)]:
        raise CodeError(f"the provider option {malformed[0]} cannot hold a space, | or ;")
    if options.provider == "nnapi":
        text = " ".join(flag for flag, value in pairs.items() if value != "0")
    else:
        text = " ".join(f"{key}|{value}" for key, value in pairs.items())
    names = set(map(posixpath.basename, place.files))
    # The provider of older builds has the plugin's name, and comes with the library that loads it.
    if options.provider == "qnn" and _QNN_PLUGIN in names and "libonnxruntime_providers_shared.so" not in names:
        plugin = f'"QNNExecutionProvider|$PWD"/{place.program(_QNN_PLUGIN)}'
        return f"--plugin_ep_libs {plugin} --plugin_eps QNNExecutionProvider --plugin_ep_options {shlex.quote(text)}"
    return shlex.join(["-e", options.provider, *(["-i", text] if text else [])])


class GenaiOptions(OnnxOptions):
    folder: BuildPath = Field(description="The model's folder, in the build.")
    pp: int = Field(128, ge=1, description="The prompt's length.")
    tg: int = Field(64, ge=2, description="The number of tokens to generate.")
    repetitions: int = Field(2, ge=1, description="Within one launch.")


class Genai(_Onnx[GenaiOptions]):
    """Runs `model_benchmark`. The model's own config chooses the provider, and `provider` must agree with it."""

    options = GenaiOptions
    programs = ("model_benchmark",)
    first_suite = FirstSuite({"pp": 64, "tg": 32}, folder_with=_GENAI_CONFIG)

    def cases(self, options: GenaiOptions) -> list[Case]:
        return [Case(_GENERATION, {"prefill_tps": "higher", "decode_tps": "higher", "ttft_ms": "lower"})]

    def preflight(self, options: GenaiOptions, inputs: Inputs) -> None:
        config = inputs.in_build(options.folder, _GENAI_CONFIG).json()
        lists = (one for one in _values(config, "provider_options") if isinstance(one, list))
        named = {name.lower() for one in lists for entry in one if isinstance(entry, dict) for name in entry} or {"cpu"}
        if options.provider not in named:
            message = f"has provider: {options.provider}, but its {_GENAI_CONFIG} chooses {', '.join(sorted(named))}"
            raise ToolError("cannot_start", message)
        model = config.get("model")
        for file in _values(model.get("decoder") if isinstance(model, dict) else None, "filename"):
            if file and isinstance(file, str):
                for name, size in inputs.in_build(options.folder, file).read(external_data_sizes).items():
                    inputs.in_build(options.folder, posixpath.dirname(file), name).require(size)

    def command(self, options: GenaiOptions, place: Place) -> str:
        program, folder = place.program(*self.programs), shlex.quote(f"./{options.folder}")

        def flags(*more: object) -> str:
            return shlex.join(map(str, ["-l", options.pp, *options.args, *more]))

        timed = flags("-g", options.tg, "-r", options.repetitions, "-w", 1)
        if place.profiled and Usage(place.help(program)).lists("--profile_prefill"):
            # It writes its profiles where it runs.
            run = f'"$build"/{program} -i "$build"/{folder} {timed} --profile_prefill --profile_generation'
            return f"build=$PWD && cd {shlex.quote(place.scratch)} && {run} && {_print_profiles('.')}"
        verbose = f"ORTGENAI_ORT_VERBOSE_LOGGING=1 {program} -i {folder} {flags('-g', 2, '-r', 1, '-w', 0)} >/dev/null"
        return f"{verbose} && " * (options.provider != "cpu") + f"{program} -i {folder} {timed}"

    def read(self, options: GenaiOptions, output: Output) -> Reading:
        # With -v, generated text comes before the results.
        _, heading, results = output.stdout.rpartition("Batch size: ")
        return self._reading(_GENERATION, results if heading else "", output)


def _values(tree: object, key: str) -> Iterator[Any]:
    """The values of this key at any depth of a JSON document."""
    waiting = [tree]
    while waiting:
        if isinstance(node := waiting.pop(), Mapping):
            yield from [node[key]] if key in node else ()
            waiting += node.values()
        elif isinstance(node, list):
            waiting += node
