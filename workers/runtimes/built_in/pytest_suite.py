"""The runtime for a build's own pytest tests, which run on the worker's host."""

import shlex
import sys
from typing import Annotated, Final

from pydantic import AfterValidator, Field, field_validator

from workers.runtimes import BuildPath, Case, OneOrMore, Options, Output, Place, Reading, Runtime, Text

# The runtime's name. It also names the case that stands for a cell's tests when pytest could not run them.
PYTEST = "pytest"
# The name of a test's check, and the metric that every test has.
TEST: Final = "test"
DURATION = "duration_s"


def is_under(node_id: str, parent: str) -> bool:
    """Whether a node id is `parent`, or lies in that folder, module, class or parametrised test."""
    return parent in (".", node_id) or node_id.startswith((f"{parent}/", f"{parent}::", f"{parent}["))


def _node_id(text: str) -> str:
    if text.startswith(("-", "@")):
        raise ValueError("must be a path or a node id; put options under `args`")
    return text.rstrip("/") or "."


class PytestOptions(Options):
    tests: OneOrMore[Annotated[BuildPath, AfterValidator(_node_id)]] | None = Field(
        None, description="Paths or node ids in the build. Default: those that pytest finds there."
    )
    args: list[str] = Field(default_factory=list, description="Further arguments for pytest.")
    python: Text | None = Field(None, description="A Python on the worker's host. Default: the worker's own.")

    @field_validator("cores", "counters", "run_as")
    @classmethod
    def _only_for_programs(cls, value: object) -> object:
        if value is not None:
            raise ValueError("is for a program on the phone, and pytest runs on the host")
        return value

    @property
    def interpreter(self) -> str:
        return self.python or sys.executable


class Pytest(Runtime[PytestOptions]):
    """Runs pytest on the worker's host, with adb aimed at the job's phone. Each test is a case."""

    options = PytestOptions

    def cases(self, options: PytestOptions) -> list[Case]:
        # A test keeps its history when the suite takes in more tests.
        return [Case(PYTEST, {}, params={"tests": None, "python": None})]

    def command(self, options: PytestOptions, place: Place) -> str:
        return shlex.join([PYTEST, *options.args, *(options.tests or ())])

    def read(self, options: PytestOptions, output: Output) -> Reading:
        raise NotImplementedError("the results come from a plugin inside pytest, and not from what it prints")
