"""llama.cpp's `llama-completion`: greedy text from a prompt, with its speed."""

from pydantic import Field

from workers.runtimes import llama_log
from workers.runtimes.interface import Case, Output, Place, Reading, Runtime
from workers.runtimes.llama_options import LlamaOptions

_CASE = "completion"


class CompletionOptions(LlamaOptions):
    prompt: str = Field(min_length=1)
    tokens: int = Field(64, ge=2)  # the first token is timed as prefill, so one alone has no decode rate
    context: int = Field(2048, ge=1)
    seed: int = 1


class LlamaCompletion(Runtime[CompletionOptions]):
    options = CompletionOptions

    def cases(self, options: CompletionOptions) -> list[Case]:
        # The tool counts a one-token prompt as decoding, so a prefill rate cannot be demanded.
        return [Case(_CASE, {"decode_tps": "higher"})]

    def command(self, options: CompletionOptions, place: Place) -> str:
        generation = ["-p", options.prompt, "-n", options.tokens, "-c", options.context, "-s", options.seed]
        plain = ["--temp", 0, "-no-cnv", "--no-display-prompt", "--no-escape", "-lv", 4]
        # Fitting would change options behind our back. Versions without it ignore the variable.
        return "LLAMA_ARG_FIT=off " + options.command("llama-completion", place, *generation, *plain)

    def read(self, options: CompletionOptions, output: Output) -> Reading:
        # Generated text could imitate any log line, so only stderr is evidence.
        return Reading(
            metrics={_CASE: llama_log.timings(output.stderr)},
            text=output.stdout.rstrip("\n"),
            generated=True,
            offload=llama_log.offload(output.stderr),
            cpu_only=llama_log.cpu_only(output.stderr),
        )
