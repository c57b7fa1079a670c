"""Phones that come, go, hang and loop, and the means that bring them back."""

import threading
from dataclasses import replace

import pytest

from tests.support import artifacts
from tests.support.helpers import wait_for, wait_until_it_answers
from workers.common.errors import LabError
from workers.device.adb_device import ROOT, AdbDevice, StorageFull
from workers.device.facts import read_facts
from workers.device.lock import PhoneBusy, locked
from workers.device.recovery import Recovery, Remedies
from workers.device.watcher import Watcher
from workers.protocol import RepairOrder
from workers.virtual.profiles import PROFILES
from workers.virtual.transport import Faults

SMALL = replace(PROFILES["flagship"], storage_bytes=4_000_000)


def set_booted(virtual, booted):
    props = virtual.system.folder / "state/props"
    props.write_text(
        props.read_text().replace(f"boot_completed]: [{int(not booted)}]", f"boot_completed]: [{int(booted)}]")
    )


@pytest.fixture
def in_grace_period(adb, attach_phone):
    """A healthy phone, and a function that repairs it later."""
    virtual = attach_phone(SMALL)
    with locked(phone := AdbDevice(adb, virtual.adb_serial)) as lock:
        known = {"phone_id": read_facts(phone).id, "boot_id": lock.boot_id, "adb_serial": virtual.adb_serial}

    def repair(**remedies):
        order = RepairOrder(alias="it's; mine", serial="TEST0001", **known)
        recovery = Recovery(adb, Watcher(adb), order, Remedies(**{"boot_s": 1} | remedies), threading.Event(), print)
        return recovery.run(), recovery.rebooted

    return virtual, repair


def test_a_healthy_phone_is_left_alone_even_while_another_run_uses_it(adb, in_grace_period):
    virtual, repair = in_grace_period
    with locked(AdbDevice(adb, virtual.adb_serial)) as lock:
        assert repair(reboot=True) == ("it passed its health check", False)
        lock.verify()


def test_a_wireless_phone_that_adb_gave_up_on_is_reconnected(adb, in_grace_period):
    virtual, repair = in_grace_period
    adb.ask(f"host:disconnect:{virtual.adb_serial}")
    assert repair(reboot=True, boot_s=20) == ("it came back after reconnecting", False)


@pytest.mark.parametrize("may_reboot", [True, False])
def test_a_phone_that_is_stuck_is_rebooted_only_if_that_is_allowed(in_grace_period, may_reboot):
    virtual, repair = in_grace_period
    set_booted(virtual, False)
    boot = virtual.system.boot
    virtual.system.boot = lambda: (boot(), set_booted(virtual, True))
    if may_reboot:
        assert repair(reboot=True, boot_s=5) == ("it came back after a reboot", True)
    else:
        with pytest.raises(LabError, match=r"\(tried reconnecting\)"):
            repair()


def test_the_labs_command_comes_last_and_gets_the_phone_but_no_secret(in_grace_period, monkeypatch):
    virtual, repair = in_grace_period
    set_booted(virtual, False)
    monkeypatch.setenv("PHONERACK_TOKEN", "secret")
    monkeypatch.setenv("FOLDER", str(virtual.system.folder))
    command = """echo "$PHONE_ALIAS|$PHONE_SERIAL|$ANDROID_SERIAL|${PHONERACK_TOKEN-}" >"$FOLDER/told"
        sed -i.old '/boot_completed/s/0/1/' "$FOLDER/state/props" """
    with pytest.raises(LabError, match="tried reconnecting, a reboot, the recovery command, which exited with 3"):
        repair(reboot=True, command="exit 3")
    assert repair(command=command, boot_s=3)[0] == "it came back after the recovery command"
    assert (virtual.system.folder / "told").read_text() == f"it's; mine|TEST0001|{virtual.adb_serial}|\n"


def test_another_phone_at_the_same_address_is_not_touched(in_grace_period):
    virtual, repair = in_grace_period
    (virtual.system.folder / ROOT[1:] / "id").write_text("someone else's")
    with pytest.raises(LabError, match=r"another phone is at \S+$"):
        repair(reboot=True)


def test_a_full_phone_gives_up_our_files_and_nobody_elses(in_grace_period):
    virtual, repair = in_grace_period
    ours, theirs = virtual.system.folder / ROOT[1:] / "files/model", virtual.system.folder / "data/photos"
    ours.parent.mkdir()
    ours.write_bytes(bytes(4_000_000))
    assert (repair()[0], ours.exists()) == ("it passed its health check", False)
    theirs.write_bytes(bytes(4_000_000))
    with pytest.raises(LabError, match=r"is full or read-only$"):
        repair(reboot=True)
    assert theirs.exists()


def test_a_program_that_fails_on_a_full_disk_is_not_blamed_whatever_it_prints(run_cell):
    run_cell.attach_phone(SMALL)
    with pytest.raises(StorageFull):
        run_cell('head -c 4000000 /dev/zero >"$HOME/../../filler"; exit 1')


def test_the_lock_holds_across_two_links_to_one_phone(adb, attach_phone):
    first = attach_phone().adb_serial
    adb.connect(second := first.replace("127.0.0.1", "localhost"))
    wait_until_it_answers(adb, second)
    with locked(AdbDevice(adb, first)), pytest.raises(PhoneBusy), locked(AdbDevice(adb, second)):
        pass


def states(watcher):
    watcher.poll(in_grace_period=True)
    return sorted(seen.state for seen in watcher.statuses)


def test_phones_are_seen_as_they_are_plugged_in_and_pulled(adb, attach_phone):
    watcher = Watcher(adb)
    assert states(watcher) == []
    phone = attach_phone()
    attach_phone(faults=Faults(state="unauthorized"))
    attach_phone(faults=Faults(state="recovery"))
    assert states(watcher) == ["ready", "recovery", "unauthorized"]
    phone.unplug()
    wait_for(lambda: states(watcher) == ["recovery", "unauthorized"])


def test_a_phone_that_starts_again_and_again_is_boot_looping_until_it_boots(adb, attach_phone):
    watcher, virtual = Watcher(adb), attach_phone()
    set_booted(virtual, False)
    for _ in range(2):
        boot_id = (virtual.system.folder / "proc/sys/kernel/random/boot_id").read_text().strip()
        wait_for(lambda boot_id=boot_id: states(watcher) == ["booting"] and watcher.statuses[0].boot_id == boot_id)
        virtual.system.boot()
    wait_for(lambda: states(watcher) == ["boot-looping"])
    virtual.unplug()
    assert states(watcher) == ["boot-looping"]
    set_booted(virtual, True)
    virtual.plug_in(adb)
    wait_for(lambda: states(watcher) == ["ready"])


def test_a_phone_that_hangs_hides_no_other(adb, attach_phone):
    watcher = Watcher(adb)
    attach_phone().faults.thawed.clear()
    watcher.poll()
    attach_phone(serial="OTHER")
    wait_for(lambda: watcher.poll() or watcher.statuses)
    assert [seen.facts and seen.facts.serial for seen in watcher.statuses] == ["OTHER"]


def test_a_model_that_the_hosts_own_disk_cut_short_is_not_the_codes_failure(run_cell, files):
    whole = artifacts.gguf_model()
    store = files.add
    files.add = lambda chunks: (
        sha256 := store(chunks),
        files.path(sha256).write_bytes(b"".join(chunks)[: len(whole) - 9]),
    )[0]
    with pytest.raises(LabError, match=r"m\.gguf was damaged in the host's store"):
        run_cell.tool("command", "run: sh tool.sh, model: m", {"tool.sh": b"true"}, models={"m.gguf": whole})
