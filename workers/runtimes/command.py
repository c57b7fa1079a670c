"""Any shell command, with the user's own metrics. Known tools' output is understood too."""

from typing import Annotated

import regex
from pydantic import AfterValidator, Field

from workers.errors import CodeError
from workers.expectations import Direction, Written
from workers.runtimes import litert_log, llama_log
from workers.runtimes.interface import Case, Options, Output, Place, Reading, Runtime
from workers.runtimes.metrics import TEMPERATURE
from workers.text import strip_colours

_CASE = "run"
_MATCH_TIMEOUT_S = 10


def _one_group(pattern: str) -> str:
    try:
        groups = regex.compile(pattern).groups
    except (regex.error, RecursionError, OverflowError) as error:
        raise ValueError(f"not a valid regular expression: {error}") from error
    if groups != 1:
        raise ValueError(f"needs exactly one (group) around the value, and has {groups}")
    return pattern


def _own_name(name: str) -> str:
    if name in (TEMPERATURE, "output", "backend", "offload") or not regex.fullmatch(r"\w[\w.-]{0,63}", name):
        raise ValueError(f"'{name}' cannot name a metric: it is reserved, or is not one word")
    return name


class Pattern(Written):
    regex: Annotated[str, AfterValidator(_one_group)]

    def find(self, text: str) -> list[str]:
        try:
            return regex.findall(self.regex, text, regex.MULTILINE, concurrent=True, timeout=_MATCH_TIMEOUT_S)
        except TimeoutError:
            raise CodeError(f"the regex {self.regex} ran for over {_MATCH_TIMEOUT_S} s on the output") from None


class Metric(Pattern):
    better: Direction


class CommandOptions(Options):
    run: str = Field(min_length=1)
    metrics: dict[Annotated[str, AfterValidator(_own_name)], Metric] = Field(default_factory=dict)
    output: Pattern | None = None


class Command(Runtime[CommandOptions]):
    options = CommandOptions
    shell_options = frozenset({"run"})

    def cases(self, options: CommandOptions) -> list[Case]:
        metrics = {name: metric.better for name, metric in options.metrics.items()}
        return [Case(_CASE, metrics, params={"metrics": None, "output": None})]

    def command(self, options: CommandOptions, place: Place) -> str:
        return place.fill(options.run)

    def read(self, options: CommandOptions, output: Output) -> Reading:
        log = strip_colours(f"{output.stdout}\n{output.stderr}")
        metrics = llama_log.timings(log) | litert_log.timings(log)
        for name, metric in options.metrics.items():
            metrics.pop(name, None)
            if (value := _last_number(metric.find(log))) is not None:
                metrics[name] = value
        text = "\n".join(options.output.find(output.stdout)) if options.output else output.stdout.rstrip("\n")
        return Reading(
            metrics={_CASE: metrics, **llama_log.bench_cases(output.stdout)},
            text=text,
            # All of stdout may hold timings or a version, so only a chosen part counts as the answer.
            text_is_answer=options.output is not None,
            offload=[*llama_log.offload(log), *litert_log.offload(log)],
            cpu_only=llama_log.cpu_only(log),
        )


def _last_number(matches: list[str]) -> float | None:
    try:
        return float(matches[-1])
    except (IndexError, ValueError):
        return None
