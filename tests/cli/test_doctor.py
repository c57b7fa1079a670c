"""`doctor`, against set-ups that are really broken."""

import json
import os
import shutil
import socket
import sqlite3
import time
from contextlib import closing
from dataclasses import replace

import psycopg

from orchestrator.config.settings import Settings
from orchestrator.doctor import host, runner
from orchestrator.doctor.broker import check_broker
from orchestrator.doctor.database import aliases, check_database
from orchestrator.doctor.farm import check_farm, check_workers
from orchestrator.doctor.phones import PhoneChecks, why_unusable
from orchestrator.doctor.runner import Pending
from orchestrator.hosting.worker_host import sole_worker
from orchestrator.store.database import Database
from orchestrator.web.server import serving
from tests.support import servers
from tests.support.adbd import give_adb_a_key
from tests.support.coordinator import phone
from tests.support.helpers import require
from tests.support.ports import free_port
from tests.support.projects import COMMAND, CONFIG, home, phonerack, started_by_this_test
from workers.agent.settings import pulse_file
from workers.device.discovery import read_status
from workers.protocol import PhoneFacts
from workers.virtual.profiles import PROFILES
from workers.virtual.transport import Faults

COMPILING = CONFIG.replace("cp tool.sh $OUT", "$CC tool.c -o $OUT/tool")


def lines(findings):
    findings = list(findings)
    assert all(bool(one.advice) == (one.status != "ok") for one in findings)
    return [f"{one.status} {one.name}: {one.detail} | {one.advice}" for one in findings]


def checked(check, *arguments):
    """As the command runs it."""
    return "\n".join(lines(Pending("check", lambda: check(*arguments), "Mend it.").findings()))


def program(folder, name, body):
    (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def test_a_laptop_with_no_phone_and_no_ndk_is_pointed_to_virtual_phones(adb, project):
    project.write({"phonerack.yml": COMPILING})
    done = project.phonerack("doctor", "--json")
    result = json.loads(done.stdout)
    assert (done.returncode, result["status"]) == (0, "warning")
    warnings = {check["name"]: check["advice"] for check in result["checks"] if check["status"] != "ok"}
    assert all("--virtual" in warnings[name] for name in ("phone", "NDK", "build tool"))
    assert list(home().iterdir()) == []
    assert project.phonerack("doctor", "--output", "x").returncode == 2


def test_virtual_phones_are_checked_and_stopped(project):
    project.write({"phonerack.yml": COMPILING})
    give_adb_a_key(home() / "logs")
    done = project.phonerack("doctor", "--virtual", 2)
    assert done.returncode == 0
    assert "VIRTUAL-MIDRANGE-1" in done.stdout and "33.0 °C" in done.stdout and "build tool" not in done.stdout
    assert started_by_this_test() == []


def test_every_wrong_setting_is_named_and_the_other_checks_go_on(project, monkeypatch):
    wrong = {"PHONERACK_HOME": "/dev/null/x", "PHONERACK_BROKER_URL": "amqp://u:hunter2@x", "PHONERACK_URL": "farm"}
    wrong["ANDROID_ADB_SERVER_PORT"] = "none"
    for name, value in wrong.items():
        monkeypatch.setenv(name, value)
    project.write({"phonerack.yml": CONFIG.replace("runtime:", "runtim:")})
    done = phonerack("doctor", cwd=project.path, command=COMMAND)  # afresh: adbutils reads the port as it loads
    assert done.returncode == 1 and "5 failures" in done.stderr and "hunter2" not in done.stdout
    assert all(word in done.stdout for word in (*wrong, "phonerack.yml:", "git version"))


def test_each_phones_trouble_is_named(adb, attach_phone):
    flagship = PROFILES["flagship"]
    attach_phone("hot", "HOT")
    attach_phone(replace(PROFILES["sensorless"], battery_percent=5), "FLAT")
    full = attach_phone(replace(flagship, storage_bytes=1_000_000), "FULL")
    full.system.host_path("/data/photos").write_bytes(bytes(1_000_000))
    for faults in (Faults("unauthorized"), Faults("recovery"), Faults(shell_v2=False)):
        attach_phone(faults=faults)
    rack = PhoneChecks(Settings.from_environment(), [], has_farm=False)
    troubles = [line for line in lines(rack.check()) if not line.startswith("ok")]
    expected = [
        ("warning", "46.5 °C", "Let it cool"),
        ("warning", "no temperature", "--phone"),
        ("warning", "5%", "Charge it"),
        ("failure", "it is full", f"-s {full.adb_serial} shell rm -rf"),
        ("failure", "is unauthorized", "Always allow"),
        ("failure", "recovery mode", "Restart it"),
        ("failure", "shell v2", "Android 9"),
    ]
    assert [sum(all(word in line for word in words) for line in troubles) for words in expected] == [1] * len(troubles)
    assert {facts.serial for facts in rack.ready} == {"HOT", "FLAT", "FULL"}
    assert "udev" in why_unusable(read_status(adb, "X", "no permissions (user in plugdev group); see [...]")).advice


def test_what_would_slow_or_interrupt_a_job_is_named(adb, attach_phone):
    system = attach_phone(replace(PROFILES["midrange"], temperature_c=45, load_percent=90, plugged_in=False)).system
    (system.folder / "state/setting-global-low_power").write_text("1\n")
    (system.folder / "system/bin/settings").write_text(
        '#!/bin/sh\n[ "$1" = get ] && exec cat "$SYSTEM/state/setting-$2-$3"\necho SecurityException: no >&2; exit 255'
    )
    found = lines(PhoneChecks(Settings.from_environment(), [], has_farm=False).check())
    warnings = [line for line in found if line.startswith("warning")]
    wanted = ("Let it cool", "battery saver is on", "Plug it into a charger", "% busy", "(Security settings)")
    assert [words in line for words, line in zip(wanted, warnings, strict=True)] == [True] * 5


def test_a_frozen_phone_and_a_silent_server_run_out_of_time(adb, attach_phone, monkeypatch):
    monkeypatch.setattr(runner, "PATIENCE_S", 1.5)
    frozen = attach_phone()
    frozen.faults.thawed.clear()
    found = lines(PhoneChecks(Settings.from_environment(), [], has_farm=False).check())
    assert found[-1].startswith(f"failure phone {frozen.adb_serial}: no answer within 1.5 s | Plug it in again")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("ANDROID_ADB_SERVER_PORT", str(silent.getsockname()[1]))
        assert lines(PhoneChecks(Settings.from_environment(), [], False).check())[-1].startswith(
            "failure adb server: no answer"
        )


def test_an_adb_of_another_version_or_none_that_runs_is_named(adb, tmp_path, monkeypatch):
    monkeypatch.setenv("ADBUTILS_ADB_PATH", str(tmp_path / "old/adb"))
    program(tmp_path, "old/adb", "echo Android Debug Bridge version 1.0.39")
    assert "and the program 1.0.39" in lines(PhoneChecks(Settings.from_environment(), [], False).check())[1]
    program(tmp_path, "old/adb", "echo wrong architecture; exit 126")
    first, server, _ = lines(PhoneChecks(Settings.from_environment(), [], False).check())
    assert first.startswith("failure adb") and "brew install" in first and server.startswith("ok")


def test_toolchains_must_run_and_a_build_fails_only_for_a_phone_that_is_here(project, tmp_path, monkeypatch):
    project.write({"phonerack.yml": COMPILING})
    config, phones = project.path / "phonerack.yml", [PhoneFacts(id="a", abi="arm64-v8a")]
    assert "failure build tool: the build needs the Android NDK" in checked(host.config, config, phones, True)
    assert "build tool" not in checked(host.config, config, phones, False)
    monkeypatch.setenv("ANDROID_NDK_HOME", str(tmp_path / "ndk"))
    assert "is no NDK" in checked(host.ndk)
    clang = "ndk/toolchains/llvm/prebuilt/linux-x86_64/bin/aarch64-linux-android28-clang"
    program(tmp_path, clang, "echo Exec format error; exit 126")
    assert "does not run: Exec format error" in checked(host.ndk)
    program(tmp_path, clang, "echo clang 18")
    assert checked(host.ndk).startswith("ok") and "build tool" not in checked(host.config, config, phones, True)
    monkeypatch.setenv("PATH", str(tmp_path / "nothing"))
    assert [checked(check).split()[0] for check in (host.git, host.compiler, host.cmake)] == [
        "failure",
        *["warning"] * 2,
    ]
    assert "SQLite" in checked(check_broker, None)


def test_redis_with_the_right_password_the_wrong_one_and_down():
    require(shutil.which("redis-server"), "Redis")
    with servers.running(servers.Redis) as redis:
        right, wrong = checked(check_broker, redis.url), checked(check_broker, redis.url.replace("tests", "guests"))
        with redis.client() as client:
            assert client.keys() == []
    down = checked(check_broker, redis.url)
    assert right.startswith(f"ok broker: Redis at 127.0.0.1:{redis.port}")
    assert wrong.startswith("failure") and "Put its password" in wrong
    assert down.startswith("failure") and "systemctl start" in down and "brew services" in down
    assert "a-password" not in right + wrong + down


def test_a_password_with_symbols_is_neither_used_as_a_host_nor_shown(monkeypatch):
    monkeypatch.setenv("PHONERACK_DATABASE_URL", "postgresql://me:hunter@127.0.0.1:1/two@127.0.0.1:1/db")
    found = [
        checked(check_database, Settings.from_environment()),
        checked(check_broker, "redis://127.0.0.1:1/hunter@127.0.0.1:1"),
        checked(check_farm, "http://127.0.0.1:1#hunter@127.0.0.1:1", None),
    ]
    assert all("Percent-encode" in line and "hunter" not in line for line in found)


def test_sqlite_is_read_and_never_changed():
    settings, file = Settings.from_environment(), home() / "phonerack.db"
    with Database(settings):
        pass
    assert checked(check_database, settings).startswith("ok")
    for schema, expected in (("0005", "schema 0005; the next run brings it"), ("9999", "failure")):
        with closing(sqlite3.connect(file, isolation_level=None)) as database:
            database.executescript(f"pragma journal_mode=delete; update alembic_version set version_num = '{schema}'")
        before = file.read_bytes()
        assert expected in checked(check_database, settings)
        assert file.read_bytes() == before and list(home().iterdir()) == [file]
    file.write_text("not a database, " * 100)
    assert "Restore it" in checked(check_database, settings)


def test_postgresql_empty_refusing_and_down(postgres):
    def at(url):
        return checked(check_database, replace(Settings.from_environment(), database_url=url))

    url = postgres.new_database()
    assert "empty; the next run" in at(url)
    with psycopg.connect(url, autocommit=True) as connection:
        assert connection.execute("select * from pg_tables where schemaname = 'public'").fetchall() == []
        connection.execute(
            f"create user guest password '{servers.PASSWORD}'; revoke create on schema public from public"
        )
    found = {
        "may not create tables": at(url.replace("phonerack:", "guest:")),
        "password authentication failed": at(url.replace("for-tests", "for-guests")),
        "createdb": at(postgres.url("absent")),
        "systemctl start postgresql": at(url.replace(f":{postgres.port}", f":{free_port()}")),
    }
    for words, line in found.items():
        assert line.startswith("failure") and words in line and "a-password" not in line


def test_a_farms_address_tokens_and_phones(coordinator):
    def with_role(role):
        return checked(check_farm, url, coordinator.call("POST", "/tokens", {"name": role, "role": role})["token"])

    with serving(coordinator.app()) as url:
        for wrong in (f"{url}/elsewhere", f"http://127.0.0.1:{free_port()}"):
            found = checked(check_farm, wrong.replace("//", "//me:hunter2@"), "a-token")
            assert found.startswith("failure") and "hunter2" not in found and "a-token" not in found
        coordinator.turn()
        assert "failure token: the token is unknown" in checked(check_farm, url, "wrong")
        assert "failure token: a token is needed" in checked(check_farm, url, None)
        assert "warning token: it may only read" in (reading := with_role("read")) and "phonerack worker" in reading
        coordinator.beat(phones=[phone()])
        assert "its role is submit" in (submitting := with_role("submit")) and "ok farm phones: 1 of 1" in submitting
        assert with_role("worker").endswith("its role is worker | None")
    assert aliases(Settings.from_environment()) == {"p1": "pixel"}


def test_a_running_worker_must_be_in_touch():
    settings = Settings.from_environment()
    with sole_worker(folder := settings.worker_folder("lab")):
        pulse_file(folder).touch()
        assert checked(check_workers, settings).startswith("ok worker lab")
        os.utime(pulse_file(folder), (time.time() - 61,) * 2)
        assert checked(check_workers, settings).startswith("failure worker lab")
    assert checked(check_workers, settings) == ""
