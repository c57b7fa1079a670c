"""Nightly runs of a pytest suite, whose cases come and go, with the test playing the worker."""

from datetime import UTC, datetime

import pytest

from tests.support.coordinator import measured, phone
from workers.protocol import CaseResult, Check

CONFIG = 'builds: {b: {dir: .}}\nsuites: {main: {build: b, runtime: pytest}}\nnightly: {cron: "0 2 * * *"}\n'


def case(name, status):
    kind = (
        {"name": "launch", "code": "launch_failed"} if name == "pytest" else {"name": "test", "code": f"test_{status}"}
    )
    return CaseResult(name=name, params={}, checks=[Check(status=status, message=f"it {status}", **kind)])


@pytest.mark.slow
@pytest.mark.parametrize("failing", ["a.py::test_a", "b.py", "pytest"], ids=["a test", "a module", "pytest itself"])
def test_a_failure_is_an_alert_from_the_last_good_night_until_the_tests_pass(coordinator, failing):
    coordinator.farm.clock.time = datetime(2027, 1, 1, 12, tzinfo=UTC)
    coordinator.project.commit({"phonerack.yml": CONFIG})
    coordinator.beat(phones=[phone()])
    coordinator.register(coordinator.project.path.as_uri())
    commits = []

    def night(statuses):
        commits.append(coordinator.project.commit({"a.py": f"# {len(commits)}"}))
        coordinator.settle(days=1)
        cases = [case(*one) for one in ({"c.py::test_c": "passed"} | statuses).items()]
        result = measured(0, "a").model_copy(update={"cases": cases})
        while attempts := coordinator.turn():
            if coordinator.claim(attempts[0]).feeds_trends:
                coordinator.call("POST", f"/attempts/{attempts[0]}/results", result)
                coordinator.finish(attempts[0])
            else:  # an alert's bisection
                coordinator.finish(attempts[0], "error", reason="not now")
        coordinator.settle()
        assert sum(run["trigger"] == "nightly" and run["status"] != "running" for run in coordinator.runs()) == len(
            commits
        )
        found = coordinator.call("GET", "/alerts?status=all")["items"]
        return [(one["status"], one["good"], one["bad"]) for one in found if one["suspect"]["case"] == failing]

    assert night({"a.py::test_a": "passed"}) == []
    assert night({failing: "failed"}) == [("open", *commits)]
    if "::" in failing:  # a module that cannot be collected hides its tests, and mends none
        assert night({"a.py": "failed"}) == [("open", *commits[:2])]
    assert night({"a.py::test_a": "passed"}) == [("recovered", *commits[:2])]
