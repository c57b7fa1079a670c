"""`doctor --phone`: the contract on a user's phone, and the report that they send."""

import json
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import adbd
from tests.support.helpers import require, wait_for, with_command
from tests.support.projects import phonerack
from workers.checkup import contract, runner
from workers.checkup.redaction import PhoneOutputRedactor
from workers.checkup.runner import examine
from workers.device.adb_device import ROOT, AdbDevice
from workers.device.facts import parse_facts, read_facts
from workers.device.lock import locked
from workers.device.sensors import parse_sensors, read_sensors
from workers.virtual.profiles import PROFILES
from workers.virtual.transport import Faults

SERIAL = "R5CT31ZQ9XK"
PLANTED = {
    "imei": "356938035643809",
    "mac": "a4:50:46:9b:c1:7e",
    "ip": "192.168.77.41",
    "ipv6": "fe80::a650:46ff:fe9b:c17e",
    "account": "zelda.quist@example.org",
    "owner": "Zelda",
    "name": "张伟",
    "app": "com.tinderish.dating",
    "message": "meet me at Quillfeather",
    "battery serial": "GH43051XA",
}


def append(virtual, path, text):
    with (virtual.system.folder / path).open("a") as file:
        file.write(text)


def state_of(virtual):
    """Every file of the phone, but for its log, its lock and what any look at it notes."""
    folder = virtual.system.folder
    files = {str(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_symlink() or path.is_file()}
    ours = ("state/logcat", *(f"{ROOT[1:]}/{name}" for name in ("id", "boots", "gpu/", "lock/")))
    return {name: path.lstat().st_mtime_ns for name, path in files.items() if not name.startswith(ours)}


def not_ok(checks):
    return {check.name: check.status for check in checks if check.status != "ok"}


def only(monkeypatch, *checks, reading=()):
    monkeypatch.setattr(runner, "READING", reading)
    monkeypatch.setattr(runner, "UNDER_THE_LOCK", checks)


def make_personal(virtual):
    """Puts what identifies an owner into everything that the checks read."""
    everything = " ".join([*PLANTED.values(), SERIAL, "zquist", "/home/zquist/work", "zq-laptop"])
    props = {
        "ro.boot.serialno": SERIAL,
        "persist.radio.imei": PLANTED["imei"],
        "persist.sys.device_name": f"{PLANTED['owner']}'s {PLANTED['name']}",
        f"persist.{PLANTED['app']}": f"1\n{everything}",
        "ro.hardware": f"qcom {SERIAL} {PLANTED['ip']} zquist",
        "ro.build.fingerprint": f"acme/one/one:15/AP3A/eng.{PLANTED['owner']}.20240101:userdebug/test-keys",
    }
    append(virtual, "state/props", "".join(f"[{key}]: [{value}]\n" for key, value in props.items()))
    append(virtual, "proc/cpuinfo", f"Serial\t: {PLANTED['battery serial']}\n{everything}\n")
    append(virtual, "state/dumpsys-battery", f"  serial: {PLANTED['battery serial']}\n  level: {PLANTED['imei']}\n")
    append(virtual, "state/dumpsys-thermalservice", f"ThermalStatusListeners:\n\t{everything}\n")
    append(virtual, "state/logcat", f"01-01 00:00:00.000     1     1 I Chat    : {everything}\n")
    vulkan = json.loads((virtual.system.folder / "state/vkjson").read_text())
    vulkan["devices"][0]["properties"] |= {"deviceUUID": [171, 205], "layerName": PLANTED["app"]}
    (virtual.system.folder / "state/vkjson").write_text(json.dumps(vulkan))
    for package in (PLANTED["app"], contract.SHELL_APP, f"{contract.SHELL_APP}.{PLANTED['owner']}"):
        (folder := virtual.system.folder / "data/app" / package).mkdir(parents=True)
        (folder / "record").write_text('{"version": 35}')
        (folder / "base.apk").write_text(package)
    return everything


def leaks(text, virtual):
    android_id = (virtual.system.folder / "state/setting-secure-android_id").read_text().strip()
    own = [SERIAL, android_id, "127.0.0.1", "zquist", "/home", "zq-laptop"]
    pieces = ["Quillfeather", "tinderish", "example.org", "171, 205", "\\u5f20"]
    return [secret for secret in [*PLANTED.values(), *own, *pieces] if secret.lower() in text.lower()]


def test_a_sound_phone_passes_is_left_as_it_was_and_its_report_names_nobody(adb, attach_phone, tmp_path, monkeypatch):
    monkeypatch.setenv("LOGNAME", "zquist")
    virtual = attach_phone(serial=SERIAL)
    make_personal(virtual)
    phone = AdbDevice(adb, virtual.adb_serial)
    phone.script("mkdir files; echo model >files/of-a-run", "storing")
    before = state_of(virtual)
    done = phonerack("doctor", "--phone", cwd=tmp_path)
    text = (tmp_path / "phonerack-phone-report.json").read_text()
    report = json.loads(text)
    assert (done.returncode, report["status"]) == (0, "ok"), done.stdout
    assert len(report["checks"]) == done.stdout.count("\n") == 21
    assert {check["name"]: check["seconds"] for check in report["checks"]}["deadline"] >= 2
    assert state_of(virtual) == before and virtual.system.boots == 1
    assert leaks(text, virtual) == []

    # The report is enough to run the parsers again.
    outputs = {name: "\n".join(lines) + "\n" for name, lines in report["outputs"].items()}
    private = {"id", "serial", "os_build"}
    assert parse_facts("", outputs).model_dump(exclude=private) == read_facts(phone).model_dump(exclude=private)
    assert parse_sensors(*(outputs[name] for name in ("thermal", "battery", "zones", "clocks"))) == read_sensors(phone)
    assert f"package:{contract.SHELL_APP} versionCode:35" in outputs["versions"]


def test_real_adbd_passes_all_but_what_needs_android(tmp_path):
    require(adbd.available(), "bubblewrap, iproute2 and tests/support/get-adbd.sh")
    with adbd.real_adbd(tmp_path / "adbd") as server:
        found = examine(server, adbd.SERIAL)
        left = AdbDevice(server, adbd.SERIAL).ask(
            f"cd {ROOT}; find . ! -type d ! -path './lock/*' ! -path './gpu/*'", "listing"
        )
    troubles = not_ok(found.checks)
    assert troubles.pop("pinning", "warning") == "warning"  # its big cores are the host's 6 and 7, if there are any
    assert troubles == {"facts": "warning", "sensors": "warning", "logcat": "failure", "packages": "failure"}
    assert (len(found.checks), left) == (21, "./id\n")


FAULTS = {
    contract.facts: ("getprop", "echo 'sys.boot_completed=1'"),
    contract.free_space: ("df", "echo 'Size 12G Used 3G'; echo '{noise}'"),
    contract.streams: ("cat", "[ $# = 0 ] && echo '{noise}' >&2 || /bin/cat $*"),
    contract.binary_output: ("cat", "[ $# = 0 ] && sed 's/$/\\r/' || /bin/cat $*"),
    contract.transfer: ("sha256sum", "echo 0"),
    contract.modes_and_links: ("chmod", 'shift; exec /bin/chmod 777 "$@"'),
    contract.executing: ("cp", 'echo "echo \'{noise}: Permission denied\' >&2; exit 126" >"$2"'),
    contract.deadline: ("grep", "exit 1"),
    contract.pinning: ("taskset", 'shift; VIRTUAL_CORES=ff exec "$@"'),
    contract.logcat: ("logcat", "echo '{noise}'"),
    contract.packages: ("pm", "echo 'SecurityException: {noise}'"),
}


def test_each_fault_fails_its_check_and_what_the_phone_said_is_masked(adb, attach_phone, monkeypatch):
    monkeypatch.setenv("LOGNAME", "zquist")
    virtual = attach_phone(serial=SERIAL)
    noise, details = make_personal(virtual), {}
    for check, (name, body) in FAULTS.items():
        only(monkeypatch, check)
        with with_command(virtual, name, body.replace("{noise}", noise)):
            found = examine(adb, virtual.adb_serial)
        assert [one.status for one in found.checks] == ["failure", "ok"], found.checks
        assert found.checks[0].advice and leaks(repr(found), virtual) == []
        details[check] = found.checks[0].detail
    assert details[contract.executing].endswith("Permission denied")
    assert details[contract.deadline] == "children lived on: detached grouped"


def test_a_full_phone_still_gets_a_report(adb, attach_phone, monkeypatch):
    only(monkeypatch, contract.transfer, reading=contract.READING)
    virtual = attach_phone(replace(PROFILES["sensorless"], storage_bytes=1_000_000))
    virtual.system.host_path("/data/photos").write_bytes(bytes(1_000_000))
    found = examine(adb, virtual.adb_serial)
    assert not_ok(found.checks) == {"sensors": "warning", "free space": "failure", "other checks": "failure"}
    assert "Delete something" in found.checks[3].advice
    assert found.outputs["zone_names"] == ["cpu-hw-trip-0", "mmw0", "cpu-0-0-usr"]


def test_a_lost_phone_ends_the_checks(adb, attach_phone, monkeypatch):
    only(monkeypatch, contract.lock, contract.streams, contract.executing)
    virtual = attach_phone()
    found = examine(adb, virtual.adb_serial, threading.Event(), lambda _: virtual.unplug())
    assert not_ok(found.checks) == {"streams": "failure", "other checks": "failure"}


@pytest.mark.parametrize(("how", "status", "patience_s"), [(signal.SIGINT, 3, 0), (signal.SIGKILL, -9, 20)])
def test_an_interrupted_check_leaves_nothing(adb, attach_phone, tmp_path, how, status, patience_s):
    virtual = attach_phone()
    before = state_of(virtual)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(phonerack, "doctor", "--phone", "--json", cwd=tmp_path)
        [beat] = wait_for(lambda: [f for f in virtual.system.host_path(ROOT).glob("check-*") if (f / "bare").exists()])
        own = {child.pid for child in psutil.Process().children(recursive=True)}
        [doctor] = [p for p in psutil.process_iter(["cwd"]) if p.pid in own and p.info["cwd"] == str(tmp_path)]
        doctor.send_signal(how)
    assert running.result().returncode == status
    wait_for(lambda: not beat.exists(), patience_s)
    with locked(AdbDevice(adb, virtual.adb_serial), wait_s=patience_s):
        assert state_of(virtual) == before and not list(tmp_path.glob("*.json"))


def test_a_file_that_is_written_during_the_clean_up_is_removed_too(adb, attach_phone, monkeypatch):
    only(monkeypatch, contract.streams)
    virtual = attach_phone()
    late = 'for last; do :; done; case $last in check-*) [ -e once ] || { : >once; mkdir "$last"; exit 1; };; esac'
    with with_command(virtual, "rm", f'PATH=/usr/bin:/bin; rm "$@"; {late}'):
        assert not_ok(examine(adb, virtual.adb_serial).checks) == {}
    assert [path.name for path in virtual.system.host_path(ROOT).glob("[co][hn]*")] == ["once"]


def test_the_phone_is_chosen_by_any_of_its_names_and_a_busy_one_is_left_alone(adb, attach_phone, tmp_path):
    def refusal(*arguments):
        done = phonerack("doctor", "--phone", *arguments, cwd=tmp_path)
        return f"{done.returncode} {done.stderr}"

    assert refusal().startswith("3 phonerack: no phone is attached")
    busy, locked_out = attach_phone(serial="BUSY1"), attach_phone(faults=Faults(state="unauthorized"))
    assert refusal("--json").startswith(
        f"2 phonerack: say which phone, with --phone and one of: {locked_out.adb_serial}"
    )
    assert "did you mean 'BUSY1'" in refusal("BUSY2")
    assert "Always allow" in refusal(locked_out.adb_serial)
    assert refusal("BUSY1", "--output", tmp_path).startswith("2 phonerack: cannot write")
    with locked(AdbDevice(adb, busy.adb_serial)) as lock:
        assert "is in use by" in refusal("virtual flagship")
        lock.verify()


@given(st.text("qzjx张é", min_size=5, max_size=12), st.text(" :=[]{}/.\t\n-", max_size=3), st.integers(10**4, 10**20))
def test_no_unknown_word_or_long_number_survives_in_a_dump(word, between, number):
    text = f"{word}{between}{number}\n  {word}: {number}\n[{word}]: [{number}]"
    sections = ("props", "cpuinfo", "meminfo", "thermal", "battery", "df", "vulkan", "log", "path", "versions", "new")
    kept = str(PhoneOutputRedactor("usb", dict.fromkeys(sections, text)).outputs())
    assert word not in kept and str(number) not in kept


def test_this_computers_names_are_hidden_even_in_what_is_allowed(monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "zq-laptop.example.org")
    monkeypatch.setenv("LOGNAME", "life")  # a word that masks keep
    redactor = PhoneOutputRedactor("usb", {"props": "[ro.product.model]: [Zq-Laptop of life]"})
    assert redactor.outputs() == {"props": ["[ro.product.model]: [[redacted] of [redacted]]"]}
    assert redactor.mask("life: Permission denied") == "[redacted]: Permission denied"
