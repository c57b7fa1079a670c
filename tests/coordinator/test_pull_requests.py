"""A coordinator and a stand-in for GitHub, with real git between them. The test plays the workers and the clock."""

import hmac
import itertools
import json
import os
import socket
import threading
from dataclasses import replace

import httpx
import pytest
from sqlalchemy import func, select

from orchestrator.forges.http import Postponed
from orchestrator.forges.interface import Status
from orchestrator.store.trigger_tables import PullRequest
from orchestrator.triggers.pull_requests.events import Polling
from orchestrator.web.projects import MOST_DELIVERY_BYTES
from tests.support.coordinator import TWO_CELLS
from tests.support.github.scene import RULES, scenes
from tests.support.helpers import wait_for
from workers.client.http import Refused


@scenes({"enterprise": True}, {"unreachable": True})
def test_the_head_is_compared_with_the_merge_base_under_the_targets_config(scene):
    merge_base = scene.coordinator.project.git("rev-parse", "main")
    scene.push_main({"phonerack.yml": TWO_CELLS.replace("main:", "newer:")})
    scene.coordinator.project.git("branch", "--force", "old", merge_base)
    scene.coordinator.project.git("checkout", "--quiet", "old")
    scene.head = scene.coordinator.project.commit({"phonerack.yml": TWO_CELLS.replace("main:", "loosened:")})
    scene.github.open_pull(scene.coordinator.project.path, "old")
    scene.settle(seconds=0 if scene.github.deliveries else 60)

    [run] = scene.coordinator.runs()
    assert (run["trigger"], run["head"]["commit"], run["base"]["commit"]) == ("pull_request", scene.head, merge_base)
    assert (scene.suites(), scene.status()[0], scene.comments()) == (["newer"], "pending", [])
    scene.coordinator.work_off()
    assert (scene.status()[0], scene.comments()[0][:10]) == ("success", "**Passes: ")


def test_repeated_and_late_deliveries_start_nothing_twice(scene):
    scene.github.hold_deliveries = True
    scene.open()
    scene.push()
    for _ in range(2):
        for delivery in scene.github.deliveries[::-1]:
            assert scene.github.redeliver(delivery) == 202
            scene.settle()
        scene.coordinator.work_off()
        scene.coordinator.restart_triggers()
    scene.settle()
    fetches = scene.github.git_requests
    scene.github.redeliver(scene.github.deliveries[1])
    scene.settle(seconds=61)
    assert [run["head"]["commit"] for run in scene.coordinator.runs()] == [scene.head]
    assert [one["state"] for one in scene.github.statuses(scene.head)] == ["pending", "success"]
    assert scene.github.git_requests == fetches


def test_a_push_cancels_the_old_run_and_so_does_closing(scene):
    other = scene.coordinator.submit()
    scene.open()
    scene.settle()
    attempt, order = scene.coordinator.take()
    assert order.against == ["base"]  # it went ahead of the other work
    scene.coordinator.call("POST", f"/runs/{other}/cancel")
    first, _ = scene.head, scene.push()
    scene.settle()
    assert scene.statuses_of_runs() == ["cancelled", "running"]
    assert scene.coordinator.beat((attempt, "a")).attempts == []
    assert scene.status(first) == ("error", f"Cancelled: {scene.head[:7]} was pushed")
    scene.coordinator.finish(attempt, "cancelled")

    scene.github.edit_pull(1, state="closed")
    scene.settle()
    assert (scene.statuses_of_runs(), scene.comments()) == (["cancelled"] * 2, [])
    scene.coordinator.turn()
    scene.github.edit_pull(1, state="open")
    scene.settle()
    scene.coordinator.work_off()
    for state in ("closed", "open"):
        scene.github.edit_pull(1, state=state)
        scene.settle()
    assert (scene.statuses_of_runs()[2:], scene.status()[0]) == (["passed"], "success")


def test_a_new_target_is_a_new_comparison(scene):
    scene.open()
    stacked_on = scene.head
    scene.push()
    scene.settle()
    scene.github.push(scene.coordinator.project.path, "stack", stacked_on)
    scene.github.edit_pull(1, base="stack")
    scene.settle()
    assert (scene.statuses_of_runs(), scene.status()[0]) == (["cancelled", "running"], "pending")
    assert scene.coordinator.runs()[1]["base"]["commit"] == stacked_on


def test_a_verdict_holds_only_under_the_config_that_gave_it(scene):
    project, github = scene.coordinator.project, scene.github
    for branch, change in (("bare", ("rm", "phonerack.yml")), ("loose", ("status",))):
        project.git("checkout", "--quiet", "-B", branch, "main")
        project.git(*change)
        project.commit({"phonerack.yml": TWO_CELLS.replace("main:", "lax:")} if branch == "loose" else {})
        github.push(project.path, branch)
    scene.open(base="loose")
    scene.settle()
    scene.coordinator.work_off()
    github.edit_pull(1, base="main")
    scene.settle()
    assert (scene.statuses_of_runs(), scene.suites(), scene.status()[0]) == (["passed", "running"], ["main"], "pending")
    github.edit_pull(1, base="bare")
    scene.settle()
    assert (scene.statuses_of_runs()[1], scene.status()[1]) == ("cancelled", "Not tested: its target has no config")

    scene.coordinator.register(
        github.clone_url, forge="github", forge_api=github.api_url, replace=True, config_branch="loose"
    )
    scene.push()
    scene.settle()
    assert scene.suites() == ["lax"]


@scenes({"config": TWO_CELLS + "pull_requests: {branches: main}"})
def test_a_second_pull_request_with_the_same_head_cannot_overwrite_a_verdict(scene):
    project, github = scene.coordinator.project, scene.github
    github.push(project.path, "release")
    scene.open()
    scene.settle()
    scene.coordinator.work_off(host="failed")
    github.open_pull(project.path, "untested", base="release", fork=True)
    github.open_pull(project.path, "unapproved", fork=True)
    scene.settle()
    assert [one["state"] for one in github.statuses(scene.head)] == ["pending", "failure"]
    for state, shown in (("closed", "pending"), ("open", "failure")):
        github.edit_pull(1, state=state)
        scene.settle()
        assert scene.status()[0] == shown


def test_closing_frees_the_phones_while_another_pull_requests_files_are_fetched(scene, monkeypatch):
    coordinator, plan, started, go_on = (
        scene.coordinator,
        scene.coordinator.farm.plan,
        threading.Event(),
        threading.Event(),
    )

    def slow_plan(*arguments):
        started.set()
        go_on.wait(60)
        return plan(*arguments)

    scene.open()
    scene.settle()
    scene.open(branch="heavy")
    monkeypatch.setattr(coordinator.farm, "plan", slow_plan)
    with coordinator.triggers.running():
        started.wait(60)
        scene.github.edit_pull(1, state="closed")
        wait_for(lambda: scene.statuses_of_runs() == ["cancelled"], 20)
        scene.github.edit_pull(1, state="open")  # so that its own look finds it as it was
        go_on.set()
        wait_for(lambda: scene.statuses_of_runs() == ["cancelled", "running", "running"], 20)


@scenes({"config": RULES})
def test_paths_labels_and_drafts_choose_suites(scene):
    scene.open({"docs/a.txt": "a", "src/notes.md": "a"})
    scene.settle()
    assert (scene.coordinator.runs(), scene.comments()) == ([], [])
    assert scene.status() == ("success", "Not tested: no rule chooses a suite for this change")
    scene.github.edit_pull(1, draft=True)
    scene.push(files={"src/cpu.c": "a"})
    scene.settle()
    assert (scene.coordinator.runs(), scene.status()) == ([], ("pending", "Not tested yet: this is a draft"))
    scene.github.edit_pull(1, draft=False)
    scene.settle()
    assert scene.suites() == ["cpu"]
    scene.push(files={"src/npu/深 入.c": "a"})
    scene.github.edit_pull(1, labels=["benchmark"])
    scene.settle()
    assert scene.suites() == ["cpu", "npu", "long"]
    scene.coordinator.work_off(host="failed")
    scene.github.edit_pull(1, labels=["other"])
    scene.settle()
    assert (scene.statuses_of_runs(), scene.status()[0]) == (["cancelled", "failed"], "failure")


def test_lab_trouble_is_an_error_and_a_maintainer_can_ask_again(scene):
    scene.open()
    scene.settle()
    scene.coordinator.beat(phones=[])
    scene.coordinator.let_pass(minutes=11)
    scene.coordinator.work_off()
    assert scene.status()[0] == "error"
    assert scene.comments()[0].startswith("**No verdict: suite main did not finish on pixel")
    assert "0 of 1 phone" in scene.comments()[0] and "None" not in scene.comments()[0]
    scene.github.comment(1, "outsider", "/phonerack rerun")
    scene.settle()
    assert len(scene.coordinator.runs()) == 1
    scene.github.comment(1, "maintainer", "/phonerack rerun\r\nThe cable is back.")
    for _ in range(2):
        scene.settle(minutes=1)
        scene.github.comment(1, "reader", "Thanks")
    assert len(scene.coordinator.runs()) == 2


def test_a_fork_waits_for_a_maintainer_to_approve_that_exact_commit(either_database, scene):
    scene.open(fork=True)
    scene.settle()
    [request], line = scene.comments(), f"/phonerack approve {scene.head}"
    assert (request.startswith("**Waiting for a maintainer"), f"\n{line}\n" in request) == (True, True)
    for user in ("outsider", "reader", "triager"):
        scene.github.comment(1, user, line)
    for text in (line[:-33], f"> {line}", f"Do not\n{line}", f"{line} only after the fix", "/phonerack rerun"):
        scene.github.comment(1, "maintainer", text)
    scene.settle()
    assert (scene.coordinator.runs(), scene.status()[0]) == ([], "pending")

    scene.github.hold_deliveries = True
    scene.github.comment(1, "maintainer", line)
    scene.push()  # before the lab has heard of the approval
    scene.github.delete_fork(1)
    scene.settle(minutes=1)
    assert (scene.coordinator.runs(), scene.head in scene.comments()[0]) == ([], True)

    for number in range(120):
        scene.github.comment(1, "outsider", f"Comment {number}, so that the approval is on the second page")
    scene.github.comment(1, "maintainer", f"/phonerack approve {scene.head}")
    scene.settle(minutes=1)
    [run] = scene.coordinator.runs()
    assert (run["head"]["commit"], run["trusted"], scene.status()[0]) == (scene.head, False, "error")
    assert "the farm has no untrusted phone" in scene.comments()[0]


def test_a_pull_request_cannot_read_the_coordinators_files(scene):
    project = scene.coordinator.project
    scene.open()
    (project.path / "loot").symlink_to(scene.coordinator.settings.home)
    scene.push()
    scene.settle()
    assert (scene.coordinator.runs(), scene.status()[0]) == ([], "error")
    assert "leads outside the repository" in scene.comments()[0] and "phonerack home" not in scene.comments()[0]


def test_a_broken_config_on_the_target_is_an_error_and_none_is_silence(scene):
    scene.push_main({"phonerack.yml": TWO_CELLS + "pull_requests:\n  suites: mian"})
    scene.open()
    scene.settle()
    assert scene.status()[1].startswith("Could not start: phonerack.yml:9: pull_requests.suites: no suite is called")
    scene.coordinator.project.git("checkout", "--quiet", "main")
    scene.coordinator.project.git("rm", "--quiet", "phonerack.yml")
    scene.push_main({})
    scene.open(branch="other")
    scene.settle()
    assert (scene.github.statuses(scene.head), scene.comments(2)) == ([], [])


def test_the_labs_secrets_stay_out_of_posts(scene, tmp_path):
    github, url = scene.github, scene.github.url.replace("//", "//ci:hunter2@") + "/lib.so?sig=hunter3"
    added = TWO_CELLS.replace("{dir: .}", "{dir: ., add: [%s]}")
    scene.push_main({"phonerack.yml": added % json.dumps({"url": url, "sha256": "a" * 64})})
    scene.open()
    scene.settle()
    assert f"{github.url}/lib.so" in scene.comments()[0] and "hunter" not in f"{scene.comments()} {scene.status()}"

    (folder := tmp_path / "lab").mkdir()
    (folder / "c.yml").write_text(added % "unreleased-chip.so")
    apart = {"config": str(folder / "c.yml"), "folders": [str(folder)]}
    scene.coordinator.register(github.clone_url, forge="github", forge_api=github.api_url, replace=True, **apart)
    scene.push()
    scene.settle()
    assert "config must be fixed" in scene.comments()[0] and "unreleased" not in f"{scene.comments()} {scene.status()}"
    assert "unreleased-chip.so" in scene.problems()[0]


@scenes({"unreachable": True})
def test_passing_refusals_lose_nothing(scene):
    github = scene.github
    github.refuse("GET", "/pulls/1", 404, "Not Found")
    github.refuse("GET", "/permission", 403, "Must have push access to view collaborator permission.")
    github.refuse("POST", "/statuses", 422, "No commit found for SHA")
    scene.open(fork=True)
    github.comment(1, "maintainer", f"/phonerack approve {scene.head}")
    scene.settle(minutes=1)
    scene.settle(seconds=5)
    assert scene.comments()[0].startswith("**Waiting") and "cannot tell who is a maintainer" in scene.problems()[-1]
    scene.settle(seconds=5)
    assert scene.status()[0] == "pending"
    scene.settle(minutes=1)
    assert (len(scene.coordinator.runs()), scene.problems()) == (1, [])


def test_a_limit_that_names_no_time_is_waited_out_ever_longer(scene):
    scene.open()
    scene.settle()
    scene.github.refuse("POST", "", 422, "Validation Failed", 3, errors=[{"message": "was submitted too quickly"}])
    scene.coordinator.work_off()
    for _ in range(8):
        scene.coordinator.settle(seconds=62)  # with a poll each time that there is no pause
    times = [request.time for request in scene.github.requests if request.method == "POST"][1:5]
    assert [round((later - earlier) / 62) for earlier, later in itertools.pairwise(times)] == [1, 2, 4]
    assert (scene.status()[0], len(scene.comments())) == ("success", 1)


def test_the_comment_is_made_once_whatever_happens_to_it(scene):
    scene.open()
    planted = scene.github.comment(1, "outsider", "Mine\n\n<!-- phonerack: kernels -->")
    scene.settle()
    scene.github.lose_next_reply("POST", "/comments")
    scene.coordinator.work_off()
    assert "a comment waits: no answer from" in scene.problems()[0]
    scene.settle(seconds=5)
    assert (len(scene.comments()), scene.problems()) == (1, [])
    scene.github.delete_comment(scene.github.comments(1)[1]["id"])
    scene.github.rename("acme/renamed")
    scene.push()
    scene.settle()
    assert [text[:10] for text in scene.comments()] == ["**Testing "]
    assert [one["body"][:4] for one in scene.github.comments(1) if one["id"] == planted] == ["Mine"]


def test_posts_survive_an_outage_and_a_restart_and_only_the_latest_is_sent(either_database, scene):
    scene.open()
    scene.settle()
    scene.github.down = True
    scene.coordinator.work_off(host="failed")
    asked = len(scene.github.requests)
    for _ in range(20):
        scene.coordinator.settle(seconds=10)
    assert len(scene.github.requests) - asked < 4 + 2 * 12  # the polls, and ever fewer tries
    assert any("a status waits: GitHub answered 503" in problem for problem in scene.problems())
    scene.coordinator.restart_triggers()
    scene.github.down = False
    scene.settle(minutes=15)
    assert ([one["state"] for one in scene.github.statuses(scene.head)], scene.problems()) == (
        ["pending", "failure"],
        [],
    )
    assert [text[:9] for text in scene.comments()] == ["**Fails: "]


def test_rate_limits_are_obeyed_even_across_a_restart(scene):
    scene.open()
    scene.settle()
    limits = [("secondary-bare", 60, 429), ("secondary", 200, 403), ("primary", 200, 403)]
    for limit in limits:
        scene.github.limit_next(*limit)
    scene.coordinator.work_off()
    for kind, seconds, _ in limits:
        scene.coordinator.restart_triggers()
        scene.github.edit_pull(1, title=f"A hint in the {kind} pause")
        scene.settle(seconds=seconds - 10)
        assert scene.status()[0] == "pending"
        scene.settle(seconds=15)
    assert (scene.status()[0], len(scene.comments())) == ("success", 1)


@scenes({"unreachable": True})
def test_polling_pages_through_a_backlog_and_is_free_when_nothing_changes(scene):
    scene.open()
    for number in range(2, 105):
        scene.github.pulls[number] = replace(scene.github.pulls[1], number=number)
    polling = Polling(scene.coordinator.farm)
    polling.work(scene.coordinator.farm.project("kernels"))
    polling.work(scene.coordinator.farm.project("kernels"))
    with scene.coordinator.database.reading() as session:
        assert session.scalar(select(func.count()).where(PullRequest.look_at.is_not(None))) == 104
    assert [request.status for request in scene.github.requests[-3:]] == [200, 200, 304]


def test_writes_stay_under_the_hourly_limit(scene):
    scene.open()
    scene.github.latency, forge = 0, scene.coordinator.farm.project("kernels").forge
    with pytest.raises(Postponed) as postponed:
        for number in range(501):
            forge.set_status(
                Status(commit=scene.head, name="a name", state="pending", description=f"\N{ROCKET}{number}\n" * 200)
            )
    assert len(scene.github.statuses(scene.head)) == 450 - 2  # which tried the token
    scene.coordinator.farm.clock.time = postponed.value.until
    forge.set_status(Status(commit=scene.head, name="a name", state="success", description=""))


def test_git_trouble_is_waited_out_and_after_a_while_told(scene, monkeypatch):
    scene.open()
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "none")
    scene.settle()
    assert (scene.github.statuses(scene.head), "cannot fetch" in scene.problems()[0]) == ([], True)
    scene.settle(minutes=11)
    assert scene.status() == ("error", "Could not start: the farm has a fault")
    monkeypatch.delenv("GIT_ALLOW_PROTOCOL")
    [mirror] = scene.coordinator.settings.mirrors.iterdir()
    for lock in ("HEAD.lock", "refs/heads/topic.lock"):  # as a git that was killed leaves them
        (mirror / lock).touch()
        os.utime(mirror / lock, (0, 0))
    scene.settle(minutes=11)
    assert (scene.statuses_of_runs(), scene.status()[0], scene.problems()) == (["running"], "pending", [])
    assert scene.github.token not in json.dumps(scene.coordinator.client.pages("/projects"))


def test_only_signed_deliveries_of_a_sane_size_are_heard(scene):
    def deliver(body, secret=scene.secret, event="pull_request", url=scene.hook, signature=None):
        signed = signature or f"sha256={hmac.new(secret.encode(), body, 'sha256').hexdigest()}".encode()
        headers = {"X-GitHub-Event": event} | ({"X-Hub-Signature-256": signed} if secret else {})
        return httpx.post(url, content=body, headers=headers, trust_env=False, timeout=30).status_code

    scene.github.hold_deliveries = True
    scene.open()
    body, asked = scene.github.deliveries[-1].body, len(scene.github.requests)
    refused = [
        deliver(body, secret="another secret"),
        deliver(body, secret=""),
        deliver(body, signature=b"sha256=\xe9"),
        deliver(body + b" ", signature=scene.github.deliveries[-1].headers["X-Hub-Signature-256"].encode()),
        deliver(body, url=scene.hook.replace("kernels", "other")),
    ]
    assert refused == [401] * 5
    odd = (b"{", b"[]", b"[" * 100_000, b'{"pull_request": {"number": 1e999}}', b"payload=\xff")
    assert ({deliver(one) for one in odd}, deliver(body, event="star")) == ({400}, 202)
    with socket.create_connection(("127.0.0.1", httpx.URL(scene.hook).port), timeout=30) as link:
        length = MOST_DELIVERY_BYTES + 1
        link.sendall(
            f"POST {httpx.URL(scene.hook).path} HTTP/1.1\r\nHost: x\r\nContent-Length: {length}\r\n\r\n".encode()
        )
        assert link.recv(100).startswith(b"HTTP/1.1 413")
    chunks = (bytes(1 << 20) for _ in range(5))
    assert httpx.post(scene.hook, content=chunks, trust_env=False, timeout=30).status_code == 413
    scene.settle()
    assert (scene.coordinator.runs(), len(scene.github.requests)) == ([], asked)

    assert deliver(b'{"pull_request": {"number": 99}}') == deliver(body) == 202
    scene.settle()
    scene.settle(minutes=11)
    assert (len(scene.coordinator.runs()), scene.problems()) == (1, [])


def test_registering_names_what_is_wrong_with_the_forge_and_removing_stops_the_work(scene):
    github, good = scene.github, {"forge": "github", "forge_api": scene.github.api_url, "name": "other"}
    token = {"forge_token": github.token}
    for repo, more, cause in (
        (github.clone_url, {}, "needs a token"),
        (github.clone_url, {"secrets": {"forge_token": "wrong"}}, "401.*Bad credentials"),
        (github.clone_url.replace("kernels", "x"), {"secrets": token}, "is acme/x its name"),
        (scene.coordinator.project.path.as_uri(), {"secrets": token}, "not the address of a GitHub repository"),
        (github.clone_url, {"secrets": token, "forge_api": "http://github.invalid/api/v3"}, "unencrypted"),
    ):
        with pytest.raises(Refused, match=cause):
            scene.coordinator.register(repo, **good | more)
    scene.open()
    scene.settle()
    again = scene.coordinator.register(github.clone_url, **good | {"name": "kernels"}, replace=True, poll_s=600)
    assert (again["webhook_secret"], scene.statuses_of_runs()) == (scene.secret, ["running"])
    github.rename("acme/renamed")
    scene.coordinator.register(github.clone_url, **good | {"name": "kernels"}, replace=True, secrets=token)
    wait_for(lambda: scene.status() == ("error", "Cancelled: its project was changed"), 20)
    github.comment(1, "maintainer", "/phonerack rerun")
    scene.settle()
    scene.coordinator.call("DELETE", "/projects/kernels")
    wait_for(lambda: scene.status() == ("error", "Cancelled: its project was removed"), 20)
    scene.push()
    scene.settle(hours=1)
    assert (scene.statuses_of_runs(), github.deliveries[-1].status) == (["cancelled"] * 2, 401)


def test_the_status_turns_red_at_the_first_failure_and_the_comment_is_completed_later(scene):
    scene.open()
    scene.settle()
    attempt, _ = scene.coordinator.take()
    scene.coordinator.report(attempt, 0, status="failed")
    scene.settle()
    assert (scene.status()[0], scene.statuses_of_runs()) == ("failure", ["running"])
    assert "the rest is still being measured" in scene.comments()[0]
    scene.coordinator.report(attempt, 1)
    scene.coordinator.finish(attempt)
    scene.settle()
    [comment] = scene.comments()
    assert (scene.status()[0], comment[:8], "still being measured" in comment) == ("failure", "**Fails:", False)
