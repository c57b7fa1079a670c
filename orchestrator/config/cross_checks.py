"""Validates the parts of a config that refer to other parts, such as suites, metrics and matrix values."""

from orchestrator.config.schema import Config
from orchestrator.config.yaml_document import Document, Location
from workers.common.errors import UsageError
from workers.common.text import spell, suggest
from workers.instruments.registry import metrics_of
from workers.protocol import Cell
from workers.protocol.expectations import Expect
from workers.runtimes.built_in.pytest_suite import PYTEST
from workers.runtimes.metrics import DIRECTIONS, FIRST_LOAD, SUSTAINED_RATIO, counter_metrics, group_of
from workers.runtimes.registry import load_runtime


def _axes(config: Config, name: str) -> dict[str, list[str]]:
    suite = config.suites[name]
    return {"build": suite.build, **{key: list(map(spell, values)) for key, values in suite.matrix.items()}}


def with_references(document: Document, config: Config, name: str, cells: list[Cell]) -> list[Cell]:
    """Sets each cell's reference: the cell with the values in `compare:`, and the same values on every other axis."""
    axes, wanted = _axes(config, name), {key: spell(value) for key, value in config.suites[name].compare.items()}
    if not wanted:
        return cells
    for key, value in wanted.items():
        at = ("suites", name, "compare", key)
        if key not in axes:
            raise document.error(at, f"not build or a key of matrix; {suggest(key, axes)}")
        if value not in axes[key]:
            raise document.error(at, f"'{value}' is not among its values; {suggest(value, axes[key])}")
        if len(axes[key]) < 2:
            raise document.error(at, "has only one value, so there is nothing to compare with it")

    def reference_of(index: int) -> int:
        # Cells are in the order of the axes' product, so an index is a number with one digit for each axis.
        found, stride = 0, 1
        for key, values in reversed(axes.items()):
            found += stride * (values.index(wanted[key]) if key in wanted else index // stride % len(values))
            stride *= len(values)
        return found

    return [cell.model_copy(update={"reference": reference_of(cell.index)}) for cell in cells]


def instrument_metrics(document: Document, config: Config, name: str) -> list[str]:
    """The metrics of the instruments that a suite adds."""
    suite = config.suites[name]
    try:
        return list(metrics_of(config.measure_of(suite).instruments))
    except UsageError as error:
        where = ("suites", name) if suite.measure.instruments else ()
        raise document.error((*where, "measure", "instruments"), str(error)) from None


def check_suite(document: Document, config: Config, name: str, cells: list[Cell]) -> None:
    """Checks that the metrics and known failures that a suite names match its cells."""
    suite, at = config.suites[name], ("suites", name)
    measure, cases = config.measure_of(suite), [case for cell in cells for case in cell.cases]
    metrics = {*DIRECTIONS, *(metric for case in cases for metric in case.metrics | case.informing | case.groups)}
    groups = {group for case in cases for group in case.groups}
    metrics.update(instrument_metrics(document, config, name))
    options = load_runtime(suite.runtime).options
    metrics.update(name for cell in cells for name in counter_metrics(options(**cell.options).counters or ()))
    named = {("expect", "limit"): cells[0].expect.limit, ("measure", "informing"): suite.measure.informing or []}
    for location, names in named.items():
        for metric in names:
            if metric == FIRST_LOAD and metric not in metrics and suite.runtime != PYTEST:
                problem = f'one launch of each side proves no change; bound it instead, as in `{metric}: "< 5000"`'
                raise document.error((*at, *location, metric), problem)
            if metric not in metrics and not group_of(metric, groups) and suite.runtime != PYTEST:
                raise document.error(
                    (*at, *location, metric), f"no metric is called '{metric}'; {suggest(metric, metrics)}"
                )
    if SUSTAINED_RATIO in suite.expect and not measure.sustained_minutes:
        raise document.error((*at, "expect", SUSTAINED_RATIO), "needs sustained_minutes under measure")
    values: dict[str, set[str]] = {"build": set(suite.build), "case": {case.name for case in cases}}
    for case in cases:
        for key, value in case.params.items():
            values.setdefault(key, set()).add(spell(value))
    for index, known in enumerate(suite.known_failures or ()):
        for key, wanted in known.when.items():
            where = (*at, "known_failures", index, "when", key)
            if key not in values:
                raise document.error(where, f"no case has '{key}'; {suggest(key, values)}")
            if (suite.runtime, key) == (PYTEST, "case"):  # only a run knows the tests' names
                continue
            if unknown := [text for text in map(spell, wanted) if text not in values[key]]:
                raise document.error(where, f"no case has {key} '{unknown[0]}'; {suggest(unknown[0], values[key])}")


def check_quality(document: Document, config: Config, name: str, cells: list[Cell]) -> None:
    """Checks that a suite with a dataset has a scorer, and asks for nothing that needs timed launches."""
    from workers.quality.scorers import load_scorer  # most configs need none of its imports

    suite, at = config.suites[name], ("suites", name)
    for cell in cells:
        assert cell.quality
        try:
            load_scorer(cell.quality)
        except UsageError as error:
            raise document.error((*at, "quality", "scorer"), str(error)) from None
        if cell.reference is not None and cells[cell.reference].quality != cell.quality:
            raise document.error((*at, "compare"), "changes `quality`, and only the same items can be compared")
        usable = {cell.quality.metric, "backend", "offload", "log", "temperature_c", "limit"}
        for key in [*([key] for key in suite.expect), *(["limit", key] for key in cell.expect.limit)]:
            if key[-1] not in usable:
                problem = (
                    f"a suite with this `quality` gives only {cell.quality.metric}; use another suite for {key[-1]}"
                )
                raise document.error((*at, "expect", *key), problem)
    if suite.measure.sustained_minutes:
        raise document.error((*at, "measure", "sustained_minutes"), "a suite with `quality` is not timed")


def check_tests(document: Document, config: Config, name: str) -> None:
    """Checks that a pytest suite asks for nothing that needs a program's launches."""
    suite, at = config.suites[name], ("suites", name)
    unusable: list[Location] = [("compare",)] * bool(suite.compare)
    unusable += [("expect", key) for key in suite.expect if key in Expect.model_fields and key != "temperature_c"]
    unusable += [("measure", key) for key in ("sustained_minutes", "instruments") if getattr(suite.measure, key)]
    for location in unusable:
        problem = "does not apply to pytest, which runs each test once; assert it in a test, or bound a recorded metric"
        raise document.error((*at, *location), problem)


def check_triggers(document: Document, config: Config) -> None:
    """Checks that `nightly` and `pull_requests` name only suites that exist."""
    named: dict[Location, list[str] | None] = {("nightly",): config.nightly.suites if config.nightly else None}
    named |= {("pull_requests", index): rule.suites for index, rule in enumerate(config.pull_requests or ())}
    for at, suites in named.items():
        if unknown := [name for name in suites or () if name not in config.suites]:
            problem = f"no suite is called '{unknown[0]}'; {suggest(unknown[0], config.suites)}"
            raise document.error((*at, "suites"), problem)
