"""docker-compose.yml and the systemd unit, as far as they can be tested with no container engine and no systemd."""

import json
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
import tomllib
from contextlib import ExitStack
from inspect import signature
from pathlib import Path

import pytest

from orchestrator.cli.commands.worker import worker
from tests.support.compose import ROOT, PlainFarm, compose_config, services_of
from tests.support.helpers import require
from tests.support.servers import postgres_folder
from workers.agent.settings import STOP_TIMEOUT_S

SECRETS = ("POSTGRES_PASSWORD", "REDIS_PASSWORD", "PHONERACK_ADMIN_TOKEN", "PHONERACK_WORKER_TOKEN")
UNIT = ROOT / "deploy/phonerack-worker.service"


def seconds(text):
    return sum(int(count) * {"h": 3600, "m": 60, "s": 1}[unit] for count, unit in re.findall(r"(\d+)([hms])", text))


def longest_stop_s():
    return seconds(signature(worker).parameters["drain"].default) + STOP_TIMEOUT_S


@pytest.fixture(scope="module")
def variables():
    require(shutil.which("docker-compose"), "docker-compose 2 or later")
    return {name: secrets.token_hex(24) for name in SECRETS}


@pytest.fixture(scope="module")
def services(variables):
    return services_of(variables)


@pytest.mark.parametrize("name", SECRETS)
def test_no_secret_has_a_default(variables, name):
    done = compose_config({other: value for other, value in variables.items() if other != name})
    assert done.returncode != 0
    assert name in done.stderr and "openssl rand" in done.stderr


def test_the_worker_is_kept_from_the_database_and_the_admin_token(variables, services):
    known = {name for name, value in variables.items() if value in json.dumps(services["worker"])}
    assert known == {"REDIS_PASSWORD", "PHONERACK_WORKER_TOKEN"}
    assert not services["worker"]["networks"].keys() & services["postgres"]["networks"].keys()
    assert "ports" not in services["postgres"] and "ports" not in services["worker"]


def test_only_the_coordinator_gets_the_settings_for_links_and_mail(variables):
    given = {f"PHONERACK_{name}": name.lower() for name in ("PUBLIC_URL", "SMTP_URL", "MAIL_FROM")}
    services = services_of(variables | given)
    assert given.items() <= services["coordinator"]["environment"].items()
    assert not given.keys() & services["worker"]["environment"].keys()


def test_ports_are_on_loopback_unless_the_owner_says_otherwise(variables, services):
    def addresses(services):
        return {port["host_ip"] for service in services.values() for port in service.get("ports", [])}

    assert addresses(services) == {"127.0.0.1"}
    assert addresses(services_of(variables | {"PUBLISH_ON": "127.0.0.2"})) == {"127.0.0.2"}


def test_the_worker_has_usb_its_key_the_ndk_and_time_to_drain(variables):
    service = services_of(variables | {"ANDROID_NDK_HOME": "/my/ndk"})["worker"]
    mounts = {volume["target"]: (volume["type"], volume["source"]) for volume in service["volumes"]}
    assert mounts["/dev/bus/usb"] == ("bind", "/dev/bus/usb")
    assert service["device_cgroup_rules"] == ["c 189:* rw"] and not service.get("privileged")
    assert mounts[service["environment"]["ANDROID_NDK_HOME"]] == ("bind", "/my/ndk")
    assert mounts[service["environment"]["PHONERACK_HOME"]][0] == mounts["/home/phonerack/.android"][0] == "volume"
    assert service["init"] and seconds(service["stop_grace_period"]) > longest_stop_s()


def test_the_build_context_has_all_that_the_wheel_needs():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    project, wheel = settings["project"], settings["tool"]["hatch"]["build"]["targets"]["wheel"]
    needed = {*wheel["packages"], *wheel["force-include"], project["readme"], *project["license-files"]}
    allowed = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M)
    assert set(allowed) == needed | {"pyproject.toml", "constraints.txt"}


@pytest.mark.slow
def test_the_services_make_a_farm_as_plain_processes(variables, services, attach_phone, project, monkeypatch):
    require(postgres_folder() and shutil.which("redis-server"), "PostgreSQL and Redis")
    attach_phone()
    order = ["postgres", "redis", "coordinator", "worker"]
    assert set(order) == services.keys()
    with ExitStack() as stack:
        # Not under pytest's folder, which only its owner may enter.
        farm = PlainFarm(services, Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="phonerack-farm-"))))
        for name in order:
            process = stack.enter_context(farm.start(name))
            if "build" in services[name]:  # their checks are too costly to poll with
                process.wait_until(lambda name=name: f"{name} ready" in farm.log(name))
            process.wait_until(lambda name=name: farm.check(name) == 0)

        monkeypatch.setenv("PHONERACK_URL", farm.local("http://coordinator:8470", "coordinator"))
        monkeypatch.setenv("PHONERACK_TOKEN", variables["PHONERACK_ADMIN_TOKEN"])
        [job] = project.run()["jobs"]
        assert job["cases"][0]["metrics"]["gops"]["value"] == 100
        # Heartbeats would have carried the run without Redis.
        assert '"via": "broker"' in farm.log("worker")

        for name in reversed(order):
            assert farm.stop(name) == 0, farm.log(name)
            assert "Traceback" not in farm.log(name)
            assert not any(secret in farm.log(name) for secret in variables.values())
        # The worker's check allows a minute's silence.
        assert all(farm.check(name) != 0 for name in order if name != "worker")


def test_systemd_accepts_the_unit(tmp_path):
    require(shutil.which("systemd-analyze"), "systemd-analyze")
    # It checks that the program exists.
    (tmp_path / UNIT.name).write_text(UNIT.read_text().replace("/opt/phonerack/bin", str(Path(sys.executable).parent)))
    done = subprocess.run(
        ["systemd-analyze", "verify", tmp_path / UNIT.name], capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 0, done.stderr
    assert UNIT.name not in done.stderr  # a misspelt setting is only a warning


def test_the_unit_lets_the_worker_drain():
    unit = dict(re.findall(r"^(\w+)=(.*)", UNIT.read_text(), re.M))
    assert unit["KillMode"] == "mixed"
    assert seconds(unit["TimeoutStopSec"]) > longest_stop_s()
