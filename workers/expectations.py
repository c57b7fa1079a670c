"""What a suite demands and how it is measured. Users write these; workers apply them."""

import operator
import re
from typing import Annotated, Literal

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

from workers.text import suggest

Direction = Literal["higher", "lower"]
Backend = Literal["cpu", "xnnpack", "gpu", "opencl", "vulkan", "hexagon", "qnn", "nnapi", "npu"]

_BOUND = re.compile(r"\s*(<=|>=|==|<|>)\s*(-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?)\s*(%?)\s*")
_OPERATORS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq}


class Written(BaseModel):
    """Part of the config: an unknown key is a mistake, and an all-digit name is still a name."""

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


Bound = Annotated[str, AfterValidator(_plain_bound)]
ShareBound = Annotated[str, AfterValidator(_share_bound)]


class OutputExpectation(Written):
    equals: str | None = None
    contains: Annotated[str, Field(min_length=1)] | None = None
    same_as_base: bool | None = None


class OffloadExpectation(Written):
    layers: ShareBound | None = None
    nodes: ShareBound | None = None


class Expect(Written):
    """Any further key is the name of a metric, with its bound."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Bound] = Field(init=False)

    output: OutputExpectation = OutputExpectation()
    backend: Backend | None = None
    offload: OffloadExpectation = OffloadExpectation()
    temperature_c: Bound | None = None

    @property
    def metric_bounds(self) -> dict[str, str]:
        return self.__pydantic_extra__


class Measure(Written):
    tolerance: Annotated[str, BeforeValidator(_percentage)] = "1.5%"
    max_pairs: int = Field(20, ge=8, le=100)
    launches: int = Field(5, ge=1, le=1000)
    warmup: int = Field(1, ge=0, le=100)
    timeout_s: float = Field(600, gt=0, le=86_400)

    @property
    def tolerance_fraction(self) -> float:
        return float(self.tolerance.removesuffix("%")) / 100
