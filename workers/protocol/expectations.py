"""The config models for a suite's `expect` and `measure` sections. Users write them; workers apply them."""

import operator
import re
from typing import Annotated, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticCustomError, PydanticKnownError

from workers.common.patterns import count_groups
from workers.common.text import suggest

Direction = Literal["higher", "lower"]
CheckName = Literal[
    "preflight",
    "log",
    "launch",
    "speed",
    "output",
    "file",
    "artifacts",
    "temperature",
    "offload",
    "metric",
    "base",
    "throttling",
    "conditions",
    "turns",
    "driver",
    "quality",
    "test",
    "known",
]

IN_TMPDIR = "$TMPDIR/"
LEAST_MAX_PAIRS, MOST_MAX_PAIRS = 8, 500
MOST_BUDGET_S, MOST_TIMES_LONGER = 7 * 86_400, 1000
_BOUND = re.compile(r"\s*(<=|>=|==|<|>)\s*(-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?)\s*(%?)\s*")
_OPERATORS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq}


class ConfigModel(BaseModel):
    """The base class of config sections. It rejects unknown keys, and accepts a number where a string is due."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_keys(cls, data: object) -> object:
        if isinstance(data, dict) and cls.model_config.get("extra") == "forbid":
            known = {field.alias or name for name, field in cls.model_fields.items()}
            for key in data:
                if key not in known:
                    context = {"key": key, "advice": suggest(str(key), known)}
                    raise PydanticCustomError("unknown_key", "unknown key; {advice}", context)
        return data

    @field_validator("*", mode="wrap")
    @classmethod
    def _true_is_no_number(cls, value: object, validate: ValidatorFunctionWrapHandler) -> object:
        result = validate(value)
        if isinstance(value, bool) and not isinstance(result, bool):
            raise PydanticKnownError("int_type")
        return result


def holds(bound: str, value: float) -> bool:
    """Whether `value` meets a bound such as "< 42". Percentages are given as 0 to 100."""
    match = _BOUND.fullmatch(bound)
    assert match, "bounds are validated when they are read"
    return bool(_OPERATORS[match[1]](value, float(match[2])))


def _plain_bound(text: str) -> str:
    match = _BOUND.fullmatch(text)
    if not match or match[3]:
        raise ValueError(f'expected a bound such as "< 42" or ">= 10.5", not "{text}"')
    return text.strip()


def _share_bound(text: str) -> str:
    match = _BOUND.fullmatch(text)
    if not match or not match[3] or not 0 <= float(match[2]) <= 100:
        raise ValueError(f'expected a bound from 0 to 100% such as ">= 65%", not "{text}"')
    return text.strip()


def _percentage(value: object) -> str:
    # A bare 0.5 could mean 0.5% or 50%, so the sign is required.
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*%", str(value).strip())
    if not match or not 0 < float(match[1]) < 50:
        raise ValueError(f'expected a percentage above 0 and below 50, such as "1.5%", not "{value}"')
    return f"{match[1]}%"


def fraction(percentage: str) -> float:
    return float(percentage.removesuffix("%")) / 100


def _pattern(text: str) -> str:
    count_groups(text)
    return text


def _inside_build(path: str) -> str:
    if path.startswith("/") or ".." in path.split("/"):
        raise ValueError("must be a path inside the build's folder")
    return re.sub(r"(?<![^/])(\.?/)+", "", path)  # not normpath: a last slash says that it is a folder


def _written_by_a_launch(pattern: str) -> str:
    pattern = re.sub(r"^\$\{?TMPDIR\}?(/|$)", IN_TMPDIR, pattern)
    if pattern.startswith(("/", "~")) or ".." in pattern.split("/") or "$" in pattern.removeprefix(IN_TMPDIR):
        raise ValueError(f"must be a path inside the build's folder, or start with {IN_TMPDIR}")
    return "**" if (inside := _inside_build(pattern)) in ("", ".") else inside


T = TypeVar("T")
OneOrMore = Annotated[
    list[T], Field(min_length=1), BeforeValidator(lambda value: value if isinstance(value, list) else [value])
]
Text = Annotated[str, Field(min_length=1)]
Bound = Annotated[str, AfterValidator(_plain_bound)]
Most = Annotated[Bound, BeforeValidator(lambda value: f"<= {value}" if type(value) is int else value)]
ShareBound = Annotated[str, AfterValidator(_share_bound)]
Percentage = Annotated[str, BeforeValidator(_percentage)]
Pattern = Annotated[Text, AfterValidator(_pattern)]
Patterns = OneOrMore[Pattern]
BuildPath = Annotated[Text, AfterValidator(_inside_build)]
ArtifactPatterns = Annotated[
    OneOrMore[Annotated[Text, Field(max_length=200), AfterValidator(_written_by_a_launch)]], Field(max_length=20)
]


class OutputExpectation(ConfigModel):
    equals: str | None = Field(None, description="The whole text, but for white space at its ends.")
    contains: Text | None = Field(None, description="Text that must appear.")
    matches: Patterns | None = Field(None, description="Regular expressions that must match.")
    forbids: Patterns | None = Field(None, description="Regular expressions that must not match.")
    exact: bool | None = Field(
        None, description="True: it must equal that of every side. False: it may change, as generated text may."
    )
    similarity: ShareBound | None = Field(
        None, description='The share of words in common with those sides, such as ">= 80%".'
    )
    sensible: bool | None = Field(None, description="It must not be empty, looping or garbled.")

    @property
    def needs_other(self) -> bool:
        return bool(self.exact) or self.similarity is not None


class FileExpectation(ConfigModel):
    """An array or image that the program writes. With no tolerance, its values must be equal."""

    path: BuildPath = Field(description="The file that the program writes.")
    reference: BuildPath | None = Field(None, description="A file in the build to compare it with.")
    dtype: Literal["float16", "float32", "float64", "int8", "uint8", "int16", "uint16", "int32", "int64"] | None = (
        Field(None, description="The type of a raw array's values.")
    )
    atol: float = Field(0, ge=0, description="The absolute tolerance.")
    rtol: float = Field(0, ge=0, description="The relative tolerance.")
    psnr_db: float | None = Field(None, gt=0, description="The least peak signal-to-noise ratio.")

    @model_validator(mode="after")
    def _one_kind_of_tolerance(self) -> Self:
        if self.psnr_db is not None and (self.atol or self.rtol):
            raise ValueError("give psnr_db, or atol and rtol, but not both")
        return self


class OffloadExpectation(ConfigModel):
    layers: ShareBound | None = Field(None, description='A share of its layers, such as ">= 65%".')
    nodes: ShareBound | None = Field(None, description='A share of its nodes, such as ">= 65%".')
    bytes: ShareBound | None = Field(None, description='A share of its bytes, such as ">= 65%".')
    partitions: Most | None = Field(None, description="The most partitions, or a bound.")
    splits: Most | None = Field(None, description="The most graph splits, or a bound.")
    subgraphs: OneOrMore[Text] | None = Field(None, description="The subgraphs that these bounds are for.")


class LogExpectation(ConfigModel):
    contains: OneOrMore[Text] | None = Field(None, description="Text that must appear.")
    matches: Patterns | None = Field(None, description="Regular expressions that must match.")
    forbids: Patterns | None = Field(None, description="Regular expressions that must not match.")


def _text_alone(value: object) -> object:
    return {"contains": value} if isinstance(value, str | list) else value


class Expect(ConfigModel):
    """The requirements that a suite's cases must meet. Any further key is the name of a metric, with its bound."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Bound] = Field(init=False)

    output: OutputExpectation = Field(OutputExpectation(), description="What the program's text must be like.")
    files: OneOrMore[FileExpectation] | None = Field(
        None, description="Arrays or images that the program writes, and how close they must be."
    )
    backend: Text | None = Field(None, description="Where the work must run.")
    offload: OffloadExpectation = Field(OffloadExpectation(), description="How much of the model must leave the CPU.")
    log: Annotated[LogExpectation, BeforeValidator(_text_alone)] | None = Field(
        None, description="What the log must say."
    )
    temperature_c: Bound | None = None
    limit: dict[str, Percentage] = Field(
        {}, description="How much worse each metric named may get, against every side, such as `perplexity: 5%`."
    )

    @property
    def metric_bounds(self) -> dict[str, str]:
        return self.__pydantic_extra__


class Gate(ConfigModel):
    """The state that a phone must reach before a launch. `temperature_c` replaces the margin over idle."""

    temperature_c: float | None = Field(None, gt=0, lt=90, description="At most this warm. It replaces the margin.")
    margin_c: float = Field(3, ge=0, description="At most this far over the phone's idle temperature.")
    cpu_c: float | None = Field(70, gt=0, lt=120, description="The hottest CPU sensor at most this warm.")
    thermal_status: int = Field(0, ge=0, le=6, description="At most this level of Android's.")
    load_percent: int = Field(30, ge=1, le=100, description="At most this share of all cores busy with other work.")
    idle_wait_s: float = Field(10, ge=0, le=86_400, description="The longest wait for the load to fall.")
    battery_percent: int = Field(20, ge=0, le=100, description="At least this charge.")
    wait_s: float = Field(120, ge=0, le=86_400, description="The longest wait.")


class Measure(ConfigModel):
    tolerance: Percentage = Field("1.5%", description="Smaller changes are not reported.")
    max_slowdown: Percentage | None = Field(
        None, description="A pass must rule out a slowdown this large. Default: 5%, or the tolerance if that is more."
    )
    informing: OneOrMore[Text] | None = Field(
        None, description="Metrics that are compared and shown, but fail nothing."
    )
    max_pairs: int | None = Field(
        None,
        ge=LEAST_MAX_PAIRS,
        le=MOST_MAX_PAIRS,
        description="Limits a comparison to six times this many launches. Default: 600 launches.",
    )
    launches: int = Field(5, ge=1, le=1000, description="Samples when there is nothing to compare with.")
    warmup: int = Field(1, ge=0, le=100, description="Launches of each side that are discarded first.")
    timeout_s: float = Field(600, gt=0, le=86_400, description="The longest that one launch may take.")
    budget_s: float = Field(12 * 3600, gt=0, le=MOST_BUDGET_S, description="The time for the suite on one phone.")
    sustained_minutes: float | None = Field(None, gt=0, le=1440, description="Also run without a pause for this long.")
    gate: Gate = Field(Gate(), description="What a phone must be like before a launch.")
    screen: Literal["keep", "on", "off"] = Field("keep", description="The screen's state during the suite.")
    fixed_performance: bool = Field(False, description="Use Android's fixed-performance mode.")
    preflight: bool = Field(True, description="Refuse doomed cases before the push.")
    instruments: OneOrMore[Text] | None = Field(None, description="Installed instruments to use, besides the built-in.")
