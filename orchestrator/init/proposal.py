"""Defines and ranks proposals: the candidate suites for a first config."""

import re
import shlex
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from orchestrator.init.folder import Place
from orchestrator.init.known_tools import KnownTool
from orchestrator.init.printed_metrics import PrintedMetric
from workers.runtimes import ModelFormat

_OF_SPEED = re.compile(r"bench|perf(?!ect|orm(?!ance))|speed|measure|latency|throughput", re.I)
_OF_TESTS = re.compile(r"(^|[\W_])(unit)?tests?($|[\W_])", re.I)


class Rank(IntEnum):
    """How likely a proposal is to be worth measuring, best first.

    The first two ranks always qualify. Of the others only the best proposal does, and only if there is nothing else.
    """

    KNOWN_TOOL = 0
    BENCHMARK = 1
    PROGRAM = 2
    DOUBTFUL = 3


@dataclass
class Proposal:
    """A candidate suite for a first config, with its build.

    `sources` are the files that must be committed. `before` lists what the user must do for it to run.
    `top` is the folder of a known tool that is prebuilt, and `releases` the values of its {rev}, the oldest first.
    `checks` are the runtimes of further suites, which check the output and the quality.
    """

    name: str
    found: str
    rank: Rank
    build: dict[str, Any]
    runtime: str
    options: dict[str, Any]
    sources: list[Place] = field(default_factory=list)
    tool: KnownTool | None = None
    figure: PrintedMetric | None = None
    repo: Place | None = None  # if its code is in a repository of its own
    before: list[str] = field(default_factory=list)
    top: Place | None = None
    releases: list[str] = field(default_factory=list)
    checks: list[str] = field(default_factory=list)

    @property
    def needs(self) -> dict[str, ModelFormat]:
        return self.tool.needs if self.tool else {}


def name_for(text: str, otherwise: str = "main") -> str:
    """Turns any text into a valid name for a project, build or suite."""
    return re.sub(r"[^\w.+-]+", "-", text).strip("-.+")[:48] or otherwise


def word(place: Place | str) -> str:
    """Quotes a path for a shell command, so that it cannot be taken for a flag."""
    return shlex.quote(f"./{place}" if str(place).startswith(("-", "@")) else str(place))


def written_path(place: Place) -> str:
    """A path as the config should have it, so that a leading `~` is not taken for the home folder."""
    return f"./{place}" if str(place).startswith("~") else str(place)


def rank_of(place: Place, figure: PrintedMetric | None) -> Rank:
    if _OF_SPEED.search(str(place)) or (figure and figure.is_certain):
        return Rank.BENCHMARK
    return Rank.DOUBTFUL if _OF_TESTS.search(str(place)) else Rank.PROGRAM


def running(
    program: str,
    found: str,
    build: dict[str, Any],
    sources: list[Place],
    figure: PrintedMetric | None,
    *,
    is_google: bool,
) -> Proposal:
    """A proposal to run a program at the top of its build's output. The first of `sources` is where it is defined."""
    name = name_for(program)
    if is_google:
        options = {"program": program}
        return Proposal(
            name, f"{found}, with Google Benchmark", Rank.KNOWN_TOOL, build, "google-benchmark", options, sources
        )
    rank = rank_of(sources[0].parent / program, figure)
    return Proposal(name, found, rank, build, "command", {"run": word(f"./{program}")}, sources, figure=figure)
