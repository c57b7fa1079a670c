"""The options with which users define metrics of their own, for a runtime that runs any program."""

import hashlib
import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from workers.common.patterns import count_groups, find_all, find_groups, group_names
from workers.common.text import strip_colours, without
from workers.logs.reader import Log
from workers.logs.records import COUNTER
from workers.protocol.expectations import ConfigModel, Direction, Expect
from workers.runtimes.interface import Case, Options, Reading, evidence_in
from workers.runtimes.metrics import BOUNDABLE, ERROR_RATE, SUSTAINED_RATIO, TIME_TO_THROTTLE, group_of
from workers.runtimes.registry import installed_runtimes

_CASE, _LONGEST_NAME = "run", 80
_RESERVED = {*Expect.model_fields, ERROR_RATE, SUSTAINED_RATIO, TIME_TO_THROTTLE}
# Numbers and checksums are not checked as generated text: they may repeat themselves and look garbled.
_FIGURES = re.compile(r"(?=.*?\d)[\d\sa-fx.,;:+\[\]()-]+", re.I | re.S)


def _one_group(pattern: str) -> str:
    if (groups := count_groups(pattern)) != 1:
        raise ValueError(f"needs exactly one (group) around the value, and has {groups}")
    return pattern


def _names_metrics(pattern: str) -> bool:
    return {"name", "value"} <= group_names(pattern)


def _value_or_name_and_value(pattern: str) -> str:
    if (groups := count_groups(pattern)) != 1 and not _names_metrics(pattern):
        raise ValueError(
            f"needs exactly one (group) around the value, and has {groups};"
            " for a metric for each name, use (?P<name>...) and (?P<value>...)"
        )
    return pattern


def _safe_name(printed: str) -> str:
    """A printed name as one plain word. If it loses anything but spaces, a hash keeps it apart from similar ones."""
    whole = "_".join(printed.split())
    safe = re.sub(r"[^\w./:-]+", "_", whole)[-_LONGEST_NAME:]
    return safe if safe == whole else f"{safe}-{hashlib.sha256(whole.encode(errors='replace')).hexdigest()[:6]}"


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
    regex: Annotated[str, AfterValidator(_value_or_name_and_value)] = Field(
        description="A regular expression with one (group) around the value, or with (?P<name>) and (?P<value>)."
    )
    better: Direction = Field(description="Which way is better.")
    deterministic: bool = Field(False, description="It is the same in every launch.")
    sum: bool = Field(False, description="Add up the values that a launch prints, instead of taking the last.")

    @property
    def is_group(self) -> bool:
        return _names_metrics(self.regex)

    def values(self, key: str, text: str) -> dict[str, float]:
        """The figures in the text: one called `key`, or for a group one called `key.NAME` for each name."""
        printed: dict[str, list[str]] = {}
        if self.is_group:
            for name, value in find_groups(self.regex, text, "name", "value"):
                if name.strip():
                    printed.setdefault(f"{key}.{_safe_name(name)}", []).append(value)
        elif matches := self.find(text):
            printed[key] = matches
        totals = {name: _total(own if self.sum else own[-1:]) for name, own in printed.items()}
        return {name: total for name, total in totals.items() if total is not None}


class OwnMetrics(Options):
    """Options that add `metrics` and `output` to a suite's `with`."""

    metrics: dict[Annotated[str, AfterValidator(_own_name)], Metric] = Field(
        default_factory=dict, description="Figures to read from the output, by name."
    )
    output: OutputPattern | None = Field(None, description="Picks the program's answer.")

    @model_validator(mode="after")
    def _groups_own_their_names(self) -> Self:
        groups = [name for name, metric in self.metrics.items() if metric.is_group]
        for name in self.metrics:
            if group := group_of(name, groups):
                raise ValueError(f"the metric {name} could be taken for one that {group} names; rename one of them")
        if taken := [name for name in groups if name in BOUNDABLE or f"{name}.".startswith(COUNTER)]:
            raise ValueError(f"{taken[0]} is a standard metric, so it cannot name a group of them")
        return self

    def cases(self) -> list[Case]:
        metrics = {name: metric.better for name, metric in self.metrics.items() if not metric.is_group}
        groups = {name: metric.better for name, metric in self.metrics.items() if metric.is_group}
        exact = [name for name, metric in self.metrics.items() if metric.deterministic]
        return [Case(_CASE, metrics, params={"metrics": None, "output": None}, deterministic=exact, groups=groups)]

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
            metrics |= metric.values(name, plain)
        return Reading({**log.rows, _CASE: metrics}, text, generated, **evidence_in(log))


def _total(numbers: list[str]) -> float | None:
    try:
        return sum(map(float, numbers))
    except ValueError:
        return None
