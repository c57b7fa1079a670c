"""Plain adb and adbutils through the gateway, on Debian's adbd and on virtual phones."""

import os
import pty
import random
import socket
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass

import adbutils
import pytest

from tests.support import adbd
from tests.support.helpers import require
from workers.common.errors import LabError
from workers.device.adb_device import ROOT, AdbDevice
from workers.device.lock import locked
from workers.gateway.direct import phone_access
from workers.gateway.services import PhoneServices
from workers.gateway.streams import ServiceRefused


@dataclass
class Phones:
    mine: AdbDevice
    other: AdbDevice
    is_real: bool


@pytest.fixture(params=["virtual", "adbd"])
def phones(request, tmp_path):
    if request.param == "virtual":
        server, attach = request.getfixturevalue("adb"), request.getfixturevalue("attach_phone")
        yield Phones(*(AdbDevice(server, attach(serial=name).adb_serial) for name in ("ONE", "TWO")), False)
        return
    require(adbd.available(), "Debian's adbd: run tests/support/get-adbd.sh")
    with adbd.real_adbd(tmp_path / "adbd", phones=2) as server:
        yield Phones(AdbDevice(server, "127.0.0.1:7002"), AdbDevice(server, adbd.SERIAL), True)


@contextmanager
def aimed_at(phone):
    with locked(phone), phone_access(phone, {"model": "A phone"}) as variables:

        def adb(*words, **options):
            command = [adbd.BUNDLED_ADB, *map(str, words)]
            options = options or {"stdin": subprocess.DEVNULL}
            return subprocess.run(command, env=os.environ | variables, capture_output=True, timeout=60, **options)

        adb.variables = variables
        yield adb


def test_adb_sees_and_works_the_one_phone(phones, tmp_path):
    content = random.Random(1).randbytes(3_000_000)
    (tmp_path / "sent").write_bytes(content)
    serial = phones.mine.adb_serial
    with aimed_at(phones.mine) as adb:
        assert adb("devices").stdout.decode().splitlines()[1:] == [f"{serial}\tdevice", ""]
        assert b"model:A_phone transport_id:1" in adb("devices", "-l").stdout
        own = phones.mine.ask("getprop ro.serialno", "asking").encode()
        for choice in ((), ("-s", serial), ("-t", 1), ("-d",), ("wait-for-device",)):
            assert adb(*choice, "shell", "getprop ro.serialno").stdout == own
        assert (adb("get-state").stdout, adb("get-serialno").stdout) == (b"device\n", f"{serial}\n".encode())
        done = adb("shell", "cat; echo err >&2; exit 7", input=b"in")
        assert (done.returncode, done.stdout, done.stderr) == (7, b"in", b"err\n")
        assert adb("shell", "head -c 1; exit 5", input=content).returncode == 5
        assert adb("shell", input=b"echo $((6 * 7))\n").stdout == b"42\n"
        assert adb("push", tmp_path / "sent", "/data/local/tmp/file").returncode == 0
        assert adb("pull", "/data/local/tmp/file", tmp_path / "back").returncode == 0
        assert (tmp_path / "back").read_bytes() == adb("exec-out", "cat /data/local/tmp/file").stdout == content


def test_adbutils_finds_the_phone_by_itself(phones):
    with aimed_at(phones.mine) as adb:
        client = adbutils.AdbClient("127.0.0.1", int(adb.variables["ANDROID_ADB_SERVER_PORT"]))
        (device,) = client.device_list()
        assert device.shell("getprop ro.serialno") == phones.mine.ask("getprop ro.serialno", "asking").strip()
        assert device.shell2("exit 3", v2=True).returncode == 3
        device.sync.push(b"bytes", "/data/local/tmp/small")
        assert device.sync.read_bytes("/data/local/tmp/small") == b"bytes"
        client.wait_for(device.serial, timeout=30)


def test_other_phones_and_the_hosts_server_are_out_of_reach(phones):
    other = phones.other.adb_serial
    with aimed_at(phones.mine) as adb:
        for words, cause in (
            (("-s", other, "shell", "true"), "reaches only"),
            (("-s", other, "get-state"), "reaches only"),
            (("-t", 2, "shell", "true"), "reaches only"),
            (("kill-server",), "does not allow 'kill-server'"),
            (("disconnect", other), "does not allow 'disconnect"),
            (("reverse", "tcp:1234", "tcp:1234"), "does not allow 'reverse"),
            (("tcpip", 5555), "does not allow 'tcpip"),
        ):
            done = adb(*words)
            assert done.returncode and cause in done.stderr.decode(), words
        assert adb("shell", "echo still").stdout == b"still\n"
    assert list(phones.mine.server.devices().values()) == ["device", "device"]


def test_the_phones_host_refuses_what_a_gateway_would_not_send(adb, attach_phone):
    phone = AdbDevice(adb, attach_phone().adb_serial)
    with locked(phone):
        services = PhoneServices(phone, lambda: True)
        for service in (
            b"host:kill",
            b"host:devices",
            b"host-serial:x:features",
            b"reverse:list-forward",
            b"root:",
            b"",
        ):
            with pytest.raises(ServiceRefused, match="does not allow"), services.open(service):
                pass
    assert adb.has_online(1)


def test_the_end_cuts_streams_and_ends_what_they_started(phones):
    beat = f"{ROOT}/beat"
    with aimed_at(phones.mine) as adb:
        loop = f"while :; do echo >>{beat}; sleep 0.05; done"
        adb("shell", f"setsid env -i PATH=$PATH sh -c '{loop}' </dev/null >/dev/null 2>&1 & sleep 0.3")
        command = [adbd.BUNDLED_ADB, "shell", "echo up; sleep 100"]
        waiting = subprocess.Popen(command, env=os.environ | adb.variables, stdout=subprocess.PIPE)
        assert waiting.stdout.readline() == b"up\n"
    with waiting:
        assert waiting.wait(30) != 0
    before = phones.mine.ask(f"wc -c <{beat}", "counting")
    time.sleep(0.3)
    assert int(before) > 0 and phones.mine.ask(f"wc -c <{beat}", "counting") == before
    # adb must not start a server of its own, which would see every phone.
    assert b"cannot start server on remote host" in adb("shell", "true").stderr


def test_nothing_opens_once_the_lock_has_passed_to_another(adb, attach_phone):
    phone = AdbDevice(adb, attach_phone().adb_serial)
    with aimed_at(phone) as through:
        phone.ask(f"rm {phone.fence}", "taking over")
        assert b"was lost" in through("shell", f"touch {ROOT}/touched").stderr
        assert b"was lost" in (done := through("push", __file__, f"{ROOT}/touched")).stdout + done.stderr
    with pytest.raises(LabError):
        phone.ask(f"ls {ROOT}/touched", "looking")


def test_a_forwarded_port_opens_here_and_closes_at_the_end(adb, attach_phone):
    with socket.create_server(("127.0.0.1", 0)) as on_phone:  # a virtual phone's ports are the host's
        with aimed_at(AdbDevice(adb, attach_phone().adb_serial)) as through:
            service = f"tcp:{on_phone.getsockname()[1]}"
            port = int(through("forward", "tcp:0", service).stdout)
            assert f"tcp:{port} {service}" in through("forward", "--list").stdout.decode()
            assert adb.ask("host:list-forward") == ""
            with socket.create_connection(("127.0.0.1", port), 30) as client, on_phone.accept()[0] as server:
                server.sendall(b"hello")
                assert client.recv(5) == b"hello"
            assert through("forward", "--no-rebind", f"tcp:{port}", "tcp:1").returncode == 1
            assert through("forward", "--remove", f"tcp:{port}").returncode == 0
            assert through("forward", f"tcp:{port}", service).returncode == 0
        socket.create_server(("127.0.0.1", port)).close()


@pytest.mark.parametrize("phones", ["adbd"], indirect=True)
def test_a_shell_on_a_terminal_is_interactive(phones):
    ours, theirs = pty.openpty()
    with aimed_at(phones.mine) as adb, os.fdopen(ours, "wb", buffering=0) as keys, os.fdopen(theirs) as terminal:
        command = [adbd.BUNDLED_ADB, "shell"]
        with subprocess.Popen(command, env=os.environ | adb.variables, stdin=terminal, stdout=subprocess.PIPE) as shell:
            assert shell.stdout.read(1)  # its prompt
            keys.write(b"tty; exit 4\n")
            assert b"/dev/pts/" in shell.stdout.read() and shell.wait(30) == 4
