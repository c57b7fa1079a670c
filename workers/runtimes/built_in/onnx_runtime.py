"""The runtimes for ONNX Runtime's `onnxruntime_perf_test` and onnxruntime-genai's `model_benchmark`."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Literal, Self, TypeVar

from pydantic import Field, StrictBool, model_validator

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
    ToolError,
    Usage,
    Window,
    evidence_in,
    scaled,
)

_INFERENCE, _GENERATION = "inference", "generation"
_GENAI_CONFIG, _QNN_PLUGIN = "genai_config.json", "libonnxruntime_providers_qnn.so"

_N, _GAP = f"({NUMBER})", r"\s{0,200}+"
# genai's blocks have the same labels, so each pattern starts at its heading.
_RATES = rf":{_GAP}avg \(us\):{_GAP}(?:{NUMBER}){_GAP}avg \(tokens/s\):{_GAP}{_N}"
_FIGURES = [
    ("load_ms", re.compile(rf"Session creation time cost: ?{_N} s"), 1e3),
    ("latency_ms", re.compile(rf"Average (?:inference )?time cost(?: total)?: ?{_N} ms"), 1),
    ("peak_memory_mb", re.compile(rf"Peak working set size(?: \(bytes\): |: ?(?=\d{{1,20}} bytes)){_N}"), 2**-20),
    ("ttft_ms", re.compile(rf"Prompt processing \(time to first token\):{_GAP}avg \(us\):{_GAP}{_N}"), 1e-3),
    ("prefill_tps", re.compile(rf"Prompt processing \(time to first token\){_RATES}"), 1),
    ("decode_tps", re.compile(f"Token generation{_RATES}"), 1),
]
_COUNT = r"(\d{1,9})"
_SESSION = re.compile(r"\] Initializing session\.")
_SUPPORTED = re.compile(
    rf"umber of partitions supported by (\w{{1,20}})(?: EP)?: {_COUNT}"
    rf"(?:,?{_GAP}number of nodes in the graph: {_COUNT},?{_GAP}number of nodes supported by \w{{1,20}}: {_COUNT})?"
)
_PLACED = re.compile(
    rf"(?:placed on|Provider:) \[(\w{{1,40}})ExecutionProvider\](?:\. Number of nodes: {_COUNT}|(?=\.|: \[))"
)
_QNN_BACKEND = re.compile(rf"backend provider name: \w{{1,40}} backend id: {_COUNT}")
_QNN_READY = re.compile(r"QNN SetupBackend succeed")
_QNN_REFUSED = re.compile(r"Failed to finalize QNN graph")
_QNN_VERSION = re.compile(r"SetupBackend\] Backend build version: (\S{1,40})")
_QNN_HARDWARE: dict[str, Hardware] = {"3": "cpu", "4": "gpu", "5": "npu", "6": "npu"}
_HARDWARE: dict[str, Hardware] = {
    **dict.fromkeys(("cpu", "xnnpack", "acl", "armnn", "dnnl"), "cpu"),
    **dict.fromkeys(("webgpu", "cuda", "dml", "tensorrt"), "gpu"),
}
# Each node of these is a fused partition, so their number is no share of the graph.
_FUSING = ("qnn", "nnapi", "coreml")
_GAVE_UP = "QNN SetupBackend failed"
_OWN_MESSAGE = "ONNX Runtime refused the model or a call, and its message says why."
# The parts of a profile's event that are read. The phone prints only these, since a profile is ten times as large.
_PROFILE_PARTS = '"(dur|op_name|provider)" ?: ?"?([A-Za-z0-9_]{1,100})|_kernel_time"'


class OnnxLog(LogReader):
    """Reads both tools' figures, each session's placement of nodes, and a profile's times."""

    def __init__(self) -> None:
        self._supported: dict[str, Offload] = {}
        self._placed: dict[str, int | None] = {}
        self._qnn_hardware: Hardware | None = None
        self._qnn_is_ready = False
        self._event: dict[str, str] = {}

    def feed(self, text: str) -> Iterator[Finding]:
        for name, pattern, scale in _FIGURES:
            yield from (LoggedMetric(name, scaled(float(value), scale)) for value in pattern.findall(text))
        if version := _QNN_VERSION.search(text):
            yield Driver("QNN", version[1])
        patterns: tuple[re.Pattern[str], ...] = (_SESSION, _SUPPORTED, _QNN_BACKEND, _QNN_READY, _QNN_REFUSED)
        patterns += (_PLACED,) * ("ExecutionProvider]" in text)
        for line in sorted((line for one in patterns for line in one.finditer(text)), key=re.Match.start):
            provider = line[1].lower() if line.re.groups else ""
            # Placement is the last that a session logs.
            if line.re is _SESSION or (self._placed and (line.re is not _PLACED or provider in self._placed)):
                yield from self.finish()
            if line.re is _QNN_BACKEND:
                self._qnn_hardware = _QNN_HARDWARE.get(line[1])
            elif line.re is _QNN_READY:
                self._qnn_is_ready = True
            elif line.re is _QNN_REFUSED:
                if entry := self._supported.get("qnn"):
                    self._supported["qnn"] = entry.model_copy(update={"extent": "none"})
            elif len(self._placed) + len(self._supported) > 100:
                continue
            elif line.re is _PLACED:
                self._placed[provider] = int(line[2]) if line[2] else None
            elif line.re is _SUPPORTED:  # a provider is asked again after the layout has changed, and the last counts
                partitions, total, taken = (int(count) if count else None for count in line.groups()[1:])
                self._supported[provider] = Offload(
                    backend=provider, unit="nodes", delegated=partitions and taken, total=total, partitions=partitions
                )
        if '_kernel_time"' in text:
            yield from self._operators(text)

    def finish(self) -> Iterator[Finding]:
        supported, placed, self._supported, self._placed = self._supported, self._placed, {}, {}
        if self._qnn_is_ready and placed and "qnn" not in placed:  # the plugin does not say that it took nothing
            supported.setdefault("qnn", Offload(backend="qnn", unit="nodes", delegated=0))
        self._qnn_is_ready = False
        for provider in [name for name in supported | placed if name != "cpu"] or placed:
            entry = supported.get(provider) or Offload(backend=provider, unit="nodes")
            known: dict[str, object] = {
                "hardware": self._qnn_hardware if provider == "qnn" else _HARDWARE.get(provider)
            }
            if placed and provider not in placed:
                known["extent"] = "none"
            elif provider not in supported and provider != "cpu":
                known["extent"] = "all" if len(placed) == 1 else "part"
                known["partitions"] = placed[provider] if provider in _FUSING else None
            yield entry.model_copy(update=known)

    def _operators(self, text: str) -> Iterator[Operator]:
        for key, value in re.findall(_PROFILE_PARTS, text):
            event = self._event = ({} if key == "dur" else self._event) | {key: value}
            if len(event) == 4 and event["dur"].isdigit():
                backend = event["provider"].removesuffix("ExecutionProvider").lower()
                # A partition's name holds a hash, which would keep the two sides' rows apart.
                name = "partition" if backend in _FUSING else event["op_name"]
                yield Operator(name, backend, int(event["dur"]) / 1000)
                self._event = {}


def _fields(file: Window, what: str) -> Iterator[tuple[int, Window]]:
    """The number and the bytes of each string or message in a protobuf message."""
    at = 0

    def varint() -> int:
        nonlocal at
        value = 0
        for index, byte in enumerate(file.read(at, max(1, min(10, file.size - at)), what)):
            value |= (byte & 127) << 7 * index
            if byte < 128:
                at += index + 1
                return value
        raise Malformed("is cut short, or is not an ONNX model")

    while at < file.size:
        number, kind = divmod(varint(), 8)
        if not number or kind not in (0, 1, 2, 5):
            raise Malformed("is not an ONNX model")
        value = varint() if kind in (0, 2) else 0
        start, at = at, at + {0: 0, 1: 8, 2: value, 5: 4}[kind]
        if kind == 2:
            yield number, file.part(start, at, what)


def _graph(file: Window) -> Window | None:
    """A model's graph, or None if it is in the ORT format."""
    if file.read(4, 4) == b"ORTM":
        return None
    if graph := dict(pair for pair in _fields(file, "its graph") if pair[0] == 7).get(7):
        return graph
    raise Malformed("is not an ONNX model")


def _external_data(file: Window) -> dict[str, int]:
    """The files that hold a model's weights, and the size that each must have."""
    sizes: dict[str, int] = {}
    graph = _graph(file)
    for tensor in (part for number, part in (_fields(graph, "its graph") if graph else ()) if number == 5):
        pairs = (dict(_fields(part, "a tensor")) for number, part in _fields(tensor, "a tensor") if number == 13)
        texts = {_text(pair[1]): _text(pair[2]) for pair in pairs if pair.keys() >= {1, 2}}
        if name := texts.get("location"):
            end = sum(int(texts[key]) for key in ("offset", "length") if texts.get(key, "").isdecimal())
            sizes[posixpath.normpath(name)] = max(end, sizes.get(posixpath.normpath(name), 0))
    return sizes


def _text(file: Window) -> str:
    return file.read(0, min(file.size, 300)).decode(errors="replace")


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
        _GAVE_UP,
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
        Signature("load_failed", _QNN_REFUSED.pattern, "QNN took a node that it could not compile."),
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
        return replace(reading, offload=(), cpu_only=True) if _GAVE_UP in output.stderr + output.logcat else reading


def _print_profiles(folder: str) -> str:
    return f"cat {shlex.quote(folder)}/*profile*.json | grep -oE {shlex.quote(_PROFILE_PARTS)}"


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
        "model": ModelFormat("onnx", "*.onnx", _graph),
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
        for name, size in inputs.models["model"].read(_external_data).items():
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
                for name, size in inputs.in_build(options.folder, file).read(_external_data).items():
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
