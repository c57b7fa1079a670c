"""A baseline outlasts renames of its project, suite, build and model, or else the run has no verdict."""

import json
import re
import shlex
import shutil

import pytest

from orchestrator.config.checkouts import checkout_of
from orchestrator.config.project import load_project
from tests.support.coordinator import TWO_CELLS, phone
from tests.support.projects import CONFIG, Project, home

pytestmark = pytest.mark.slow

NAMED = "project: kernels\nmodels: {weights: {path: w.bin}}" + CONFIG.replace(
    "tool.sh\n", "tool.sh\n      model: weights\n"
)
VIRTUAL = ("--virtual", 1)


def pin_and_slow_down(project, config):
    project.commit({"phonerack.yml": config, "w.bin": "w"})
    project.run(*VIRTUAL)
    assert project.phonerack("baseline", "last", "--reason", "released").returncode == 0
    project.commit({"tool.sh": "echo GOPS=50"})


def follow_advice(project, run, flag):
    [command] = re.findall(rf"`phonerack (baseline \d+ {flag}[^`]*)`", run["reason"])
    done = project.phonerack(*shlex.split(command))
    assert done.returncode == 0, done.stderr


def test_a_rename_has_no_verdict_until_the_baseline_is_carried_over(project):
    pin_and_slow_down(project, config := NAMED)
    for renames in ({"main": "decode"}, {"kernels": "ops"}, {r"tool(?!\.)": "bench", "weights": "w2"}):
        for old, new in renames.items():
            config = re.sub(old, new, config)
        project.commit({"phonerack.yml": config})
        follow_advice(project, project.run(*VIRTUAL, expect=3), "--carry-to")
        assert "gops is 50.0% worse than the baseline" in project.run(*VIRTUAL, expect=1)["reason"], renames


def test_renamed_and_merged_history_is_unbroken_and_still_fails_the_slow_head(project):
    pin_and_slow_down(project, config := NAMED)

    def rename_in_config(old, new):
        nonlocal config
        project.commit({"phonerack.yml": (config := config.replace(old, new))})

    assert project.phonerack("suite", "rename", "main", "decode").returncode == 0
    assert project.phonerack("project", "rename", "kernels", "ops").returncode == 0
    stale = project.phonerack("run", *VIRTUAL)
    assert stale.returncode == 1 and "'main' is now called 'decode'" in stale.stdout
    rename_in_config("kernels", "ops")
    rename_in_config("main", "cpu")
    [merge] = re.findall(r"`phonerack (suite merge[^`]*)`", project.run(*VIRTUAL, expect=3)["reason"])
    assert project.phonerack(*shlex.split(merge)).returncode == 2
    assert project.phonerack(*shlex.split(merge), "--yes").returncode == 0
    run = project.run(*VIRTUAL, expect=1)
    assert "gops is 50.0% worse than the baseline" in run["reason"] and not run["warnings"]
    [trend] = json.loads(project.phonerack("trends", "--metric", "gops", "--json").stdout)
    assert (trend["project"], trend["suite"], [one["value"] for one in trend["points"]]) == (
        "ops",
        "cpu",
        [100, 50, 50, 50],
    )


def test_a_clone_under_another_name_is_the_same_project_and_a_namesake_is_not(project, tmp_path):
    pin_and_slow_down(project, CONFIG)
    project.git("clone", "--quiet", ".", tmp_path / "another name")
    assert Project(tmp_path / "another name").run(*VIRTUAL, expect=1)["project"] == project.path.name
    (tmp_path / "elsewhere").mkdir()
    namesake = Project(tmp_path / "elsewhere" / project.path.name)
    namesake.commit({"phonerack.yml": CONFIG, "tool.sh": "echo GOPS=1"})
    assert namesake.run(*VIRTUAL)["project"] != project.path.name


def test_a_copy_outside_git_is_told_of_the_baseline_that_it_may_have_left(tmp_path):
    project = Project(tmp_path / "first")
    project.write({"phonerack.yml": CONFIG.replace("run: cp tool.sh $OUT", "dir: ."), "tool.sh": "echo GOPS=100"})
    project.run(*VIRTUAL)
    project.phonerack("baseline", "last", "--reason", "released")
    moved = Project(project.path.rename(tmp_path / "second"))
    moved.write({"tool.sh": "echo GOPS=50"})
    follow_advice(moved, moved.run(*VIRTUAL, expect=3), "--carry-to")
    moved.run(*VIRTUAL, expect=1)


def test_a_baseline_whose_files_are_gone_says_so_and_can_be_removed(project):
    pin_and_slow_down(project, CONFIG)
    shutil.rmtree(home() / "blobs")
    run = project.run(*VIRTUAL, expect=3)
    assert "the files of run 1" in run["reason"]
    follow_advice(project, run, "--unpin")
    project.run(*VIRTUAL)


def finished(coordinator, config=TWO_CELLS, **request):
    number = coordinator.submit(config, **request)
    coordinator.work_off()
    return coordinator.run(number)


def test_only_runs_that_a_baseline_is_for_miss_it(coordinator):
    two = TWO_CELLS + TWO_CELLS[TWO_CELLS.index("  main:") :].replace("main", "second").replace("1, 2", "3")
    finished(coordinator, two)
    coordinator.call("POST", "/runs/1/pin", {"reason": "released"})
    assert "suite second, which the config no longer has" in finished(coordinator)["reason"]
    assert finished(coordinator, baseline=False)["status"] == "passed"
    assert finished(coordinator, two, suites=["main"])["status"] == "passed"


def test_suites_that_could_each_be_the_successor_must_be_told_apart(coordinator):
    finished(coordinator)
    coordinator.call("POST", "/runs/1/pin", {"reason": "released"})
    suite = TWO_CELLS[TWO_CELLS.index("  main:") :]
    finished(coordinator, TWO_CELLS.replace("main", "one") + suite.replace("main", "two"))
    with pytest.raises(Exception, match="may now be any of one, two; choose one with --suite"):
        coordinator.call("POST", "/runs/1/carry", {"to": "2"})
    coordinator.call("POST", "/runs/1/carry", {"to": "2", "suites": ["two"]})
    assert [(pin["suite"], pin["reason"]) for pin in coordinator.client.pages("/baselines")] == [("two", "released")]


@pytest.mark.parametrize("settle", ["carry", "accept"])
def test_a_suite_that_is_renamed_overnight_has_no_verdict_on_any_night_until_it_is_settled(coordinator, settle):
    def night(config):
        coordinator.project.commit({"phonerack.yml": config + 'nightly: {cron: "0 2 * * *"}\n'})
        coordinator.settle(days=1)
        coordinator.work_off()
        return coordinator.call("GET", "/runs/last")

    coordinator.beat(phones=[phone()])
    coordinator.project.commit({"phonerack.yml": TWO_CELLS + 'nightly: {cron: "0 2 * * *"}\n'})
    coordinator.register(coordinator.project.path.as_uri())
    renamed = TWO_CELLS.replace("main", "decode")
    assert [night(config)["status"] for config in (TWO_CELLS, renamed, renamed)] == ["passed", *["inconclusive"] * 2]
    coordinator.call(
        "POST", *{"carry": ("/runs/1/carry", {"to": "3"}), "accept": ("/runs/3/accept", {"reason": "new"})}[settle]
    )
    last = night(renamed)
    assert (last["status"], last["jobs"][0]["baseline_run"]) == ("passed", 1 if settle == "carry" else 3)


@pytest.mark.parametrize(
    ("remote", "same"),
    [
        ("git@Forge.test:team/app.git", True),
        ("ssh://git@forge.test:22/team/app/", True),
        ("https://forge.test/x/app", False),
    ],
)
def test_a_shallow_clone_is_known_by_its_remote(project, tmp_path, remote, same):
    project.commit({})
    project.git("clone", "--quiet", "--depth=1", project.path.as_uri(), tmp_path / "ci")
    project.git("remote", "add", "origin", "https://user:secret@forge.test/team/app")
    Project(tmp_path / "ci").git("remote", "set-url", "origin", remote)
    ours, theirs = (checkout_of(load_project(folder / "phonerack.yml")) for folder in (project.path, tmp_path / "ci"))
    assert (ours.is_same_project(theirs), "secret" in ours.model_dump_json()) == (same, False)


def test_accepted_output_outlasts_a_rename_of_its_suite_and_build(project):
    config = CONFIG.replace("      metrics:", "      output: {regex: 'sum=(.*)'}\n      metrics:")
    project.commit({"phonerack.yml": config, "tool.sh": "echo GOPS=1; echo sum=42"})
    project.run(*VIRTUAL)
    assert project.phonerack("accept", "--reason", "checked").returncode == 0
    renamed = re.sub(r"tool(?!\.)", "bench", config.replace("main", "decode"))
    project.commit({"phonerack.yml": renamed, "tool.sh": "echo GOPS=1; echo sum=0"})
    assert "differs from the accepted one" in project.run(*VIRTUAL, expect=1)["reason"]
