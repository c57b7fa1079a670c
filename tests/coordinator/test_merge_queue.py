"""GitHub's merge queue on the stand-in: polled with a user's token, and heard of through an App's webhook."""

import threading

import pytest

from tests.support.coordinator import TWO_CELLS
from tests.support.github.scene import RULES, scenes
from tests.support.helpers import wait_for


def queue_runs(scene):
    """The first run of each queued commit."""
    own = [run for run in scene.coordinator.runs() if run["head"]["subject"].startswith("Merge pull request")]
    return {run["head"]["commit"]: scene.coordinator.call("GET", f"/runs/{run['id']}") for run in own[::-1]}


def hear(scene):
    scene.settle(seconds=0 if scene.as_app else 60)


def open_in_turn(scene, *pulls):
    """Opens a pull request for each (file, options), and returns their heads."""
    heads = []
    for index, (file, options) in enumerate(pulls):
        scene.open({file: str(index)}, branch=f"topic{index}", **options)
        heads.append(scene.head)
    scene.settle()
    return heads


@scenes({"config": RULES}, {"config": RULES, "app": True})
def test_a_queued_commit_is_tested_for_all_that_it_would_merge(scene):
    coordinator, queue = scene.coordinator, scene.github.queue
    labelled = {"labels": ["benchmark"]}
    open_in_turn(scene, ("docs/a.txt", {}), ("src/npu/a.c", labelled), ("phonerack.md", {}))
    coordinator.work_off()
    tip = scene.push_main({"phonerack.yml": RULES.replace("cpu", "renamed")})
    docs, code, last = queue.add(1), queue.add(2, squash=True), queue.add(3)
    hear(scene)
    runs = queue_runs(scene)
    assert scene.status(docs) == ("success", "Not tested: no rule chooses a suite for this change")
    assert {commit: (run["base"]["commit"], run["suites"], run["trusted"]) for commit, run in runs.items()} == {
        commit: (tip, ["renamed", "npu", "long"], True) for commit in (code, last)
    }
    comments = scene.comments(2)
    coordinator.work_off(host="failed")
    assert (scene.status(code)[0], scene.status(last)[0], scene.comments(2)) == ("failure", "failure", comments)

    queue.drop(2)
    hear(scene)
    assert (scene.status(code)[0], scene.status(queue.entries[3].head)[0]) == ("failure", "success")
    assert (coordinator.client.pages("/points"), scene.problems()) == ([], [])


@pytest.mark.slow
@scenes({"app": True})
def test_a_group_that_is_destroyed_loses_its_run_and_events_may_be_lost_or_repeated(either_database, scene):
    coordinator, github = scene.coordinator, scene.github
    open_in_turn(scene, ("a.c", {}), ("b.c", {}))
    coordinator.work_off()
    first, second = github.queue.add(1), github.queue.add(2)
    scene.settle()
    github.hold_deliveries = True
    github.queue.drop(1)
    anew = github.queue.entries[2].head
    scene.settle(seconds=60)
    for delivery in github.deliveries[::-1]:
        github.redeliver(delivery)
    coordinator.restart_triggers()
    scene.settle()
    assert scene.statuses_of_runs()[2:] == ["cancelled", "cancelled", "running"]
    assert {scene.status(first), scene.status(second)} == {("error", "Cancelled: it left the merge queue")}

    github.hold_deliveries = False
    coordinator.call("POST", "/runs/last/cancel")
    scene.settle()
    assert "add the pull request to the merge queue again" in github.app.runs_of(anew)[0]["output"]["summary"]
    for user in ("reader", "maintainer"):
        github.app.press(github.app.runs_of(anew)[0], user, "run")
        scene.settle()
        coordinator.work_off()
    github.queue.merge(2)
    scene.settle()
    assert [run["conclusion"] for run in github.app.runs_of(anew)] == ["action_required", "success"]
    assert (len(coordinator.runs()), {run["name"] for run in github.app.check_runs}) == (6, {"phonerack/kernels"})


@pytest.mark.slow
@scenes({"config": RULES})
def test_a_forks_code_meets_no_trusted_phone_and_no_suite_of_another_pull_request(scene):
    github, queue = scene.github, scene.github.queue
    own, fork = {"labels": ["benchmark"]}, {"fork": True}
    heads = open_in_turn(scene, ("a.c", own), ("b.c", fork), ("c.c", fork), ("d.c", own))
    github.comment(3, "maintainer", f"/phonerack approve {heads[2]}")
    queued = [queue.add(number, squash=True) for number in (1, 2, 3, 4)]
    hear(scene)

    def tested():
        return {queued.index(head) + 1: (run["trusted"], run["suites"]) for head, run in queue_runs(scene).items()}

    assert tested() == {1: (True, ["cpu", "long"])}
    assert {scene.status(commit)[0] for commit in queued} == {"pending"}
    queue.merge(1)
    hear(scene)
    assert (len(tested()), scene.status(queued[1])[1].endswith(f"/phonerack approve {heads[1]}")) == (1, True)
    github.comment(2, "maintainer", f"/phonerack approve {heads[1]}")
    scene.settle()
    assert tested() == {1: (True, ["cpu", "long"]), 2: (False, ["cpu"]), 3: (False, ["cpu"])}
    assert (scene.status(queued[1])[0], scene.status(queued[3])[0]) == ("error", "pending")  # no untrusted phone
    queue.merge(2)
    queue.merge(3)
    hear(scene)
    assert (tested()[4], queue_runs(scene)[queued[3]]["base"]["commit"]) == ((True, ["cpu", "long"]), queued[2])


def test_a_commit_that_holds_code_of_unknown_origin_is_not_run(scene):
    open_in_turn(scene, ("a.c", {"fork": True}), ("b.c", {}))
    scene.github.queue.add(1)
    behind = scene.github.queue.add(2)
    scene.github.queue.destroy(1, "dequeued")
    hear(scene)
    assert "neither merged nor in the queue" in scene.problems()[0]
    scene.settle(minutes=11)
    assert (queue_runs(scene), scene.status(behind)[0]) == ({}, "error")


@pytest.mark.slow
def test_no_config_lets_the_queue_pass_and_a_broken_one_does_not(scene):
    project, github = scene.coordinator.project, scene.github
    project.git("checkout", "--quiet", "-B", "bare", "main")
    project.git("rm", "--quiet", "phonerack.yml")
    project.commit({})
    github.push(project.path, "release/1.x")
    project.commit({"phonerack.yml": TWO_CELLS})  # the pull request's own does not count
    github.open_pull(project.path, "backport", base="release/1.x")
    scene.open()
    scene.push_main({"phonerack.yml": TWO_CELLS + "pull_requests: {suites: mian}"})
    bare, broken = github.queue.add(1), github.queue.add(2)
    hear(scene)
    assert scene.status(bare) == ("success", "Not tested: its target has no config")
    assert scene.status(broken)[0] == "error" and "no suite is called" in scene.status(broken)[1]


@pytest.mark.slow
@scenes({"config": TWO_CELLS + "pull_requests: {branches: main}"})
def test_a_pull_request_whose_head_is_a_queued_commit_cannot_answer_for_it(scene):
    project, github = scene.coordinator.project, scene.github
    github.push(project.path, "release")
    scene.open()
    scene.settle()
    queued = github.queue.add(1)
    project.git("fetch", "--quiet", str(github.git.path), github.queue.entries[1].ref)
    github.open_pull(project.path, "copy", ref=queued, base="release", fork=True)
    scene.settle()  # before the queue is polled
    hear(scene)
    github.open_pull(project.path, "another", ref=queued)
    scene.settle()
    scene.coordinator.call("POST", f"/runs/{queue_runs(scene)[queued]['id']}/cancel")
    scene.coordinator.work_off()
    assert [(one["state"], one["context"]) for one in github.statuses(queued)] == [
        ("pending", "phonerack/kernels"),
        ("error", "phonerack/kernels"),
    ]


@pytest.mark.slow
def test_a_first_failure_stays_when_the_queue_drops_it_and_no_status_stays_pending(scene):
    coordinator, queue = scene.coordinator, scene.github.queue
    scene.open()
    scene.settle()
    coordinator.work_off()
    failed = queue.add(1)
    hear(scene)
    attempt, _ = coordinator.take()
    coordinator.report(attempt, 0, status="failed")
    scene.settle()
    queue.drop(1)
    again = queue.add(1)
    hear(scene)
    assert (scene.status(failed)[0], scene.statuses_of_runs()[1:]) == ("failure", ["cancelled", "running"])
    coordinator.call("DELETE", "/projects/kernels")
    wait_for(lambda: scene.status(again) == ("error", "Cancelled: its project was removed"), 20)
    assert scene.statuses_of_runs()[2] == "cancelled"


@pytest.mark.slow
def test_branches_that_the_queue_left_behind_start_nothing_and_polling_them_is_free(scene):
    github = scene.github
    scene.open()
    github.git.point("refs/heads/gh-readonly-queue/main/notes", scene.head)
    queued = github.queue.add(1)
    github.edit_pull(1, state="closed")
    hear(scene)
    hear(scene)
    assert (scene.coordinator.runs(), github.statuses(queued), scene.problems()) == ([], [], [])
    assert [call.status for call in github.requests if "matching-refs" in call.path][-1] == 304


@pytest.mark.slow
@scenes({"app": True})
def test_an_entry_may_leave_while_its_files_are_fetched(scene, monkeypatch):
    coordinator, queue = scene.coordinator, scene.github.queue
    plan, started, go_on = coordinator.farm.plan, threading.Event(), threading.Event()

    def slow_plan(*arguments):
        started.set()
        go_on.wait(60)
        return plan(*arguments)

    open_in_turn(scene, ("a.c", {}), ("b.c", {}))
    first = queue.add(1)
    scene.settle()
    monkeypatch.setattr(coordinator.farm, "plan", slow_plan)
    with coordinator.triggers.running():
        queue.add(2)
        assert started.wait(60)
        queue.drop(1)
        wait_for(lambda: scene.status(first) == ("error", "Cancelled: it left the merge queue"), 20)
        go_on.set()
        wait_for(lambda: scene.github.app.runs_of(queue.entries[2].head), 20)
    assert queue_runs(scene).keys() == {first, queue.entries[2].head}


@pytest.mark.slow
def test_approving_a_forks_new_head_does_not_run_the_one_that_was_queued(scene):
    scene.open(fork=True)
    scene.settle()
    queued = scene.github.queue.add(1)
    hear(scene)
    scene.push()  # and the queue's branch stays
    scene.github.comment(1, "maintainer", f"/phonerack approve {scene.head}")
    hear(scene)
    assert queue_runs(scene) == {}
    assert scene.status(queued) == ("error", "Could not start: pull request 1 has changed since it was queued")


@pytest.mark.slow
def test_an_entry_stops_waiting_for_a_merged_one_whose_branch_stays(scene):
    github = scene.github
    open_in_turn(scene, ("a.c", {"fork": True}), ("b.c", {}))
    _, behind = github.queue.add(1), github.queue.add(2)
    hear(scene)
    ahead = github.queue.entries[1]
    assert (queue_runs(scene), scene.status(behind)[0]) == ({}, "pending")
    github.queue.merge(1)
    github.git.point(ahead.ref, ahead.head)
    hear(scene)
    assert queue_runs(scene).keys() == {behind}
