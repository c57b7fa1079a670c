"""The pydantic models of phonerack.yml: the top level, suites and phone selectors."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, JsonValue, model_validator

from orchestrator.config.sources import BuildConfig, ModelSource
from orchestrator.config.triggers import Bisect, Nightly, PullRequestRule
from workers.common.secret_masking import shown_params
from workers.protocol import QualityTask
from workers.protocol.expectations import ArtifactPatterns, CheckName, ConfigModel, Measure, OneOrMore, Text
from workers.runtimes.datasets import WITH_DATASET


def _name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.+ -]{0,63}", text):
        raise ValueError(f"{text!r} cannot be a name: use up to 64 letters, digits, spaces and . + - _")
    return text


Name = Annotated[str, AfterValidator(_name)]


class Selector(ConfigModel):
    """A filter that selects phones.

    Every key must match. A list means any of its values, except that `tag` and `feature` need all of them.
    """

    soc: OneOrMore[Text] | None = Field(None, description="Any of these SoCs, such as sm8750. * is a wildcard.")
    model: OneOrMore[Text] | None = Field(None, description="Any of these phone models.")
    gpu: OneOrMore[Text] | None = Field(None, description="Part of the GPU's name.")
    serial: OneOrMore[Text] | None = Field(None, description="Any of these serials, ids or aliases.")
    tag: OneOrMore[Text] | None = Field(None, description="All of these tags.")
    feature: OneOrMore[Text] | None = Field(None, description="All of these CPU or Vulkan features.")


class SuitePhones(Selector):
    """The phones that run a suite. With `one_per`, any one free matching phone of each model runs it."""

    one_per: Literal["model"] | None = Field(None, description="Run on one phone of each model.")


def _as_shown(when: dict[str, list[JsonValue]]) -> dict[str, list[JsonValue]]:
    """Masks secrets in the values as in a case's parameters, so that the two can be compared."""
    return {key: [shown_params({key: value})[key] for value in values] for key, values in when.items()}


class KnownFailure(ConfigModel):
    """An expected failure, which does not fail the run.

    Without `when`, `phones` or `checks`, it covers every failure of the suite.
    """

    reason: Text = Field(description="Why it fails, for the report.")
    when: Annotated[dict[str, OneOrMore[JsonValue]], AfterValidator(_as_shown)] = Field(
        {}, description="Only cases with these values of `build`, `case` or a parameter."
    )
    phones: Selector = Field(Selector(), description="Only on these phones.")
    checks: OneOrMore[CheckName] | None = Field(None, description="Only these checks.")


class Suite(ConfigModel):
    """A suite: what to run, on which phones, and what to expect of it.

    `with` and `expect` are validated for each cell, after their `{names}` are filled.
    """

    build: OneOrMore[Name] = Field(description="A name from `builds`, or a list of them.")
    runtime: Text = Field(description="The tool to run. `command` runs any program.")
    phones: SuitePhones = Field(SuitePhones(), description="Which phones run it. Default: every phone.")
    with_: dict[str, JsonValue] = Field(
        default_factory=dict, alias="with", description="The runtime's options, and values for {names} of your own."
    )
    matrix: dict[str, OneOrMore[JsonValue]] = Field(
        default_factory=dict, description="Lists of values. Each combination is measured apart."
    )
    quality: QualityTask | None = Field(None, description="A dataset to answer, and its scorer, instead of timing.")
    expect: dict[str, JsonValue] = Field(
        default_factory=dict, description="What must hold. A metric's name takes a bound."
    )
    artifacts: ArtifactPatterns | None = Field(
        None, description="Paths or globs of files that a launch writes, to bring back from the phone."
    )
    compare: dict[str, JsonValue] = Field(
        default_factory=dict,
        description="The value of `build`, or of matrix keys, that the other cells are compared with.",
    )
    known_failures: OneOrMore[KnownFailure] | None = Field(None, description="Failures that do not fail the run.")
    measure: Measure = Field(Measure(), description="Overrides the project's `measure`, key by key.")

    @model_validator(mode="after")
    def _name_the_dataset_runtime(self) -> Self:
        if self.quality and not self.runtime.endswith(WITH_DATASET):
            return self.model_copy(update={"runtime": self.runtime + WITH_DATASET})
        if self.runtime.endswith(WITH_DATASET) and not self.quality:
            raise ValueError("needs `quality`, to name the dataset")
        return self


class Config(ConfigModel):
    project: Name | None = Field(
        None, description="The name that results are kept under. Default: that of the folder of its first run."
    )
    repo: Text | None = Field(None, description="A path or a git URL. Default: the repository that holds this file.")
    models: dict[Name, ModelSource] = Field(default_factory=dict, description="Models and other input files, by name.")
    builds: Annotated[dict[Name, BuildConfig], Field(min_length=1)] = Field(
        description="The files to put on a phone, or how to make them, by name."
    )
    suites: Annotated[dict[Name, Suite], Field(min_length=1)] = Field(description="What to measure, by name.")
    measure: Measure = Field(Measure(), description="Repetitions, tolerances and deadlines for every suite.")
    nightly: Nightly | None = Field(None, description="When a farm runs this project by itself.")
    pull_requests: OneOrMore[PullRequestRule] | None = Field(
        None, description="Which suites a farm runs for a pull request."
    )
    bisect: Bisect = Field(Bisect(), description="How a farm bisects alerts by itself.")

    def measure_of(self, suite: Suite) -> Measure:
        """Returns the project's `measure` settings with the suite's overrides applied."""
        shared, own = (measure.model_dump(exclude_unset=True) for measure in (self.measure, suite.measure))
        return Measure.model_validate(shared | own | {"gate": shared.get("gate", {}) | own.get("gate", {})})
