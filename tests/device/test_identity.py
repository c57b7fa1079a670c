"""Two phones are never taken for one, and reading a phone's facts does it no harm."""

import hashlib

import pytest

from tests.support.helpers import wait_for, wait_until_it_answers, with_command
from workers.common.errors import LabError
from workers.device.adb_device import AdbDevice
from workers.device.discovery import survey
from workers.device.facts import read_facts
from workers.device.lock import locked
from workers.device.watcher import Watcher

ANDROID_ID = "00c10e00c10e00c1"
SHARED_ID = f"TEST0001-{hashlib.sha256(ANDROID_ID.encode()).hexdigest()[:8]}"


def clone(attach_phone):
    phone = attach_phone()
    (phone.system.folder / "state/setting-secure-android_id").write_text(f"{ANDROID_ID}\n")
    return phone


def ids(statuses):
    return {seen.adb_serial: seen.facts.id for seen in statuses if seen.facts}


def test_clones_get_ids_of_their_own_and_the_one_that_has_run_jobs_keeps_its_id(adb, attach_phone):
    *new, used = sorted((clone(attach_phone) for _ in range(3)), key=lambda phone: phone.adb_serial)
    with locked(AdbDevice(adb, used.adb_serial)):
        pass
    adb.connect(new[0].adb_serial.replace("127.0.0.1", "localhost"))
    found = ids(survey(adb))
    assert (len(found), len(set(found.values())), found[used.adb_serial]) == (3, 3, SHARED_ID)
    assert ids(survey(adb)) == found


def test_a_clone_that_is_plugged_in_later_is_never_reported_under_the_others_id(adb, attach_phone):
    first, watcher = clone(attach_phone), Watcher(adb)
    watcher.poll(in_grace_period=True)
    second = clone(attach_phone)

    def both_are_seen():
        watcher.poll({first.adb_serial})
        assert ids(watcher.statuses)[first.adb_serial] == SHARED_ID
        return ids(watcher.statuses).get(second.adb_serial)

    assert wait_for(both_are_seen) != SHARED_ID


@pytest.mark.parametrize("is_clone", [True, False])
def test_a_clone_on_another_host_gets_a_new_id_and_a_phone_that_moved_does_not(
    adb, attach_phone, coordinator, is_clone
):
    first = clone(attach_phone)
    [seen] = survey(adb)
    coordinator.beat(worker="one", phones=[seen])
    first.unplug()
    if is_clone:
        clone(attach_phone)
    else:
        first.system.boot()
        first.plug_in(adb)
    watcher = Watcher(adb)
    watcher.poll(in_grace_period=True)
    [duplicate] = coordinator.beat(worker="two", phones=watcher.statuses).duplicates.items()
    watcher.note_duplicate(*duplicate).result()
    watcher.poll(in_grace_period=True)
    coordinator.beat(worker="one", phones=[seen] if is_clone else [])
    assert not coordinator.beat(worker="two", phones=watcher.statuses).duplicates
    hosts = {
        device["id"]: device["worker"] for device in coordinator.client.pages("/devices") if "TEST0001" in device["id"]
    }
    assert (hosts[SHARED_ID], len(hosts)) == (("one", 2) if is_clone else ("two", 1))


@pytest.mark.parametrize("answers", [True, False])
def test_a_phone_that_the_question_for_its_gpu_restarts_is_asked_once(adb, attach_phone, answers):
    virtual = attach_phone()
    phone = AdbDevice(adb, virtual.adb_serial)
    with with_command(virtual, "cmd", 'reboot; cat "$SYSTEM/state/vkjson"' if answers else "reboot; exit 1"):
        with pytest.raises(LabError):
            read_facts(phone)
        adb.reconnect(virtual.adb_serial)
        wait_until_it_answers(adb, virtual.adb_serial)
        assert (bool(read_facts(phone).gpu), virtual.system.boots) == (answers, 2)
