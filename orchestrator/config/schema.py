"""The shape of phonerack.yml."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, JsonValue

from orchestrator.config.sources import Build, ModelSource
from orchestrator.config.triggers import Bisect, Nightly, PullRequestRule
from workers.expectations import CheckName, Measure, OneOrMore, Text, Written
from workers.redaction import shown_params


def _name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.+ -]{0,63}", text):
        raise ValueError(f"{text!r} cannot be a name: use up to 64 letters, digits, spaces and . + - _")
    return text


Name = Annotated[str, AfterValidator(_name)]


class Selector(Written):
    """Every key must match. A list means any of its values, but for `tag` and `feature` all of them."""

    soc: OneOrMore[Text] | None = None
    model: OneOrMore[Text] | None = None
    gpu: OneOrMore[Text] | None = None
    serial: OneOrMore[Text] | None = None
    tag: OneOrMore[Text] | None = None
    feature: OneOrMore[Text] | None = None


class SuitePhones(Selector):
    """With `one_per`, whichever matching phone of each model is free runs the suite."""

    one_per: Literal["model"] | None = None


def _as_shown(when: dict[str, list[JsonValue]]) -> dict[str, list[JsonValue]]:
    """As a case's own parameters are."""
    return {key: [shown_params({key: value})[key] for value in values] for key, values in when.items()}


class KnownFailure(Written):
    """Without `when`, `phones` or `checks`, it covers every failure of the suite."""

    reason: Text
    when: Annotated[dict[str, OneOrMore[JsonValue]], AfterValidator(_as_shown)] = {}
    phones: Selector = Selector()
    checks: OneOrMore[CheckName] | None = None


class Suite(Written):
    """`with` and `expect` are checked cell by cell, once their `{names}` are filled."""

    build: OneOrMore[Name]
    runtime: Text
    phones: SuitePhones = SuitePhones()
    with_: dict[str, JsonValue] = Field(default_factory=dict, alias="with")
    matrix: dict[str, OneOrMore[JsonValue]] = Field(default_factory=dict)
    expect: dict[str, JsonValue] = Field(default_factory=dict)
    compare: dict[str, JsonValue] = Field(default_factory=dict)
    known_failures: OneOrMore[KnownFailure] | None = None
    measure: Measure = Measure()


class Config(Written):
    project: Name | None = None
    repo: Text | None = None
    models: dict[Name, ModelSource] = Field(default_factory=dict)
    builds: Annotated[dict[Name, Build], Field(min_length=1)]
    suites: Annotated[dict[Name, Suite], Field(min_length=1)]
    measure: Measure = Measure()
    nightly: Nightly | None = None
    pull_requests: OneOrMore[PullRequestRule] | None = None
    bisect: Bisect = Bisect()

    def measure_of(self, suite: Suite) -> Measure:
        shared, own = (measure.model_dump(exclude_unset=True) for measure in (self.measure, suite.measure))
        return Measure.model_validate(shared | own | {"gate": shared.get("gate", {}) | own.get("gate", {})})
