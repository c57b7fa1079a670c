"""The options with which users define metrics of their own, for a runtime that runs any program."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from workers.common.patterns import count_groups, find_all
from workers.common.text import strip_colours, without
from workers.logs.reader import Log
from workers.protocol.expectations import ConfigModel, Direction, Expect
from workers.runtimes.interface import Case, Options, Reading, evidence_in
from workers.runtimes.metrics import ERROR_RATE, SUSTAINED_RATIO, TIME_TO_THROTTLE
from workers.runtimes.registry import installed_runtimes

_CASE = "run"
_RESERVED = {*Expect.model_fields, ERROR_RATE, SUSTAINED_RATIO, TIME_TO_THROTTLE}
# Numbers and checksums are not checked as generated text: they may repeat themselves and look garbled.
_FIGURES = re.compile(r"(?=.*?\d)[\d\sa-fx.,;:+\[\]()-]+", re.I | re.S)


def _one_group(pattern: str) -> str:
    if (groups := count_groups(pattern)) != 1:
        raise ValueError(f"needs exactly one (group) around the value, and has {groups}")
    return pattern


def _own_name(name: str) -> str:
    if name in _RESERVED or not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise ValueError(f"'{name}' cannot name a metric: it is reserved, or is not one word")
    return name


class OutputPattern(ConfigModel):
    regex: Annotated[str, AfterValidator(_one_group)] = Field(
        description="A regular expression with one (group) around the value."
    )

    def find(self, text: str) -> list[str]:
        return find_all(self.regex, text, group=1)


class Metric(OutputPattern):
    better: Direction = Field(description="Which way is better.")
    deterministic: bool = Field(False, description="It is the same in every launch.")


class OwnMetrics(Options):
    """Options that add `metrics` and `output` to a suite's `with`."""

    metrics: dict[Annotated[str, AfterValidator(_own_name)], Metric] = Field(
        default_factory=dict, description="Figures to read from the output, by name."
    )
    output: OutputPattern | None = Field(None, description="Picks the program's answer.")

    def cases(self) -> list[Case]:
        metrics = {name: metric.better for name, metric in self.metrics.items()}
        exact = [name for name, metric in self.metrics.items() if metric.deterministic]
        return [Case(_CASE, metrics, params={"metrics": None, "output": None}, deterministic=exact)]

    def reading(self, *streams: str, answer_in: str, otherwise: str | None = None) -> Reading:
        """Read the user-defined metrics, and those of any installed runtime, from `streams`.

        The reading's text is what the `output` pattern finds in `answer_in`. Without that pattern, it is `otherwise`.
        """
        text = "\n".join(self.output.find(answer_in)) if self.output else otherwise
        generated = self.output is not None and not _FIGURES.fullmatch(text or "")
        said = text.splitlines() if generated and text else []  # generated text could imitate any log line
        log = Log.of(*(without(stream, said) for stream in streams), tools=list(installed_runtimes().values()))
        plain = strip_colours("\n".join(streams))
        metrics = log.metrics
        for name, metric in self.metrics.items():
            metrics.pop(name, None)
            if (value := _last_number(metric.find(plain))) is not None:
                metrics[name] = value
        return Reading({**log.rows, _CASE: metrics}, text, generated, **evidence_in(log))


def _last_number(matches: list[str]) -> float | None:
    try:
        return float(matches[-1])
    except (IndexError, ValueError):
        return None
