"""The shape of phonerack.yml."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, JsonValue, model_validator

from workers.build.toolchain import TARGETS
from workers.expectations import CheckName, Measure, OneOrMore, Text, Written
from workers.text import placeholders, suggest


def _name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.+ -]{0,63}", text):
        raise ValueError(f"{text!r} cannot be a name: use up to 64 letters, digits, spaces and . + - _")
    return text


def _sha256(text: str) -> str:
    if not re.fullmatch(r"[0-9a-fA-F]{64}", text):
        raise ValueError("expected 64 hexadecimal digits")
    return text.lower()


def _target(text: str) -> str:
    if text not in TARGETS:
        raise ValueError(f"no target is called '{text}'; {suggest(text, TARGETS)}")
    return text


Name = Annotated[str, AfterValidator(_name)]


def _exactly_one(model: Written, *keys: str) -> None:
    if sum(getattr(model, key) is not None for key in keys) != 1:
        raise ValueError(f"needs exactly one of {', '.join(keys)}")


class ModelSource(Written):
    path: Text | None = None
    url: Text | None = None
    hf: Text | None = None
    revision: Text | None = None
    sha256: Annotated[str, AfterValidator(_sha256)] | None = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        _exactly_one(self, "path", "url", "hf")
        if self.url and not self.url.startswith(("https://", "http://")):
            raise ValueError("url must start with https:// or http://")
        if self.url and not self.sha256:
            raise ValueError("url needs sha256, so that every run gets the same file")
        if self.sha256 and (names := placeholders(self.location)):
            raise ValueError(f"sha256 pins one file, so {{{min(names)}}} cannot vary; list each file as a model")
        if self.hf and not re.fullmatch(r"[^/:]+/[^/]+/.+", self.hf):
            raise ValueError("hf must be OWNER/REPOSITORY/FILE")
        if self.revision and not self.hf:
            raise ValueError("revision goes only with hf")
        return self

    @property
    def location(self) -> str:
        return self.path or self.url or self.hf or ""


class Build(Written):
    dir: Text | None = None
    run: Text | None = None
    target: Annotated[str, AfterValidator(_target)] | None = None
    needs: OneOrMore[Text] | None = None
    timeout_s: float = Field(3600, gt=0, le=86_400)

    @model_validator(mode="after")
    def _complete(self) -> Self:
        _exactly_one(self, "dir", "run")
        return self


class Selector(Written):
    """Every key must match. A list means any of its values, but for `tag` and `feature` all of them."""

    soc: OneOrMore[Text] | None = None
    model: OneOrMore[Text] | None = None
    gpu: OneOrMore[Text] | None = None
    serial: OneOrMore[Text] | None = None
    tag: OneOrMore[Text] | None = None
    feature: OneOrMore[Text] | None = None


class KnownFailure(Written):
    """Without `when`, `phones` or `checks`, it covers every failure of the suite."""

    reason: Text
    when: dict[str, OneOrMore[JsonValue]] = {}
    phones: Selector = Selector()
    checks: OneOrMore[CheckName] | None = None


class Suite(Written):
    """`with` and `expect` are checked cell by cell, once their `{names}` are filled."""

    build: OneOrMore[Name]
    runtime: Text
    phones: Selector = Selector()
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

    def measure_of(self, suite: Suite) -> Measure:
        shared, own = (measure.model_dump(exclude_unset=True) for measure in (self.measure, suite.measure))
        return Measure.model_validate(shared | own | {"gate": shared.get("gate", {}) | own.get("gate", {})})
