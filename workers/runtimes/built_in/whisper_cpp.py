"""The runtimes for whisper.cpp's `whisper-cli` and `whisper-bench`."""

import math
import re
import shlex
import struct
from collections import Counter
from collections.abc import Callable, Iterator
from typing import TypeVar

from pydantic import Field

from workers.runtimes import (
    ANY_ACCELERATOR,
    NUMBER,
    PROMPTS,
    Case,
    DatasetOptions,
    DatasetProgram,
    Finding,
    FirstSuite,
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
    TakesDatasets,
    Text,
    Window,
    evidence_in,
    ggml_backend,
)

_TRANSCRIPTION, _BENCHMARK = "transcription", "benchmark"
# The encoder runs once for 30 s of audio, and the others once for each token.
_STAGES = {"encode": "encode_ms", "decode": "decode_ms", "batchd": "batch_decode_ms", "prompt": "prompt_ms"}
_TIMING = re.compile(
    rf"whisper_print_timings: {{1,20}}(\w{{1,9}}) time = {{0,20}}({NUMBER}) ms(?: / {{0,20}}(\d{{1,9}}) runs)?"
)
_NO_AUDIO = "The audio is missing, or is not in a format that this version reads. A 16 kHz WAV file always is."
_SEGMENT = re.compile(r"\[[\d:.]{12} --> [\d:.]{12}\]")
_BOUNDARY = re.compile(r"(?P<next>\w{1,40}: processing ')|whisper_print_timings: {1,20}load time")
_PLACEMENT = re.compile(
    r"whisper_(?:model_load: (?P<loading>loading model)"
    rf"|model_load: {{1,20}}+(?P<buffer>[^\n=]{{1,100}}?) (?:total|buffer) size = {{0,20}}(?P<mb>{NUMBER}) MB"
    r"|backend_init(?:_gpu)?: (?P<verb>using|failed to initialize) (?P<device>[^\n]{1,100}?) backend"
    r"|backend_init_gpu: (?P<no_gpu>no GPU found)"
    r"|\w{1,40}: (?P<other_encoder>Core ML|OpenVINO) model loaded)"
)
# Builds with CLBlast start it while they load, and multiply on the GPU although the weights are the CPU's.
_CLBLAST = re.compile(r"ggml_opencl: selecting device")
# The tables of bench-all.sh and of the example apps, whose times are already for one run.
_COLUMNS = {
    "load": "load_ms",
    "enc": "encode_ms",
    "dec": "decode_ms",
    "bch5": "batch_decode_ms",
    "pp": "prompt_ms",
    "encode": "encode_ms",
}
_HEADER = re.compile(r"Enc(?:\.|ode \[ms\])(?: \[ms\])? {0,20}[|\t\n]")


class _Load:
    """Where one load of a model put its weights, and which backends it started."""

    def __init__(self) -> None:
        self.weights = Counter[str]()
        self.started: list[str] = []
        self.failed: set[str] = set()
        self.has_other_encoder = False

    def offload(self) -> Iterator[Offload]:
        backend = next((name for name in (*self.started, *self.weights) if name != "cpu"), "cpu")
        if backend == "cpu":
            if (self.weights or self.started) and not self.has_other_encoder:
                yield Offload(backend="cpu", unit="layers")
            return
        # Older versions name a buffer after the GPU's product, and not after its backend.
        weights = {backend if name == "gpu" else name: size for name, size in self.weights.items()}
        entry = Offload(backend=backend, unit="layers", weight_bytes=weights)
        if backend in self.failed or (weights and backend not in weights):
            yield entry.model_copy(update={"extent": "none"})
        else:
            yield entry.model_copy(update={"extent": "part" if "cpu" in weights else "all"}) if weights else entry


class WhisperLog(LogReader):
    """Reads whisper.cpp's timings, and where it put the weights."""

    def __init__(self) -> None:
        self._load = _Load()
        self._columns: list[str | None] = []

    def _rows(self, text: str) -> Iterator[LoggedMetric]:
        """A table's times. The other cells of a row are its name."""
        for line in text[1:-1].split("\n"):
            cells = [cell.strip(" *") for cell in re.split(r"[|\t]", line[:1000].strip(" |"))]
            if _HEADER.search(f"{line}\n") and any(cell in ("Model", "Mode") for cell in cells):
                self._columns = [_COLUMNS.get(cell.removesuffix(" [ms]").rstrip(".").lower()) for cell in cells]
            elif len(cells) != len(self._columns):
                self._columns = []
            else:
                row = list(zip(self._columns, cells, strict=True))
                case = " ".join(cell for metric, cell in row if cell and not metric)
                for metric, cell in row:
                    if metric and re.fullmatch(NUMBER, cell) and float(cell):
                        yield LoggedMetric(metric, float(cell), case)

    def feed(self, text: str) -> Iterator[Finding]:
        if self._columns or _HEADER.search(text):
            yield from self._rows(text)
        if "whisper_" not in text:
            return
        for stage, total, runs in _TIMING.findall(text):
            if stage in ("load", "total"):
                yield LoggedMetric(f"{stage}_ms", float(total))
            elif stage in _STAGES and float(total):  # a stage that never ran shows one run of no time
                yield LoggedMetric(_STAGES[stage], round(float(total) / max(1, int(runs or 1)), 4))
        for line in sorted([*_PLACEMENT.finditer(text), *_CLBLAST.finditer(text)], key=re.Match.start):
            load = self._load
            if line.re is _CLBLAST:
                load.has_other_encoder = True
                continue
            if line["loading"]:
                yield from load.offload()
                self._load = _Load()
            elif line["buffer"]:
                load.weights[ggml_backend(line["buffer"])] += round(min(float(line["mb"]), 1e12) * 1e6)
            elif line["other_encoder"]:
                load.has_other_encoder = True
            elif (backend := ggml_backend(line["device"] or "cpu")) not in load.started:
                load.started.append(backend)
            if line["verb"] == "failed to initialize":
                load.failed.add(ggml_backend(line["device"]))

    def finish(self) -> Iterator[Finding]:
        return self._load.offload()


def _check_model(file: Window) -> None:
    """Walks the file to its end. whisper.cpp itself loads a model whose last tensor is cut short."""
    from gguf.constants import GGML_QUANT_SIZES  # slow to load

    if file.read(0, 4) != b"lmgg":
        raise Malformed("is not a whisper.cpp model, which is in ggml's format and not GGUF or PyTorch's")
    at = 56 + 4 * file.number("I", 48) * file.number("I", 52)  # past the sizes and the mel filters
    tokens, at = file.number("I", at), at + 4
    for _ in range(tokens):
        at += 4 + file.number("I", at)
    file.require(at, "its vocabulary")
    while at < file.size:
        rank, name_length, kind = struct.unpack("<3I", file.read(at, 12, "a tensor's header"))
        if rank > 4 or kind not in GGML_QUANT_SIZES:
            return  # a newer version may know it
        values, size = GGML_QUANT_SIZES[kind]
        count = math.prod(struct.unpack(f"<{rank}I", file.read(at + 12, 4 * rank, "a tensor's header")))
        at += 12 + 4 * rank + name_length + count * size // values
        file.require(at, "a tensor")


_MODEL = ModelFormat("whisper", "ggml-*.bin", _check_model)


class WhisperOptions(Options):
    model: str
    threads: int | None = Field(None, ge=1, description="The number of CPU threads.")
    gpu: bool | None = Field(None, description="Whether it must use an accelerator. Default: it uses one if it can.")
    args: list[str] = Field(default_factory=list, description="Further arguments for the program.")


class _SpeechOptions(WhisperOptions):
    language: Text | None = Field(None, description="Such as de, or auto. Default: en.")
    beams: int | None = Field(None, ge=1, description="The width of the beam search. 1 is greedy.")

    @property
    def flags(self) -> list[object]:
        given = {"-l": self.language, "-bs": self.beams}
        return [word for flag, value in given.items() if value for word in (flag, value)]


class TranscriptionOptions(_SpeechOptions):
    audio: str = Field(description="A name from `models`: a WAV, FLAC, MP3 or Ogg file.")


class SpeechDatasetOptions(_SpeechOptions, DatasetOptions):
    pass


WhisperOptionsT = TypeVar("WhisperOptionsT", bound=WhisperOptions)


class _Whisper(Runtime[WhisperOptionsT]):
    log_reader = WhisperLog
    model_formats = {"model": _MODEL}
    fallbacks = (r"whisper_backend_init_gpu: failed to initialize ",)
    signatures = (
        Signature(
            "bad_model_file",
            r"whisper_model_load: (?:invalid (?:model|n_dims)|unknown tensor|ERROR not all tensors|tensor '[^\n]{1,200}"
            r" has wrong)",
            weight="fatal",
        ),
        Signature("missing_input", r"whisper_(?:init_from_file\w{0,40}|model_load): failed to open ", weight="fatal"),
        Signature(
            "missing_input",
            r"error: (?:input file not found '|failed to (?:read|open) (?:audio|WAV) (?:file|data))",
            _NO_AUDIO,
            "fatal",
        ),
        Signature("missing_input", r"failed to open '[^\n]{1,500}?' as WAV file", _NO_AUDIO, "fatal"),
        Signature(
            "out_of_memory",
            r"whisper_\w{1,40}: (?:failed to (?:allocate|init \w{1,9} allocator)|\w{0,9}kv_cache_init\(\) failed)",
        ),
        Signature("cannot_start", r"error: unknown (?:argument: -|language ')"),
        Signature("crash", r"whisper_\w{1,40}: failed to (?:encode|decode|eval)\b", weight="fatal"),
        Signature("crash", r"WHISPER_ASSERT: ", weight="fatal"),
        Signature("crash", r": failed to process audio {0,200}\n", weight="fatal"),
        Signature("load_failed", r"error: failed to initialize whisper context", weight="fatal"),
        Signature("load_failed", r"Couldn't create context with path "),  # the Android example
    )

    def backend(self, options: WhisperOptionsT) -> str | None:
        return {True: ANY_ACCELERATOR, False: "cpu", None: None}[options.gpu]

    def _arguments(self, options: WhisperOptionsT, place: Place, *more: object) -> str:
        words = ["-m", place.paths["model"], *(["-t", options.threads] if options.threads else [])]
        return shlex.join(map(str, [*words, *["-ng"] * (options.gpu is False), *more, *options.args]))

    def _command(self, options: WhisperOptionsT, place: Place, *more: object) -> str:
        return f"{place.program(*self.programs)} {self._arguments(options, place, *more)}"


class WhisperDataset(_Whisper[SpeechDatasetOptions], DatasetProgram[SpeechDatasetOptions]):
    """Transcribes all of a dataset's audio files in one launch. Only the log shows where one file's text ends."""

    options = SpeechDatasetOptions
    programs = ("whisper-cli",)
    prompts_are_files = True

    def command(self, options: SpeechDatasetOptions, place: Place) -> str:
        # A command line has no room for thousands of files, so the arguments go in a response file.
        file, arguments = shlex.quote(f"{place.scratch}/arguments"), self._arguments(options, place, *options.flags)
        listing = f"{{ printf '%s\\n' {arguments}; cat {PROMPTS}; }} >{file}"
        return f"{listing} && {place.program(*self.programs)} @{file} 2>&1"

    def entry(self, options: SpeechDatasetOptions, prompt: str) -> str:
        return f"-f\n./{prompt}\n"

    def answer_reader(self, options: SpeechDatasetOptions) -> Callable[[str], str | None]:
        heard: list[str] | None = None

        def read(line: str) -> str | None:
            nonlocal heard
            if heard is not None and (segment := _SEGMENT.match(line)):
                heard.append(line[segment.end() :])
            elif boundary := _BOUNDARY.match(line):
                last, heard = heard, [] if boundary["next"] else None
                return None if last is None else " ".join(" ".join(last).split())
            return None

        return read

    def is_log(self, options: SpeechDatasetOptions, line: str) -> bool:
        return not _SEGMENT.match(line)


class WhisperCli(_Whisper[TranscriptionOptions], TakesDatasets):
    """Transcribes one audio file. `latency_ms` is the time that this takes once the model is loaded."""

    options = TranscriptionOptions
    dataset_runtime = WhisperDataset
    programs = ("whisper-cli",)
    file_options = frozenset({"model", "audio"})
    model_formats = {"model": _MODEL, "audio": ModelFormat("audio", "*.wav")}
    informing_metrics = dict.fromkeys(("decode_ms", "batch_decode_ms", "prompt_ms"), "lower")
    first_suite = FirstSuite(sweeps_threads=True)

    def cases(self, options: TranscriptionOptions) -> list[Case]:
        return [Case(_TRANSCRIPTION, {"latency_ms": "lower", "encode_ms": "lower"})]

    def command(self, options: TranscriptionOptions, place: Place) -> str:
        return self._command(options, place, "-f", place.paths["audio"], "-nt", *options.flags)

    def read(self, options: TranscriptionOptions, output: Output) -> Reading:
        # Someone may read a log line aloud, so only stderr is the log.
        log = self.parse_or_fail(output.stderr)
        metrics = log.metrics
        if (total := metrics.pop("total_ms", None)) and "load_ms" in metrics:
            metrics["latency_ms"] = round(total - metrics["load_ms"], 2)
        return Reading({_TRANSCRIPTION: metrics}, " ".join(output.stdout.split()), generated=True, **evidence_in(log))


class WhisperBench(_Whisper[WhisperOptions]):
    """Times the encoder, and the decoder at three batch sizes, with no audio."""

    options = WhisperOptions
    programs = ("whisper-bench",)
    first_suite = FirstSuite(sweeps_threads=True)

    def cases(self, options: WhisperOptions) -> list[Case]:
        return [Case(_BENCHMARK, dict.fromkeys(_STAGES.values(), "lower"))]

    def command(self, options: WhisperOptions, place: Place) -> str:
        return self._command(options, place)

    def read(self, options: WhisperOptions, output: Output) -> Reading:
        log = self.parse_or_fail(output.stderr)
        metrics = {name: value for name, value in log.metrics.items() if name != "total_ms"}
        return Reading({_BENCHMARK: metrics}, **evidence_in(log))
