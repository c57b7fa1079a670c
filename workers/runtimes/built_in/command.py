"""The runtime for any shell command, with user-defined metrics. Known tools' output is parsed too."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Self

from pydantic import Field, model_validator

from workers.runtimes import (
    PROMPTS,
    Case,
    DatasetOptions,
    DatasetProgram,
    Output,
    OutputPattern,
    OwnMetrics,
    Place,
    Reading,
    Runtime,
    TakesDatasets,
)


class CommandOptions(OwnMetrics):
    run: str = Field(
        min_length=1,
        description="A shell command, run on the phone in the build's folder. {model} or {NAME} is a model's path.",
    )
    resident: bool = Field(
        False, description="The program stays loaded: each line on stdin starts a turn, which prints the metrics."
    )

    @model_validator(mode="after")
    def _turns_can_end(self) -> Self:
        if self.resident and self.metrics and all(metric.is_group for metric in self.metrics.values()):
            raise ValueError("a resident program needs a metric without (?P<name>), printed last, to end each turn")
        return self


class CommandDatasetOptions(DatasetOptions):
    run: str = Field(
        min_length=1, description="A shell command that reads a line of JSON for each prompt, and prints the answers."
    )
    output: OutputPattern | None = Field(None, description="Picks an answer from a line. Default: lines of JSON.")


class AnsweringCommand(DatasetProgram[CommandDatasetOptions]):
    """Gives the user's command `{"prompt": ...}` lines on stdin, and takes `{"answer": ...}` lines from its stdout."""

    options = CommandDatasetOptions
    shell_options = frozenset({"run"})

    def command(self, options: CommandDatasetOptions, place: Place) -> str:
        return f"exec <{PROMPTS}; {place.fill(options.run)}"

    def entry(self, options: CommandDatasetOptions, prompt: str) -> str:
        return json.dumps({"prompt": prompt}, ensure_ascii=False) + "\n"

    def answer_reader(self, options: CommandDatasetOptions) -> Callable[[str], str | None]:
        pattern = options.output
        return (lambda line: next(iter(pattern.find(line)), None)) if pattern else _json_answer

    def read(self, options: CommandDatasetOptions, output: Output) -> Reading:
        return replace(OwnMetrics().reading(output.stdout, output.stderr, answer_in=""), metrics={"answers": {}})


def _json_answer(line: str) -> str | None:
    try:
        answer = json.loads(line)["answer"]
    except (ValueError, TypeError, KeyError, RecursionError):
        return None
    return answer if isinstance(answer, str) else "" if answer is None else json.dumps(answer, ensure_ascii=False)


class Command(Runtime[CommandOptions], TakesDatasets):
    """Runs the user's shell command, and reads metrics from its output."""

    options = CommandOptions
    dataset_runtime = AnsweringCommand
    shell_options = frozenset({"run"})

    def cases(self, options: CommandOptions) -> list[Case]:
        # A case keeps its history when its program learns to take turns.
        return [replace(case, params={**case.params, "resident": None}) for case in options.cases()]

    def command(self, options: CommandOptions, place: Place) -> str:
        return place.fill(options.run)

    def read(self, options: CommandOptions, output: Output) -> Reading:
        stdout = output.stdout
        return options.reading(stdout, output.stderr, output.logcat, answer_in=stdout, otherwise=stdout.rstrip("\n"))
