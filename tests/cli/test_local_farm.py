"""What keeps a local run's start and end short."""

import gc
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from fastapi import FastAPI

from orchestrator.cli.support import session
from orchestrator.config.project import load_project
from orchestrator.config.settings import Settings
from orchestrator.submit import uploads
from orchestrator.submit.prepare import RunRequest
from orchestrator.web.server import serving
from tests.support.helpers import wait_for
from tests.support.projects import CONFIG, home, started_by_this_test
from workers.common.loading import loading


def test_the_worker_can_start_before_the_coordinators_libraries_are_loaded():
    script = "import sys, orchestrator.cli.commands.run; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-P", "-c", script], text=True, timeout=60).split()
    assert {"adbutils", "celery", "cryptography", "fastapi", "kombu", "numpy", "redis", "sqlalchemy"} & set(
        loaded
    ) == set()


def test_a_run_uploads_nothing_sees_every_virtual_phone_and_is_woken_by_its_verdict(project, monkeypatch):
    project.commit(
        {"phonerack.yml": CONFIG.replace("{run: cp tool.sh $OUT}", "{dir: bin}"), "bin/tool.sh": "echo GOPS=1"}
    )
    monkeypatch.delattr(uploads, "upload")
    monkeypatch.setattr(session, "_LOCAL_POLL_S", 3600)
    with session.open_session(Settings.from_environment(), 3) as local:
        run = local.run(load_project(project.path / "phonerack.yml"), RunRequest())
    assert [job.status for job in run.jobs] == ["passed"] * 3
    assert "worker stopped" in (home() / "logs/worker.log").read_text()


def test_a_coordinator_that_cannot_start_takes_the_waiting_worker_with_it(project):
    home().mkdir(exist_ok=True)
    (home() / "phonerack.db").write_text("not a database" * 100)
    done = project.phonerack("run", "--virtual", 1)
    assert (done.returncode, "cannot open the database" in done.stderr) == (3, True)
    wait_for(lambda: not started_by_this_test(), 5)


def test_a_server_that_stops_still_answers_the_request_in_progress():
    app, began, go_on = FastAPI(), threading.Event(), threading.Event()

    @app.get("/")
    def slow():
        began.set()
        return go_on.wait(60)

    def release_once_the_port_is_closed(port):
        def is_closed():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) != 0

        wait_for(is_closed)
        go_on.set()

    with ThreadPoolExecutor() as pool:
        with serving(app, drain_s=60) as url:
            answer = pool.submit(httpx.get, url, timeout=60, trust_env=False)
            assert began.wait(60)
            pool.submit(release_once_the_port_is_closed, httpx.URL(url).port)
        assert answer.result().json() is True


def test_the_collector_runs_again_after_loading_fails():
    with pytest.raises(ImportError), loading():
        assert not gc.isenabled()
        raise ImportError
    assert gc.isenabled()
