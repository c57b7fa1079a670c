"""Tells which cells of a sweep cannot be named best, because their own suite or another one rejects them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from orchestrator.api_models.runs import CaseView, JobView
from workers.common.text import spell

# What makes a cell one candidate among others: its build, its parameters and its model's bytes.
Traits = dict[str, str]
_BUILD, _MODEL = "build", "model's hash"
# Being slower than the base is no reason to prefer a slower cell.
_REJECTING = ("preflight", "launch", "test", "output", "file", "offload", "log", "metric", "temperature")
_UNPROVEN = ("launch", "output", "offload")


def is_rejected(case: CaseView) -> bool:
    return any(check.name in _REJECTING and check.status in ("failed", "known") for check in case.checks)


def _is_unproven(case: CaseView) -> bool:
    return any(check.name in _UNPROVEN and check.status == "unknown" for check in case.checks)


def _traits(case: CaseView) -> Traits:
    model = case.files.get("head", {}).get("model")
    own = {key: spell(value) for key, value in case.params.items()} | {_BUILD: case.build}
    return own | ({_MODEL: model.sha256} if model else {})


def _varying(cases: Iterable[Traits]) -> set[str]:
    values = defaultdict(set)
    for traits in cases:
        for key, value in traits.items():
            values[key].add(value)
    return {key for key, seen in values.items() if len(seen) > 1}


class Rejections:
    """The rejected cases of a whole run, which can disqualify matching cells in other suites."""

    def __init__(self, jobs: Sequence[JobView]) -> None:
        self._jobs = [job for job in jobs if any(map(is_rejected, job.cases))]
        self._passed = {
            (job.suite, job.phone, case.name, *sorted(_traits(case).items()))
            for job in (jobs if self._jobs else ())
            for case in job.cases
            if case.status == "passed"
        }

    def among(self, job: JobView) -> Callable[[CaseView], bool]:
        """Returns a predicate that says whether a case of this job is disqualified."""
        axes = _varying(map(_traits, job.cases))
        blamed: dict[tuple[str, ...], set[tuple[str | None, ...]]] = defaultdict(set)
        for other in (other for other in self._jobs if other.suite != job.suite):
            shared = axes & _varying(map(_traits, other.cases))
            for case in filter(is_rejected, other.cases):
                traits = _traits(case)
                # Quality is often measured on one phone only, and that result then applies to all phones.
                if (other.suite, job.phone, case.name, *sorted(traits.items())) in self._passed:
                    continue
                if keys := sorted(shared or {_MODEL} & axes & traits.keys() or axes & traits.keys()):
                    blamed[tuple(keys)].add((traits.get(_MODEL), *map(traits.get, keys)))

        def is_out(case: CaseView) -> bool:
            traits = _traits(case) if blamed else {}
            return (
                is_rejected(case)
                or _is_unproven(case)
                or any(_matches(traits, keys, rows) for keys, rows in blamed.items())
            )

        return is_out


def _matches(traits: Traits, keys: Sequence[str], rows: set[tuple[str | None, ...]]) -> bool:
    """Whether the traits match a rejected case of the same model. Each row is a model and its values of `keys`."""
    values = tuple(map(traits.get, keys))
    if model := traits.get(_MODEL):
        return (model, *values) in rows or (None, *values) in rows
    return any(row[1:] == values for row in rows)
