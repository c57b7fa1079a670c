"""Makes a case of each of the head's tests, and decides whose fault a failure is."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from pytest_phonerack.excerpts import ends
from workers.common.text import last_lines
from workers.measure.checks import conditions, crashes
from workers.measure.checks.metrics import check_bounds, check_temperature
from workers.measure.launch.launcher import Observation
from workers.measure.pytest_run.outcomes import Outcomes
from workers.measure.pytest_run.process import OUT_OF_TIME
from workers.measure.pytest_run.records import Result
from workers.protocol import RUN, CaseResult, Check, Produced, Role, SampleValue
from workers.protocol.results import NotMeasured
from workers.runtimes.built_in.pytest_suite import DURATION, PYTEST, TEST
from workers.runtimes.metrics import TEMPERATURE, direction_of

# The text that a cell's cases hold in all, for those that failed and again for the others.
_MOST_TEXT, _DETAIL_LINES = 1_000_000, 15
_LIST_IT = "fix it, or list it under the suite's known_failures with `when: {case: ITS NAME}`"
_INSTALL_IT = (
    "if the worker's host lacks a package, install it there or set the suite's `python`;"
    " a run with --base would tell whether the head is at fault"
)
_check = partial(Check, name=TEST)


@dataclass
class CaseMaker:
    """The evidence of one cell. The head's is the first of the `observations`, and `gaps` go with every test."""

    head: Outcomes
    others: Sequence[Outcomes]
    observations: Sequence[Observation]
    gaps: Sequence[Check]
    identical: Sequence[Role]
    held: list[str]

    def cases(self) -> list[CaseResult]:
        found = [self._case(name, result) for name, result in self.head.every.items()]
        if checks := list(self._of_the_whole()):
            kind = self.head.failure.kind if self.head.failure else None
            found.append(self._result(PYTEST, checks=checks, failure=kind))
        return found + list(self._vanished())

    def _result(self, name: str, **found: Any) -> CaseResult:
        return CaseResult(name=name, params=self.head.variant.cell.cases[0].params, conditions=self.held, **found)

    def _case(self, name: str, result: Result) -> CaseResult:
        if result.outcome == "skipped":
            return self._result(name, not_measured=NotMeasured(reason=result.message or "skipped", skipped=True))
        figures = [(metric, value) for metric, value, _ in result.metrics]
        if figures and (heat := self.observations[0].launch.hottest.temperature_c) is not None:
            figures.append((TEMPERATURE, heat))
        if result.seconds is not None and result.outcome != "not_run":
            figures.append((DURATION, result.seconds))
        checks = list(self._verdict(name, result))
        if result.outcome in ("passed", "xpassed"):
            checks += self._bounds(result)
        text = ends(_text_of(result), self._longest_text[result.outcome == "failed"])
        return self._result(
            name,
            checks=[*checks, *self.gaps],
            same_files=bool(self.identical) and not self.others,
            failure="test_failed" if result.outcome in ("failed", "xfailed") else None,
            samples=[SampleValue(launch=0, metric=metric, value=value) for metric, value in figures],
            better={metric: way for metric, _, given in result.metrics if (way := given or direction_of(metric))},
            produced={"head": Produced(text=text)} if text else {},
        )

    @cached_property
    def _longest_text(self) -> dict[bool, int]:
        """The most text for each test that failed, and for each other one."""

        def longest(failed: bool) -> int:
            sizes = [len(_text_of(one)) for one in self.head.every.values() if (one.outcome == "failed") == failed]
            limit = max(sizes, default=0)
            while sum(min(size, limit) for size in sizes) > _MOST_TEXT:
                limit = limit * 3 // 4
            return limit

        return {failed: longest(failed) for failed in (True, False)}

    def _verdict(self, name: str, result: Result) -> Iterator[Check]:
        reason = f": {result.message}" * bool(result.message)
        if result.outcome == "failed":
            yield self._blame(name, result)
        elif result.outcome == "xfailed":
            yield _check(status="known", code="expected_failure", message=f"the test is expected to fail{reason}")
        elif result.outcome == "not_run":
            is_late = self.head.failure and self.head.failure.kind == OUT_OF_TIME
            advice = "raise measure.budget_s" if is_late else f"fix what stopped it, which `phonerack logs {RUN}` shows"
            yield _check(status="unknown", code="not_run", message="pytest stopped before the test", advice=advice)
        else:
            yield _check(status="passed", code="test_passed", message="the test passed")
        if result.outcome == "xpassed":
            message = f"a test that is expected to fail now passes, so remove its xfail{reason}"
            yield Check(name="known", status="notice", code="now_passes", message=message)

    def _blame(self, name: str, result: Result) -> Check:
        message = f"the {'module' if name in self.head.modules else 'test'} {result.message}"
        # pytest marks the line that failed with ">".
        lines = last_lines(result.detail[max(0, result.detail.rfind("\n> ")) :], _DETAIL_LINES)
        detail = ends(lines, self._longest_text[True]) or None
        check = partial(_check, detail=detail, quotes_stdout=True)
        unknown = partial(check, status="unknown")
        theirs = [(other, other.every.get(name)) for other in self.others]
        sharing = [other.variant.role for other, one in theirs if one and one.outcome in ("failed", "xfailed")]
        for role in [*self.identical, *sharing]:
            message += f"; it fails on the {role} too"
            return unknown(code="both_sides_fail", side=role, message=message, advice=_LIST_IT)
        if not any(_clears(other, name) for other in self.others):
            for role in [other.variant.role for other in self.others]:
                message += f"; the {role} did not get as far as running it"
                return unknown(code="side_unusable", side=role, message=message, advice=crashes.another_side(role))
            if "ModuleNotFoundError" in result.message:
                return unknown(code="test_failed", message=message, advice=_INSTALL_IT)
        advice = "If it needs longer, raise measure.timeout_s." if result.when == "timeout" else None
        return check(status="failed", code="test_failed", message=message, advice=advice)

    def _bounds(self, result: Result) -> Iterator[Check]:
        values: dict[str, list[float]] = {DURATION: [result.seconds or 0]}
        for metric, value, _ in result.metrics:
            values.setdefault(metric, []).append(value)
        levels = {metric: statistics.median(own) for metric, own in values.items()}
        bounds = {name: bound for name, bound in self.head.variant.cell.expect.metric_bounds.items() if name in levels}
        unfit = conditions.unfit_phone(self.observations[:1])
        return check_bounds(bounds, levels, dict.fromkeys(levels, (unfit, conditions.UNFIT_ADVICE)) if unfit else {})

    def _of_the_whole(self) -> Iterator[Check]:
        """The checks that concern no one test."""
        head, expect = self.head, self.head.variant.cell.expect
        if failure := head.failure:
            shared = [*self.identical, *(other.variant.role for other in self.others if other.failure)]
            has_run = {one.outcome != "not_run" for one in head.tests.values()}
            # Before the first test, the host or the config may be at fault, and only another side can rule that out.
            is_shown = all(has_run) if any(has_run) else any(other.tests for other in self.others)
            is_the_heads = is_shown and not shared and failure.kind not in ("killed", OUT_OF_TIME)
            message = f"pytest {failure}" + "".join(f"; it fails on the {role} too" for role in shared[:1])
            yield Check(
                name="launch",
                status="failed" if is_the_heads else "unknown",
                code="both_sides_fail" if shared else "launch_failed",
                message=message,
                detail=failure.detail,
                quotes_stdout=True,
                advice=failure.advice,
            )
        elif any(one.outcome in ("passed", "xpassed") for one in head.tests.values()):
            recorded = {DURATION, *(metric for one in head.tests.values() for metric, _, _ in one.metrics)}
            yield from check_bounds(
                {key: one for key, one in expect.metric_bounds.items() if key not in recorded}, {}, {}
            )
            yield from check_temperature(expect.temperature_c, self.observations)

    def _vanished(self) -> Iterator[CaseResult]:
        head, names = self.head, set(self.head.every)
        for other in self.others[:1] if head.is_collected and not head.failure else ():
            gone = NotMeasured(reason=f"the {other.variant.role} has this test, and the head does not", skipped=True)
            for name in other.tests:
                if name not in names and not head.module_over(name):
                    yield self._result(name, not_measured=gone)


def _text_of(result: Result) -> str:
    return "\n".join(filter(None, [result.detail, result.output])).rstrip()


def _clears(other: Outcomes, name: str) -> bool:
    """Whether another side shows that a failure is new: it has no such test, or one that ended without failing."""
    if result := other.every.get(name) or other.module_over(name):
        return result.outcome not in ("failed", "not_run")
    return other.is_collected
