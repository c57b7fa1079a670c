"""Phones that a run names but did not use keep their serial numbers out of it."""

import json

from tests.support.coordinator import TWO_CELLS, phone
from workers.protocol import DeviceStatus


def texts(run):
    return json.dumps([run["reason"], run["not_tested"], [job["reason"] for job in run["jobs"]]], ensure_ascii=False)


def test_phones_that_are_away_unusable_or_not_there(coordinator):
    here, away = phone("HERE00001"), phone("AWAY00002", "Galaxy", link="AWAY00002")
    coordinator.beat(phones=[here, away])
    unusable = [
        DeviceStatus(adb_serial=serial, state=state, problem=f"{serial} is {state}")
        for serial, state in (("AWAY00002", "offline"), ("R5CT1234NEW3", "unauthorized"))
    ]
    coordinator.beat(phones=[here, *unusable])
    coordinator.let_pass(hours=1)
    coordinator.submit(
        TWO_CELLS + "  npu: {build: tool, runtime: command, with: {run: x}, phones: {serial: R5CT1234GONE}}"
    )
    coordinator.work_off()
    said = texts(coordinator.run())
    assert "AWAY0" not in said and "R5CT" not in said
    assert "galaxy" in said and "phone …NEW3 is unauthorized" in said and "…GONE" in said


def test_a_lost_phone_is_named_by_its_alias(coordinator):
    coordinator.beat(phones=[phone("HERE00001", link="USBLINK0001")])
    coordinator.submit()
    attempt, _ = coordinator.take()
    coordinator.finish(attempt, "error", reason="lost USBLINK0001 while pushing")
    said = texts(coordinator.run())
    assert "lost pixel while pushing" in said and "USBLINK" not in said
