"""However a run ends, it leaves no process, lease or half-written file."""

import json
import os
import signal
import time

import psutil
import pytest

from tests.support.helpers import wait_for
from tests.support.projects import CONFIG, home, query, started_by_this_test

pytestmark = pytest.mark.slow


def assert_nothing_is_left(sleep):
    wait_for(lambda: not started_by_this_test() and not sleep.alive(), 5)
    assert query("select count(*) from attempts where ended_at is null") == [(0,)]
    assert query("select count(*) from runs where status = 'running'") == [(0,)]
    litter = [path for pattern in ("**/partial/*", "scratch/*", "**/launches/*") for path in home().glob(pattern)]
    assert litter == []


@pytest.mark.parametrize(
    ("stage", "signal_number"), [("launch", signal.SIGINT), ("build", signal.SIGINT), ("launch", signal.SIGTERM)]
)
def test_an_interrupt_cancels_the_run(project, sleep, stage, signal_number):
    if stage == "launch":
        project.commit({"tool.sh": f"trap '' HUP INT TERM; {sleep} & wait"})
    else:
        project.commit({"phonerack.yml": CONFIG.replace("cp tool.sh", f"{sleep}; cp tool.sh")})
    with project.start("--virtual", "2") as run:
        wait_for(sleep.alive)
        for _ in range(3):  # as a terminal sends it, from an impatient user
            os.killpg(run.pid, signal_number)
            time.sleep(0.05)
        out, err = run.communicate(timeout=60)
    assert (run.returncode, json.loads(out)["status"], "Traceback" in err) == (3, "cancelled", False)
    assert_nothing_is_left(sleep)


def test_an_interrupt_stops_the_launch_on_a_phone_that_stays(project, attach_phone, sleep):
    phone = attach_phone()
    project.commit({"tool.sh": f"trap '' HUP; {sleep}"})
    with project.start() as run:
        wait_for(sleep.alive)
        run.send_signal(signal.SIGINT)
        run.communicate(timeout=60)
    assert_nothing_is_left(sleep)
    assert not list(phone.system.folder.glob("data/**/launches/*"))


def test_an_interrupt_while_starting_stops_what_has_started(project, sleep):
    assert project.phonerack("runs").returncode == 0  # which makes the database
    with project.start("--virtual", "1") as run:
        wait_for((home() / "logs/worker.log").exists)
        run.send_signal(signal.SIGINT)
        _, err = run.communicate(timeout=60)
    assert (run.returncode, err) == (3, "phonerack: cancelled\n")
    assert_nothing_is_left(sleep)


def test_after_kill_9_the_helpers_end_and_the_next_run_cancels_the_orphan(project, sleep):
    project.commit({"tool.sh": str(sleep)})
    with project.start("--virtual", "1") as run:
        wait_for(sleep.alive)
        run.kill()
        run.communicate(timeout=60)
    wait_for(lambda: not started_by_this_test() and not sleep.alive(), 30)
    assert project.run("HEAD~1", "--virtual", 1)["id"] == 2
    assert query("select status, reason from runs where id = 1") == [("cancelled", "the command that started it ended")]
    assert_nothing_is_left(sleep)


def test_a_worker_that_dies_is_a_lab_fault(project, sleep):
    project.commit({"tool.sh": str(sleep)})
    with project.start("--virtual", "1") as run:
        wait_for(sleep.alive)
        [worker] = [child for child in psutil.Process(run.pid).children() if "workers.agent" in child.cmdline()]
        worker.kill()
        _, err = run.communicate(timeout=60)
    assert (run.returncode, "the worker stopped unexpectedly" in err) == (3, True)
    wait_for(lambda: not started_by_this_test() and not sleep.alive(), 5)
    assert query("select count(*) from attempts where ended_at is null") == [(0,)]


def test_a_second_run_waits_for_the_first(project, sleep):
    project.commit({"tool.sh": str(sleep)})
    with project.start("--virtual", "1") as first:
        wait_for(sleep.alive)
        with project.start("HEAD~1", "--virtual", "1") as second:
            assert second.stderr.readline().startswith("waiting for another run")
            first.send_signal(signal.SIGINT)
            first.communicate(timeout=60)
            second.communicate(timeout=60)
    assert (first.returncode, second.returncode) == (3, 0)
