"""A farm of two hosts, used through the command line. One has the phone, and the other makes the builds."""

import json
import shutil
import signal
from contextlib import ExitStack
from pathlib import Path

import pytest
from junitparser import JUnitXml

from tests.support.ci import PullRequest, finish
from tests.support.farm import ADMIN_TOKEN, WORKER_TOKEN, running_farm
from tests.support.helpers import require, wait_for
from tests.support.projects import CONFIG, Project, home, phonerack
from tests.support.servers import PASSWORD
from workers.common.deadline import Deadline
from workers.virtual.phone import VirtualPhone
from workers.virtual.profiles import PROFILES

pytestmark = pytest.mark.slow

TWO_CELLS = CONFIG.replace("sh tool.sh", "sh tool.sh {n}").replace("    with:", "    matrix: {n: [1, 2]}\n    with:")


@pytest.fixture(scope="module")
def shared_farm(postgres, tmp_path_factory):
    require(shutil.which("redis-server"), "redis-server")
    folder = tmp_path_factory.mktemp("a farm")
    with ExitStack() as stack:
        farm = stack.enter_context(running_farm(folder, postgres.new_database(), "--lease", "30s"))
        farm.add_worker("rack", "--no-builds")
        farm.add_worker("builder", COPY_OF_IT=f"Bearer {WORKER_TOKEN}", PGPASSWORD=PASSWORD)
        farm.wait_until_ready()
        # Only now, as a cable is.
        stack.enter_context(VirtualPhone(folder / "phone", PROFILES["flagship"], "FARM0001")).plug_in(farm.adb("rack"))
        yield farm


@pytest.fixture
def farm(shared_farm, isolated, monkeypatch):
    monkeypatch.setenv("PHONERACK_URL", shared_farm.url)
    monkeypatch.setenv("PHONERACK_TOKEN", ADMIN_TOKEN)
    wait_for(lambda: [phone["state"] for phone in shared_farm.client.pages("/devices")] == ["ready"])
    return shared_farm


def claims(worker):
    return [(line["kind"], line["via"]) for line in worker.log() if line["message"] == "attempt claimed"]


def test_a_laptops_config_and_unpushed_commits_run_on_the_farm(farm, project, tmp_path, monkeypatch):
    library = Project(tmp_path / "library")
    library.commit({"speed": "100"})
    project.git("submodule", "add", library.path, "third party")
    build = 'cp tool.sh "third party/speed" $OUT; env'
    project.commit({"phonerack.yml": CONFIG.replace("cp tool.sh $OUT", build), "tool.sh": "echo GOPS=$(cat speed)"})
    Project(project.path / "third party").commit({"speed": "80"})
    monkeypatch.setenv("PHONERACK_TOKEN", phonerack("token", "create", "ci", "--role", "submit").stdout)
    builds_before = len(claims(farm.workers["builder"]))

    result = project.run("--dirty", "--base", "HEAD", expect=1)
    assert result["reason"].startswith("gops is 20.0% worse than the base")
    assert [kind for kind, _ in claims(farm.workers["builder"])[builds_before:]] == ["build", "build"]
    assert "build" not in dict(claims(farm.workers["rack"]))
    assert not (home() / "phonerack.db").exists()
    logs = phonerack("logs").stdout
    assert [text in logs for text in ("GOPS=80", "TARGET=host", WORKER_TOKEN, PASSWORD)] == [True, True, False, False]
    assert json.loads(phonerack("report", "--json").stdout) == result
    pushed = Path(phonerack("repro").stdout.partition("adb push '")[2].partition("'")[0])
    assert (pushed.is_relative_to(home()), pushed.is_file()) == (True, True)
    assert [build["cached"] for build in project.run()["builds"]] == [True]


def test_cancelling_from_elsewhere_stops_the_process_on_the_phone(farm, project, sleep):
    project.commit({"tool.sh": f"trap '' HUP TERM; {sleep}"})
    with project.start() as run:
        wait_for(sleep.alive)
        assert "is cancelled" in phonerack("cancel", "last").stderr
        out, _ = run.communicate(timeout=60)
    assert (run.returncode, json.loads(out)["reason"]) == (3, "cancelled by initial-admin")
    wait_for(lambda: not sleep.alive(), 20)


UPLOADED = """
models: {speed: {path: speed.txt}}
builds:
  tool: {dir: bin}
suites:
  main:
    build: tool
    runtime: command
    with:
      model: speed
      run: sh tool.sh {model}
      metrics: {gops: {regex: 'GOPS=(\\d+)', better: higher, deterministic: true}}
"""


def test_the_github_action_and_the_gitlab_job_test_a_pull_request_against_its_merge_base(farm, project, monkeypatch):
    project.commit({"phonerack.yml": UPLOADED, "speed.txt": "100"})
    pull = PullRequest(project, {"speed.txt": "80"})
    pull.checkout.write({"bin/tool.sh": 'echo GOPS=$(cat "$1")'})  # as an earlier step of the job would
    token = phonerack("token", "create", "pipeline", "--role", "submit").stdout.strip()
    monkeypatch.setenv("PHONERACK_TOKEN", token)
    code, log, junit = pull.gitlab_job()
    assert code == 1, log
    assert "gops is 20.0% worse" in junit.read_text()

    code, log = pull.action({"url": farm.url, "token": token})
    assert (code, pull.outputs["status"], token in log) == (1, "failed", False), log
    decision, setting, *_ = pull.summary.read_text().splitlines()
    assert decision.startswith("**Fails: gops is 20.0% worse than the base")
    assert setting.startswith(f"`{pull.head[:7]}` against `{pull.merge_base[:7]}`; 1 of 1 phone (virtual)")
    assert JUnitXml.fromfile(str(pull.checkout.path / pull.outputs["junit"])).failures == 2


def test_cancelling_the_github_job_cancels_its_run(farm, project, sleep):
    pull = PullRequest(project, {"tool.sh": str(sleep)})
    shell = pull.start_action({"url": farm.url, "token": ADMIN_TOKEN, "base": "none"})
    wait_for(sleep.alive)
    shell.terminate()
    code, log = finish(shell)
    assert (code, pull.outputs["status"], farm.get("/runs/last")["status"]) == (3, "no-verdict", "cancelled"), log
    assert pull.summary.read_text().startswith("**No verdict: cancelled by initial-admin.**")


def test_a_held_phone_gets_no_work_until_it_is_released(farm, project):
    said = phonerack("devices", "hold", "FARM0001", "--for", "2h", "--reason", "a demo").stderr
    assert "is held by initial-admin (a demo) until" in said
    assert phonerack("devices").stdout.splitlines()[1].split()[:3] == ["virtual-flagship", "held", "rack"]
    with project.start() as run:
        assert any("queued: virtual-flagship is held" in line for line in run.stderr)
        assert phonerack("devices", "release", "virtual-flagship").returncode == 0
        run.communicate(timeout=60)
    assert run.returncode == 0


def gated(project, tmp_path):
    """Its first cell waits for a file. Returns that, and the file that lists the cells as they are launched."""
    go, notes = tmp_path / "go", tmp_path / "notes"
    tool = f'echo $1 >>"{notes}"; until [ -e "{go}" ]; do sleep 0.05; done; echo GOPS=1'
    project.commit({"phonerack.yml": TWO_CELLS.replace("launches: 2", "launches: 1, warmup: 0"), "tool.sh": tool})
    return go, notes


def test_a_drained_worker_ends_its_cell_and_the_job_goes_on_after_its_restart(farm, project, tmp_path):
    (go, notes), rack = gated(project, tmp_path), farm.workers["rack"]
    with project.start() as run:
        wait_for(notes.exists)
        rack.send(signal.SIGTERM)
        wait_for(lambda: [worker["state"] for worker in farm.client.pages("/workers")] == ["up", "draining"])
        go.touch()
        assert (rack.process.wait(Deadline(60, "draining")), notes.read_text().split()) == (0, ["1"])
        rack.kill()
        rack.start()
        run.communicate(timeout=120)
    assert (run.returncode, notes.read_text().split()) == (0, ["1", "2"])


def test_results_made_while_the_coordinator_is_down_survive_their_workers_death(farm, project, tmp_path):
    (go, notes), rack = gated(project, tmp_path), farm.workers["rack"]
    with project.start() as run:
        wait_for(notes.exists)
        farm.coordinator.send(signal.SIGTERM)
        assert farm.coordinator.process.wait(Deadline(60, "draining")) == 0
        go.touch()
        wait_for(lambda: len(list(rack.folder.glob("home/workers/rack/outbox/*.json"))) == 2)
        for program in (rack, farm.coordinator):
            program.kill()
            program.start()
        out, err = run.communicate(timeout=120)
    assert (run.returncode, notes.read_text().split(), len(json.loads(out)["jobs"][0]["cases"])) == (0, ["1", "2"], 2)
    assert "waiting for it" in err


def test_work_goes_on_without_redis_and_tasks_resume_with_it(farm, project):
    project.write({"phonerack.yml": CONFIG.replace("{run: cp tool.sh $OUT}", "{dir: .}")})
    farm.redis.stop()
    try:
        project.run()
        assert claims(farm.workers["rack"])[-1] == ("job", "heartbeat")
        wait_for(lambda: farm.open("/healthz").json()["status"] == "degraded")
    finally:
        farm.redis.start()
    wait_for(lambda: project.run() and claims(farm.workers["rack"])[-1] == ("job", "broker"))


def test_commands_in_the_coordinators_home_join_it_and_a_second_coordinator_is_refused(farm, monkeypatch):
    monkeypatch.delenv("PHONERACK_URL")
    monkeypatch.setenv("PHONERACK_BROKER_URL", farm.redis.url)
    monkeypatch.setenv("PHONERACK_DATABASE_URL", farm.database_url)
    assert "another coordinator is using the database" in phonerack("serve", "--port", 0).stderr
    monkeypatch.setenv("PHONERACK_HOME", farm.coordinator.env["PHONERACK_HOME"])
    assert "`phonerack serve` is using" in phonerack("serve", "--port", 0).stderr
    assert json.loads(phonerack("devices", "--json").stdout)[0]["worker"] == "rack"
    assert "Would remove 0 files" in phonerack("db", "prune", "--dry-run").stderr
    for program in (farm.coordinator, *farm.workers.values()):
        assert not any(secret in json.dumps(program.log()) for secret in (ADMIN_TOKEN, WORKER_TOKEN, PASSWORD))
