"""Jobs go only to hosts that have the runtime, instruments and scorer that they need."""

import pytest

from orchestrator.store.tables import Job
from tests.support.coordinator import TWO_CELLS, phone

ALL = {"runtime": ["command"], "instrument": ["counters"]}


def phones_of_jobs(coordinator):
    with coordinator.database.reading() as session:
        return [(job.pool, job.phone_id) for job in session.query(Job)]


@pytest.mark.parametrize(("kind", "name"), [("runtime", "command"), ("instrument", "counters")])
def test_a_phone_whose_host_lacks_a_plugin_gets_no_job_and_is_reported(coordinator, kind, name):
    coordinator.beat(worker="full", phones=[phone("a")], plugins=ALL)
    coordinator.beat(worker="bare", phones=[phone("b")], plugins=ALL | {kind: []})
    run = coordinator.submit(
        TWO_CELLS.replace("runtime: command", "runtime: command\n    measure: {instruments: counters}")
    )
    assert phones_of_jobs(coordinator) == [("a", "a")]
    [said] = coordinator.call("GET", f"/runs/{run}")["not_tested"]
    assert f"lacks the {kind} {name}; install it on bare" in said


def test_a_pool_leaves_out_such_a_phone(coordinator):
    coordinator.beat(worker="bare", phones=[phone("a")], plugins={})
    coordinator.beat(worker="full", phones=[phone("b")], plugins=ALL)
    run = coordinator.submit(TWO_CELLS.replace("runtime: command", "runtime: command\n    phones: {one_per: model}"))
    assert phones_of_jobs(coordinator) == [("b", "b")]
    assert coordinator.call("GET", f"/runs/{run}")["not_tested"] == []
