"""Reads what the recorder inside pytest writes, while it runs."""

from dataclasses import dataclass, field
from typing import IO, Annotated, Literal

from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from workers.common.text import plural
from workers.measure.launch.failures import Failure, NoVerdict
from workers.protocol.expectations import Direction

MOST_TESTS, MOST_FIGURES = 5000, 50_000


class Result(BaseModel):
    """How one test ended, or why a module gave no tests. `when` is the step that failed."""

    outcome: Literal["passed", "failed", "skipped", "xfailed", "xpassed", "not_run"] = "not_run"
    when: str = ""
    message: str = ""
    detail: str = ""
    output: str = ""
    seconds: FiniteFloat | None = None
    metrics: list[tuple[Annotated[str, Field(pattern=r"^\w[\w.-]{0,63}$")], FiniteFloat, Direction | None]] = []


class _Record(Result):
    kind: Literal["uncollected", "collected", "began", "ended", "finished"]
    id: str = ""
    ids: list[str] = []
    place: int = 0


@dataclass
class Records:
    """One run of pytest so far.

    `ids` is None until the tests are collected. `results` and `running` go by a test's place among them.
    """

    ids: list[str] | None = None
    uncollected: dict[str, Result] = field(default_factory=dict)
    results: dict[int, Result] = field(default_factory=dict)
    running: int | None = None
    is_finished: bool = False
    _figures: int = 0

    def follow(self, file: IO[bytes]) -> bool:
        """Takes in the whole lines that the file has gained. Returns whether there were any."""
        start = file.tell()
        while (line := file.readline()).endswith(b"\n"):
            try:
                self._add(_Record.model_validate_json(line))
            except ValidationError as error:
                raise Failure("unreadable_output", "left records that cannot be read") from error
        return file.seek(-len(line), 1) > start

    def _add(self, record: _Record) -> None:
        if record.kind == "uncollected":
            self.uncollected[record.id] = record
        elif record.kind == "collected":
            self.ids = record.ids
        elif record.kind == "began":
            self.running = record.place
        elif record.kind == "ended":
            self.results[record.place], self.running = record, None
            self._figures += len(record.metrics)
        else:
            self.is_finished = True
        if (count := len(self.ids or ()) + len(self.uncollected)) > MOST_TESTS:
            raise NoVerdict(f"pytest found {plural(count, 'test')}, and the limit is {MOST_TESTS:,}; split the suite")
        if self._figures > MOST_FIGURES:
            raise NoVerdict(f"the tests recorded more than {MOST_FIGURES:,} figures; record fewer, such as medians")
