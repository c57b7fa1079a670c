"""Finding, starting and restarting the adb server, and keeping other users from virtual phones."""

import os
import signal
import stat
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from orchestrator.hosting.worker_host import configured_adb, own_adb
from tests.support.helpers import wait_for, wait_until_it_answers
from tests.support.ports import free_port
from tests.support.projects import COMMAND, phonerack, query
from workers.common.errors import LabError, UsageError
from workers.device.adb_device import AdbDevice
from workers.device.adb_server import AdbServer, private_server
from workers.virtual.attach import virtual_phones

# Like Debian 12's adb, it answers before it has found its two phones, which share a serial.
SLOW_ADB = """
import socket, sys, time
started, listener = time.monotonic(), socket.create_server(("127.0.0.1", int(sys.argv[2])))
while True:
    with listener.accept()[0] as client:
        if request := client.recv(99):
            state = "offline" if time.monotonic() < started + 2 else "device"
            row = "TWIN           {} usb:1-{} model:A\\n" if request.endswith(b"-l") else "TWIN\\t{}\\n"
            rows = "".join(row.format(state, port) for port in (1, 2) if time.monotonic() > started + 1.5)
            client.sendall(b"OKAY%04x%s" % (len(rows), rows.encode()))
"""


def test_a_new_server_is_used_once_it_has_found_its_phones_and_twins_on_usb_are_both_listed(monkeypatch, tmp_path):
    (tmp_path / "adb").write_text(f"#!{sys.executable}{SLOW_ADB}")
    (tmp_path / "adb").chmod(0o755)
    monkeypatch.setenv("ADBUTILS_ADB_PATH", str(tmp_path / "adb"))
    monkeypatch.delenv("ADB_USB")
    with own_adb() as server:
        assert server.devices() == {"usb:1-1": "device", "usb:1-2": "device"}


def test_adb_server_socket_comes_before_the_port(adb, attach_phone, monkeypatch):
    attach_phone()
    monkeypatch.setenv("ANDROID_ADB_SERVER_PORT", str(free_port()))
    for named in (f"tcp:{adb.port}", f"tcp:localhost:{adb.port}", f"tcp:127.0.0.1:{adb.port}"):
        monkeypatch.setenv("ADB_SERVER_SOCKET", named)
        assert list(configured_adb().devices().values()) == ["device"]
    assert "Virtual flagship" in phonerack("devices", "--json").stdout
    monkeypatch.setenv("ADB_SERVER_SOCKET", "5037")
    with pytest.raises(UsageError, match="ADB_SERVER_SOCKET must be"):
        configured_adb()


def test_a_virtual_phone_serves_only_its_private_server(adb, tmp_path):
    deep = tmp_path / ("a long name " * 10)
    with private_server(deep / "log") as server, virtual_phones(server, deep, ["flagship"]) as [phone]:
        assert AdbDevice(server, phone.adb_serial).ask("echo mine", "asking") == "mine\n"
        assert stat.S_IMODE(Path(server.address.removeprefix("localfilesystem:")).parent.stat().st_mode) == 0o700
        adb.connect(phone.adb_serial)  # as another user's server would, with another key
        wait_for(lambda: adb.devices().get(phone.adb_serial) in ("unauthorized", "device"))
        with pytest.raises(LabError, match="unauthorized"):
            AdbDevice(adb, phone.adb_serial).ask("true", "intruding")


def test_the_virtual_command_is_private_and_this_homes_commands_find_it(monkeypatch):
    # No command below falls back to adb's usual port: the first starts its own server, and the second finds that.
    monkeypatch.delenv("ANDROID_ADB_SERVER_PORT")
    with subprocess.Popen(
        [*COMMAND, "virtual"], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as phones:
        try:
            export = [phones.stderr.readline() for _ in range(3)][-1]
            assert export.startswith("export ADB_SERVER_SOCKET=localfilesystem:")
            assert "Virtual flagship" in phonerack("devices", "--json").stdout
        finally:
            phones.send_signal(signal.SIGINT)
    assert not os.path.lexists(Path(export.strip().partition(":")[2]).parent)


@pytest.mark.slow
def test_a_local_run_starts_adb_again_and_blames_no_phone(adb, attach_phone, project, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(adb.home))  # a user's servers all have one key
    began = attach_phone().system.host_path("/data/local/tmp/began")
    project.commit({"tool.sh": '[ -e "$HOME/began" ] || { touch "$HOME/began"; sleep 30; }; echo GOPS=100'})
    with subprocess.Popen([*COMMAND, "run"], cwd=project.path, stdout=subprocess.DEVNULL) as run:
        wait_for(began.exists)
        with suppress(OSError), AdbServer(adb.port).request("host:kill"):
            pass
        assert run.wait(60) == 0
    assert query("select health, strikes, quarantines from phones") == [("ok", 0, 0)]
    assert query("select count(*) from attempts where job_id is null and build_id is null") == [(0,)]


def test_a_reconnect_right_after_a_drop_brings_the_phone_back(adb, attach_phone):
    """adb is still closing the old link about once in 50 times."""
    virtual = attach_phone()
    for _ in range(150):
        virtual.reboot()
        adb.reconnect(virtual.adb_serial)
        wait_until_it_answers(adb, virtual.adb_serial)
