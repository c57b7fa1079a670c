"""Lists the figures of a run, and finds the one that a name such as `decode_tps` or `decode_tps@tg128` means."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from orchestrator.analysis.picking.cells import SPEEDS, Group
from workers.common.errors import UsageError
from workers.common.text import shorten, suggest
from workers.logs.records import COUNTER
from workers.protocol.expectations import Direction
from workers.protocol.quality import QUALITY_METRICS
from workers.runtimes.metrics import ENERGY_METRICS, ERROR_RATE, FIRST_LOAD, MEMORY, RELATIVE, TEMPERATURE, TOKEN_RATES

FILE_SIZE = "file_size_mb"
# These belong to a model and its settings, so one phone's figure serves the others.
QUALITY = frozenset({"perplexity", *QUALITY_METRICS, *RELATIVE})
# These hold only for the threads and the backend that they were measured with.
TIMED = frozenset({*SPEEDS, *ENERGY_METRICS})
# These describe a whole launch, so a cell's cases all give the same value.
_OF_A_LAUNCH = frozenset({MEMORY, "load_ms", FIRST_LOAD, TEMPERATURE, ERROR_RATE, FILE_SIZE})
# A run gives these no direction, since it never compares them.
_DIRECTIONS: dict[str, Direction] = {
    **dict.fromkeys((FILE_SIZE, FIRST_LOAD, "kl_divergence", TEMPERATURE, ERROR_RATE), "lower"),
    **dict.fromkeys(("same_top_percent", "sustained_ratio", "time_to_throttle_s"), "higher"),
}


@dataclass(frozen=True)
class Source:
    """Where a metric was measured: a group of suites, and one of its workloads or else all of them."""

    group: Group
    workload: str | None
    better: Direction | None


@dataclass(frozen=True)
class Figure:
    """A metric, from the sources that its name selects. `suite` is set if that name is of one suite among rivals."""

    name: str
    metric: str
    sources: tuple[Source, ...]
    suite: str | None = None

    @property
    def better(self) -> Direction | None:
        ways = {source.better for source in self.sources}
        return ways.pop() if len(ways) == 1 else None

    @property
    def is_one_thing(self) -> bool:
        """Whether its values are alike enough to rank by. The most memory of several suites is still a peak."""
        return len(self.sources) == 1 or self.metric in (MEMORY, FILE_SIZE, TEMPERATURE)


def _sources(groups: Sequence[Group]) -> Mapping[str, list[Source]]:
    found: dict[str, dict[tuple[Group, str | None], Source]] = {}
    for group in groups:
        for cell in group.cells:
            for result in cell.results:
                ways = {name: metric.better for name, metric in result.case.metrics.items() if not metric.group}
                for name, way in (({FILE_SIZE: None} if cell.files else {}) | ways).items():
                    source = Source(
                        group, None if name in _OF_A_LAUNCH else result.workload, way or _DIRECTIONS.get(name)
                    )
                    found.setdefault(name, {}).setdefault((group, source.workload), source)
    return {name: list(sources.values()) for name, sources in found.items()}


def _places(source: Source) -> list[str]:
    """What may follow the `@` of a name to select this source, the shortest form first."""
    suites = list(dict.fromkeys(["+".join(source.group.suites), *source.group.suites]))
    if source.workload is None:
        return suites
    both = [f"{suite}/{source.workload}" for suite in suites]
    if source.workload == "run":
        return [*suites, *both]
    return [source.workload, suites[0], both[0], *suites[1:], *both[1:]]


class Figures:
    """The figures that a run's suites gave."""

    def __init__(self, groups: Sequence[Group]) -> None:
        self._sources = _sources(groups)
        self._silent = [suite for group in groups if not group.metrics for suite in group.suites]

    def find(self, name: str) -> Figure:
        metric, _, place = name.partition("@")
        if metric not in self._sources:
            silent = f" No figure came from suite {', '.join(self._silent)}." if self._silent else ""
            advice = suggest(metric, self._sources)
            raise UsageError(
                f"the run has no figure '{shorten(metric, 60)}'; {advice}{'.' * (advice[-1] != '?')}{silent}"
            )
        whole = Figure(metric, metric, tuple(self._sources[metric]))
        if not place:
            return whole
        if sources := tuple(source for source in whole.sources if place in _places(source)):
            rivals = (suite for source in sources for suite in source.group.suites if len(source.group.suites) > 1)
            suite = next((suite for suite in rivals if place == suite or place.startswith(f"{suite}/")), None)
            return Figure(name, metric, sources, suite)
        known = [f"{metric}@{one}" for source in whole.sources for one in _places(source) if "/" not in one]
        raise UsageError(f"the run has no figure '{shorten(name, 60)}'; {suggest(name, set(known))}")

    def apart(self, figure: Figure) -> list[Figure]:
        """A figure for each source, under the shortest name that selects no other."""
        everywhere = self._sources[figure.metric]
        if len(everywhere) == 1:
            return [figure]
        if figure.suite:
            return [self.find(f"{figure.metric}@{figure.suite}/{source.workload}") for source in figure.sources]
        places = Counter(place for source in everywhere for place in _places(source))
        named = ((next(one for one in _places(source) if places[one] == 1), source) for source in figure.sources)
        return [Figure(f"{figure.metric}@{place}", figure.metric, (source,)) for place, source in named]

    def all(self) -> list[Figure]:
        """Every figure that is one thing: speeds, then quality, the users' own, energy, memory and the rest."""
        wholes = sorted(map(self.find, self._sources), key=lambda figure: _rank(figure.metric))
        return [one for whole in wholes for one in ([whole] if whole.is_one_thing else self.apart(whole))]


def _rank(metric: str) -> int:
    kinds = (TOKEN_RATES[:1], SPEEDS, QUALITY - RELATIVE, RELATIVE, (), ENERGY_METRICS, (MEMORY,), (FILE_SIZE,))
    is_minor = metric in _OF_A_LAUNCH or metric in _DIRECTIONS or metric.startswith(COUNTER)
    return next((at for at, kind in enumerate(kinds) if metric in kind), len(kinds) if is_minor else kinds.index(()))
