"""Extracts every measurement from a log, converted to the unit in its metric's name."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from workers.logs import records
from workers.logs.blocks import MOST_FINDINGS, NUMBER, Channel, LogBlock, in_order
from workers.logs.records import LoggedMetric

N = f"({NUMBER})"
_GAP = " {1,40}"


@dataclass(frozen=True)
class _Line:
    """A log line that holds measurements. Each group of the pattern captures one of `metrics`.

    A `stand_in` line is a fallback: it counts only if no other kind of line gives its metric.
    """

    pattern: str
    metrics: tuple[str, ...]
    scale: float = 1
    stand_in: bool = False


_MEAN = rf" {{1,20}}(-?{NUMBER}|-?nan|-?inf) {{1,20}}± {{1,20}}\S{{1,20}}"
_LINES = [
    # llama.cpp
    _Line(rf"load time ={_GAP}{N} ms", ("load_ms",)),
    _Line(rf"\[ Prompt: {N} t/s \| Generation: {N} t/s \]", ("prefill_tps", "decode_tps"), stand_in=True),
    _Line(rf'"prompt_per_second" ?: ?{N}', ("prefill_tps",), stand_in=True),
    _Line(rf'"predicted_per_second" ?: ?{N}', ("decode_tps",), stand_in=True),
    _Line(rf"Final estimate: PPL = {N}", ("perplexity",)),
    _Line(rf"Mean PPL\(Q\){_GAP}:{_GAP}{N}", ("perplexity",)),
    _Line(rf"Mean {{1,4}}KLD:{_GAP}(-?{NUMBER})", ("kl_divergence",)),
    _Line(rf"Same top p:{_GAP}{N}", ("same_top_percent",)),
    # LiteRT's two benchmark tools
    _Line(
        rf"Inference timings in us: Init: {N},[^\n]{{0,200}}?Inference \(avg\): {N}", ("load_ms", "latency_ms"), 1e-3
    ),
    _Line(
        rf"Average inference timings in us: Warmup: \S{{1,30}} Init: {N}, (?:Inference|no stats): {N}",
        ("load_ms", "latency_ms"),
        1e-3,
    ),
    _Line(rf"Initialized session in {N} ?ms", ("load_ms",), stand_in=True),
    _Line(rf"Overall peak memory footprint \(MB\) via periodic monitoring: {N}", ("peak_memory_mb",)),
    _Line(rf"Model initialization:{_GAP}{N} ms", ("load_ms",)),
    _Line(rf"Inference \(avg\):{_GAP}{N} ms", ("latency_ms",)),
    _Line(rf"Peak memory:{_GAP}{N} MB", ("peak_memory_mb",)),
    # LiteRT-LM
    _Line(rf"Total init time: {N} ms", ("load_ms",), stand_in=True),
    _Line(rf"Init Total: {N} ms", ("load_ms",)),
    _Line(rf"Init time:{_GAP}{N} s", ("load_ms",), 1e3),
    _Line(rf"Time to first token:{_GAP}{N} s", ("ttft_ms",), 1e3),
    _Line(rf"Prefill [Ss]peed:{_GAP}{N} tokens/s", ("prefill_tps",)),
    _Line(rf"Decode [Ss]peed:{_GAP}{N} tokens/s", ("decode_tps",)),
    _Line(rf"\(e2e\) Prefill tokens per second: {N}", ("prefill_tps",), stand_in=True),
    _Line(rf"\(e2e\) Decode tokens per second: {N}", ("decode_tps",), stand_in=True),
    _Line(rf"Peak system ram usage: {N} ?MB", ("peak_memory_mb",)),
]
_BY_PATTERN = {re.compile(line.pattern): line for line in _LINES}
_EVAL = re.compile(
    rf"eval time ={_GAP}{N} ms /{_GAP}(\d{{1,9}}) (?:tokens|runs){_GAP}"
    rf"\([^,)\n]{{1,40}}(?:,{_GAP}(\S{{1,30}}) tokens per)?"
)
# Each chunk's row holds the means so far, and the summary after them is often lost on exit.
_KL_ROW = re.compile(rf"\n {{0,9}}\d{{1,9}}{_MEAN}{_MEAN}{_MEAN}{_MEAN} %{_MEAN} %")
# Tools print 0 for these when they did not measure them.
_NEVER_ZERO = ("load_ms", "ttft_ms", "prefill_tps", "decode_tps", "peak_memory_mb")


def is_measured(figure: LoggedMetric) -> bool:
    return math.isfinite(figure.value) and not (figure.name in _NEVER_ZERO and figure.value <= 0)


class FigureReader:
    """Collects the measurements in a log, block by block. `full` is set when it drops some for lack of room."""

    def __init__(self) -> None:
        self._records = records.RecordReader()
        self._found: list[tuple[LoggedMetric, bool]] = []
        self._counts: dict[Channel, Counter[tuple[LoggedMetric, bool]]] = {"console": Counter(), "logcat": Counter()}
        self._last_row: list[LoggedMetric] = []
        self.full = False

    def feed(self, block: LogBlock) -> None:
        if self.full:
            return
        found = [(at, figure, False) for at, figure in self._records.read(block)]
        # llama-bench can print each row in two forms, and the Markdown one is rounded, so it is a fallback.
        found += [(at, figure, True) for at, figure in records.markdown_rows(block.text)]
        for match in in_order(block, [*_BY_PATTERN, _EVAL]):
            line = _BY_PATTERN.get(match.re)
            figures = _plain(line, match) if line else _llama_rate(block, match)
            found += [(match.start(), figure, bool(line and line.stand_in)) for figure in figures]
        if "± " in block.text and (rows := _KL_ROW.findall(block.text)):
            perplexity, _, divergence, _, same_top = map(float, rows[-1])
            row = {"perplexity": perplexity, "kl_divergence": divergence, "same_top_percent": same_top}
            self._last_row = [LoggedMetric(name, value) for name, value in row.items()]
        self._add(block.channel, (entry[1:] for entry in sorted(found, key=lambda entry: entry[0])))

    def _add(self, channel: Channel, entries: Iterable[tuple[LoggedMetric, bool]]) -> None:
        """Keep the valid measurements. Tools write to both the console and logcat, so one in both counts once."""
        own, other = self._counts[channel], self._counts["logcat" if channel == "console" else "console"]
        for entry in entries:
            if not is_measured(entry[0]):
                continue
            if len(self._found) >= MOST_FINDINGS:
                self.full = True
                return
            own[entry] += 1
            if own[entry] > other[entry]:
                self._found.append(entry)

    def figures(self) -> list[LoggedMetric]:
        """The measurements in log order, without fallback values for metrics that have a better source."""
        certain = {(figure.name, figure.case) for figure, stand_in in self._found if not stand_in}
        found = [figure for figure, stand_in in self._found if not (stand_in and (figure.name, figure.case) in certain)]
        return found + [
            figure for figure in self._last_row if (figure.name, None) not in certain and math.isfinite(figure.value)
        ]


def _plain(line: _Line, match: re.Match[str]) -> Iterator[LoggedMetric]:
    for name, text in zip(line.metrics, match.groups(), strict=True):
        yield LoggedMetric(name, records.scaled(float(text), line.scale))


def _llama_rate(block: LogBlock, match: re.Match[str]) -> Iterator[LoggedMetric]:
    """The prefill or decode rate in one of llama.cpp's "eval time" lines."""
    name = "prefill_tps" if block.text.endswith("prompt ", 0, match.start()) else "decode_tps"
    milliseconds, count, rate = float(match[1]), int(match[2]), match[3]
    if rate and re.fullmatch(NUMBER, rate):
        yield LoggedMetric(name, float(rate))
    elif not rate and milliseconds:  # early builds print no rate
        yield LoggedMetric(name, 1000 * count / milliseconds)
