"""Which job gets which phone, and when, on both databases."""

import pytest

from tests.support.desk import TWO_CELLS, phone
from workers.common.blobs import hash_file

pytestmark = pytest.mark.usefixtures("either_database")
ONE_PER_MODEL = TWO_CELLS + "    phones: {one_per: model}\n"


def running(desk):
    return [
        (run["id"], job["phone"])
        for run in reversed(desk.client.pages("/runs"))
        for job in desk.call("GET", f"/runs/{run['id']}")["jobs"]
        if job["status"] == "running"
    ]


def test_urgent_work_goes_first_and_other_work_yields_to_it_between_cells(desk):
    desk.submit(priority="low")
    nightly, _ = desk.take()
    desk.submit(priority="normal")
    desk.submit(priority="high")
    assert not desk.report(nightly, 0)
    desk.finish(nightly, "yielded", spent_s=100)
    for number in (3, 2):
        attempt, _ = desk.take()
        assert running(desk) == [(number, "pixel")]
        assert desk.report(attempt, 0)
        desk.report(attempt, 1)
        desk.finish(attempt)
    _, order = desk.take()
    assert ([cell.index for cell in order.cells], order.spent_s) == ([1], 100)


def test_a_stream_of_urgent_work_does_not_starve_the_rest_nor_the_reverse(desk):
    for priority in ("low", "low", "high", "high", "high"):
        desk.submit(priority=priority)
    urgent, order = desk.take()
    desk.let_pass(minutes=31)
    desk.complete(urgent, order)
    attempt, _ = desk.take()
    assert (running(desk), desk.report(attempt, 0)) == ([(1, "pixel")], True)
    desk.report(attempt, 1)
    desk.finish(attempt)
    desk.take()
    assert running(desk) == [(4, "pixel")]  # the second of the old ones waits for the next turn


def test_a_suite_runs_on_every_phone_or_on_one_of_each_model(desk):
    desk.beat(phones=[phone("a"), phone("b"), phone("c", "Galaxy")])
    desk.submit()
    desk.submit(ONE_PER_MODEL)
    assert [len(desk.call("GET", f"/runs/{number}")["jobs"]) for number in (1, 2)] == [3, 2]
    attempts = {desk.claim(attempt).phone.id: attempt for attempt in desk.turn()}
    desk.finish(attempts["b"])
    assert desk.take()[1].phone.id == "b"


def test_jobs_for_one_model_spread_over_its_phones_in_one_turn(desk):
    desk.beat(phones=[phone(name) for name in "abc"])
    for _ in range(4):
        desk.submit(ONE_PER_MODEL)
    assert len(desk.turn()) == 3
    assert running(desk) == [(1, "pixel"), (2, "pixel-2"), (3, "pixel-3")]


@pytest.mark.parametrize(("holder_c", "chosen"), [(31, "holder"), (39, "cool")])
def test_a_phone_that_holds_the_files_is_preferred_unless_it_is_warm(desk, holder_c, chosen):
    holds = [hash_file(desk.project.path / "tool.sh")[:12]]
    desk.beat(phones=[phone(name, temperature_c=29) for name in ("mild", "cool", "holder")])
    readings = {"mild": 30.5, "cool": 30, "holder": holder_c}
    desk.beat(phones=[phone(name, temperature_c=c, holds=holds * (name == "holder")) for name, c in readings.items()])
    desk.submit(ONE_PER_MODEL)
    assert desk.take()[1].phone.id == chosen


@pytest.mark.parametrize("measured", [False, True])
def test_a_retry_moves_to_another_phone_only_if_nothing_was_measured(desk, measured):
    desk.beat(phones=[phone("a"), phone("b")])
    desk.submit(ONE_PER_MODEL)
    attempt, order = desk.take()
    if measured:
        desk.report(attempt, 0)
    desk.fault(attempt)
    orders = [desk.claim(attempt) for attempt in desk.turn()]
    assert order.phone.id == "a"
    assert [one.phone.id for one in orders if one.kind == "job"] == ([] if measured else ["b"])


def test_a_job_that_no_phone_can_take_says_why_and_expires(desk):
    desk.submit()
    desk.call("POST", "/devices/pixel/hold", {"seconds": 7200, "reason": "a demo"})
    assert desk.turn() == []
    assert "pixel is held by owner (a demo) until" in desk.call("GET", "/runs/1/progress")["steps"][-1]["detail"]
    desk.let_pass(minutes=9)
    assert desk.run()["status"] == "running"
    desk.let_pass(minutes=2)
    run = desk.run()
    assert run["status"] == "inconclusive"
    assert "no phone could take it: pixel is held by owner (a demo)" in run["reason"]
    assert desk.run(desk.submit())["reason"].startswith("nothing ran: pixel is held")
    desk.let_pass(hours=2)
    desk.turn()
    desk.submit()
    assert len(desk.turn()) == 1


def test_a_job_behind_one_that_never_ends_expires_too(desk):
    desk.submit()
    desk.submit()
    desk.take()
    desk.let_pass(hours=25)
    desk.beat((1, "a"))
    assert "it waited for 24 h: pixel is busy" in desk.run(2)["reason"]


def test_a_hold_takes_the_phone_from_a_job_between_cells(desk):
    desk.submit()
    attempt, _ = desk.take()
    assert desk.call("POST", "/devices/pixel/hold", {"seconds": 60})["state"] == "busy"
    assert not desk.report(attempt, 0)
    desk.finish(attempt, "yielded")
    assert (desk.turn(), desk.device()["state"]) == ([], "held")
    desk.call("POST", "/devices/pixel/release")
    desk.complete(*desk.take())
    assert desk.run()["status"] == "passed"


def test_a_phone_that_left_long_ago_is_missed_until_it_is_forgotten(desk):
    desk.beat(phones=[phone(), phone("old", "Galaxy")])
    desk.beat(phones=[phone()])
    desk.let_pass(hours=1)
    [missed] = desk.call("GET", f"/runs/{desk.submit()}")["not_tested"]
    assert missed.startswith("galaxy has been away since")
    desk.call("POST", "/devices/galaxy/forget")
    desk.beat(phones=[phone()])
    assert desk.call("GET", f"/runs/{desk.submit()}")["not_tested"] == []


def test_a_phone_that_two_hosts_see_stays_with_the_one_that_has_the_cable(desk):
    for worker, link in [("far", "10.0.0.9:5555"), ("near", "usb"), ("far", "10.0.0.9:5555")]:
        desk.beat(worker=worker, phones=[phone(link=link)])
    desk.submit()
    assert (desk.take()[1].adb_serial, desk.workers) == ("usb", ["near"])


def test_the_idle_temperature_does_not_follow_a_jobs_heat(desk):
    for reading in (30, 28, 41):
        desk.beat(phones=[phone(temperature_c=reading)])
    desk.submit()
    assert desk.take()[1].idle_c == pytest.approx(28, abs=0.1)
