"""llama.cpp's `llama-perplexity`: perplexity on a text, and KL divergence from the other side's logits."""

import re

from pydantic import Field

from workers.runtimes import llama_log
from workers.runtimes.interface import Case, Output, Place, Reading, Runtime
from workers.runtimes.llama_options import LlamaOptions
from workers.runtimes.metrics import NUMBER

_CASE = "perplexity"
_FINAL = re.compile(rf"Final estimate: PPL = ({NUMBER})")
_RUNNING = re.compile(r"\[\d+\]([^,\s]+),")
_MEAN = rf"(-?{NUMBER}|-?nan|-?inf)\s+±\s+\S+"
# Each chunk's row holds the means so far. It is read instead of the summary, which is often lost on exit.
_CHUNK = re.compile(rf"^\s*\d+\s+{_MEAN}\s+{_MEAN}\s+{_MEAN}\s+{_MEAN}\s+%\s+{_MEAN}\s+%", re.M)


class PerplexityOptions(LlamaOptions):
    text: str
    context: int = Field(512, ge=32)
    chunks: int | None = Field(None, ge=1)
    kl_divergence: bool = False


class LlamaPerplexity(Runtime[PerplexityOptions]):
    options = PerplexityOptions
    file_options = frozenset({"model", "text"})

    def hands_over(self, options: PerplexityOptions) -> bool:
        return options.kl_divergence

    def cases(self, options: PerplexityOptions) -> list[Case]:
        return [Case(_CASE, {"perplexity": "lower"}, params={"kl_divergence": None}, deterministic=["perplexity"])]

    def command(self, options: PerplexityOptions, place: Place) -> str:
        arguments = ["-f", place.paths["text"], "-c", options.context, "-b", options.context, "-lv", 4]
        if options.chunks:
            arguments += ["--chunks", options.chunks]
        if logits := place.write or place.read:
            arguments += ["--kl-divergence-base", logits, *(["--kl-divergence"] if place.read else [])]
        return "LLAMA_ARG_FIT=off " + options.command("llama-perplexity", place, *arguments)

    def read(self, options: PerplexityOptions, output: Output) -> Reading:
        metrics = {}
        if rows := _CHUNK.findall(output.stdout):
            perplexity, _, divergence, _, same_top = map(float, rows[-1])
            metrics = {"perplexity": perplexity, "kl_divergence": divergence, "same_top_percent": same_top}
        elif values := _FINAL.findall(output.stderr) or _RUNNING.findall(output.stdout):
            metrics = {"perplexity": float(values[-1])}
        return Reading(
            metrics={_CASE: metrics},
            offload=llama_log.offload(output.stderr),
            cpu_only=llama_log.cpu_only(output.stderr),
        )
