"""Apps, on the virtual phone's stand-ins for `pm`, `am`, `logcat` and `run-as`."""

import hashlib
import re

import pytest

from tests.support import artifacts
from tests.support.artifacts import apk
from tests.support.cells import GOPS, said
from tests.support.helpers import wait_for, wait_until_it_answers
from tests.support.output import replacing, script
from workers.common.errors import CodeError, LabError, UnsupportedOnPhone
from workers.device import apps
from workers.device.adb_device import AdbDevice
from workers.device.apps import Apps
from workers.device.launching import stop_leftovers
from workers.device.lock import locked
from workers.device.logcat import own_lines

APP = "org.example.app"
COUNT = "n=$(($(cat count 2>/dev/null) + 1)); echo $n >count; "
DEBUGGABLE = 'android:debuggable="true"'


def run(run_cell, head, base=None, options="", **more):
    sides = [side if isinstance(side, dict | None) else {"app.apk": side} for side in (head, base)]
    return run_cell.tool("android-app", f"until: DONE, {options}", *sides, **more)


def preinstall(run_cell, content):
    run_cell.shell("true")
    (run_cell.virtual.system.folder / "sdcard/theirs.apk").write_bytes(content)
    run_cell.shell("pm install /sdcard/theirs.apk")


def installed(run_cell):
    return (run_cell.virtual.system.folder / f"data/app/{APP}/base.apk").read_bytes()


def packages(run_cell):
    return [path.name for path in run_cell.virtual.system.folder.glob("data/app/*")]


def precede(run_cell, command, line):
    path = run_cell.virtual.system.folder / "system/bin" / command
    shebang, _, rest = path.read_text().partition("\n")
    path.write_text(f"{shebang}\n{line}\n{rest}")


def test_it_is_installed_once_started_by_exact_name_and_stopped(run_cell, sleep):
    preinstall(
        run_cell, apk(f"{APP}.beta", f"while :; do echo 'GOPS=1 DONE {replacing(9, 9, 'LITERT_CL')}'; sleep 0.05; done")
    )
    run_cell.shell(f"am start -n {APP}.beta/.Main")
    ours = apk(script=f'{COUNT}printf "A:%s\\n" "$*"; echo GOPS=$n; echo DONE; {sleep}')
    options = f"{GOPS}, output: {{regex: 'A:(.*)'}}, extras: {{text: \"it's $(x)\", fast: true, count: '{{n}}'}}, n: 2"
    case = run(run_cell, ours, options=options, expect="output: {sensible: false}", settings="launches: 2")
    # The first launch after an install is no sample.
    assert [sample.value for sample in case.samples if sample.metric == "gops"] == [2, 3], said(case)
    assert case.produced["head"].text == f"-S -W -n {APP}/.Main --es text it's $(x) --ez fast true --ei count 2"
    assert case.offload == {}
    wait_for(lambda: not sleep.alive(), 3)
    assert packages(run_cell) == [f"{APP}.beta"]


@pytest.mark.slow
def test_the_sides_take_turns_across_a_downgrade(run_cell):
    def side(name, version):
        # Like a real app, it is slow in its first launch after an install.
        gops = f'[ "$(cat last 2>/dev/null)" = {name} ] && echo A:{name} || echo A:cold; echo {name} >last'
        return apk(script=f"{gops}; echo DONE; sleep 9", version=version, members={"lib/arm64-v8a/libx.so": name})

    case = run(
        run_cell, side("head", 2), side("base", 1), "output: {regex: 'A:(.*)'}", expect="output: {sensible: false}"
    )
    assert {role: made.text for role, made in case.produced.items()} == {"head": "head", "base": "base"}
    assert [library.path for library in case.libraries] == ["lib/arm64-v8a/libx.so"]


@pytest.mark.parametrize(
    ("theirs", "why"),
    [(lambda: apk(version=9), "its version code is 9"), (lambda: artifacts.signed(apk()), "UPDATE_INCOMPATIBLE")],
)
def test_an_app_that_is_not_ours_is_never_removed(run_cell, theirs, why):
    preinstall(run_cell, theirs())
    case = run(run_cell, apk(script="echo DONE"), options="replace_installed: true")
    assert (case.status, why in case.reason, installed(run_cell) == theirs()) == ("skipped", True, True)


def test_the_owners_app_is_replaced_only_if_the_config_allows_it_and_is_then_put_back(run_cell):
    ours, theirs = apk(script="cat notes >>read; echo DONE; sleep 9"), apk(script="echo theirs")
    preinstall(run_cell, theirs)
    data = run_cell.virtual.system.folder / f"data/data/{APP}"
    (data / "notes").write_text("private\n")
    for build in (ours, theirs):
        case = run(run_cell, build)
        assert (case.status, "replace_installed: true" in case.reason, run_cell.pushed_bytes) == ("skipped", True, 0)
    assert not (data / "read").exists()
    assert run(run_cell, ours, options="replace_installed: true").status == "passed"
    assert (installed(run_cell), (data / "read").read_text()) == (theirs, "private\n" * 2)


@pytest.mark.parametrize("ending", ["its link drops", "the phone reboots"])
def test_an_app_is_removed_after_a_job_that_was_cut_off(adb, run_cell, ending):
    virtual = run_cell.attach_phone()
    (virtual.system.folder / "sdcard/a.apk").write_bytes(content := apk())
    phone = AdbDevice(adb, virtual.adb_serial)
    with locked(phone):
        Apps(phone).install(APP, "/sdcard/a.apk", hashlib.sha256(content).hexdigest())
        if ending == "the phone reboots":
            virtual.reboot()
        else:
            virtual.unplug()
    if ending == "the phone reboots":
        adb.reconnect(virtual.adb_serial)
        wait_until_it_answers(adb, virtual.adb_serial)
        assert Apps(phone).installed(APP).ours
        stop_leftovers(phone)
    wait_for(lambda: not packages(run_cell), 20)


UNPARSED = "java.lang.IllegalArgumentException: Error: Failed to parse APK file"


@pytest.mark.parametrize(
    ("refused", "answer", "has_base", "status"),
    [
        ("DONE", UNPARSED, False, "skipped"),
        ("DONE", UNPARSED, True, "skipped"),
        ("head", UNPARSED, True, "failed"),
        ("head", "Failure [INSTALL_FAILED_OLDER_SDK]", True, "inconclusive"),
    ],
)
def test_a_refused_apk_fails_only_where_the_bases_installs(run_cell, refused, answer, has_base, status):
    head, base = (apk(script=f"echo DONE {side}; sleep 9") for side in ("head", "base"))
    run_cell.attach_phone()
    refusal = f'for last; do :; done; [ "$1" = install ] && grep -q "{refused}" "$last" && echo "{answer}" && exit 1'
    precede(run_cell, "pm", refusal)
    case = run(run_cell, head, base if has_base else None)
    assert case.status == status, case.reason


def test_an_install_prompt_is_waited_for_once_and_briefly(run_cell, monkeypatch):
    monkeypatch.setattr(apps, "INSTALL_S", 0.5)
    virtual = run_cell.attach_phone()
    precede(run_cell, "pm", '[ "$1" = install ] && echo >>"$SYSTEM/state/prompts" && exec sleep 20')
    case = run(run_cell, apk(script="echo DONE"), apk(script="echo  DONE"))
    assert (case.status, "Install via USB" in case.reason) == ("skipped", True)
    assert (virtual.system.folder / "state/prompts").read_text() == "\n"


@pytest.mark.parametrize(
    "complaint", ["cmd: Can't find service: package", "cmd: Failure calling service package: Broken pipe (32)"]
)
def test_a_package_manager_that_is_down_does_not_make_their_app_ours(run_cell, complaint):
    preinstall(run_cell, apk())
    theirs = installed(run_cell)
    precede(run_cell, "pm", f'[ "$1" = install ] || {{ echo "{complaint}" >&2; exit 20; }}')
    with pytest.raises(LabError, match=f"looking for {APP} .* service"):
        run(run_cell, apk(script="echo DONE"))
    assert installed(run_cell) == theirs


def test_a_refused_install_is_blamed_rightly_without_a_named_code(adb, run_cell):
    def thrown(what):
        return f"\nException occurred while executing 'install':\n{what}\n" + "\tat android.os.Binder(a.java:1)\n" * 4

    unparsed = "java.lang.IllegalArgumentException: Error: Failed to parse APK file: a.apk"
    wrapped = "android.os.ParcelableException: java.io.IOException: "
    answers = [
        (thrown(unparsed), CodeError, "Failed to parse APK file: a.apk"),
        ("Failure [-124: Failed parse during installPackageLI: resources.arsc]", CodeError, "resources.arsc"),
        (
            thrown(f"{unparsed}: Requires newer sdk version #36 (current version is #33)"),
            UnsupportedOnPhone,
            "version is #33)",
        ),
        (thrown(f"{wrapped}Requested internal only, but not enough space"), UnsupportedOnPhone, "not enough space"),
        (
            "Error: failed to write; Failed to allocate 9 because only 0 allocatable",
            UnsupportedOnPhone,
            "only 0 allocatable",
        ),
        ("Failure [-99]", UnsupportedOnPhone, "-99"),
        (thrown("java.lang.IllegalStateException: Too many active sessions"), LabError, "Too many active sessions"),
    ]
    virtual = run_cell.attach_phone()
    precede(run_cell, "pm", '[ "$1" = install ] && cat "$SYSTEM/state/answer"; exit 1')
    for answer, blamed, cause in answers:
        (virtual.system.folder / "state/answer").write_text(answer)
        with pytest.raises(blamed) as raised:
            Apps(AdbDevice(adb, virtual.adb_serial)).install(APP, "a.apk", "0" * 64)
        assert (raised.type, str(raised.value)[-len(cause) :]) == (blamed, cause)


def test_an_app_in_a_secure_folder_stays_its_owners(adb, run_cell):
    virtual = run_cell.attach_phone()
    (virtual.system.folder / "sdcard/a.apk").write_bytes(content := apk(version=3))
    (virtual.system.folder / "state/dumpsys-package").write_text(f"Packages:\n  Package [{APP}] (1ccf084):\n")
    with pytest.raises(UnsupportedOnPhone, match="in another profile"):
        Apps(AdbDevice(adb, virtual.adb_serial)).install(APP, "/sdcard/a.apk", hashlib.sha256(content).hexdigest())
    assert packages(run_cell) == []


def test_a_version_is_read_though_the_shell_may_not_list_every_profile(adb, run_cell):
    preinstall(run_cell, apk(version=3))
    precede(run_cell, "pm", 'case "$*" in *"--user 0"*) ;; list*) exit 255;; esac')
    found = Apps(AdbDevice(adb, run_cell.virtual.adb_serial)).installed(APP)
    assert (found.version_code, found.ours) == (3, False)


@pytest.mark.parametrize(
    "complaint", ["Can't find service: package", "*** SERVICE 'package' DUMP TIMEOUT (10000ms) EXPIRED ***"]
)
def test_an_app_is_not_installed_as_ours_while_the_profiles_cannot_be_seen(adb, run_cell, complaint):
    virtual = run_cell.attach_phone()
    (virtual.system.folder / "sdcard/a.apk").write_bytes(content := apk())
    precede(run_cell, "dumpsys", f'[ "$1" = package ] && echo "{complaint}" >&2 && exit 0')
    apps = Apps(AdbDevice(adb, virtual.adb_serial))
    with pytest.raises(LabError, match=re.escape(complaint)):
        apps.install(APP, "/sdcard/a.apk", hashlib.sha256(content).hexdigest())
    assert not (virtual.system.folder / "data/app" / APP).exists()


def test_an_earlier_process_with_the_apps_id_is_not_read(run_cell):
    run_cell.attach_phone()
    old = "01-02 03:04:05.678 1 1 E AndroidRuntime: FATAL EXCEPTION: main"
    precede(run_cell, "logcat", f'case "$*" in *"-T "[0-9]*.000*) ;; *--pid=*) echo "{old}";; esac')
    assert run(run_cell, apk(script="echo DONE; sleep 9")).status == "passed"


def test_an_app_may_end_as_soon_as_it_is_done(run_cell):
    assert run(run_cell, apk(script="echo DONE")).status == "passed"
    assert (
        run(run_cell, apk(script="echo DONE"), options="activity: org.example.absent/.Main").failure == "cannot_start"
    )


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("I chatty  : uid=10123(org.example.app) RenderThread expire 4 lines", "inconclusive"),
        ("W LOG_FLOWCTRL: ==LOGS OVER PROC QUOTA(300), rows(622) DROPPED==", "inconclusive"),
        ("I chatty  : uid=10123(org.example.app) RenderThread identical 4 lines", "passed"),
    ],
)
def test_a_forbidden_line_may_be_among_those_that_logcat_dropped(run_cell, line, status):
    case = run(run_cell, apk(script=f"echo '{line}'; echo DONE; sleep 9"), expect="log: {forbids: falling back}")
    assert case.status == status, said(case)


def test_our_app_stops_being_ours_once_its_owner_installs_it(run_cell):
    content = apk(script="echo DONE; sleep 9")
    assert run(run_cell, content).status == "passed"
    preinstall(run_cell, content)
    assert (run(run_cell, content).status, packages(run_cell)) == ("skipped", [APP])


@pytest.mark.parametrize(
    ("app", "failure"),
    [
        ("echo 'E AndroidRuntime: FATAL EXCEPTION: main'; sleep 99", "crash"),
        ("echo 'E litert  : Unsupported dispatch runtime version'", "runtime_abi_mismatch"),
        ("sleep 99", "timeout"),
    ],
)
def test_a_crash_or_a_hang_is_noticed(run_cell, app, failure):
    case = run(run_cell, apk(script=app), settings=f"timeout_s: {1 if failure == 'timeout' else 60}")
    assert (case.failure, run_cell.shell(f"pidof {APP}; true")) == (failure, ""), said(case)


@pytest.mark.parametrize(
    ("printed", "failure"),
    [
        ("OK (2 tests)", None),
        ("OK (0 tests)", "test_failed"),
        ("Tests run: 2,  Failures: 1", "test_failed"),
        ("", "test_failed"),
    ],
)
def test_an_instrumentation_must_say_that_it_passed(run_cell, printed, failure):
    tests = apk(f"{APP}.test", f"log -t bench GOPS=7; echo '{printed}'", tests=APP)
    case = run_cell.tool(
        "android-app", f"instrumentation: org.example.Runner, {GOPS}", {"a.apk": apk(), "t.apk": tests}
    )
    assert case.failure == failure, said(case)
    assert run_cell.launches[0].command == f"am instrument -w {APP}.test/org.example.Runner"


@pytest.mark.parametrize(
    ("build", "more", "status", "reason"),
    [
        (lambda: apk(), {"options": f"package: {APP}.beta"}, "failed", f"and has {APP} (app.apk)"),
        (lambda: apk()[:-30], {}, "failed", "is truncated"),
        (lambda: apk(members={"lib/riscv64/a.so": ""}), {}, "skipped", "wrong ABI"),
        (lambda: {"readme": b""}, {"options": f"package: {APP}, activity: Main"}, "skipped", "is not installed"),
        (
            lambda: apk(
                application='android:extractNativeLibs="false"', members={"lib/arm64-v8a/libQnnHtpV79Skel.so": ""}
            ),
            {"expect": "backend: npu"},
            "failed",
            "not extracted",
        ),
    ],
)
def test_refusals_push_nothing(run_cell, build, more, status, reason):
    case = run(run_cell, build(), **more)
    assert (case.status, reason in case.reason, run_cell.pushed_bytes) == (status, True, 0), case.reason


def test_run_as_uses_the_apps_programs_and_leaves_nothing_there(run_cell, sleep):
    preinstall(run_cell, apk("com.termux", application=DEBUGGABLE))
    home = run_cell.virtual.system.folder / "data/data/com.termux"
    (home / "files/usr/bin").mkdir(parents=True)
    (home / "files/usr/bin/packaged").write_bytes(script('cat "$1"'))
    (home / "files/usr/bin/packaged").chmod(0o755)
    build = {"ours": script("pwd", "echo 1 2 >out.txt", f"{sleep} &"), "golden.txt": b"1 2"}
    options = "run: './ours; packaged {model}', model: m, run_as: com.termux"
    case = run_cell.tool(
        "command", options, build, models={"m": b"weights"}, expect="files: {path: out.txt, reference: golden.txt}"
    )
    assert case.status == "passed"
    assert re.fullmatch(r"/data/data/com.termux/code_cache/phonerack/\w+\nweights", case.produced["head"].text)
    assert (list((home / "code_cache").iterdir()), sleep.alive()) == ([], [])


def test_run_as_skips_a_phone_whose_app_is_not_debuggable(run_cell):
    preinstall(run_cell, apk("com.termux"))
    case = run_cell.tool("command", "run: ./ours, run_as: com.termux", {"ours": script()})
    assert (case.status, "not debuggable" in case.reason, run_cell.pushed_bytes) == ("skipped", True, 0)


def test_logcat_lines_of_other_processes_are_dropped():
    def line(pid, tag, text):
        return f"01-02 03:04:05.678 {pid:5} {pid:5} I {tag:8}: {text}\n"

    started = line(1, "ActivityManager", f"Start proc 20:{APP}/u0a1") + line(
        1, "ActivityManager", f"Start proc 30:{APP}.beta/u0a2"
    )
    camera = "01-02 03:04:05.678 media    50    50 F libc    : Fatal signal 4 (SIGILL)\n"
    ours = (
        camera.replace("media", "shell")
        + line(10, "tflite", "native")
        + line(20, "tflite", "the app")
        + line(2, "lowmemorykiller", "Kill")
    )
    assert (
        own_lines(
            started + ours + line(30, "tflite", "twin") + line(40, "x", "alive") + camera,
            {"1", "2", "20", "40"},
            ["shell"],
            APP,
        )
        == ours
    )
