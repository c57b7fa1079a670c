"""The runtime for any shell command, with user-defined metrics. Known tools' output is parsed too."""

from dataclasses import replace

from pydantic import Field

from workers.runtimes import Case, Output, OwnMetrics, Place, Reading, Runtime


class CommandOptions(OwnMetrics):
    run: str = Field(
        min_length=1,
        description="A shell command, run on the phone in the build's folder. {model} is the model's path.",
    )
    resident: bool = Field(
        False, description="The program stays loaded: each line on stdin starts a turn, which prints the metrics."
    )


class Command(Runtime[CommandOptions]):
    """Runs the user's shell command, and reads metrics from its output."""

    options = CommandOptions
    shell_options = frozenset({"run"})

    def cases(self, options: CommandOptions) -> list[Case]:
        # A case keeps its history when its program learns to take turns.
        return [replace(case, params={**case.params, "resident": None}) for case in options.cases()]

    def command(self, options: CommandOptions, place: Place) -> str:
        return place.fill(options.run)

    def read(self, options: CommandOptions, output: Output) -> Reading:
        stdout = output.stdout
        return options.reading(stdout, output.stderr, output.logcat, answer_in=stdout, otherwise=stdout.rstrip("\n"))
