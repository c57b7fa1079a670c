"""A home is closed to other users, its secrets stay on this host, and its commands leave each other's files alone."""

import os
import resource
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from orchestrator.config.settings import Settings
from orchestrator.hosting.embedded_api import own_pages
from orchestrator.hosting.find_coordinator import mark_home
from orchestrator.hosting.serve import check_address
from orchestrator.store.database import Database, DatabaseBusy
from tests.support.coordinator import OWNER
from tests.support.projects import COMMAND, home, phonerack
from workers.common.blobs import BlobStore
from workers.common.errors import UsageError


def open_to_others(folder):
    inside = [path for path in folder.rglob("*") if "virtual" not in path.relative_to(folder).parts[:-1]]
    return [str(path) for path in (folder, *inside) if not path.is_symlink() and path.stat().st_mode & 0o077]


def test_a_run_closes_an_old_home_and_leaves_other_commands_files_alone(project, request):
    umask = os.umask(0o022)
    request.addfinalizer(lambda: os.umask(umask))
    settings = Settings.from_environment()
    download = settings.scratch / "download"
    download.touch(0o600)
    (abandoned := home() / "scratch/of-a-killed-command").mkdir()
    (old := home() / "reports/old/run-9.html").parent.mkdir(parents=True)
    old.write_text("a report")
    home().chmod(0o755)
    with BlobStore(settings.blobs).writing() as writer:
        writer.write(b"a model")
        project.run("--virtual", 1, "--html", project.path / "report.html")
    assert BlobStore(settings.blobs).has(writer.hash.hexdigest())
    assert (download.exists(), abandoned.exists(), list(abandoned.parent.iterdir())) == (True, False, [download.parent])
    assert open_to_others(home()) == []
    assert (project.path / "report.html").stat().st_mode & 0o044 == 0o044


def test_what_is_not_ours_in_a_home_keeps_its_mode():
    home().mkdir()
    (notes := home() / "notes.txt").touch()
    notes.chmod(0o644)
    Settings.from_environment()
    assert (home().stat().st_mode & 0o777, notes.stat().st_mode & 0o777) == (0o700, 0o644)
    home().chmod(0o1777)
    with pytest.raises(UsageError, match="name a folder of your own"):
        Settings.from_environment()


def test_settings_that_others_can_read_are_refused():
    home().mkdir()
    (file := home() / "settings.env").write_text("PHONERACK_TOKEN=hunter2")
    file.chmod(0o640)
    done = phonerack("runs")
    assert (done.returncode, f"chmod 600 '{file}'" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("name", "url", "is_refused"),
    [
        ("URL", "http://farm.invalid:8470", True),
        ("URL", "HTTP://127.0.0.1.invalid", True),
        ("URL", "http://localhost@farm.invalid", True),
        ("URL", "https://farm.invalid", False),
        ("URL", "http://[::1]:8470", False),
        ("URL", "http://LOCALHOST", False),
        ("BROKER_URL", "redis://:hunter2@farm.invalid", True),
        ("BROKER_URL", "redis://farm.invalid?password=hunter2", True),
        ("BROKER_URL", "rediss://:hunter2@farm.invalid", False),
        ("BROKER_URL", "redis://:hunter2@127.0.0.2", False),
    ],
)
def test_no_secret_goes_to_another_host_in_clear(monkeypatch, name, url, is_refused):
    monkeypatch.setenv("PHONERACK_TOKEN", "hunter2")
    monkeypatch.setenv(f"PHONERACK_{name}", url)
    if is_refused:
        with pytest.raises(UsageError, match=f"PHONERACK_{name} .* unencrypted.*PHONERACK_PRIVATE_NETWORK=1") as error:
            Settings.from_environment()
        assert "hunter2" not in str(error.value)
        monkeypatch.setenv("PHONERACK_PRIVATE_NETWORK", "1")
    assert getattr(Settings.from_environment(), name.lower()) == url


def test_serve_faces_a_network_only_behind_a_proxy_or_on_a_private_one():
    with pytest.raises(UsageError, match="--proxy"):
        check_address(Settings(home()), "0.0.0.0", ())
    check_address(Settings(home()), "0.0.0.0", ["192.0.2.1"])
    check_address(Settings(home(), private_network=True), "0.0.0.0", ())


@pytest.mark.parametrize("own_home", [False, True])
def test_a_worker_that_can_read_the_coordinators_home_does_not_build(coordinator, monkeypatch, tmp_path, own_home):
    coordinator.service.home_marker = str(mark_home(coordinator.settings))
    given = {"URL": coordinator.url, "TOKEN": OWNER, "BROKER_URL": f"redis+socket://{tmp_path}/none"}
    for name, value in (given | ({"HOME": tmp_path / "worker"} if own_home else {})).items():
        monkeypatch.setenv(f"PHONERACK_{name}", str(value))
    done = phonerack("worker", "--virtual", 1)
    assert (done.returncode, f"secrets in {coordinator.settings.home}" in done.stderr) == (2, True)
    assert all(worker["state"] == "stopped" for worker in coordinator.client.pages("/workers"))


@pytest.mark.slow
def test_a_run_whose_database_fills_up_ends_and_names_it(project):
    with Database(Settings.from_environment()):
        pass

    def limit_files():  # enough to start a run, and not to finish it
        resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, 150_000))

    options = {"capture_output": True, "text": True, "timeout": 90, "preexec_fn": limit_files}
    done = subprocess.run([*COMMAND, "run", "--virtual", "1"], cwd=project.path, **options)
    assert (done.returncode, "Traceback" in done.stderr) == (3, False), done.stderr
    assert f"cannot write to the database {home() / 'phonerack.db'}" in done.stderr


def test_an_interrupt_ends_the_wait_for_another_programs_lock():
    with (
        Database(Settings.from_environment(), interrupted=lambda: True) as database,
        closing(sqlite3.connect(home() / "phonerack.db", isolation_level=None)) as other,
    ):
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(DatabaseBusy, match=r"phonerack\.db: database is locked"), database.writing() as session:
            session.connection()


@pytest.mark.skipif(sys.platform != "linux" or os.getuid() != 0, reason="only root can be another user")
def test_the_dashboard_refuses_another_user_who_has_its_token():
    with own_pages(Settings.from_environment(), 0) as (url, token):
        ask = f"GET /runs HTTP/1.0\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n\r\n"
        script = 'exec 3<>"/dev/tcp/127.0.0.1/$1"; printf %s "$2" >&3; head -n 1 <&3'
        command = ["bash", "-c", script, "bash", url.rpartition(":")[2], ask]
        answers = [subprocess.check_output(command, user=user, cwd="/", timeout=30) for user in (0, 65534)]
    assert [answer.split()[1] for answer in answers] == [b"200", b"403"]
