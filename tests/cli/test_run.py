"""`phonerack run` on small projects, through the coordinator, Celery and adb."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.helpers import require, wait_for
from tests.support.projects import (
    COMMAND,
    CONFIG,
    Project,
    home,
    phonerack,
    query,
    started_by_this_test,
    worker_is_ready,
)
from workers.virtual.transport import Faults


def only_case(result):
    [job] = result["jobs"]
    [case] = job["cases"]
    return case


def test_json_has_the_promised_shape(project):
    base = project.git("rev-parse", "HEAD")
    head = project.commit({"tool.sh": "echo GOPS=80"})
    result = project.run("--base", "HEAD~1", "--virtual", 1, expect=1)
    assert (result["id"], result["status"], Path(result["report"]).exists()) == (1, "failed", True)
    assert [
        (b["name"], b["revision"], b["target"], b["cached"], b["status"], b["reason"]) for b in result["builds"]
    ] == [
        ("tool", head, "host", False, "built", None),
        ("tool", base, "host", False, "built", None),
    ]
    job, case = result["jobs"][0], only_case(result)
    assert (job["suite"], job["phone"], job["status"], job["reason"]) == ("main", "virtual-flagship", "failed", None)
    assert job["pushed_bytes"] == len("echo GOPS=100echo GOPS=80")
    assert (case["name"], case["build"], case["params"]) == ("run", "tool", {"run": "sh tool.sh"})
    assert (case["status"], case["failure"], case["offload"]) == ("failed", None, [])
    assert (case["metrics"]["gops"]["value"], case["metrics"]["temperature_c"]["value"]) == (80, 31.5)
    [comparison] = case["comparisons"]
    assert set(case["metrics"]["gops"]["samples"]) == {80}
    assert (len(comparison["points"]), len(case["launches"])) == (comparison["pairs"], comparison["launches"] + 2)
    assert [comparison[key] for key in ("against", "metric", "base", "verdict")] == ["base", "gops", 100, "worse"]
    assert comparison["change"] == pytest.approx(-0.2)
    assert -0.3 < comparison["interval"][0] < -0.2 < comparison["interval"][1] < -0.1
    assert json.loads(project.phonerack("report", 1, "--format", "json").stdout) == result
    assert "GOPS=80" in project.phonerack("logs").stdout
    assert [run["status"] for run in json.loads(project.phonerack("runs", "--json").stdout)] == ["failed"]


@pytest.mark.parametrize("broker", ["redis", "sqla"])
def test_either_broker_carries_the_work(project, monkeypatch, tmp_path, broker):
    if broker == "redis":
        require(shutil.which("redis-server"), "redis-server")
    else:
        (tmp_path / "bin").mkdir()
        for program in ("sh", "git", "cp", "sleep"):
            (tmp_path / "bin" / program).symlink_to(shutil.which(program))
        monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("CELERY_BROKER_URL", "redis://127.0.0.1:1/another-project")
    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:1")
    assert project.run("--virtual", 1)["status"] == "passed"
    log = (home() / "logs/worker.log").read_text()
    assert f"Connected to {broker}" in log
    assert log.count('"via": "broker"') == 2
    assert started_by_this_test() == []


def test_phones_work_in_parallel_and_each_on_one_job(project, tmp_path):
    # Each launch holds its phone's own lock, and waits until the other phone has started too.
    meeting = tmp_path / "meeting"
    meeting.mkdir()
    tool = f"""
        mkdir "$HOME/lock" || exit 9
        touch "{meeting}/$(getprop ro.serialno)"
        until [ "$(ls "{meeting}" | wc -l)" = 2 ]; do sleep 0.05; done
        sleep 0.1; rmdir "$HOME/lock"; echo GOPS=1
    """
    suites = CONFIG.replace("  main:", "  main: &main").replace(
        "measure: {", "  twin: *main\nmeasure: {timeout_s: 30, "
    )
    project.commit({"tool.sh": tool, "phonerack.yml": suites})
    assert [job["status"] for job in project.run("--virtual", 2)["jobs"]] == ["passed"] * 4


def test_matrix_selectors_and_needs_decide_what_runs_where(project):
    config = """
        builds:
          plain: {run: 'cp tool.sh "$OUT"'}
          dotprod: {run: 'cp tool.sh "$OUT"', needs: [asimddp]}
        suites:
          sweep:
            build: [plain, dotprod]
            phones: {soc: [sm8750, "sdm*"]}
            runtime: command
            with:
              run: sh tool.sh {unroll} "{note}"
              note: it's "$HOME"; `text`
              metrics: {gops: {regex: 'GOPS=(\\d{1,3})', better: higher}}
            matrix: {unroll: [1, 4]}
          other: {build: plain, runtime: command, with: {run: exit 1}}
        measure: {launches: 1, warmup: 0}
    """
    project.commit({"phonerack.yml": config, "tool.sh": 'echo "GOPS=$1 $2"'})
    result = project.run("--virtual", 3, "--suite", "sweep")
    flagship, legacy = result["jobs"]
    assert [(case["label"], case["metrics"]["gops"]["value"]) for case in flagship["cases"]] == [
        (f"run build={build} unroll={unroll}", unroll) for build in ("plain", "dotprod") for unroll in (1, 4)
    ]
    assert flagship["cases"][0]["output"] == """GOPS=1 it's "$HOME"; `text`"""
    assert [(case["status"], case["reason"]) for case in legacy["cases"][2:]] == [("skipped", "lacks asimddp")] * 2
    assert result["not_tested"] == [
        "sweep (build=dotprod unroll=1, build=dotprod unroll=4) on virtual-legacy: lacks asimddp",
        "not selected: suite other",
    ]


def test_the_work_tree_is_left_alone_and_counts_unless_a_revision_is_named(project):
    project.write({"tool.sh": "echo GOPS=$(cat new)", "new": "7"})
    project.write({"phonerack.yml": CONFIG.replace("cp tool.sh", "touch junk; cp *")})
    before = (
        project.git("status", "--porcelain"),
        project.git("for-each-ref"),
        (project.path / ".git/index").read_bytes(),
    )

    clean = project.run("HEAD", "--virtual", 1)
    assert only_case(clean)["metrics"]["gops"]["value"] == 100
    assert "uncommitted changes" in clean["warnings"][0]
    dirty = project.run("--virtual", 1)
    assert (only_case(dirty)["metrics"]["gops"]["value"], dirty["warnings"]) == (7, [])
    index = (project.path / ".git/index").read_bytes()
    assert before == (project.git("status", "--porcelain"), project.git("for-each-ref"), index)


def test_a_head_that_does_not_build_fails_with_the_end_of_its_log(project):
    config = CONFIG.replace("cp tool.sh $OUT", "sh build.sh")
    project.commit({"phonerack.yml": config, "build.sh": 'cp tool.sh "$OUT"'})
    project.commit({"build.sh": "seq 1000; echo 'tool.c:3: error: [bold]oops' >&2; exit 2"})
    done = project.phonerack("run", "--base", "HEAD~1", "--virtual", 1)
    assert done.returncode == 1
    assert done.stdout.startswith("Failed: the head does not build (tool, for host): the build exited with status 2")
    assert "tool.c:3: error: [bold]oops" in done.stdout
    assert query("select side, status from builds") == [("head", "failed"), ("base", "skipped")]
    assert "\n1\n2\n3\n" in project.phonerack("logs", 1).stdout

    # The other way round it is the base that is unusable, which proves nothing about the head.
    result = project.run("HEAD~1", "--base", "HEAD", "--virtual", 1, expect=3)
    assert result["reason"].startswith("the base does not build")
    assert only_case(result)["metrics"]["gops"]["value"] == 100


def test_release_folders_need_no_repository(tmp_path):
    project = Project(tmp_path / "releases only")
    config = CONFIG.replace("{run: cp tool.sh $OUT}", '{dir: "releases/{rev}"}')
    project.write({"phonerack.yml": config, "releases/b1/tool.sh": "echo GOPS=5", "releases/b2/tool.sh": "echo GOPS=6"})
    result = project.run("b2", "--base", "b1", "--virtual", 1)
    assert only_case(result)["comparisons"][0]["verdict"] == "better"


def test_a_config_apart_from_the_code_names_its_repository_by_url(project, tmp_path):
    watcher = Project(tmp_path / "watcher")
    project.git("clone", "--quiet", "--bare", ".", tmp_path / "upstream.git")
    watcher.write({"phonerack.yml": f"repo: file://{tmp_path}/upstream.git\n{CONFIG}"})
    assert only_case(watcher.run("--virtual", 1))["metrics"]["gops"]["value"] == 100


@pytest.mark.slow
def test_devices_lists_and_tags_phones_for_selectors(project, attach_phone):
    attach_phone("flagship", "0123456789ABCDEF")
    attach_phone("sensorless", "0123456789ABCDEF")
    locked = attach_phone(faults=Faults(state="unauthorized"))
    found = {phone["alias"]: phone for phone in json.loads(phonerack("devices", "--json").stdout)}
    first, second, third = found["virtual-flagship"], found["virtual-sensorless"], found[locked.adb_serial]
    assert (first["serial"], first["soc"], first["state"], first["health"]) == (
        "0123456789ABCDEF",
        "SM8750",
        "ready",
        "ok",
    )
    assert (first["temperature_c"], first["battery_percent"], "i8mm" in first["features"]) == (31.5, 90, True)
    assert (second["serial"], second["temperature_c"]) == (first["serial"], None)
    assert first["id"] != second["id"]
    assert (third["state"], third["model"]) == ("unauthorized", None)

    assert "several phones" in phonerack("devices", "tag", "0123456789ABCDEF", "desk").stderr
    assert phonerack("devices", "tag", "virtual-sensorless", "desk").returncode == 0
    project.commit({"phonerack.yml": CONFIG.replace("    runtime:", "    phones: {tag: desk}\n    runtime:")})
    result = project.run()
    assert [job["phone"] for job in result["jobs"]] == ["virtual-sensorless"]
    assert "unauthorized" in result["not_tested"][0]
    assert "unauthorized" in project.run("--strict", expect=3)["reason"]


def test_a_link_that_drops_in_mid_push_is_retried_and_is_no_failure(project, attach_phone):
    phone = attach_phone()
    (project.path / "model.bin").write_bytes(os.urandom(5_000_000))
    config = "models: {m: {path: model.bin}}" + CONFIG.replace("      run:", "      model: m\n      run:")
    project.write({"phonerack.yml": config})
    phone.faults.drop_after_bytes = 2_000_000
    assert project.run()["status"] == "passed"
    assert query("select outcome from attempts where job_id is not null") == [("error",), ("done",)]
    assert not list(phone.system.folder.glob("data/**/partial/*"))


@pytest.mark.slow
def test_a_reader_that_leaves_or_knows_only_ascii_does_not_change_the_exit_status(project, monkeypatch):
    project.commit({"phonerack.yml": CONFIG.replace("    with:", "    expect: {temperature_c: '< 42'}\n    with:")})
    with project.start("--virtual", "1") as run:
        run.stdout.close()
        run.stderr.close()
    assert run.returncode == 0
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert "a project \\u4e2d" in phonerack("report", command=COMMAND).stdout
    assert "31.5 &#176;C" in phonerack("report", "--format", "html", command=COMMAND).stdout


def test_the_virtual_command_keeps_phones_attached_until_it_is_interrupted(adb):
    command = [*COMMAND, "virtual", "--profile", "hot", "--profile", "legacy"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as phones:
        try:
            assert phones.stderr.readline().startswith("Attached to the adb server")
            assert "46.5 °C" in phonerack("devices").stdout
        finally:
            phones.send_signal(signal.SIGINT)
            listed, _ = phones.communicate(timeout=30)
    assert (phones.returncode, listed.count("VIRTUAL-"), adb.devices()) == (0, 2, {})


@pytest.mark.slow
def test_a_commit_that_reboots_the_phone_fails_and_the_phone_stays_in_service(project, attach_phone):
    attach_phone()
    project.commit({"tool.sh": "reboot"})
    result = project.run("--base", "HEAD~1", expect=1)
    assert result["reason"].startswith("the head rebooted or hung the phone 3 times running")
    assert only_case(result)["failure"] == "reboot"
    assert query("select outcome from attempts where job_id is null and build_id is null") == [("done",)] * 3


@pytest.mark.slow
def test_two_runs_with_homes_of_their_own_take_turns_on_a_phone(project, attach_phone, tmp_path, monkeypatch):
    attach_phone()
    notes, go = tmp_path / "notes", tmp_path / "go"
    project.commit({"tool.sh": f'echo first >>"{notes}"; until [ -e "{go}" ]; do sleep 0.05; done; echo GOPS=1'})
    project.commit({"tool.sh": f'echo second >>"{notes}"; echo GOPS=1'})
    with project.start("HEAD~1") as first:
        wait_for(notes.exists)
        monkeypatch.setenv("PHONERACK_HOME", str(tmp_path / "another home"))
        with project.start() as second:
            try:
                wait_for(worker_is_ready)
                wait_for(lambda: query("select 1 from attempts where progress like 'waiting: in use by %'"))
            finally:
                go.touch()
            second.communicate(timeout=120)
        first.communicate(timeout=120)
    assert (first.returncode, second.returncode, notes.read_text().split()) == (0, 0, ["first"] * 3 + ["second"] * 3)


@pytest.mark.slow
def test_a_rerun_measures_the_old_commit_again_whatever_has_been_committed_since(project):
    first = project.run("--virtual", 1)
    project.commit({"tool.sh": "exit 1", "phonerack.yml": "nonsense"})
    again = json.loads(project.phonerack("rerun", "--virtual", 1, "--json").stdout)
    assert (again["id"], again["status"], again["head"]) == (2, "passed", first["head"])
    assert again["jobs"][0]["cases"][0]["metrics"]["gops"]["samples"] == [100, 100]
