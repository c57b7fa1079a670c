"""What Phonerack needs of a phone. Every test runs on the virtual phone and on Debian's real adbd."""

import random
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from shlex import quote

import pytest

from tests.support import adbd
from tests.support.helpers import require, wait_for
from tests.support.ports import free_port
from workers.common.errors import Cancelled, CodeError, LabError, UnsupportedOnPhone
from workers.device import flashing
from workers.device.adb_device import ROOT, AdbDevice, StorageFull
from workers.device.adb_server import adb_program
from workers.device.conditions import core_mask
from workers.device.discovery import survey
from workers.device.flashing import Flasher, NoSpace, build_folder, model_path
from workers.device.launch_spec import LaunchSpec
from workers.device.launching import launch, stop_leftovers
from workers.device.lock import PhoneBusy, locked
from workers.device.run_as import sandbox
from workers.device.sensors import read_sensors
from workers.instruments.counters import counting
from workers.protocol import Tree
from workers.virtual.profiles import PROFILES

MB = 1_000_000


@pytest.fixture(params=["virtual", "adbd"])
def connect(request, tmp_path):
    with ExitStack() as stack:

        def start(storage_bytes=None):
            if request.param == "adbd":
                require(adbd.available(), "bubblewrap, iproute2 and tests/support/get-adbd.sh")
                return AdbDevice(stack.enter_context(adbd.real_adbd(tmp_path / "adbd", storage_bytes)), adbd.SERIAL)
            virtual = request.getfixturevalue("attach_phone")(
                replace(PROFILES["flagship"], storage_bytes=storage_bytes)
            )
            return AdbDevice(request.getfixturevalue("adb"), virtual.adb_serial)

        yield start


@pytest.fixture
def phone(connect):
    return connect()


def run(phone, command, timeout_s=30, folder="/data/local/tmp", env=None, cores=None, watch=lambda _: None, **more):
    spec = LaunchSpec(command, folder, timeout_s, env or {}, cores)
    return launch(phone, spec, watch=lambda: watch(spec.marker), **more)


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def pushed(phone, files, trees=(), **models):
    flasher = Flasher(phone, files)
    flasher.flash(trees, models)
    return flasher.pushed_bytes


def test_facts_and_sensors_are_read_from_the_phone(phone):
    [seen] = survey(phone.server)
    facts = seen.facts
    assert seen.state == "ready"
    assert facts.serial == run(phone, "getprop ro.serialno").stdout.strip() != ""
    assert facts.soc.startswith("SM8")
    assert {"asimddp", "i8mm"} <= set(facts.features)
    assert [cluster.cores for cluster in facts.clusters] == [[0, 1, 2, 3, 4, 5], [6, 7]]
    assert facts.os_build.endswith("test-keys")
    assert (seen.sensors.temperature_c, seen.sensors.battery_percent) == (31.5, 90)
    assert survey(phone.server)[0].facts.id == facts.id


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("exit 3", 3),
        ("true # comment", 0),
        ("true;\n", 0),
        ("no-such-program", 127),
        ("kill -s SEGV $$", 139),
    ],
)
def test_exit_status_is_true(phone, command, code):
    assert run(phone, command).exit_code == code


def test_streams_are_apart_and_exact(phone):
    ended = run(phone, r"printf 'out \377\n '; printf err >&2; cat")
    assert (ended.stdout, ended.stderr) == ("out \\xff\n ", "err")


def test_folder_and_environment_are_given_as_text(phone):
    value = "a 'b' $(exit 9) \"中\""
    assert run(phone, 'pwd; printf %s "$V"', env={"V": value}).stdout == f"/data/local/tmp\n{value}"


def test_large_output_arrives_whole_and_a_flood_is_stopped(phone):
    assert run(phone, "seq 500000").stdout.split() == [str(n) for n in range(1, 500001)]
    assert run(phone, "cat /dev/zero").stopped == "output_flood"


@pytest.mark.parametrize("command", ["echo a\0b", "echo " + "x" * 70_000], ids=["nul", "long"])
def test_a_command_that_adb_would_cut_is_refused(phone, command):
    with pytest.raises(CodeError, match="at most 60000 bytes"):
        run(phone, command)


@pytest.mark.parametrize(
    "shape",
    [
        "{}",
        "{} & wait",
        "timeout 200 {}; true",
        "trap '' HUP TERM; {}",
        "setsid {} & wait",
        "env -i {}; true",
    ],
)
def test_a_timeout_leaves_no_process(phone, sleep, shape):
    seen = []
    ended = run(phone, "echo started; " + shape.format(sleep), 1.0, watch=lambda _: seen.extend(sleep.alive()))
    assert (ended.stopped, ended.stdout) == ("timeout", "started\n")
    assert seen
    wait_for(lambda: not sleep.alive(), 3)


def test_the_timeout_is_total_even_while_output_flows(phone):
    assert run(phone, "while :; do echo tick; sleep 0.05; done", 0.5).stopped == "timeout"


def test_cancelling_leaves_no_process(phone, sleep):
    phone.cancel = threading.Event()
    with pytest.raises(Cancelled):
        run(phone, f"nohup {sleep} >/dev/null & wait", watch=lambda _: sleep.alive() and phone.cancel.set())
    wait_for(lambda: not sleep.alive(), 3)


def test_a_background_child_neither_delays_nor_outlives_its_launch(phone, sleep):
    ended = run(phone, f"{sleep} & sleep 0.1; echo done")
    assert (ended.exit_code, ended.stdout) == (0, "done\n")
    assert not sleep.alive()


def test_a_child_that_clears_its_environment_and_leaves_its_session_does_not_outlive_its_launch(phone, sleep):
    detach = f'env -i "$(command -v setsid)" "$(command -v sleep)" {sleep.seconds} >/dev/null 2>&1 </dev/null'
    assert run(phone, f"cd /; {detach} & sleep 0.3; kill -0 $!").exit_code == 0
    wait_for(lambda: not sleep.alive(), 3)


def test_temporary_files_stay_in_our_folder_and_go_with_the_job(phone):
    assert phone.ask('echo "$TMPDIR"', "asking").startswith(ROOT)
    with locked(phone):
        made = run(
            phone, "mktemp; mkdir $TMPDIR/d; touch $TMPDIR/d/f; chmod 500 $TMPDIR/d; cat <<END\nhere\nEND"
        ).stdout
        assert made.startswith(f"{ROOT}/") and made.endswith("\nhere\n")
    assert phone.ask(f"ls /data/local/tmp; ls {ROOT}/models", "listing") == "phonerack\n"


def test_a_launch_does_not_inherit_the_oom_score_of_adbd(phone):
    # Without root a score can only be raised, so this one is not adbd's own -950.
    shell = phone.shell
    phone.shell = lambda command, *rest, **more: shell(f"echo 9 >/proc/self/oom_score_adj; {command}", *rest, **more)
    assert run(phone, "cat /proc/self/oom_score_adj").stdout == "0\n"


def test_processes_are_found_with_the_grep_of_android_12(adb, attach_phone, sleep):
    phone = AdbDevice(adb, attach_phone(replace(PROFILES["flagship"], android=12)).adb_serial)
    assert run(phone, f"{sleep} & echo done", timeout_s=5).exit_code == 0
    assert sleep.alive() == []


def test_a_build_is_copied_into_an_app_with_the_tar_of_android_10(adb, attach_phone):
    virtual = attach_phone(replace(PROFILES["flagship"], android=10))
    phone = AdbDevice(adb, virtual.adb_serial)
    phone.ask("cd /data && mkdir -p app/a.b data/a.b build && echo x >build/file", "setting up")
    (virtual.system.folder / "data/app/a.b/record").write_text('{"debuggable": true}')
    with sandbox(phone, "a.b") as inside:
        assert phone.ask(f"cat {inside.copy('/data/build', 'head')}/file", "reading") == "x\n"


def test_a_dead_workers_launch_is_stopped_by_the_next_job(phone, sleep):
    def die(_):
        if sleep.alive():
            raise SystemExit

    with pytest.raises(SystemExit):
        run(phone, f"trap '' HUP; setsid {sleep} & wait", watch=die)
    assert sleep.alive()
    stop_leftovers(phone)
    wait_for(lambda: not sleep.alive(), 3)


def test_a_dropped_link_is_a_lab_fault_and_not_short_output(phone, sleep):
    unplugged = []

    def unplug(_):
        # Not by adb's list, which lags: a second disconnect would be refused.
        if sleep.alive() and not unplugged:
            unplugged.append(phone.server.ask(f"host:disconnect:{phone.adb_serial}"))

    with pytest.raises(LabError, match="lost"):
        run(phone, f"echo partial; {sleep}", watch=unplug)


def test_the_phone_cleans_up_by_itself_when_the_link_goes(phone):
    with phone.when_dropped("echo undone >/data/local/tmp/proof"):
        assert run(phone, "sleep 0.2; cat proof").exit_code != 0
    wait_for(lambda: run(phone, "cat proof").stdout == "undone\n", 5)


def test_a_launch_is_pinned(phone):
    mask = core_mask(phone, "0x1", [])
    shown = run(phone, 'echo "${VIRTUAL_CORES:-$(grep Cpus_allowed: /proc/self/status)}"', cores=mask).stdout
    assert int(shown.split()[-1].replace(",", ""), 16) == 1
    with pytest.raises(UnsupportedOnPhone, match="lacks some of the cores"):
        core_mask(phone, "300", survey(phone.server)[0].facts.clusters)


def test_a_launchs_peak_memory_is_seen_while_it_runs(phone):
    peaks = []
    hog = "x=$(seq 2000000); sleep 0.5"  # 15 MB of text
    run(phone, hog, watch=lambda marker: peaks.append(read_sensors(phone, marker).memory_mb or 0))
    assert 14 < max(peaks) < 200


def test_the_adb_program_can_push_pull_and_run(phone, tmp_path):
    def adb(*arguments):
        command = [adb_program(), "-P", str(phone.server.port), *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=30, check=True).stdout

    (tmp_path / "sent").write_bytes(noise(3 * MB))
    adb("push", tmp_path / "sent", "/data/local/tmp/new/file")
    adb("pull", "/data/local/tmp/new/file", tmp_path / "received")
    assert (tmp_path / "received").read_bytes() == noise(3 * MB)
    assert adb("shell", "stat -c '%a %n' /data/local/tmp/new/file") == "666 /data/local/tmp/new/file\n"


def test_a_build_is_a_real_folder_with_its_names_modes_and_links(phone, files):
    odd = "lib/it's a $(name) 中.so.1"
    tree = Tree(
        files=[
            files.file("bin/tool", b"#!/bin/sh\ncat lib/current\n", 0o755),
            files.file(odd, b"library", 0o640),
            files.file("-empty", b""),
        ],
        links={"lib/current": odd.removeprefix("lib/")},
        folders=["cache"],
    )
    pushed(phone, files, [tree])
    ended = run(phone, f"bin/tool; stat -c ' %a %h %F' {quote(odd)}; ls", folder=build_folder(tree))
    assert ended.stdout == "library 640 1 regular file\n-empty\nbin\ncache\nlib\n"


def test_nothing_is_pushed_twice(phone, files):
    shared, model = files.file("lib.so", noise(MB, 1)), files.file("m.gguf", noise(2 * MB))
    base, head = (Tree(files=[shared, files.file("tool", text)]) for text in (b"old", b"new!"))
    assert pushed(phone, files, [base], base=model, head=model) == 3 * MB + 3
    assert pushed(phone, files, [base, head], base=model, head=model) == 4
    assert pushed(phone, files, [base, head], base=model, head=model) == 0
    paths = [model_path(side, model) for side in ("base", "head")]
    assert paths[0] != paths[1]
    assert run(phone, f"cat {' '.join(paths)} | sha256sum").stdout[:64] == files.add([noise(2 * MB)] * 2)


@pytest.mark.parametrize(
    ("damage", "expected"),
    [("rm $F", MB), ("echo more >>$F", MB), ("printf X 1<>$F", MB), ("touch $F", 0)],
)
def test_a_changed_file_is_hashed_and_pushed_again_only_if_damaged(phone, files, damage, expected):
    model = files.file("m.gguf", noise(MB))
    pushed(phone, files, head=model)
    assert run(phone, damage, env={"F": f"{ROOT}/files/{model.sha256}"}).exit_code == 0
    assert pushed(phone, files, head=model) == expected
    assert run(phone, f"sha256sum <{model_path('head', model)}").stdout[:64] == model.sha256


def test_silent_damage_is_not_hashed_for_until_asked(phone, files):
    model, tree = files.file("m.gguf", noise(MB)), Tree(files=[files.file("tool", b"intact")])
    flasher = Flasher(phone, files)
    flasher.flash([tree], {"head": model})
    assert not flasher.discard_damaged([tree], {"head": model})
    for path in (f"{ROOT}/files/{model.sha256}", f"{build_folder(tree)}/tool"):
        run(phone, "touch -r $F t; printf X 1<>$F; touch -r t $F", env={"F": path})
    assert pushed(phone, files, [tree], head=model) == 0
    assert run(phone, "cat tool", folder=build_folder(tree)).stdout == "Xntact"

    assert flasher.discard_damaged([tree], {"head": model})
    assert pushed(phone, files, [tree], head=model) == MB
    assert run(phone, "cat tool", folder=build_folder(tree)).stdout == "intact"


def test_a_build_that_changed_its_folder_is_laid_out_again_without_a_push(phone, files):
    tree = Tree(files=[files.file("tool", b"intact")])
    pushed(phone, files, [tree])
    run(phone, "echo junk >tool; echo junk >left-over", folder=build_folder(tree))
    assert pushed(phone, files, [tree]) == 0
    assert run(phone, "ls; cat tool", folder=build_folder(tree)).stdout == "tool\nintact"


def test_a_build_of_many_files_fits_in_no_single_command(phone, files):
    tree = Tree(files=[files.file(f"{'long-name-' * 10}{n}", b"same") for n in range(400)])
    assert pushed(phone, files, [tree]) == 4
    assert run(phone, "ls | wc -l", folder=build_folder(tree)).stdout.strip() == "400"


def test_content_that_fails_verification_never_gets_its_name(phone, files):
    model = files.file("m.gguf", noise(MB))
    files.path(model.sha256).write_bytes(noise(MB, seed=2))
    with pytest.raises(LabError, match=r"m\.gguf was damaged in the host's store"):
        pushed(phone, files, head=model)
    assert run(phone, f"find {ROOT} -type f -size +1").stdout == ""
    assert not files.has(model.sha256)


def test_a_large_file_is_hashed_while_it_arrives_and_not_read_again(phone, files, monkeypatch):
    monkeypatch.setattr(flashing, "_PIECE", MB)
    model, scripts, script = files.file("m.gguf", noise(5 * MB + 1)), [], phone.script
    phone.script = lambda text, *more, **named: scripts.append(text) or script(text, *more, **named)
    assert pushed(phone, files, head=model) == model.size
    assert not any("hashes partial/" in text for text in scripts)
    assert run(phone, f"sha256sum <{model_path('head', model)}").stdout[:64] == model.sha256
    assert pushed(phone, files, head=model) == 0


@pytest.mark.parametrize("arriving", [noise(3 * MB, 1), noise(3 * MB)[:-1], noise(3 * MB) + b"!"], ids=len)
def test_a_large_file_that_arrives_changed_cut_or_longer_never_gets_its_name(
    phone, files, monkeypatch, tmp_path, arriving
):
    monkeypatch.setattr(flashing, "_PIECE", MB)
    (wrong := tmp_path / "wrong").write_bytes(arriving)
    push = phone.push
    phone.push = lambda _, *more: push(wrong, *more)
    with pytest.raises(LabError, match=r"m\.gguf was damaged in transfer"):
        pushed(phone, files, head=files.file("m.gguf", noise(3 * MB)))
    assert run(phone, f"find {ROOT} -type f -size +1").stdout == ""


def test_a_large_file_is_hashed_afterwards_if_its_follower_died(phone, files, monkeypatch):
    monkeypatch.setattr(flashing, "_PIECE", MB)
    monkeypatch.setattr(flashing, "_FOLLOWER", 'while read -r word && [ "$word" = more ]; do :; done; kill -9 $$')
    model = files.file("m.gguf", noise(3 * MB))
    assert [pushed(phone, files, head=model) for _ in range(2)] == [model.size, 0]


def test_a_disk_that_fills_during_a_large_push_keeps_nothing(connect, files, monkeypatch):
    monkeypatch.setattr(flashing, "_PIECE", MB)
    monkeypatch.setattr(Flasher, "_make_room", lambda *_, **__: None)
    phone = connect(storage_bytes=4 * MB)
    with pytest.raises(LabError, match="No space left"):
        pushed(phone, files, head=files.file("m.gguf", noise(9 * MB)))
    assert run(phone, f"find {ROOT} -type f -size +1").stdout == ""


def test_a_cancelled_push_leaves_no_partial_file(phone, files):
    phone.cancel = threading.Event()
    with pytest.raises(Cancelled):
        Flasher(phone, files, lambda _: phone.cancel.set()).flash([], {"head": files.file("m", noise(20 * MB))})
    wait_for(lambda: run(phone.uncancellable(), f"find {ROOT} -type f -size +1").stdout == "", 3)


def test_the_file_used_longest_ago_is_evicted_when_space_is_short(connect, files):
    phone = connect(storage_bytes=20 * MB)
    first, second, third = (files.file("m.gguf", noise(8 * MB, seed)) for seed in range(3))
    assert [pushed(phone, files, head=model) for model in (first, second, first, third)] == [
        8 * MB,
        8 * MB,
        0,
        8 * MB,
    ]
    assert pushed(phone, files, head=first) == 0
    assert pushed(phone, files, head=second) == 8 * MB


def test_what_cannot_fit_is_refused_before_any_push_or_eviction(connect, files):
    phone = connect(storage_bytes=20 * MB)
    small, flasher = files.file("small", noise(MB)), Flasher(phone, files)
    pushed(phone, files, head=small)
    with pytest.raises(NoSpace, match="25 MB are needed"):
        flasher.flash([], {"head": files.file("large", noise(25 * MB))})
    assert flasher.pushed_bytes == pushed(phone, files, head=small) == 0


def test_a_phone_that_others_have_filled_is_full_and_not_too_small_for_the_job(connect, files):
    phone = connect(storage_bytes=8 * MB)
    pushed(phone, files, old=files.file("old", noise(MB)))
    phone.ask("head -c 8000000 /dev/zero >/data/local/tmp/theirs; true", "filling")
    with pytest.raises(StorageFull):
        pushed(phone, files, new=files.file("new", noise(2 * MB, 1)))


def test_a_full_disk_is_named(connect, files):
    with pytest.raises(LabError, match="No space left"):
        connect(storage_bytes=2 * MB).push(files.path(files.add([noise(9 * MB)])), "/data/local/tmp/large")


def test_a_server_is_reached_through_adb_and_ended_when_its_work_is_done(phone):
    require(adbd.available(), "toybox, from tests/support/get-adbd.sh")
    toybox = "toybox" if phone.adb_serial == adbd.SERIAL else adbd.PACKAGES / "bin/toybox"
    port, answers = free_port(), []

    def ask(_):
        with suppress(LabError), phone.connect(port) as stream:
            stream.settimeout(10)
            stream.sendall(b"hello\n")
            answers.append(stream.recv(99))
        return bool(answers)

    ended = run(phone, f"{toybox} netcat -s 127.0.0.1 -p {port} -L cat", is_done=ask)
    assert (answers, ended.exit_code, ended.stopped) == ([b"hello\n"], None, None)


def test_the_wrappers_for_counters_and_run_as_pass_on_text_and_status(phone, sleep):
    stand_ins = {"simpleperf": 'file=$5; shift 5; "$@"; echo counted >$file', "run-as": 'shift; exec "$@"'}
    for name, text in stand_ins.items():
        phone.ask(
            f"cd /data/local/tmp && cat >{name} && chmod +x {name}", "writing", stdin=f"#!/bin/sh\n{text}".encode()
        )
    shell = phone.shell
    phone.shell = lambda command, *rest, **more: shell(f"PATH=/data/local/tmp:$PATH; {command}", *rest, **more)
    command = f'{sleep} & echo "it\'s $A" >&2; exit 7'
    spec = LaunchSpec(command, "/data/local/tmp", 30, {"A": "'x'"}, run_as="a.b")
    ended = launch(phone, counting(spec, ["cpu-cycles"], None))
    assert (ended.exit_code, ended.stderr, sleep.alive()) == (7, "it's 'x'\n", [])
    assert ended.sections == {"counters": "counted\n"}


def test_the_lock_admits_one_holder_at_a_time_and_is_free_at_once_afterwards(phone):
    def take_turns(_):
        own = AdbDevice(phone.server, phone.adb_serial)
        for _ in range(2):
            with locked(own, wait_s=120) as lock:
                own.ask(f"mkdir {ROOT}/inside && sleep 0.05 && rmdir {ROOT}/inside", "being alone")
                lock.verify()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(take_turns, range(4)))
    with (
        locked(phone),
        pytest.raises(PhoneBusy, match=r"in use by \S+@"),
        locked(AdbDevice(phone.server, phone.adb_serial)),
    ):
        pass
    assert len(phone.ask(f"ls {ROOT}/lock", "listing").split()) == 2


HOLDER = """
import sys
from workers.device.launch_spec import LaunchSpec
from workers.device.launching import launch
from workers.device.lock import locked
from workers.device.adb_device import AdbDevice
from workers.device.adb_server import AdbServer
phone = AdbDevice(AdbServer(int(sys.argv[1])), sys.argv[2])
with locked(phone, period_s=float(sys.argv[3])):
    launch(phone, LaunchSpec(f"trap '' HUP; {sys.argv[4]}", "/data", 100))
    phone.ask("touch /data/local/tmp/intruded", "going on")
"""


def test_a_holder_that_is_killed_frees_the_lock_and_its_launch_ends(phone, sleep):
    with subprocess.Popen(
        [sys.executable, "-c", HOLDER, str(phone.server.port), phone.adb_serial, "90", str(sleep)]
    ) as holder:
        wait_for(sleep.alive)
        holder.kill()
    wait_for(lambda: not sleep.alive(), 20)
    with locked(phone, wait_s=20) as lock:
        lock.verify()


def test_a_holder_that_is_frozen_loses_the_lock_and_can_start_nothing_when_it_wakes(phone, sleep):
    command = [sys.executable, "-c", HOLDER, str(phone.server.port), phone.adb_serial, "2", str(sleep)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as holder:
        try:
            wait_for(sleep.alive)
            holder.send_signal(signal.SIGSTOP)
            with locked(phone, wait_s=60) as lock:
                stop_leftovers(phone)
                holder.send_signal(signal.SIGCONT)
                assert "LockLost" in holder.communicate(timeout=60)[1]
                lock.verify()
        finally:
            holder.kill()
    assert "intruded" not in phone.ask("ls /data/local/tmp", "listing")
