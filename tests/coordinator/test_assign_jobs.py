"""Which job gets which phone, and when, on both databases."""

import pytest

from tests.support.coordinator import TWO_CELLS, phone
from workers.common.blobs import hash_file

pytestmark = pytest.mark.usefixtures("either_database")
ONE_PER_MODEL = TWO_CELLS.replace("[1, 2]", "[1]") + "    phones: {one_per: model}\n"


def running(coordinator):
    return [
        (run["id"], job["phone"])
        for run in reversed(coordinator.client.pages("/runs"))
        for job in coordinator.call("GET", f"/runs/{run['id']}")["jobs"]
        if job["status"] == "running"
    ]


def test_urgent_work_goes_first_and_other_work_yields_to_it_between_cells(coordinator):
    coordinator.submit(priority="low")
    nightly, _ = coordinator.take()
    coordinator.submit(priority="normal")
    coordinator.submit(priority="high")
    assert not coordinator.report(nightly, 0)
    coordinator.finish(nightly, "yielded", spent_s=100)
    for number in (3, 2):
        attempt, _ = coordinator.take()
        assert running(coordinator) == [(number, "pixel")]
        assert coordinator.report(attempt, 0)
        coordinator.report(attempt, 1)
        coordinator.finish(attempt)
    _, order = coordinator.take()
    assert ([cell.index for cell in order.cells], order.spent_s) == ([1], 100)


def test_a_stream_of_urgent_work_does_not_starve_the_rest_nor_the_reverse(coordinator):
    for priority in ("low", "low", "high", "high", "high"):
        coordinator.submit(priority=priority)
    urgent, order = coordinator.take()
    coordinator.let_pass(minutes=31)
    coordinator.complete(urgent, order)
    attempt, _ = coordinator.take()
    assert (running(coordinator), coordinator.report(attempt, 0)) == ([(1, "pixel")], True)
    coordinator.report(attempt, 1)
    coordinator.finish(attempt)
    coordinator.take()
    assert running(coordinator) == [(4, "pixel")]  # the second of the old ones waits for the next turn


def test_a_suite_runs_on_every_phone_or_on_one_of_each_model(coordinator):
    coordinator.beat(phones=[phone("a"), phone("b"), phone("c", "Galaxy")])
    coordinator.submit()
    coordinator.submit(ONE_PER_MODEL, history=False)
    assert [len(coordinator.call("GET", f"/runs/{number}")["jobs"]) for number in (1, 2)] == [3, 2]
    attempts = {coordinator.claim(attempt).phone.id: attempt for attempt in coordinator.turn()}
    coordinator.finish(attempts["b"])
    assert coordinator.take()[1].phone.id == "b"


def test_jobs_for_one_model_spread_over_its_phones_in_one_turn(coordinator):
    coordinator.beat(phones=[phone(name) for name in "abc"])
    for _ in range(4):
        coordinator.submit(ONE_PER_MODEL, history=False)
    assert len(coordinator.turn()) == 3
    assert running(coordinator) == [(1, "pixel"), (2, "pixel-2"), (3, "pixel-3")]


@pytest.mark.parametrize(("holder_c", "chosen"), [(31, "holder"), (39, "cool")])
def test_a_phone_that_holds_the_files_is_preferred_unless_it_is_warm(coordinator, holder_c, chosen):
    holds = [hash_file(coordinator.project.path / "tool.sh")[:12]]
    coordinator.beat(phones=[phone(name, temperature_c=29) for name in ("mild", "cool", "holder")])
    readings = {"mild": 30.5, "cool": 30, "holder": holder_c}
    coordinator.beat(
        phones=[phone(name, temperature_c=c, holds=holds * (name == "holder")) for name, c in readings.items()]
    )
    coordinator.submit(ONE_PER_MODEL, history=False)
    assert coordinator.take()[1].phone.id == chosen


def test_a_retry_moves_to_another_phone(coordinator):
    coordinator.beat(phones=[phone("a"), phone("b")])
    coordinator.submit(ONE_PER_MODEL)
    attempt, order = coordinator.take()
    coordinator.fault(attempt)
    orders = [coordinator.claim(attempt) for attempt in coordinator.turn()]
    assert (order.phone.id, [one.phone.id for one in orders if one.kind == "job"]) == ("a", ["b"])


def test_a_job_that_no_phone_can_take_says_why_and_expires(coordinator):
    coordinator.submit()
    coordinator.call("POST", "/devices/pixel/hold", {"seconds": 7200, "reason": "a demo"})
    assert coordinator.turn() == []
    assert "pixel is held by owner (a demo) until" in coordinator.call("GET", "/runs/1/progress")["steps"][-1]["detail"]
    coordinator.let_pass(minutes=9)
    assert coordinator.run()["status"] == "running"
    coordinator.let_pass(minutes=2)
    run = coordinator.run()
    assert run["status"] == "inconclusive"
    assert "no phone could take it: pixel is held by owner (a demo)" in run["reason"]
    assert coordinator.run(coordinator.submit())["reason"].startswith("nothing ran: pixel is held")
    coordinator.let_pass(hours=2)
    coordinator.turn()
    coordinator.submit()
    assert len(coordinator.turn()) == 1


def test_a_job_behind_one_that_never_ends_expires_too(coordinator):
    coordinator.submit()
    coordinator.submit()
    coordinator.take()
    coordinator.let_pass(hours=25)
    coordinator.beat((1, "a"))
    assert "it waited for 1 day: pixel is busy" in coordinator.run(2)["reason"]


def test_a_hold_takes_the_phone_from_a_job_between_cells(coordinator):
    coordinator.submit()
    attempt, _ = coordinator.take()
    assert coordinator.call("POST", "/devices/pixel/hold", {"seconds": 60})["state"] == "busy"
    assert not coordinator.report(attempt, 0)
    coordinator.finish(attempt, "yielded")
    assert (coordinator.turn(), coordinator.device()["state"]) == ([], "held")
    coordinator.call("POST", "/devices/pixel/release")
    coordinator.complete(*coordinator.take())
    assert coordinator.run()["status"] == "passed"


def test_a_phone_that_left_long_ago_is_missed_until_it_is_forgotten(coordinator):
    coordinator.beat(phones=[phone(), phone("old", "Galaxy")])
    coordinator.beat(phones=[phone()])
    coordinator.let_pass(hours=1)
    [missed] = coordinator.call("GET", f"/runs/{coordinator.submit()}")["not_tested"]
    assert missed.startswith("galaxy has been away since")
    coordinator.call("POST", "/devices/galaxy/forget")
    coordinator.beat(phones=[phone()])
    assert coordinator.call("GET", f"/runs/{coordinator.submit()}")["not_tested"] == []


def test_a_phone_that_two_hosts_see_stays_with_the_one_that_has_the_cable(coordinator):
    for worker, link in [("far", "10.0.0.9:5555"), ("near", "usb"), ("far", "10.0.0.9:5555")]:
        coordinator.beat(worker=worker, phones=[phone(link=link)])
    coordinator.submit()
    assert (coordinator.take()[1].adb_serial, coordinator.workers) == ("usb", ["near"])


def test_the_idle_temperature_does_not_follow_a_jobs_heat(coordinator):
    for reading in (30, 28, 41):
        coordinator.beat(phones=[phone(temperature_c=reading)])
    coordinator.submit()
    assert coordinator.take()[1].idle_c == pytest.approx(28, abs=0.1)
