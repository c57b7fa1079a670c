"""The runtimes for llama.cpp's `llama-completion` and its predecessor, `llama-cli`."""

import re
from typing import ClassVar

from pydantic import Field

from workers.runtimes import Case, Log, Output, Place, Reading, Runtime, Usage, evidence_in
from workers.runtimes.built_in.llama_options import NO_FITTING, LlamaOptions, load_logging

CASE = "completion"
_CHAT_SUMMARY = re.compile(r"\n\[ Prompt: [^\n]{1,80} \]\s{1,9}Exiting\.\.\.\s{0,9}\Z")


class CompletionOptions(LlamaOptions):
    prompt: str = Field(min_length=1, description="The text to continue.")
    tokens: int = Field(
        64, ge=2, description="The number to generate."
    )  # the first token is timed as prefill, so one alone has no decode rate
    context: int = Field(2048, ge=1, description="The context's size, in tokens.")
    seed: int = Field(1, description="The seed for sampling.")


class LlamaCompletion(Runtime[CompletionOptions]):
    """Generates text from a prompt with greedy sampling, and measures the speed."""

    options = CompletionOptions
    programs: ClassVar[tuple[str, ...]] = ("llama-completion", "llama-cli", "main")

    def cases(self, options: CompletionOptions) -> list[Case]:
        # The tool counts a one-token prompt as decoding, so a prefill rate cannot be required.
        return [Case(CASE, {"decode_tps": "higher"})]

    def backend(self, options: CompletionOptions) -> str | None:
        return options.backend

    def command(self, options: CompletionOptions, place: Place) -> str:
        program = place.program(*self.programs)
        usage = Usage(place.help(program))
        generation = ["-p", options.prompt, "-n", options.tokens, "-c", options.context, "-s", options.seed]
        # The llama-cli that only chats still lists -no-cnv, but with it never exits.
        one_shot = ["-st", "--simple-io"] if usage.lists("--show-timings") else ["-no-cnv"]
        plain = [flag for flag in (*one_shot, "--no-display-prompt", "--no-escape") if usage.allows(flag)]
        return NO_FITTING + options.command(
            program, place, usage, *generation, "--temp", 0, *plain, *load_logging(usage)
        )

    def read(self, options: CompletionOptions, output: Output) -> Reading:
        # Generated text could imitate any log line, so parse stderr as the log, not stdout.
        log, text = Log.of(output.stderr), output.stdout
        metrics = log.metrics
        if summary := _CHAT_SUMMARY.search(text, max(0, len(text) - 200)):
            metrics = Log.of(summary[0]).metrics | metrics
            text = _chat_answer(text[: summary.start()], options.prompt)
        # Remove the tool's end marker, which would hide that an answer is empty.
        text = text.rstrip("\n").removesuffix(" [end of text]").rstrip("\n")
        return Reading({CASE: metrics}, text, generated=True, **evidence_in(log))


class LlamaCli(LlamaCompletion):
    """The completion runtime that uses `llama-cli` even if the build has `llama-completion`."""

    programs = ("llama-cli", "main")


def _chat_answer(screen: str, prompt: str) -> str:
    """Extract the answer from a chat: the text after the banner and the echoed prompt, which may be truncated."""
    echo = screen.partition("\n> ")[2]
    after = echo.removeprefix(prompt) if echo.startswith(prompt) else echo.partition("(truncated)")[2] or echo
    return after.lstrip("\n")
