"""Leases from a laptop that has only the farm's address and a token."""

import random
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import groupby

import adbutils
import pytest

from tests.support import adbd
from tests.support.artifacts import apk
from tests.support.farm import ADMIN_TOKEN, running_farm
from tests.support.helpers import require, wait_for
from tests.support.leases import Holder, holding, leasing
from tests.support.projects import COMMAND, CONFIG, phonerack
from workers.client.http import Client
from workers.device.adb_device import AdbDevice
from workers.device.lock import locked
from workers.gateway.streams import ServiceRefused
from workers.gateway.tunnel import open_through
from workers.virtual.phone import VirtualPhone
from workers.virtual.profiles import PROFILES

pytestmark = pytest.mark.slow

# adbd has neither a package manager nor a log.
SCRIPTS = {
    "pm": 'for apk; do :; done; cp "$apk" /data/local/tmp/installed && echo Success',
    "logcat": 'echo "I first"; [ "$1" = -d ] || exec sleep 1000',
}


@pytest.fixture(scope="module")
def adbd_farm(postgres, tmp_path_factory):
    require(shutil.which("redis-server") and adbd.available(), "redis-server and Debian's adbd")
    folder = tmp_path_factory.mktemp("a farm")
    with (
        adbd.real_adbd(folder / "adbd", scripts=SCRIPTS, phones=2) as server,
        running_farm(folder, postgres.new_database()) as farm,
    ):
        farm.adbs["rack"] = server
        farm.add_worker("rack")
        farm.wait_until_ready()
        farm.token = farm.new_token("laptop", "submit")
        yield farm


@pytest.fixture
def farm(adbd_farm, isolated, monkeypatch):
    monkeypatch.setenv("PHONERACK_URL", adbd_farm.url)
    monkeypatch.setenv("PHONERACK_TOKEN", adbd_farm.token)
    wait_for(lambda: [phone["state"] for phone in adbd_farm.client.pages("/devices")] == ["ready"] * 2)
    return adbd_farm


def test_real_adb_works_through_the_farm(farm, tmp_path):
    content = random.Random(2).randbytes(30_000_000)
    (tmp_path / "app.apk").write_bytes(content)
    assert phonerack("lease", "--phone", "ADBD0002", "adb", "shell", "-n", "exit 5").returncode == 5
    with holding("--phone", "ADBD0002") as held:
        assert held.adb("shell", "getprop ro.serialno").stdout == "ADBD0002\n"
        assert held.adb("push", tmp_path / "app.apk", "/data/local/tmp/file").returncode == 0
        assert "Success" in held.adb("install", "--no-streaming", tmp_path / "app.apk").stdout
        for name in ("file", "installed"):
            assert held.adb("pull", f"/data/local/tmp/{name}", tmp_path / name).returncode == 0
            assert (tmp_path / name).read_bytes() == content
        assert held.adb("logcat", "-d").stdout == "I first\n"
        assert "Read-only file system" in held.adb("push", tmp_path / "file", "/system/bin/file").stderr
        with ExitStack() as stack:
            command = [adbd.BUNDLED_ADB, "logcat"]
            pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
            followers = [stack.enter_context(subprocess.Popen(command, env=held.env, **pipes)) for _ in range(8)]
            assert [one.stdout.readline() for one in followers] == [b"I first\n"] * 8
            held.process.stdin.close()
            assert all(one.wait(30) for one in followers)


def test_another_phone_the_host_an_ended_lease_and_a_reader_are_refused(farm):
    done = phonerack("lease", "true", command=["env", f"PHONERACK_TOKEN={farm.new_token('guest', 'read')}", *COMMAND])
    assert done.returncode == 2 and "this needs the role submit or admin" in done.stderr
    with holding("--phone", "ADBD0002") as held, Client(farm.url, farm.token) as client:
        assert "reaches only 127.0.0.1:7002" in held.adb("-s", adbd.SERIAL, "shell", "true").stderr
        assert "does not allow 'kill-server'" in held.adb("kill-server").stderr
        (lease,) = client.pages("/leases")
        # The worker refuses them too, whatever the laptop runs.
        for service in (
            b"host:kill",
            b"host:devices",
            f"host:transport:{adbd.SERIAL}".encode(),
            b"reverse:list-forward",
        ):
            with pytest.raises(ServiceRefused, match="does not allow"), open_through(client, lease["id"], service):
                pass
        assert held.adb("shell", "echo still").stdout == "still\n"
        farm.client.call("POST", f"/leases/{lease['id']}/end")
        with pytest.raises(ServiceRefused, match="has ended"), open_through(client, lease["id"], b"shell:true"):
            pass
        assert held.process.wait(30) == 3 and "admin ended it" in held.process.stderr.read()
    assert farm.adb("rack").has_online(2)


def test_kill_9_gives_the_phone_back_and_a_restart_of_the_coordinator_does_not(farm):
    with leasing("--json", "--phone", "ADBD0001") as first:
        held = Holder(first)
        for stop in (signal.SIGTERM, signal.SIGKILL):
            farm.coordinator.send(stop)
            wait_for(lambda: not farm.coordinator.process.running)
            farm.coordinator.kill()
            farm.coordinator.start()
            farm.coordinator.wait_until_ready()
            assert held.adb("shell", "echo back").stdout == "back\n"
        with leasing("--json", "--phone", "ADBD0001") as second:
            assert "is leased by laptop until" in second.stderr.readline()
            first.kill()
            assert Holder(second).adb("shell", "echo mine").stdout == "mine\n"
    assert "its holder's process ended" in [line.get("reason") for line in farm.coordinator.log()]


def test_a_phone_that_is_locked_from_outside_the_farm_is_passed_over(farm):
    phones = {one["adb_serial"]: one["serial"] for one in farm.client.pages("/devices")}
    for taken, serial in phones.items():
        wait_for(lambda: [phone["state"] for phone in farm.client.pages("/devices")] == ["ready"] * 2)
        with locked(AdbDevice(farm.adb("rack"), taken)):
            done = phonerack("lease", "--wait", "30s", "adb", "shell", "-n", "getprop ro.serialno")
        assert {serial, done.stdout.strip()} == set(phones.values()), done.stderr


def test_a_stream_that_breaks_with_the_coordinator_is_no_success(farm):
    with leasing("adb", "exec-out", "echo half; sleep 100") as process, holding("--reason", "\udcff") as held:
        library = adbutils.AdbClient("127.0.0.1", int(held.env["ANDROID_ADB_SERVER_PORT"]))
        with library.device().shell("echo half; sleep 100", stream=True) as stream:
            assert process.stdout.readline() == "half\n" and stream.read(5) == b"half\n"
            farm.coordinator.kill()
            farm.coordinator.start()
            with pytest.raises(ConnectionResetError):
                stream.read_until_close()
        farm.coordinator.wait_until_ready()
        assert process.wait(60) == 3 and "data may be missing" in process.stderr.read()


MARKS = "/data/local/tmp/marks"
# Each holder writes its name on the phone: from a process that it leaves behind, and by one call after another.
HOLDER = f"""adb shell -n "nohup sh -c 'while :; do echo $0 >>{MARKS}; sleep 0.1; done' >/dev/null 2>&1 & sleep 0.1"
trap '' TERM; echo held; n=0
while [ $((n += 1)) -le $1 ]; do adb shell -n "echo $0 >>{MARKS}" 2>/dev/null; sleep 0.3; done"""


def test_twenty_leases_and_jobs_never_overlap_while_holders_are_killed_and_frozen(
    postgres, project, tmp_path, monkeypatch
):
    require(shutil.which("redis-server"), "redis-server")
    config = CONFIG.replace("sh tool.sh", f"sh tool.sh {MARKS}").replace(
        "    with:", "    phones: {one_per: model}\n    with:"
    )
    project.commit(
        {"phonerack.yml": config, "tool.sh": "for n in 1 2 3 4 5; do echo job-$$ >>$1; sleep 0.2; done; echo GOPS=1"}
    )
    fates = ["ends"] * 6 + ["killed"] * 4 + ["frozen"] * 3 + ["job"] * 6 + ["local"]
    random.Random(3).shuffle(fates)
    with ExitStack() as stack:
        farm = stack.enter_context(running_farm(tmp_path, postgres.new_database(), "--lease", "15s"))
        phones = [stack.enter_context(VirtualPhone(tmp_path / name, PROFILES["flagship"], name)) for name in "ABC"]
        for phone, worker in zip(phones, ("one", "one", "two"), strict=True):
            phone.plug_in(farm.adb(worker))
        farm.add_worker("one"), farm.add_worker("two")
        farm.wait_until_ready()
        wait_for(lambda: [phone["state"] for phone in farm.client.pages("/devices")] == ["ready"] * 3)
        monkeypatch.setenv("PHONERACK_URL", farm.url)
        monkeypatch.setenv("PHONERACK_TOKEN", ADMIN_TOKEN)
        # One has no farm, so only the lock on the phone keeps it apart.
        alone = {"PHONERACK_URL": "", "ANDROID_ADB_SERVER_PORT": str(farm.adb("one").port)}

        def compete(number, fate):
            if fate == "job":
                with project.start() as run:
                    printed, errors = run.communicate(timeout=280)
                assert run.returncode == 0, errors + printed[:2000]
                return
            rounds = 6 if fate in ("ends", "local") else 10_000
            with leasing("sh", "-c", HOLDER, f"lease-{number}", rounds, **alone if fate == "local" else {}) as process:
                assert process.stdout.readline() == "held\n", process.stderr.read()
                if rounds == 6:
                    assert process.wait(120) == 0, process.stderr.read()
                    return
                # Only the lease's own process: its command goes on trying.
                process.send_signal(signal.SIGKILL if fate == "killed" else signal.SIGSTOP)
                wait_for(lambda: has_passed_on(f"lease-{number}") or not farm.client.pages("/leases"), 200)
                if fate == "frozen":
                    process.send_signal(signal.SIGCONT)
                    assert process.wait(60) == 3

        def marks():
            files = [phone.system.host_path(MARKS) for phone in phones]
            return [[name for name, _ in groupby(file.read_text().split())] for file in files if file.exists()]

        def has_passed_on(name):
            return any(name in turns[:-1] for turns in marks())

        with ThreadPoolExecutor(len(fates)) as pool:
            list(pool.map(compete, range(len(fates)), fates))
        turns = [name for one in marks() for name in one]
        assert len(turns) == len(set(turns)), marks()
        assert {name for name in turns if name.startswith("lease")} == {
            f"lease-{number}" for number, fate in enumerate(fates) if fate != "job"
        }
        assert len(marks()) == 3 and sum(name.startswith("job") for name in turns) >= 12

        # A frozen worker loses the lease, and lets nothing more through when it wakes.
        wait_for(lambda: [phone["state"] for phone in farm.client.pages("/devices")] == ["ready"] * 3)
        with leasing("--phone", "C", "sh", "-c", HOLDER, "last", 10_000) as process:
            assert process.stdout.readline() == "held\n"
            farm.workers["two"].send(signal.SIGSTOP)
            assert process.wait(120) == 3 and "the worker stopped answering" in process.stderr.read()
        farm.workers["two"].send(signal.SIGCONT)
        (tmp_path / "app.apk").write_bytes(apk())
        with holding("--phone", "C") as held:
            held.adb("shell", f"echo next >>{MARKS}")
            assert "Success" in held.adb("install", tmp_path / "app.apk").stdout
            assert held.adb("shell", f"pm path org.example.app >/dev/null && tail -n 1 {MARKS}").stdout == "next\n"
