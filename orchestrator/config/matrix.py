"""Expands a suite into its cells, and checks each against the suite's runtime."""

import itertools
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from pydantic import JsonValue

from orchestrator.config.cross_checks import (
    check_quality,
    check_suite,
    check_tests,
    instrument_metrics,
    with_references,
)
from orchestrator.config.input_files import TAKE_PATHS, aliases, listed_models, mentioned_models, unset_files
from orchestrator.config.schema import Config, Suite
from orchestrator.config.yaml_document import Document, Location
from workers.common.errors import UsageError
from workers.common.placeholders import fill, fill_shell, placeholders
from workers.common.secret_masking import shown_params
from workers.common.text import spell, suggest
from workers.device.adb_device import COMMAND_LIMIT
from workers.protocol import CasePlan, Cell, Params
from workers.protocol.expectations import Expect
from workers.protocol.offload import BACKENDS
from workers.protocol.quality import DATASET, QUALITY_METRICS, QualityTask
from workers.runtimes import AppRuntime
from workers.runtimes.built_in.pytest_suite import PYTEST
from workers.runtimes.metrics import BOUNDABLE, counter_metrics, group_of
from workers.runtimes.registry import known_backends, load_runtime

MOST_CELLS = 1000
_MOST_CELLS_IN_ALL, _MOST_CASES_IN_ALL = 5000, 20_000
_MOST_FILLED_CHARACTERS = 300_000
_PATTERN_KEYS = ("regex", "matches", "forbids", "until")
_MOST_OPTION_BYTES = COMMAND_LIMIT * 2 // 3  # the rest is for quoting and our wrapper


def _templates(value: JsonValue) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in (
            value if isinstance(value, list) else [item for key, item in value.items() if key not in _PATTERN_KEYS]
        ):
            yield from _templates(item)


def _filled(value: JsonValue, values: Mapping[str, JsonValue]) -> Any:
    if isinstance(value, list):
        return [_filled(item, values) for item in value]
    if isinstance(value, dict):
        return {key: item if key in _PATTERN_KEYS else _filled(item, values) for key, item in value.items()}
    return fill(value, values) if isinstance(value, str) else value


def _length_when_filled(value: JsonValue, values: Mapping[str, JsonValue]) -> int:
    """Estimates the length after placeholders are filled, without filling them: a few can expand to gigabytes."""
    lengths = {name: len(spell(one)) for name, one in values.items()}
    return sum(
        len(text) + sum(lengths.get(name, 0) for name in re.findall(r"\{([\w-]+)\}", text))
        for text in _templates(value)
    )


def _count_cells(suite: Suite) -> int:
    return len(suite.build) * math.prod(map(len, suite.matrix.values()))


def expand_suites(document: Document, config: Config) -> dict[str, list[Cell]]:
    """Returns each suite's cells. Counts them first, so that an oversized config is refused at once."""
    counts = {name: _count_cells(suite) for name, suite in config.suites.items()}
    for name, count in counts.items():
        if count > MOST_CELLS:
            many = f"{count:,}" if count < 10**15 else f"about 10^{math.log10(count):.0f}"
            raise document.error(
                ("suites", name, "matrix"), f"makes {many} cells; the limit is {MOST_CELLS:,} for a suite"
            )
    if (total := sum(counts.values())) > _MOST_CELLS_IN_ALL:
        raise document.error(("suites",), f"make {total:,} cells in all; the limit is {_MOST_CELLS_IN_ALL:,}")
    cases = itertools.count(1)
    return {name: _SuiteExpander(document, config, name, cases).cells() for name in config.suites}


class _SuiteExpander:
    """Expands and validates one suite. `cases` is a counter shared by all suites, for the limit on cases."""

    def __init__(self, document: Document, config: Config, name: str, cases: Iterator[int]) -> None:
        self._cases = cases
        self._document = document
        self._config = config
        self._suite = config.suites[name]
        self._name = name
        self._at: Location = ("suites", name)
        try:
            self._runtime = load_runtime(self._suite.runtime)
        except UsageError as error:
            raise self._error(("runtime",), str(error)) from None
        self._option_names = set(self._runtime.options.model_fields)
        self._quality = self._suite.quality.model_dump(exclude_unset=True) if self._suite.quality else {}

    def _error(self, location: Location, message: str) -> UsageError:
        return self._document.error((*self._at, *location), message)

    def _locate(self, location: Location) -> Location:
        return (*self._at, "matrix" if location and location[0] in self._suite.matrix else "with", *location)

    def cells(self) -> list[Cell]:
        suite = self._suite
        self._check_axes()
        # Before the cells, so that a misspelt option is not reported as a missing one.
        self._refuse_unused_keys(self._config.models)
        combinations = itertools.product(suite.build, itertools.product(*suite.matrix.values()))
        cells = [
            self._cell(index, build, dict(zip(suite.matrix, values, strict=True)))
            for index, (build, values) in enumerate(combinations)
        ]
        named = {name for cell in cells for name in cell.models(self._runtime.file_options).values()}
        self._refuse_unused_keys(name for name in named if name in self._config.models)
        if suite.runtime == PYTEST:
            check_tests(self._document, self._config, self._name)
        check_suite(self._document, self._config, self._name, cells)
        cells = with_references(self._document, self._config, self._name, cells)
        if self._quality:
            check_quality(self._document, self._config, self._name, cells)
        return cells

    def _check_axes(self) -> None:
        suite = self._suite
        for build in suite.build:
            if build not in self._config.builds:
                raise self._error(("build",), f"no build is called '{build}'; {suggest(build, self._config.builds)}")
        axes: dict[Location, Sequence[JsonValue]] = {("matrix", key): values for key, values in suite.matrix.items()}
        axes["build",] = suite.build
        for location, values in axes.items():
            if len(set(map(spell, values))) < len(values):
                raise self._error(location, "lists a value twice")
            if None in values:
                raise self._error(location, "has an empty value")
        for key in suite.matrix.keys() & suite.with_.keys():
            if suite.with_[key] != f"{{{key}}}":
                raise self._error(("matrix", key), "is also set in 'with'; keep one of the two")

    def _refuse_unused_keys(self, models: Iterable[str]) -> None:
        """Rejects keys that are neither runtime options nor used as placeholders: they are most likely typos."""
        suite, locations = self._suite, [text for name in models for text in self._config.models[name].locations]
        texts = _templates(
            [suite.with_, suite.expect, self._quality, [*(suite.artifacts or ())], *suite.matrix.values(), *locations]
        )
        used = {name for text in texts for name in placeholders(text)}
        for key in [*self._suite.with_, *self._suite.matrix]:
            if key not in self._option_names and key not in used:
                problem = f"not an option of {self._suite.runtime}, and not used as {{{key}}}"
                raise self._document.error(self._locate((key,)), f"{problem}; {suggest(key, self._option_names)}")

    def _cell(self, index: int, build: str, axes: Params) -> Cell:
        written = self._suite.with_ | axes
        self._check_length("with", written, written)
        params, listed = self._params(written)
        given = {key: value for key, value in (params | listed).items() if key in self._option_names}
        if task := self._task(params):
            given[DATASET] = task.dataset
        if len(json.dumps(given, ensure_ascii=False).encode()) > _MOST_OPTION_BYTES:
            raise self._error(("with",), f"longer than {_MOST_OPTION_BYTES:,} bytes; put long input in a file")
        options = self._document.validate(self._runtime.options, given, self._locate)
        inputs = self._inputs(params, listed, bool(options.run_as))
        self._check_quoting({key: value for key, value in params.items() if key not in inputs})
        for option in sorted(self._runtime.file_options):
            given[option] = name = getattr(options, option)
            if name is not None and name not in self._config.models and not (task and option == DATASET):
                problem = f"no model is called '{name}'; {suggest(name, self._config.models)}"
                raise self._document.error(self._locate((option,)), problem)
        # Cells may hold the same tests, which only their values in the matrix tell apart.
        apart = {key: params[key] for key in axes if self._suite.runtime == PYTEST}
        cases = [
            CasePlan(
                name=case.name,
                params=shown_params(
                    {k: one for k, one in {**params, **case.params, **apart}.items() if one is not None}
                ),
                metrics=dict(case.metrics),
                deterministic=list(case.deterministic),
                informing=dict(self._runtime.informing_metrics),
                groups=dict(case.groups),
            )
            for case in self._runtime.cases(options)
        ]
        if task:
            scored: dict[str, Any] = {"params": cases[0].params | shown_params(task.model_dump(exclude_defaults=True))}
            scored["metrics"] = {task.metric: QUALITY_METRICS[task.metric]}
            cases = [cases[0].model_copy(update=scored)]
        if not cases:
            raise self._error(("with",), "leaves nothing to measure")
        if max(next(self._cases) for _ in cases) > _MOST_CASES_IN_ALL:
            raise self._error((), f"takes the config past its limit of {_MOST_CASES_IN_ALL:,} cases")
        expect = self._expect(params, cases, options.counters or [])
        return Cell(
            index=index,
            build=build,
            params=params,
            options=given,
            inputs=inputs,
            artifacts=self._artifacts(params),
            cases=cases,
            expect=expect,
            quality=task,
        )

    def _params(self, written: Params) -> tuple[Params, Params]:
        """The cell's values with their placeholders filled, but for files' paths; and the models of a list."""
        files = aliases(written, self._config.models, self._runtime)
        texts = {key: value for key, value in written.items() if key not in files}
        params = {
            key: value
            if key in (*self._runtime.shell_options, *_PATTERN_KEYS)
            else _filled(value, texts if key in TAKE_PATHS else written)
            for key, value in written.items()
        }
        return params, listed_models(params)

    def _inputs(self, params: Params, listed: Params, runs_in_an_app: bool) -> dict[str, str]:
        """The entries of `models` that a list or a placeholder adds to the cell, by the key of their files."""
        models, inputs = self._config.models, {}

        def error(option: str, problem: str) -> UsageError:
            return self._document.error(self._locate((option,)), problem)

        for key, name in list(listed.items())[1:]:
            if not isinstance(name, str) or name not in models:
                raise error("model", f"no model is called '{spell(name)}'; {suggest(spell(name), models)}")
            if list(listed.values()).count(name) > 1:
                raise error("model", f"lists {name} twice")
            if runs_in_an_app or isinstance(self._runtime, AppRuntime):
                raise error("model", f"an app's files cannot lie side by side; pass it each path, as {{{name}}}")
            inputs[key] = name
        for option, word, name in mentioned_models(params, models, self._runtime):
            if self._suite.runtime == PYTEST:
                raise error(option, f"pytest runs on the host, so {{{word}}} has no path; list it under `model`")
            if self._quality and word == DATASET:
                raise error(option, "the dataset stays on the host; give a file for the phone another name")
            if not placeholders(f"{{{word}}}"):
                advice = f'add `file: "{{{name}}}"` to `with`, and write {{file}} here'
                raise error(option, f"{{{word}}} cannot be filled, since it is not one plain word; {advice}")
            inputs[word] = name
        for option, word in unset_files(params, models, self._runtime):
            advice = "it stays on the host" if word == DATASET else f"set `{word}` in `with` to a name from `models`"
            raise error(option, f"no file is pushed for {{{word}}}: {advice}")
        return inputs

    def _artifacts(self, params: Params) -> list[str] | None:
        if not (patterns := self._suite.artifacts):
            return None
        if self._suite.runtime == PYTEST or isinstance(self._runtime, AppRuntime):
            problem = (
                f"{self._suite.runtime} runs no program in the build's folder on the phone, where these are looked for"
            )
            raise self._error(("artifacts",), problem)
        self._check_length("artifacts", [*patterns], params)
        filled = {"build": self._suite.build, "runtime": "command", "artifacts": _filled([*patterns], params)}
        return self._document.validate(Suite, filled, lambda location: (*self._at, *location)).artifacts

    def _task(self, params: Params) -> QualityTask | None:
        if not self._quality:
            return None
        self._check_length("quality", self._quality, params)
        # A schema's braces are its own, and {prompt} is each item's.
        values = {key: value for key, value in params.items() if key != "prompt"}
        filled = _filled(self._quality, values) | {
            key: self._quality[key] for key in self._quality.keys() & {"json_schema"}
        }
        return self._document.validate(QualityTask, filled, lambda location: (*self._at, "quality", *location))

    def _check_quoting(self, params: Params) -> None:
        """Checks that placeholders in shell commands can be filled. File paths are known only on the phone."""
        values = {key: value for key, value in params.items() if key not in self._runtime.file_options}
        for key in self._runtime.shell_options:
            if isinstance(command := params.get(key), str):
                try:
                    fill_shell(command, values)
                except UsageError as error:
                    raise self._document.error(self._locate((key,)), str(error)) from None

    def _check_length(self, key: str, value: JsonValue, values: Params) -> None:
        if _length_when_filled(value, values) > _MOST_FILLED_CHARACTERS:
            raise self._error(
                (key,), f"longer than {_MOST_FILLED_CHARACTERS:,} characters once its {{names}} are filled"
            )

    def _expect(self, params: Params, cases: list[CasePlan], counters: list[str]) -> Expect:
        known = {*Expect.model_fields, *BOUNDABLE, *(metric for case in cases for metric in case.metrics)}
        known.update(self._runtime.informing_metrics, counter_metrics(counters))
        known.update(instrument_metrics(self._document, self._config, self._name))
        groups = {group for case in cases for group in case.groups}
        for key in self._suite.expect:
            if (
                key not in known | groups and not group_of(key, groups) and self._suite.runtime != PYTEST
            ):  # tests name their own metrics
                raise self._error(("expect", key), f"unknown key; {suggest(key, known)}")
        self._check_length("expect", self._suite.expect, params)
        filled = _filled(self._suite.expect, params)
        expect = self._document.validate(Expect, filled, lambda location: (*self._at, "expect", *location))
        if expect.backend and expect.backend not in BACKENDS and expect.backend not in (backends := known_backends()):
            problem = f"no backend is called '{expect.backend}'; {suggest(expect.backend, backends)}"
            raise self._error(("expect", "backend"), problem)
        return expect
