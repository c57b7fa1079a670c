"""`phonerack lease` with no farm."""

import json
import os
import pty
import signal
import subprocess
import threading

import pytest

from tests.support import adbd
from tests.support.helpers import require, wait_for
from tests.support.leases import Holder, holding, leasing
from tests.support.projects import COMMAND, home, phonerack
from workers.common.errors import HostError
from workers.device.adb_device import ROOT, AdbDevice
from workers.device.identity import read_id
from workers.device.lock import PhoneBusy, locked
from workers.gateway.leased_phone import LeasedPhone


def test_adb_answers_from_one_of_two_real_adbds(tmp_path, monkeypatch):
    require(adbd.available(), "Debian's adbd: run tests/support/get-adbd.sh")
    with adbd.real_adbd(tmp_path / "adbd", phones=2) as server:
        monkeypatch.setenv("ANDROID_ADB_SERVER_PORT", str(server.port))
        done = phonerack("lease", "--", "adb", "shell", "getprop")
        assert done.returncode == 0 and done.stdout.count("[ro.serialno]: [ADBD000") == 1
        done = phonerack("lease", "--phone", "ADBD0002", "adb", "shell", "-n", "getprop ro.serialno; exit 9")
        assert (done.returncode, done.stdout) == (9, "ADBD0002\n")
        listed = {one["serial"]: one["adb_serial"] for one in json.loads(phonerack("devices", "--json").stdout)}
        command = [adbd.BUNDLED_ADB, "-s", listed["ADBD0002"], "shell", "getprop ro.serialno"]
        assert subprocess.check_output(command, timeout=30) == b"ADBD0002\n"


def test_mistakes_are_named_before_any_wait(adb, attach_phone):
    assert "no phone is attached" in phonerack("lease", "true").stderr
    with locked(AdbDevice(adb, attach_phone().adb_serial)):
        for words, status, cause in (
            (("no-such-program",), 127, "no-such-program is not a program"),
            (("--phone", "chip=1", "true"), 2, "cannot be chosen by 'chip'"),
            (("--phone", "soc=none", "true"), 2, "no phone matches soc=none"),
            (("--phone", "soc=\udcff", "--reason", "\udcff", "true"), 2, "no phone matches soc=\\udcff"),
            (("--json", "true"), 2, "runs no command"),
            (("--wait", "1s", "true"), 3, "no phone was free within 1 second: virtual-flagship is in use by"),
        ):
            done = phonerack("lease", *words)
            assert done.returncode == status and cause in done.stderr, done.stderr
        done = phonerack("lease", "--json", command=["sh", "-c", 'exec "$@" <&-', "sh", *COMMAND])
        assert done.returncode == 2 and "closed already" in done.stderr


def test_output_that_the_limit_cuts_is_no_success(attach_phone, sleep):
    attach_phone()
    done = phonerack("lease", "--for", "2s", "adb", "exec-out", f"echo half; {sleep}")
    assert done.returncode == 3 and "it reached its limit" in done.stderr


def test_the_command_is_stopped_at_the_limit_and_gets_no_saved_secret(attach_phone, sleep):
    attach_phone()
    home().mkdir(mode=0o700)
    (home() / "settings.env").write_text("PHONERACK_WORKER_TOKEN=a-long-secret-for-a-worker")
    (home() / "settings.env").chmod(0o600)
    done = phonerack("lease", "--for", "1s", "sh", "-c", f"env; exec {sleep}")
    assert done.returncode == 3 and "ended before the command did: it reached its limit of 1 s" in done.stderr
    assert not sleep.alive() and "PHONERACK_HOME" in done.stdout and "a-long-secret" not in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_however_it_ends_the_phone_is_free_and_idle(adb, attach_phone, sleep, number):
    phone = AdbDevice(adb, attach_phone().adb_serial)
    script = f"adb shell 'nohup {sleep} >/dev/null 2>&1 & sleep 0.1'; echo up; exec {sleep}"
    with leasing("sh", "-c", script) as process:
        assert process.stdout.readline() == "up\n"
        wait_for(lambda: sum(one.name() == "sleep" for one in sleep.alive()) == 2)
        process.send_signal(number)
        assert process.wait(30) == (-number if number == signal.SIGKILL else 128 + number)
        with locked(phone, wait_s=20):
            wait_for(lambda: not sleep.alive(), 10)


@pytest.mark.slow
def test_leases_take_free_phones_and_then_wait_in_order(attach_phone):
    attach_phone(), attach_phone(serial="TEST0002")
    with holding() as first, holding() as second, leasing("--json") as third:
        assert first.phone["id"] != second.phone["id"]
        assert "is in use by" in third.stderr.readline()
        with leasing("--json") as fourth:
            assert "an earlier lease waits" in fourth.stderr.readline()
            second.process.stdin.close()
            assert Holder(third).phone == second.phone
            third.kill()
            assert Holder(fourth).phone == second.phone


@pytest.mark.slow
def test_a_lease_lasts_through_a_reboot(attach_phone):
    attach_phone()
    with holding() as held:
        assert held.adb("reboot").returncode == 0
        assert wait_for(lambda: held.adb("wait-for-device", "shell", "echo back").stdout) == "back\n"
        assert phonerack("lease", "--wait", "1s", "true").returncode == 3


def test_emptying_the_phones_folder_loses_neither_the_lease_nor_its_lock(adb, attach_phone, sleep):
    phone = AdbDevice(adb, attach_phone().adb_serial)
    with holding() as held:
        held.adb("shell", f"nohup {sleep} >/dev/null 2>&1 & sleep 0.1; rm -r /data/local/tmp/*")
        for command in (f"rm {ROOT}/lock/by-*", "true"):
            with pytest.raises(PhoneBusy), locked(phone):
                pass
            assert held.adb("shell", f"{command} && echo still").stdout == "still\n" and sleep.alive()
    wait_for(lambda: not sleep.alive(), 10)


def test_a_phone_that_another_used_while_it_was_offline_is_lost(adb, attach_phone):
    virtual = attach_phone()
    phone = AdbDevice(adb, virtual.adb_serial, threading.Event())
    with LeasedPhone(phone, read_id(phone), 90) as leased:
        leased.take()
        virtual.unplug()
        virtual.plug_in(adb)
        with locked(AdbDevice(adb, virtual.adb_serial), wait_s=20):
            pass
        with pytest.raises(HostError, match="another user took the phone"):
            leased.keep()


@pytest.mark.slow
def test_without_a_command_it_opens_a_shell_that_ctrl_c_does_not_end(attach_phone, sleep):
    attach_phone()
    ours, theirs = pty.openpty()
    command = ["setsid", "--ctty", *COMMAND, "lease"]
    terminal = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with (
        os.fdopen(ours, "r+b", 0) as keys,
        subprocess.Popen(command, env=os.environ | {"SHELL": "sh"}, **terminal) as process,
    ):
        try:
            os.close(theirs)
            assert b"Type `exit`" in keys.readline()
            keys.write(f"{sleep}\n".encode())
            wait_for(sleep.alive)
            keys.write(b"\x03")
            wait_for(lambda: not sleep.alive())
            keys.write(b"adb shell -n 'exit 6'; exit\n")
            assert process.wait(60) == 6
        finally:
            process.kill()
