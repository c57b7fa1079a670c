"""Names the tests of one side's run, and says how each ended, also if pytest did not."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from workers.common.text import bounded, last_lines, printable, shorten
from workers.measure.launch.failures import Failure
from workers.measure.pytest_run.process import OUT_OF_TIME, Ended
from workers.measure.pytest_run.records import Result
from workers.measure.variant import Variant
from workers.runtimes.built_in.pytest_suite import PYTEST, is_under

_LONGEST_NAME, _LONGEST_MESSAGE, _LAST_LINES = 300, 300, 15
_NO_TESTS = 5  # pytest's exit status
_STEPS = {"setup": "failed in its set-up", "teardown": "failed in its tear-down"}
_OF_PYTEST = re.compile(r'(?m)^  File "(?:[^"\n]*/(?:_pytest|pluggy|pytest)/|<frozen )[^\n]*\n|^Extension modules: .*')


@dataclass
class Outcomes:
    """One side's results by name: its tests, and the `modules` that failed or were skipped while it was collected.

    `failure` is one of pytest as a whole, which no test explains. `is_collected` says that no test is missing.
    """

    variant: Variant
    tests: dict[str, Result] = field(default_factory=dict)
    modules: dict[str, Result] = field(default_factory=dict)
    failure: Failure | None = None
    is_collected: bool = True

    @property
    def every(self) -> dict[str, Result]:
        return self.modules | self.tests

    @property
    def has_failed(self) -> bool:
        return bool(self.failure) or any(one.outcome == "failed" for one in self.every.values())

    def module_over(self, name: str) -> Result | None:
        return next((result for module, result in self.modules.items() if is_under(name, module)), None)


def read_outcomes(variant: Variant, ended: Ended, mask: Callable[[str], str], *, only_listed: bool) -> Outcomes:
    """`only_listed` says that the tests were to be collected and not run."""
    records, seen = ended.records, Counter([PYTEST])

    def clean(text: str) -> str:
        # The folder differs in each run, and would make equal names and failures differ.
        return mask(printable(text).replace(f"{ended.folder}/", "").replace(ended.folder, "."))

    def name_of(node_id: str) -> str:
        name = first = bounded(" ".join(clean(node_id).splitlines()) or ".", _LONGEST_NAME)
        while seen[name]:
            seen[first] += 1
            name = f"{first} #{seen[first]}"
        seen[name] += 1
        return name

    found = Outcomes(variant, is_collected=records.ids is not None)
    tail = last_lines(clean(_OF_PYTEST.sub("", ended.console[-100_000:])), _LAST_LINES)
    found.modules = {name_of(node_id): _cleaned(one, clean) for node_id, one in records.uncollected.items()}
    for node_id, result in _results(ended, tail):
        found.tests[name_of(node_id)] = _cleaned(result, clean)
    if failure := _failure_of_the_whole(ended, found, only_listed):
        found.failure = Failure(failure.kind, str(failure), tail, failure.advice)
        found.is_collected &= ended.exit_code in (0, 1, _NO_TESTS) or bool(found.tests)
    return found


def _results(ended: Ended, tail: str) -> Iterator[tuple[str, Result]]:
    records, failure = ended.records, ended.failure
    for place, node_id in enumerate(records.ids or ()):
        if place == records.running and failure and _is_a_tests_fault(ended):
            message = str(failure) if failure.kind in ("timeout", "output_flood") else f"ended pytest, which {failure}"
            yield node_id, Result(outcome="failed", when=failure.kind, message=message, detail=tail)
        else:
            yield node_id, records.results.get(place, Result())


def _is_a_tests_fault(ended: Ended) -> bool:
    is_in_a_test = ended.records.running in range(len(ended.records.ids or ()))
    return bool(is_in_a_test and ended.failure and ended.failure.kind not in ("killed", OUT_OF_TIME))


def _cleaned(result: Result, clean: Callable[[str], str]) -> Result:
    message = shorten(" ".join(clean(result.message).split()), _LONGEST_MESSAGE)
    if result.when in ("collect", "call", *_STEPS):
        step = "cannot be collected" if result.when == "collect" else _STEPS.get(result.when, "failed")
        message = f"{step}: {message}"
    return result.model_copy(
        update={"message": message, "detail": clean(result.detail), "output": clean(result.output)}
    )


def _failure_of_the_whole(ended: Ended, found: Outcomes, only_listed: bool) -> Failure | None:
    if ended.failure:
        return None if _is_a_tests_fault(ended) else ended.failure
    code, outcomes = ended.exit_code, {one.outcome for one in found.every.values()}
    if not outcomes and code in (0, _NO_TESTS):
        return Failure("no_tests", "found no test")
    is_explained = code in (0, _NO_TESTS) or (code == 1 and "failed" in outcomes)
    # A module that cannot be collected also keeps pytest from finding a node id in it.
    is_explained |= not found.tests and "failed" in outcomes
    if not is_explained or not found.is_collected:
        return Failure("exit_status", f"exited with status {code}")
    return Failure("stopped", "ran no test") if outcomes == {"not_run"} and not only_listed else None
