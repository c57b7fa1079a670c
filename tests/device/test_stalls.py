"""A lab that stands still, or whose adb server dies, is blamed on neither the code nor the phone."""

import threading
import time
from contextlib import contextmanager

import psutil
import pytest

from tests.support.cells import GOPS, said
from tests.support.helpers import wait_for
from workers.common.errors import HostError, LabError
from workers.device.adb_device import AdbDevice
from workers.device.launch_spec import LaunchSpec
from workers.device.launching import launch
from workers.device.stalls import blaming_the_host


@contextmanager
def frozen_once(adb, flag, seconds):
    """Stops this test's adb server for a while, as soon as the file `flag` exists."""
    [server] = [one for one in psutil.Process().children() if {str(adb.port), "nodaemon"} <= set(one.cmdline())]

    def freeze():
        wait_for(flag.exists)
        server.suspend()
        time.sleep(seconds)
        server.resume()

    thread = threading.Thread(target=freeze)
    thread.start()
    yield
    thread.join()


def test_a_program_that_ended_in_time_is_not_late_because_the_worker_was(adb, attach_phone):
    virtual, naps = attach_phone(), [3]
    began = virtual.system.host_path("/data/began")

    def nap():
        if began.exists() and naps:
            time.sleep(naps.pop())

    command = "touch began; sleep 0.5; echo done"
    ended = launch(AdbDevice(adb, virtual.adb_serial), LaunchSpec(command, "/data", 2), watch=nap)
    assert (ended.stopped, ended.exit_code, ended.stdout, ended.stderr, naps) == (None, 0, "done\n", "", [])


def test_a_program_that_a_frozen_server_held_up_is_launched_again(adb, run_cell):
    flag = run_cell.attach_phone().system.host_path("/data/local/tmp/head")
    # In its first launch it prints more than the pipes hold.
    tool = "[ $n -gt 1 ] || { sleep 0.3; head -c 2000000 /dev/zero; echo; }; echo GOPS=5"
    with frozen_once(adb, flag, 2.5):
        case = run_cell(tool, options=GOPS, settings="timeout_s: 2, warmup: 0")
    assert (case.status, [made.failure for made in run_cell.launches]) == ("passed", [None] * 3), said(case)
    assert flag.read_text() == "4\n"


def test_a_hang_is_a_timeout_even_across_a_stall(adb, attach_phone, sleep):
    virtual = attach_phone()
    with frozen_once(adb, virtual.system.host_path("/data/began"), 1.2):
        ended = launch(AdbDevice(adb, virtual.adb_serial), LaunchSpec(f"touch began; {sleep}", "/data", 0.8))
    assert ended.stopped == "timeout"


def test_a_server_that_dies_is_not_the_phones_fault_but_a_link_that_drops_is(adb, attach_phone):
    first, second = attach_phone(), attach_phone()
    with pytest.raises(LabError) as dropped, blaming_the_host(adb):
        AdbDevice(adb, first.adb_serial).ask("reboot", "rebooting")
    assert not isinstance(dropped.value, HostError)

    def kill():
        with adb.request("host:kill"):
            wait_for(lambda: not adb.is_listening())

    with pytest.raises(HostError, match="adb server on port"), blaming_the_host(adb):
        launch(AdbDevice(adb, second.adb_serial), LaunchSpec("sleep 1", "/data", 30), watch=kill)
