"""What the coordinator makes of faults, repairs and reboots, on both databases."""

from datetime import UTC, datetime

import pytest

from tests.support.desk import TWO_CELLS, phone
from workers.protocol import DeviceStatus, PhoneLoss

pytestmark = pytest.mark.usefixtures("either_database")


def repair(desk, mended=True, rebooted=False):
    attempt, order = desk.take()
    assert order.kind == "repair"
    desk.finish(attempt, "done" if mended else "error", reason="as the worker says", rebooted=rebooted)
    return order


def minutes_of_quarantine(desk):
    return round((datetime.fromisoformat(desk.device()["quarantined_until"]) - datetime.now(UTC)).total_seconds() / 60)


def test_a_phone_is_checked_after_a_fault_before_it_gets_more_work(desk):
    desk.submit()
    desk.fault(desk.take()[0])
    assert (desk.device()["health"], desk.device()["problem"]) == ("recovering", "pixel is being checked: lost usb")
    repair(desk)
    desk.complete(*desk.take())
    assert (desk.run()["status"], desk.device()["health"]) == ("passed", "ok")


def test_quarantine_backs_off_and_ends_by_itself(desk):
    desk.submit()
    desk.fault(desk.take()[0])
    for minutes in (5, 10, 20):
        repair(desk, mended=False)
        assert (desk.device()["health"], minutes_of_quarantine(desk), desk.turn()) == ("quarantined", minutes, [])
        desk.let_pass(minutes=minutes)
    repair(desk)
    assert desk.device()["health"] == "ok"
    assert "pixel is quarantined until" in desk.run()["reason"]


@pytest.mark.parametrize("state", ["unauthorized", "recovery", "boot-looping"])
def test_an_idle_phone_that_goes_wrong_is_shown_as_such_and_is_checked_when_it_returns(desk, state):
    desk.beat(phones=[phone()])
    desk.beat(phones=[DeviceStatus(adb_serial="usb-p1", state=state, problem="its trouble")])
    assert (len(desk.client.pages("/devices")), desk.device()["state"], desk.turn()) == (1, state, [])
    desk.let_pass(seconds=31)
    repair(desk, mended=False)
    desk.beat(phones=[phone()])
    repair(desk)
    assert (desk.device()["state"], desk.device()["health"]) == ("ready", "ok")


def test_a_held_phone_is_never_repaired(desk):
    desk.beat(phones=[phone()])
    desk.call("POST", "/devices/pixel/hold", {"seconds": 3600})
    desk.beat(phones=[])
    desk.let_pass(minutes=30)
    assert desk.turn() == []


def test_a_phone_that_passes_its_check_and_spoils_run_after_run_is_quarantined(desk):
    for _ in range(3):
        desk.submit()
    for _ in range(7):  # three tries for each of two runs, and the third run's first
        assert desk.device()["health"] == "ok"
        desk.fault(desk.take()[0])
        repair(desk)
    assert (desk.device()["health"], desk.turn()) == ("quarantined", [])
    desk.call("POST", "/devices/pixel/release")
    repair(desk)
    assert desk.take()[1].kind == "job"


@pytest.mark.parametrize(("others_pass", "health"), [(True, "quarantined"), (False, "ok")])
def test_reboots_count_against_a_phone_only_if_another_runs_the_same_code(desk, others_pass, health):
    desk.beat(phones=[phone("a"), phone("b")])
    for _ in range(3):
        number = desk.submit(phones=[] if others_pass else ["a"])
        mine, *others = sorted(desk.turn(), key=lambda attempt: desk.claim(attempt).phone.id)
        for attempt in others:
            desk.complete(attempt, desk.claim(attempt))
        desk.fault(mine, loss=PhoneLoss(role="base", cell=0))
        desk.call("POST", f"/runs/{number}/cancel")
        repair(desk, rebooted=True)
    assert desk.device()["health"] == health


def lose(desk, role="head", rebooted=True, obeys_control=True):
    attempt, order = desk.take()
    base_launches = order.control * bool(order.against) * obeys_control
    desk.fault(
        attempt, loss=PhoneLoss(role=role, cell=order.cells[0].index, boot_id="before", base_launches=base_launches)
    )
    assert repair(desk, rebooted=rebooted).boot_id == "before"


def test_a_head_that_reboots_phones_fails_and_the_farm_stays_in_service(desk):
    for number in (1, 2, 3):
        desk.submit(base="HEAD")
        for _ in range(3):
            lose(desk)
        run = desk.run(number)
        assert (run["status"], desk.device()["health"]) == ("failed", "ok")
    assert [(case["status"], case["failure"]) for case in run["jobs"][0]["cases"]] == [
        ("failed", "reboot"),
        ("skipped", None),
    ]
    assert "it outlived 8 launches of the base" in run["reason"]


@pytest.mark.parametrize(
    ("base", "losses", "suspected"),
    [
        ("HEAD", [{}, {"role": "base"}, {}], False),
        ("HEAD", [{}, {"rebooted": False}, {}], True),
        ("HEAD", [{}, {}, {"obeys_control": False}], True),
        (None, [{}, {}, {}], True),
    ],
    ids=["the base too", "only the link", "no control", "no base"],
)
def test_without_proof_a_lost_phone_never_fails_the_head(desk, base, losses, suspected):
    desk.submit(base=base)
    for loss in losses:
        lose(desk, **loss)
    run = desk.run()
    assert (run["status"], "the head may reboot it" in run["reason"]) == ("inconclusive", suspected)


def test_a_head_from_which_phones_do_not_come_back_is_kept_off_the_rest(desk):
    desk.beat(phones=[phone(name) for name in "abcd"])
    desk.submit(TWO_CELLS + "    phones: {one_per: model}\n")
    for _ in range(2):
        desk.fault(desk.take()[0], loss=PhoneLoss(role="head", cell=0))
        repair(desk, mended=False)
    assert "pixel and pixel-2 did not come back from a launch of the head" in desk.run()["reason"]
    assert [one["health"] for one in desk.client.pages("/devices")].count("ok") == 2
