"""The runtime for Qualcomm's `genie-t2t-run`."""

import shlex

from pydantic import Field

from workers.logs.reader import Log
from workers.protocol.expectations import BuildPath, Text
from workers.runtimes.interface import Case, Options, Output, Place, Reading, Runtime, evidence_in
from workers.runtimes.usage import Usage

_CASE = "generation"


class GenieOptions(Options):
    config: BuildPath = Field("genie_config.json", description="Genie's JSON file, in the build.")
    prompt: Text = Field(description="The text to continue.")
    args: list[str] = Field(default_factory=list, description="Further arguments for the program.")


class Genie(Runtime[GenieOptions]):
    """Runs `genie-t2t-run` on a prompt. Genie's config and the files that it names are part of the build."""

    options = GenieOptions
    programs = ("genie-t2t-run",)
    reads_logcat = True

    def cases(self, options: GenieOptions) -> list[Case]:
        return [Case(_CASE, {"prefill_tps": "higher", "decode_tps": "higher"})]

    def command(self, options: GenieOptions, place: Place) -> str:
        program, profile = place.program(*self.programs), shlex.quote(f"{place.scratch}/profile.json")
        command = f"{program} {shlex.join(['-c', options.config, '-p', options.prompt, *options.args])}"
        if not Usage(place.help(program)).lists("--profile"):
            return command

        return f"{command} --profile {profile} && cat {profile} >&2"

    def read(self, options: GenieOptions, output: Output) -> Reading:
        before, _, rest = output.stdout.partition("[PROMPT]:")
        answer, ended, after = rest.partition(options.prompt)[2].partition("[BEGIN]:")[2].rpartition("[END]")
        if not ended:
            before, _, rest = output.stdout.partition("[BEGIN]:")
            answer, ended, after = rest.rpartition("[END]")
        log = Log.of(before, after if ended else "", output.stderr, output.logcat)
        return Reading({_CASE: log.metrics}, answer.strip(), generated=True, **evidence_in(log))
