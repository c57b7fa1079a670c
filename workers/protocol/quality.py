"""A suite's `quality` section, and the scores and changed answers that a job reports for it."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, JsonValue, model_validator

from workers.protocol.base import Message, Role, Verdict
from workers.protocol.expectations import ConfigModel, Direction, Pattern, Text

DATASET = "dataset"  # its key among a cell's files
SCORE, WORD_ERRORS = "score_percent", "word_error_percent"
QUALITY_METRICS: dict[str, Direction] = {SCORE: "higher", WORD_ERRORS: "lower"}
BUILT_IN_SCORERS = ("exact", "contains", "pattern", "number", "choice", "json", "wer")
MOST_FLIPS, LONGEST_QUOTE = 50, 500
Percent = Annotated[float, Field(allow_inf_nan=False)]
Count = Annotated[int, Field(ge=0, lt=2**31)]
Quote = Annotated[str, Field(max_length=LONGEST_QUOTE)]


def _has_the_prompt(template: str) -> str:
    if "{prompt}" not in template:
        raise ValueError("needs {prompt}, where each item's prompt goes")
    return template


class QualityTask(ConfigModel):
    """A dataset of prompts and expected answers, and how to score the program's answers."""

    dataset: Text = Field(description="A JSONL or CSV file: its path, or a name from `models`.")
    scorer: Text = Field(description=f"{', '.join(BUILT_IN_SCORERS)}, or an installed one.")
    template: Annotated[str, AfterValidator(_has_the_prompt)] = Field(
        "{prompt}", description="The text that is sent, with {prompt} for each item's."
    )
    regex: Pattern | None = Field(None, description="Picks the part of an answer that is scored: its first (group).")
    match_case: bool = Field(False, description="Upper and lower case differ.")
    rtol: float = Field(0, ge=0, description="The relative tolerance of `number`.")
    json_schema: dict[str, JsonValue] | None = Field(
        None, description="The schema for `json`. Default: each item's expected value."
    )

    @model_validator(mode="after")
    def _settings_fit_the_scorer(self) -> Self:
        for key, scorer in {"rtol": "number", "json_schema": "json"}.items():
            if key in self.model_fields_set and getattr(self, key) and self.scorer != scorer:
                raise ValueError(f"{key} is only for the scorer {scorer}")
        return self

    @property
    def metric(self) -> str:
        return WORD_ERRORS if self.scorer == "wer" else SCORE


class Flip(Message):
    """An item that the head and another side scored differently. `line` is its place in the dataset."""

    line: Count
    lost: bool
    prompt: Quote
    expected: Quote
    base: Quote
    head: Quote


class QualityChange(Message):
    """The head's score against another side's, on the same items.

    `change` and its 95% `interval` are in percentage points. `lost` and `gained` count the items that the head did
    worse and better on, and `flips` has the largest of those changes, losses first.
    """

    role: Role
    against: str
    base: Percent
    change: Percent
    interval: tuple[Percent, Percent]
    verdict: Verdict
    decides: bool
    lost: Count
    gained: Count
    flips: Annotated[list[Flip], Field(max_length=MOST_FLIPS)]


class Quality(Message):
    """The head's score on a dataset, in percent, with its 95% interval."""

    metric: str
    scorer: str
    items: Count
    score: Percent
    interval: tuple[Percent, Percent]
    changes: Annotated[list[QualityChange], Field(max_length=3)] = []
