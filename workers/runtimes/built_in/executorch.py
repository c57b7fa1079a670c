"""The runtimes for ExecuTorch's runners."""

import re
import shlex
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from pydantic import Field

from workers.runtimes import (
    NUMBER,
    Case,
    Finding,
    LoggedMetric,
    LogReader,
    Options,
    Output,
    Place,
    Reading,
    Runtime,
    Signature,
    Text,
    evidence_in,
    json_objects,
    scaled,
)

_CASE = "generation"
# The text summary, for a log that lacks the JSON. Each has its scale.
_SUMMARY = {
    "load_ms": (rf"Model Load Time:\s{{1,40}}({NUMBER}) \(seconds", 1e3),
    "ttft_ms": (rf"Time to first generated token:\s{{1,40}}({NUMBER}) \(seconds", 1e3),
    "prefill_tps": (rf"Prompt evaluation:[^\n]{{1,80}}?Rate:\s{{1,40}}({NUMBER})", 1),
    "decode_tps": (rf"Generated \d{{1,9}} tokens:[^\n]{{1,80}}?Rate:\s{{1,40}}({NUMBER})", 1),
}


class ExecutorchLog(LogReader):
    """Reads the LLM runner's statistics, from their JSON or else from their text."""

    def __init__(self) -> None:
        self._observed: set[str] = set()
        self._summary: deque[LoggedMetric] = deque(maxlen=1000)

    def feed(self, text: str) -> Iterator[Finding]:
        for stats in json_objects(text, "inference_end_ms"):
            with suppress(ValueError, KeyError, TypeError, ArithmeticError):
                for figure in _observed(stats):
                    if figure.value > 0:
                        self._observed.add(figure.name)
                        yield figure
        for name, (line, scale) in _SUMMARY.items():
            self._summary += [LoggedMetric(name, scaled(float(value), scale)) for value in re.findall(line, text)]

    def finish(self) -> Iterator[Finding]:
        return (figure for figure in self._summary if figure.name not in self._observed)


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


class LlmOptions(Options):
    model: str
    tokenizer: str = Field(description="A name from `models`.")
    prompt: Text = Field(description="The text to continue.")
    args: list[str] = Field(default_factory=list, description="Further arguments for the program.")


class LlmRunner(Runtime[LlmOptions]):
    """Generates text from a prompt with `llama_main`, with greedy sampling."""

    options = LlmOptions
    programs = ("llama_main",)
    file_options = frozenset({"model", "tokenizer"})
    reads_logcat = True
    log_reader = ExecutorchLog
    signatures = (
        Signature("unsupported_op", r"Missing operator: "),
        Signature("unsupported_op", r"Backend \w{1,80} is not registered"),
    )

    def cases(self, options: LlmOptions) -> list[Case]:
        return [Case(_CASE, {"prefill_tps": "higher", "decode_tps": "higher"})]

    def command(self, options: LlmOptions, place: Place) -> str:
        flags = {
            "model_path": place.paths["model"],
            "tokenizer_path": place.paths["tokenizer"],
            "prompt": options.prompt,
            "temperature": 0,
        }
        words = [f"--{name}={value}" for name, value in flags.items()]
        return f"{place.program(*self.programs)} {shlex.join([*words, *options.args])}"

    def read(self, options: LlmOptions, output: Output) -> Reading:
        text, marker, stats = output.stdout.rpartition("PyTorchObserver ")
        log = self.parse(marker + stats, output.stderr, output.logcat)
        return Reading({_CASE: log.metrics}, text.removeprefix(options.prompt).strip(), True, **evidence_in(log))
