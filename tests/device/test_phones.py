"""Reading phones, and phones that misbehave."""

import hashlib
import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.helpers import with_command
from tests.support.ports import free_port
from workers.common.errors import DeadlineExceeded, LabError
from workers.device import launching
from workers.device.adb_device import ROOT, AdbDevice
from workers.device.adb_server import AdbServer
from workers.device.conditions import restore_leftovers
from workers.device.discovery import survey
from workers.device.launch_spec import LaunchSpec
from workers.device.launching import launch, stop_leftovers
from workers.device.sensors import parse_sensors
from workers.device.vulkan import Gpu, parse_vkjson
from workers.device.watcher import Watcher
from workers.virtual import applets
from workers.virtual.transport import Faults

BATTERY = "Current Battery Service state:\n  level: 40\n  scale: 50\n  temperature: 305\n  level: 1\n"


def hal(*rows, cached=25.0):
    lines = "".join(f"\tTemperature{{mValue={value}, mType={kind}, mName=n, mStatus=0}}\n" for value, kind in rows)
    return (
        f"Thermal Status: 1\nCached temperatures:\n\tTemperature{{mValue={cached}, mType=3, mName=n, mStatus=0}}\n"
        f"Current temperatures from HAL:\n{lines}Current cooling devices from HAL:\n"
    )


@pytest.mark.parametrize(
    ("sections", "expected"),
    [
        ({"thermal": hal((70.0, 0), (0.0, 3), (38.5, 3), (4200, 6), cached=50), "battery": BATTERY}, (38.5, "skin:n")),
        ({"thermal": hal(("NaN", 3), (44.0, -1)), "battery": BATTERY}, (30.5, "battery")),
        ({"zones": "cpu-hw-trip-0 105000\nskin-therm-lvl 50\nquiet-therm 36100\n"}, (36.1, "skin:quiet-therm")),
        ({"zones": "skin-therm 361\n"}, (36.1, "skin:skin-therm")),
        ({"zones": "skin-therm 125000\nquiet-therm -40000\n"}, (None, None)),
        ({"battery": "  (UPDATES STOPPED -- use 'reset' to restart)\n" + BATTERY}, (None, None)),
        ({}, (None, None)),
    ],
)
def test_temperature_is_the_skin_else_the_battery_else_unknown(sections, expected):
    sensors = parse_sensors(**sections)
    assert (sensors.temperature_c, sensors.temperature_source) == expected


def test_chip_sensors_and_clocks_are_unknown_where_bogus():
    zones = "cpu-hw-trip-0 105000\ncpu-0-0-usr 61200\ngpuss-0 -273000\n"
    sensors = parse_sensors(zones=zones, clocks="10:900000:\n4:0:2000000\n*::\n")
    assert (sensors.cpu_c, sensors.gpu_c, sensors.memory_mb) == (61.2, None, None)
    assert (sensors.clocks_mhz, sensors.caps_mhz) == ([None, 900], [2000, None])


def test_battery_and_status():
    assert (parse_sensors(battery=BATTERY).battery_percent, parse_sensors(hal()).thermal_status) == (80, 1)
    assert parse_sensors(battery="  present: false\n  level: 0\n  scale: 100\n").battery_percent is None
    assert parse_sensors("IsStatusOverride: true\n" + hal()).thermal_status is None


def test_each_profile_is_read_through_its_own_sensor(adb, attach_phone):
    for profile in ("flagship", "midrange", "legacy", "sensorless"):
        attach_phone(profile, profile)
    seen = {one.facts.serial: (one.facts.soc, *list(dict(one.sensors).values())[:4]) for one in survey(adb)}
    assert seen == {
        "flagship": ("SM8750", 31.5, "skin:SKIN", 0, 90),
        "midrange": ("SM6450", 33.0, "skin:quiet-therm", 0, 76),
        "legacy": ("sdm845", 29.0, "battery", None, 64),
        "sensorless": ("SM6450", None, None, 0, 76),
    }


def test_phones_that_cannot_be_used_say_why(adb, attach_phone):
    booting = attach_phone()
    (booting.system.folder / "state/props").write_text("[ro.serialno]: [X]\n")
    attach_phone(faults=Faults(state="recovery"))
    attach_phone(faults=Faults(shell_v2=False))
    assert {seen.state for seen in survey(adb) if seen.problem} == {"booting", "recovery", "unsupported"}


def test_a_phone_that_cannot_be_read_does_not_hide_the_others(adb, attach_phone):
    flooding, watcher = attach_phone(serial="FLOODING"), Watcher(adb)
    attach_phone(serial="SOUND")
    with with_command(flooding, "getprop", "head -c 40000000 /dev/zero"):
        watcher.poll(in_grace_period=True)
    assert {(seen.state, seen.facts and seen.facts.serial) for seen in watcher.statuses} == {
        ("unresponsive", None),
        ("ready", "SOUND"),
    }


def test_a_phone_on_two_links_is_one_phone(adb, attach_phone):
    phone = attach_phone()
    adb.ask(f"host:connect:{phone.adb_serial.replace('127.0.0.1', 'localhost')}")
    assert (len(adb.devices()), len(survey(adb))) == (2, 1)


@pytest.mark.parametrize(("folder", "tidy"), [("launches", stop_leftovers), ("undo", restore_leftovers)])
def test_a_leftover_that_another_shell_removes_first_is_no_fault_but_one_that_stays_is(adb, attach_phone, folder, tidy):
    virtual = attach_phone()
    phone = AdbDevice(adb, virtual.adb_serial)
    phone.script(f"mkdir {folder}; echo true >{folder}/left", "leaving a record")
    with with_command(virtual, "rm", "exit 1"), pytest.raises(LabError):
        tidy(phone)
    with with_command(virtual, "rm", 'PATH=/usr/bin:/bin rm "$@"; exit 1'):
        tidy(phone)
    assert not any(virtual.system.host_path(f"{ROOT}/{folder}").iterdir())


def test_a_port_that_waits_for_its_server_is_given_to_no_one_else():
    ports = [free_port() for _ in range(500)]
    assert len(set(ports)) == len(ports)
    socket.create_server(("127.0.0.1", ports[0])).close()


def test_an_absent_server_is_an_error_and_none_is_started():
    server = AdbServer(free_port())
    with pytest.raises(LabError, match=f"adb server on port {server.port}"):
        server.devices()
    assert not server.is_listening()


def test_a_frozen_phone_meets_the_deadline(adb, attach_phone):
    virtual = attach_phone()
    virtual.faults.thawed.clear()
    with pytest.raises(DeadlineExceeded):
        AdbDevice(adb, virtual.adb_serial).ask("true", "a command", seconds=0.3)


def test_a_phone_that_freezes_in_a_launch_is_a_lab_fault_and_not_a_timeout(adb, attach_phone, monkeypatch, sleep):
    virtual = attach_phone()
    monkeypatch.setattr(launching, "_KILL_TIMEOUT_S", 1)

    def freeze():
        if sleep.alive():
            virtual.faults.thawed.clear()

    with pytest.raises(LabError, match="stopping a launch"):
        launch(AdbDevice(adb, virtual.adb_serial), LaunchSpec(str(sleep), "/data", 2), watch=freeze)


def test_a_virtual_reboot_stays_on_the_virtual_phone(adb, attach_phone, sleep):
    virtual = attach_phone()
    phone, boot_id = AdbDevice(adb, virtual.adb_serial), virtual.system.folder / "proc/sys/kernel/random/boot_id"
    # Checked first: if the host's own were found, the next line would run it.
    assert phone.ask("command -v reboot", "looking").strip() == "/system/bin/reboot"
    before = boot_id.read_text()
    with pytest.raises(LabError, match="lost"):
        phone.ask(f"{sleep} >/dev/null 2>&1 & reboot", "rebooting")
    assert boot_id.read_text() != before


def test_the_applets_for_other_hosts_print_what_android_does(tmp_path):
    (tmp_path / "f").write_bytes(b"abc")
    (tmp_path / "f").chmod(0o640)

    def applet(*arguments):
        command = [sys.executable, "-IS", Path(applets.__file__), *arguments]
        return subprocess.check_output(command, cwd=tmp_path, input="abc", text=True, timeout=30)

    assert applet("stat", "-c", "%n %s %a %i", "f") == f"f 3 640 {(tmp_path / 'f').stat().st_ino}\n"
    assert applet("sha256sum") == f"{hashlib.sha256(b'abc').hexdigest()}  -\n"


def test_vulkan_features_are_found_wherever_a_version_lists_them():
    device = {
        "properties": {"deviceName": "GPU", "driverVersion": float(512 << 22 | 744 << 12 | 8), "limits": {"x": 1.0}},
        "core12": {
            "features": {"storageBuffer8BitAccess": 1.0, "shaderInt8": 0.0},
            "properties": {"driverInfo": "a\nb"},
        },
        "extensions": [{"extensionName": "VK_KHR_16bit_storage", "specVersion": 1.0}],
    }
    found = parse_vkjson(json.dumps({"devices": [device]}))
    assert found == Gpu("GPU", "512.744.8 (a b)", ["VK_KHR_16bit_storage", "storageBuffer8BitAccess"])
    assert [parse_vkjson(text) for text in ("", '{"devices": [{}]}', '{"devices": [3]}')] == [Gpu()] * 3
