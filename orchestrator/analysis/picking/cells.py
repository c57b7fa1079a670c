"""Sorts a run's cases into cells, and its suites into groups that measure the same thing."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from orchestrator.api_models.runs import CaseView, JobView, RunView, phone_label
from workers.common.secret_masking import HIDDEN
from workers.common.text import shorten, spell
from workers.logs.records import COUNTER
from workers.protocol import File, Params
from workers.protocol.quality import DATASET
from workers.runtimes.metrics import ENERGY_METRICS, MEMORY, RELATIVE, TOKEN_RATES

BUILD = "build"
SPEEDS = frozenset({*TOKEN_RATES, "ttft_ms", "latency_ms"})
# The options whose files are test data, and would not be shipped.
_DATA_OPTIONS = ("text", "audio", DATASET)
# These say what was measured, so their values are never rivals: the easier text must not win.
_WORKLOAD_KEYS = frozenset({*_DATA_OPTIONS, "prompt", "tokens", "pp", "tg", "depth", "chunks", "scorer", "regex"})
# Any tool may give these, so they do not tell which tool a suite runs.
_INCIDENTAL = frozenset({MEMORY, "load_ms", *ENERGY_METRICS, *RELATIVE})

Traits = Mapping[str, str]
_Workload = tuple[object, ...]
_Measured = dict[_Workload, frozenset[str]]


@dataclass(frozen=True)
class PhoneModel:
    """Phones of one model and SoC. A phone that does not know its model stands alone, under its own name."""

    name: str
    soc: str | None
    virtual: bool

    @classmethod
    def of(cls, job: JobView) -> "PhoneModel":
        return cls(job.device.model or job.phone, job.device.soc, job.device.virtual)

    @property
    def label(self) -> str:
        return phone_label(self.name, self.virtual and "virtual" not in self.name.casefold())


@dataclass(frozen=True)
class Result:
    """One case on one phone. `workload` is its name, with whatever else tells it from the group's other cases."""

    job: JobView
    case: CaseView
    workload: str


@dataclass(eq=False)
class Cell:
    """One build and choice of parameters in one suite, on all phones of one model. `traits` has both as text."""

    suite: str
    phone_model: PhoneModel
    traits: Traits
    params: Params
    files: Mapping[str, File]
    results: list[Result] = field(default_factory=list)

    @cached_property
    def model(self) -> str | None:
        return _model_hash(self.files)

    @cached_property
    def by_workload(self) -> Mapping[str | None, list[Result]]:
        """Its results for each workload, and under None all of them."""
        found: dict[str | None, list[Result]] = {None: self.results}
        for result in self.results:
            found.setdefault(result.workload, []).append(result)
        return found

    @property
    def identity(self) -> object:
        return self.phone_model, self.model, *sorted(self.traits.items())


def _shipped_files(case: CaseView) -> dict[str, File]:
    files = {option: file for option, file in case.files.get("head", {}).items() if option not in _DATA_OPTIONS}
    return files | ({"folder": case.model_folder} if case.model_folder else {})


def _model_hash(files: Mapping[str, File]) -> str | None:
    """A model is known by its bytes, since suites may give it under different options and names."""
    file = files.get("model") or max(files.values(), key=lambda one: one.size, default=None)
    return file.sha256 if file else None


def _traits(case: CaseView) -> dict[str, str]:
    def text(key: str, value: object) -> str:
        if value == HIDDEN:  # in a redacted run, only the label still tells such values apart
            found = re.search(rf" {re.escape(key)}=(\[redacted \d+\])", case.label)
            return found[1] if found else HIDDEN
        return json.dumps(value, sort_keys=True, ensure_ascii=False) if isinstance(value, list | dict) else spell(value)

    return {key: text(key, value) for key, value in case.params.items()} | {BUILD: case.build}


def _workload(case: CaseView) -> _Workload:
    data = sorted(file.sha256 for option, file in case.files.get("head", {}).items() if option in _DATA_OPTIONS)
    return case.name, *sorted(item for item in _traits(case).items() if item[0] in _WORKLOAD_KEYS), *data


def _own_metrics(cases: Iterable[CaseView]) -> frozenset[str]:
    compared = {name for case in cases for name, metric in case.metrics.items() if metric.better and not metric.group}
    return frozenset(name for name in compared - _INCIDENTAL if not name.startswith(COUNTER))


def _varying(rows: Sequence[Traits]) -> list[str]:
    keys = dict.fromkeys(key for row in rows for key in row)
    return [key for key in keys if len({row.get(key) for row in rows}) > 1]


def _follows(causes: Sequence[object], effects: Sequence[object]) -> bool:
    """Whether equal causes always have equal effects."""
    return len(set(zip(causes, effects, strict=True))) == len(set(causes))


class Group:
    """The suites that measure the same thing, such as one for the CPU and one for the NPU. Their cells are rivals."""

    def __init__(self, jobs: Sequence[JobView]) -> None:
        self.suites = list(dict.fromkeys(job.suite for job in jobs))
        cases = [(job, case) for job in jobs for case in job.cases]
        self.metrics = _own_metrics(case for _, case in cases)
        traits = [_traits(case) for _, case in cases]
        workload_keys = self._workload_keys([case for _, case in cases], traits)
        by_name = defaultdict(list)
        for (_, case), own in zip(cases, traits, strict=True):
            by_name[case.name].append({key: own[key] for key in sorted(workload_keys & own.keys())})
        telling = {name: _varying(rows) for name, rows in by_name.items()}
        cells: dict[object, Cell] = {}
        for (job, case), own in zip(cases, traits, strict=True):
            settings = {key: value for key, value in own.items() if key not in workload_keys}
            params = {key: value for key, value in case.params.items() if key in settings}
            cell = Cell(job.suite, PhoneModel.of(job), settings, params, {})
            cell = cells.setdefault((cell.suite, cell.phone_model, *sorted(settings.items())), cell)
            cell.files = cell.files or _shipped_files(case)
            told = [f"{key}={own[key]}" for key in telling[case.name] if key in own]
            cell.results.append(Result(job, case, " ".join([case.name, *told])))
        self.cells = list(cells.values())
        self.axes = _varying([cell.traits for cell in self.cells])
        self.has_models = any(cell.model for cell in self.cells)
        self.values: dict[str, set[str]] = {}
        for key, value in (item for cell in self.cells for item in cell.traits.items()):
            self.values.setdefault(key, set()).add(value)

    @staticmethod
    def _workload_keys(cases: Sequence[CaseView], traits: Sequence[Traits]) -> set[str]:
        """The usual workload keys, and the user's own that only choose among workloads, as `text: "{topic}"` does."""
        workloads, models = list(map(_workload, cases)), [_model_hash(_shipped_files(case)) for case in cases]
        if len(set(models) - {None}) > 1 and _follows(workloads, models):
            return set(_WORKLOAD_KEYS)
        own = (key for key in _varying(traits) if _follows(workloads, [one.get(key) for one in traits]))
        return {*_WORKLOAD_KEYS, *own} - {BUILD}

    @cached_property
    def derived(self) -> set[str]:
        """The axes that only repeat another, as `args: [-t, "{threads}"]` does. Of two alike, the longer is derived."""
        kept = list(self.axes)
        for key in sorted(set(kept) - {BUILD}, key=lambda one: (-max(map(len, self.values[one])), one)):
            others = [tuple(cell.traits.get(other) for other in kept if other != key) for cell in self.cells]
            if _follows(others, [cell.traits.get(key) for cell in self.cells]):
                kept.remove(key)
        return set(self.axes) - set(kept)

    @cached_property
    def model_keys(self) -> set[str]:
        """The axes that only choose a model's file, as `quant` usually does."""
        cells = [cell for cell in self.cells if cell.model]
        models = [cell.model for cell in cells]
        return {key for key in self.axes if _follows(models, [cell.traits.get(key) for cell in cells])} - {BUILD}

    def label(self, cell: Cell) -> str:
        named = [cell.suite] if len(self.suites) > 1 or not self.axes else []
        axes = self.axes_by_suite[cell.suite]
        return " ".join([*named, *(f"{key}={shorten(cell.traits[key], 30)}" for key in axes if key in cell.traits)])

    @cached_property
    def axes_by_suite(self) -> dict[str, list[str]]:
        return {suite: _varying([one.traits for one in self.cells if one.suite == suite]) for suite in self.suites}


def groups_of(run: RunView) -> Iterator[Group]:
    suites: dict[str, list[JobView]] = {}
    for job in (job for job in run.jobs if job.cases):
        suites.setdefault(job.suite, []).append(job)
    groups: list[tuple[_Measured, list[JobView]]] = []
    for jobs in suites.values():
        by_workload: dict[_Workload, list[CaseView]] = {}
        for case in (case for job in jobs for case in job.cases):
            by_workload.setdefault(_workload(case), []).append(case)
        measured = {workload: _own_metrics(cases) for workload, cases in by_workload.items()}
        for theirs, their_jobs in groups:
            if _are_alike(measured, theirs):
                theirs |= {workload: metrics for workload, metrics in measured.items() if metrics}
                their_jobs += jobs
                break
        else:
            groups.append((measured, jobs))
    return (Group(jobs) for _, jobs in groups)


def _are_alike(ours: _Measured, theirs: _Measured) -> bool:
    # A case that never worked has no metrics, and then only its name tells. Every command's case is called "run".
    return any(
        _are_same_kind(ours[one], theirs[one]) if ours[one] and theirs[one] else one[0] != "run"
        for one in ours.keys() & theirs.keys()
    )


def _are_same_kind(ours: frozenset[str], theirs: frozenset[str]) -> bool:
    """Whether two suites have the same metrics, but for a speed that only one of them reports."""
    return ours == theirs or (bool(ours & theirs & SPEEDS) and ours ^ theirs <= SPEEDS)
