"""What the coordinator makes of faults, repairs and reboots, on both databases."""

from datetime import UTC, datetime

import pytest

from tests.support.coordinator import TWO_CELLS, phone
from workers.protocol import DeviceStatus, PhoneLoss

pytestmark = pytest.mark.usefixtures("either_database")


def repair(coordinator, mended=True, rebooted=False):
    attempt, order = coordinator.take()
    assert order.kind == "repair"
    coordinator.finish(attempt, "done" if mended else "error", reason="as the worker says", rebooted=rebooted)
    return order


def minutes_of_quarantine(coordinator):
    return round(
        (datetime.fromisoformat(coordinator.device()["quarantined_until"]) - datetime.now(UTC)).total_seconds() / 60
    )


def test_a_phone_is_checked_after_a_fault_before_it_gets_more_work(coordinator):
    coordinator.submit()
    coordinator.fault(coordinator.take()[0])
    assert (coordinator.device()["health"], coordinator.device()["problem"]) == (
        "recovering",
        "pixel is being checked: lost usb",
    )
    repair(coordinator)
    coordinator.complete(*coordinator.take())
    assert (coordinator.run()["status"], coordinator.device()["health"]) == ("passed", "ok")


def test_quarantine_backs_off_and_ends_by_itself(coordinator):
    coordinator.submit()
    coordinator.fault(coordinator.take()[0])
    for minutes in (5, 10, 20):
        repair(coordinator, mended=False)
        assert (coordinator.device()["health"], minutes_of_quarantine(coordinator), coordinator.turn()) == (
            "quarantined",
            minutes,
            [],
        )
        coordinator.let_pass(minutes=minutes)
    repair(coordinator)
    assert coordinator.device()["health"] == "ok"
    assert "pixel is quarantined until" in coordinator.run()["reason"]


@pytest.mark.parametrize("state", ["unauthorized", "recovery", "boot-looping"])
def test_an_idle_phone_that_goes_wrong_is_shown_as_such_and_is_checked_when_it_returns(coordinator, state):
    coordinator.beat(phones=[phone()])
    coordinator.beat(phones=[DeviceStatus(adb_serial="usb-p1", state=state, problem="its trouble")])
    assert (len(coordinator.client.pages("/devices")), coordinator.device()["state"], coordinator.turn()) == (
        1,
        state,
        [],
    )
    coordinator.let_pass(seconds=31)
    repair(coordinator, mended=False)
    coordinator.beat(phones=[phone()])
    repair(coordinator)
    assert (coordinator.device()["state"], coordinator.device()["health"]) == ("ready", "ok")


def test_a_held_phone_is_never_repaired(coordinator):
    coordinator.beat(phones=[phone()])
    coordinator.call("POST", "/devices/pixel/hold", {"seconds": 3600})
    coordinator.beat(phones=[])
    coordinator.let_pass(minutes=30)
    assert coordinator.turn() == []


def test_a_phone_that_passes_its_check_and_spoils_run_after_run_is_quarantined(coordinator):
    for _ in range(3):
        coordinator.submit()
    for _ in range(7):  # three tries for each of two runs, and the third run's first
        assert coordinator.device()["health"] == "ok"
        coordinator.fault(coordinator.take()[0])
        repair(coordinator)
    assert (coordinator.device()["health"], coordinator.turn()) == ("quarantined", [])
    coordinator.call("POST", "/devices/pixel/release")
    repair(coordinator)
    assert coordinator.take()[1].kind == "job"


@pytest.mark.parametrize(("others_pass", "health"), [(True, "quarantined"), (False, "ok")])
def test_reboots_count_against_a_phone_only_if_another_runs_the_same_code(coordinator, others_pass, health):
    coordinator.beat(phones=[phone("a"), phone("b")])
    for _ in range(3):
        number = coordinator.submit(phones=[] if others_pass else ["a"])
        mine, *others = sorted(coordinator.turn(), key=lambda attempt: coordinator.claim(attempt).phone.id)
        for attempt in others:
            coordinator.complete(attempt, coordinator.claim(attempt))
        coordinator.fault(mine, loss=PhoneLoss(role="base", cell=0))
        coordinator.call("POST", f"/runs/{number}/cancel")
        repair(coordinator, rebooted=True)
    assert coordinator.device()["health"] == health


def lose(coordinator, role="head", rebooted=True, obeys_control=True):
    attempt, order = coordinator.take()
    base_launches = order.control * bool(order.against) * obeys_control
    coordinator.fault(
        attempt, loss=PhoneLoss(role=role, cell=order.cells[0].index, boot_id="before", base_launches=base_launches)
    )
    assert repair(coordinator, rebooted=rebooted).boot_id == "before"


def test_a_head_that_reboots_phones_fails_and_the_farm_stays_in_service(coordinator):
    for number in (1, 2, 3):
        coordinator.submit(base="HEAD")
        for _ in range(3):
            lose(coordinator)
        run = coordinator.run(number)
        assert (run["status"], coordinator.device()["health"]) == ("failed", "ok")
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
def test_without_proof_a_lost_phone_never_fails_the_head(coordinator, base, losses, suspected):
    coordinator.submit(base=base)
    for loss in losses:
        lose(coordinator, **loss)
    run = coordinator.run()
    assert (run["status"], "the head may reboot it" in run["reason"]) == ("inconclusive", suspected)


def test_a_head_from_which_phones_do_not_come_back_is_kept_off_the_rest(coordinator):
    coordinator.beat(phones=[phone(name) for name in "abcd"])
    coordinator.submit(TWO_CELLS.replace("[1, 2]", "[1]") + "    phones: {one_per: model}\n")
    for _ in range(2):
        coordinator.fault(coordinator.take()[0], loss=PhoneLoss(role="head", cell=0))
        repair(coordinator, mended=False)
    assert "pixel and pixel-2 did not come back from a launch of the head" in coordinator.run()["reason"]
    assert [one["health"] for one in coordinator.client.pages("/devices")].count("ok") == 2
