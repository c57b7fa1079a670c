"""The runtime for llama.cpp's `llama-perplexity`."""

import math
import re
from itertools import pairwise

from pydantic import Field

from workers.runtimes import Case, Log, Output, Place, Reading, Runtime, TextLosses, Usage, evidence_in
from workers.runtimes.built_in.llama_options import NO_FITTING, LlamaOptions, load_logging

_CASE = "perplexity"
_RUNNING = re.compile(r"\[(\d+)\]([^,\s]+),")
_CHUNKS = re.compile(r" over (\d+) chunks")
_MEAN = r" +(-?\d{1,30}\.\d{1,9}) ± +(\d{1,30}\.\d{1,9})"
# With KL divergence, each chunk's row starts with the perplexity so far, and the logarithm of its ratio to the base's.
# If the two predict alike, rounding can make the ratio's variance negative, and its error is then printed as nan.
_RATIO = r" +(-?\d{1,30}\.\d{1,9}) ± +(?:(\d{1,30}\.\d{1,9})|-?nan)"
_ROW = re.compile(rf"^ {{0,9}}\d{{1,9}}{_MEAN}{_RATIO}", re.M)
_FINAL = re.compile(r"Final estimate: PPL = (\d{1,30}\.?\d{0,9}) \+/- (\d{1,30}\.?\d{0,9})")


def _losses(output: Output) -> TextLosses | None:
    rows = [tuple(float(figure or 0) for figure in row) for row in _ROW.findall(output.stdout)]
    try:
        so_far = [row[0] for row in rows] or [float(value) for _, value in _RUNNING.findall(output.stdout)]
        sums = [0, *(count * math.log(value) for count, value in enumerate(so_far, 1))]
        whole = rows[-1:] or [tuple(map(float, one)) for one in _FINAL.findall(output.stdout + output.stderr)]
        error = whole[-1][1] / whole[-1][0] if whole else None
    except (ValueError, ZeroDivisionError):
        return None
    chunks = [after - before for before, after in pairwise(sums)]
    return TextLosses(chunks, error, rows[-1][3] if rows else None) if all(map(math.isfinite, chunks)) else None


class PerplexityOptions(LlamaOptions):
    text: str = Field(description="A name from `models`.")
    context: int = Field(512, ge=32, description="The context's size, in tokens.")
    chunks: int | None = Field(None, ge=1, description="How many chunks of the text to read. Default: all.")
    kl_divergence: bool = Field(False, description="Also measure the distance from the other side's predictions.")


class LlamaPerplexity(Runtime[PerplexityOptions]):
    """Measures perplexity on a text and, optionally, KL divergence from the other side's logits."""

    options = PerplexityOptions
    programs = ("llama-perplexity", "perplexity")
    file_options = frozenset({"model", "text"})

    def hands_over(self, options: PerplexityOptions) -> bool:
        return options.kl_divergence

    def cases(self, options: PerplexityOptions) -> list[Case]:
        return [Case(_CASE, {"perplexity": "lower"}, params={"kl_divergence": None}, deterministic=["perplexity"])]

    def backend(self, options: PerplexityOptions) -> str | None:
        return options.backend

    def command(self, options: PerplexityOptions, place: Place) -> str:
        program = place.program(*self.programs)
        usage = Usage(place.help(program))
        arguments = ["-f", place.paths["text"], "-c", options.context, "-b", options.context, *load_logging(usage)]
        if options.chunks:
            arguments += ["--chunks", options.chunks]
        if logits := place.write or place.read:
            arguments += ["--kl-divergence-base", logits, *(["--kl-divergence"] if place.read else [])]
        return NO_FITTING + options.command(program, place, usage, *arguments)

    def read(self, options: PerplexityOptions, output: Output) -> Reading:
        log = Log.of(output.stdout, output.stderr)
        metrics = {
            name: value
            for name, value in log.metrics.items()
            if name in ("perplexity", "kl_divergence", "same_top_percent")
        }
        if not metrics and (values := _RUNNING.findall(output.stdout)):  # the last lines are often lost on exit
            (done, value), planned = values[-1], _CHUNKS.search(output.stderr)
            metrics = {"perplexity": float(value)} if not planned or planned[1] == done else {}
        return Reading({_CASE: metrics}, losses=_losses(output), **evidence_in(log))
