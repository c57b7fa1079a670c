import os
import shutil
import uuid
from contextlib import ExitStack

import pytest
from hypothesis import settings

from tests.support import forked, servers
from tests.support.adbd import give_adb_a_key
from tests.support.cells import CellRunner
from tests.support.coordinator import OWNER, open_coordinator
from tests.support.gitea import Gitea, gitea_program
from tests.support.helpers import HostFiles, Sleep, require
from tests.support.ports import free_port
from tests.support.projects import CONFIG, Project
from workers.device.adb_server import NO_DISCOVERY, AdbServer
from workers.virtual.phone import VirtualPhone
from workers.virtual.profiles import PROFILES

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Marks each test with its folder, so that `-m "unit or coordinator"` chooses by kind."""
    for item in items:
        item.add_marker(item.path.parent.name)


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    """No test sees the user's settings or phones."""
    for name in list(os.environ):
        if name.startswith(
            ("PHONERACK_", "ANDROID_", "ADB_", "GIT_DIR", "GIT_INDEX", "NDK_", "PYTHONDONTWRITEBYTECODE")
        ):
            monkeypatch.delenv(name)
    settings = NO_DISCOVERY | {
        "PHONERACK_HOME": str(tmp_path / "phonerack home"),
        "ANDROID_ADB_SERVER_PORT": str(free_port()),
        "GIT_CONFIG_GLOBAL": os.devnull,
        "PERF": "",  # a profile takes seconds, so only the tests with the `perf` fixture get one
        "COLUMNS": "160",
        "TEST_MARK": uuid.uuid4().hex,  # tells its processes from other tests'
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    forked.start_server()


@pytest.fixture
def perf(isolated, monkeypatch):
    """Lets the virtual phones that start after it profile, with the host's perf."""
    require(shutil.which("perf"), "Linux perf")
    monkeypatch.delenv("PERF")


@pytest.fixture
def adb(isolated, tmp_path):
    server = AdbServer(int(os.environ["ANDROID_ADB_SERVER_PORT"]))
    give_adb_a_key(tmp_path / "adb")
    with server.running(tmp_path / "adb/log", private=True):
        yield server


@pytest.fixture
def attach_phone(adb, tmp_path_factory):
    """Attaches a virtual phone to this test's adb server."""
    with ExitStack() as stack:

        def attach(profile="flagship", serial="TEST0001", faults=None):
            profile = PROFILES[profile] if isinstance(profile, str) else profile
            phone = stack.enter_context(VirtualPhone(tmp_path_factory.mktemp("a phone"), profile, serial, faults))
            phone.plug_in(adb)
            return phone

        yield attach


@pytest.fixture
def files(tmp_path):
    return HostFiles(tmp_path / "host files")


@pytest.fixture
def sleep():
    return Sleep()


@pytest.fixture
def project(tmp_path):
    """A repository whose one commit holds a working tool and its config."""
    project = Project(tmp_path / "a project 中")
    project.commit({"phonerack.yml": CONFIG, "tool.sh": "echo GOPS=100"})
    return project


@pytest.fixture
def run_cell(adb, attach_phone, files, tmp_path):
    return CellRunner(adb, attach_phone, files, tmp_path)


@pytest.fixture(scope="session")
def postgres():
    require(servers.postgres_folder(), "PostgreSQL")
    with servers.running(servers.Postgres, False) as server:
        yield server


@pytest.fixture(scope="session")
def gitea():
    require(gitea_program(), "Gitea, on PATH or in .cache/gitea/bin, where .ci/run puts it")
    with servers.running(Gitea) as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def either_database(request, isolated, monkeypatch):
    if request.param == "postgresql":
        monkeypatch.setenv("PHONERACK_DATABASE_URL", request.getfixturevalue("postgres").new_database())


@pytest.fixture
def coordinator(project):
    """A coordinator whose workers and clock are the test itself."""
    with open_coordinator(project) as coordinator:
        yield coordinator


@pytest.fixture
def cli_on_coordinator(coordinator, monkeypatch, tmp_path):
    """A coordinator that commands talk to, from a folder that is no project's."""
    monkeypatch.setenv("PHONERACK_URL", coordinator.url)
    monkeypatch.setenv("PHONERACK_TOKEN", OWNER)
    monkeypatch.chdir(tmp_path)
    return coordinator
