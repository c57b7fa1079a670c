"""Celery's own tools see a farm's attempts."""

import json
import subprocess
import sys
from contextlib import contextmanager
from datetime import datetime

import httpx
import pytest

from tests.support.farm import ADMIN_TOKEN, running_farm
from tests.support.helpers import wait_for
from tests.support.ports import free_port
from tests.support.projects import CONFIG
from workers.common.process import Service

pytestmark = pytest.mark.slow

CELERY = [sys.executable, "-m", "celery", "--broker"]
# The first launch waits until the test has looked.
WAITING = 'touch "{0}/started-$$"; while [ ! -e "{0}/go" ]; do sleep 0.1; done; echo GOPS=100'


@contextmanager
def flower(farm, log):
    """Started as docs/farm.md says. Yields a function that lists its tasks."""
    port = free_port()
    argv = [*CELERY, farm.redis.url, "flower", "--address=127.0.0.1", f"--port={port}"]
    with (
        Service("flower", argv, log, {"FLOWER_UNAUTHENTICATED_API": "1"}, grace_s=0) as service,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as http,
    ):
        service.wait_until(lambda: b"Connected to redis" in log.read_bytes())
        wait_for(lambda: http.get("/workers?json=1").json()["data"])
        yield lambda: sorted(http.get("/api/tasks").json().values(), key=lambda task: task["received"])


def active_attempts(farm):
    said = subprocess.run(
        [*CELERY, farm.redis.url, "inspect", "active", "--json", "--timeout", "20", "--destination", "phonerack@rack"],
        capture_output=True,
        check=True,
        timeout=60,
    )
    return sorted((task["name"], *task["args"]) for task in json.loads(said.stdout)["phonerack@rack"])


def test_inspect_lists_each_running_attempt_and_flower_has_its_duration_and_outcome(project, tmp_path, monkeypatch):
    with running_farm(tmp_path / "farm", f"sqlite:///{tmp_path}/farm.db") as farm:
        worker = farm.add_worker("rack", "--virtual", "2")
        farm.wait_until_ready()
        monkeypatch.setenv("PHONERACK_URL", farm.url)
        monkeypatch.setenv("PHONERACK_TOKEN", ADMIN_TOKEN)
        wait_for(lambda: [phone["state"] for phone in farm.client.pages("/devices")] == ["ready"] * 2)
        with flower(farm, tmp_path / "flower.log") as tasks:
            second = '  crashing: {build: tool, runtime: command, with: {run: "false"}}\n'
            project.commit(
                {"phonerack.yml": CONFIG.replace("measure:", second + "measure:"), "tool.sh": WAITING.format(tmp_path)}
            )
            with project.start() as run:
                wait_for(lambda: len(list(tmp_path.glob("started-*"))) == 2)
                assert active_attempts(farm) == [("phonerack.attempt", 2), ("phonerack.attempt", 3)]
                (tmp_path / "go").touch()
                run.communicate(timeout=120)
            wait_for(lambda: [task["state"] for task in tasks()] == ["SUCCESS"] * 3 + ["FAILURE"] * 2)
            seen = tasks()
        lines = [line for line in worker.log() if line["message"] in ("attempt claimed", "attempt ended")]

    assert {line["via"] for line in lines if "via" in line} == {"broker"}
    assert [task["result"].strip("'").rpartition(": ")[2] for task in seen[:3]] == ["built", "passed", "passed"]
    assert all("suite crashing on virtual" in task["exception"] for task in seen[3:])
    for task in seen:
        claimed, ended = (
            datetime.fromisoformat(line["time"]).timestamp()
            for line in lines
            if [line["attempt"]] == json.loads(task["args"].replace("(", "[").replace(",)", "]"))
        )
        assert task["started"] <= claimed + 0.001 and ended <= (task["succeeded"] or task["failed"]) + 0.001
        assert task["state"] == "FAILURE" or task["runtime"] >= ended - claimed - 0.01
