"""A project that signs in as a GitHub App, against the stand-in."""

import json
from dataclasses import replace

import httpx
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from orchestrator.notify.outbox import STATUS, queue
from tests.support.coordinator import TWO_CELLS
from tests.support.github.app import pem_of, private_key
from tests.support.github.hooks import signature
from tests.support.github.scene import scenes
from tests.support.github.shapes import REPOSITORY_ID
from tests.support.projects import phonerack
from workers.client.http import Refused

pytestmark = scenes({"app": True})


def check_runs(scene, name=None):
    return [(run["status"], run["conclusion"]) for run in scene.github.app.runs_of(scene.head, name)]


def press(scene, button="run", user="maintainer", run=None):
    scene.github.app.press(run or scene.github.app.runs_of(scene.head)[-1], user, button)
    scene.settle()


def test_one_check_run_carries_the_report_though_replies_are_lost(scene):
    github, farm = scene.github, scene.coordinator.farm
    farm.settings = replace(farm.settings, public_url="https://farm.example.org")
    github.lose_next_reply("POST", "/check-runs")
    github.lose_next_reply("PATCH", "/check-runs")
    github.lose_next_reply("POST", "/comments")
    scene.open()
    namesake = {"id": 1 << 40, "name": "phonerack/kernels", "head_sha": scene.head, "app": {"id": 1}}
    github.app.check_runs.append(namesake | {"status": "queued", "conclusion": None})
    github.comment(1, "lab-bot", "Not the App's\n\n<!-- phonerack: kernels -->")
    for _ in range(3):
        scene.settle(seconds=5)
    assert check_runs(scene)[1:] == [("in_progress", None)]
    scene.coordinator.work_off(host="failed")
    scene.settle(seconds=5)

    [comment], run = scene.comments(), github.app.check_runs[1]
    assert check_runs(scene) == [("queued", None), ("completed", "failure")]
    assert (run["name"], run["details_url"]) == ("phonerack/kernels", "https://farm.example.org/runs/1")
    assert comment.startswith(run["output"]["summary"]) and run["output"]["summary"].startswith("**Fails: ")
    assert (github.statuses(scene.head), scene.problems(), github.replies_to_lose) == ([], [], [])


def test_no_verdict_does_not_pass_and_each_button_tests_again_once(scene):
    github, coordinator = scene.github, scene.coordinator
    scene.open()
    scene.settle()
    press(scene)  # while it is being tested
    coordinator.call("POST", "/runs/1/cancel")
    scene.settle()
    assert (check_runs(scene), scene.statuses_of_runs()) == ([("completed", "action_required")], ["cancelled"])
    [button] = github.app.check_runs[0]["actions"]
    press(scene, user="reader")
    press(scene, "another button")
    assert len(coordinator.runs()) == 1

    for count, one in enumerate(("run", "suite", button["identifier"]), 2):
        press(scene, one)
        assert check_runs(scene)[count - 1 :] == [("in_progress", None)]
        coordinator.work_off()
    coordinator.restart_triggers()
    for delivery in list(github.deliveries):
        github.redeliver(delivery)
    scene.settle()
    assert scene.statuses_of_runs() == ["cancelled"] + ["passed"] * 3


@pytest.mark.slow
def test_a_button_approves_no_fork_and_tests_no_other_commit(scene):
    scene.open(fork=True)
    scene.settle()
    for button in ("run", "suite", "rerun"):
        press(scene, button)
    assert (scene.coordinator.runs(), check_runs(scene)) == ([], [("queued", None)])
    scene.open(branch="own")
    scene.settle()
    old = scene.github.app.check_runs[-1]
    scene.push(2)
    scene.settle()
    scene.coordinator.work_off()
    press(scene, run=old)
    assert (scene.statuses_of_runs(), old["conclusion"]) == (["cancelled", "passed"], "action_required")


@pytest.mark.slow
def test_tokens_are_narrow_and_renewed_early_or_once_refused(scene):
    github, app = scene.github, scene.github.app
    for _ in range(13):
        scene.settle(minutes=10)
    assert 401 not in {call.status for call in github.requests if "/repos/" in call.path and "install" not in call.path}
    lookup, *grants = app.grants.values()
    needed = {"checks": "write", "pull_requests": "write", "contents": "read", "metadata": "read"}
    assert (lookup.permissions, len(grants)) == ({"metadata": "read"}, 3)
    assert all((grant.permissions, grant.repository_ids) == (needed, [REPOSITORY_ID]) for grant in grants)

    app.grants.clear()
    app.installation += 1  # it was removed, and installed again
    github.rename("acme/renamed")
    scene.open()
    scene.settle()
    assert (scene.status()[0], scene.problems(), len(app.grants)) == ("pending", [], 1)
    assert not any(token in json.dumps(scene.coordinator.client.pages("/projects")) for token in app.grants)


@pytest.mark.slow
def test_posts_wait_for_a_rate_limit_and_for_the_installation_whatever_the_token(scene):
    github, app = scene.github, scene.github.app
    scene.open()
    scene.settle()
    github.limit_next("secondary", 4000)  # the stand-in notes any call before that ends
    scene.coordinator.work_off()
    scene.coordinator.restart_triggers()
    scene.settle(seconds=3700)
    installation, app.installation = app.installation, None
    app.grants.clear()
    scene.settle(minutes=10)
    scene.settle(minutes=15)
    assert scene.status()[0] == "pending"
    assert any("a status waits: the App phone-lab is not installed" in problem for problem in scene.problems())
    app.installation = installation
    scene.settle(minutes=15)
    assert (scene.status()[0], len(scene.comments()), scene.problems()) == ("success", 1, [])


def test_registering_names_what_is_wrong_with_the_app(scene):
    github, app = scene.github, scene.github.app
    locked = pem_of(private_key("the App's"), serialization.BestAvailableEncryption(b"passphrase"))
    for key, cause in (
        (None, "needs its private key"),
        (app.pem[:500] + app.pem[-31:], "not a whole RSA private key"),
        (locked, "not a whole RSA private key"),
        (pem_of(ec.generate_private_key(ec.SECP256R1())), "not a whole RSA private key"),
        (pem_of(private_key("another")), "does not take this key for App 40417"),
    ):
        with pytest.raises(Refused, match=cause):
            scene.register(name="other", secrets={"github_app_key": key})
    with pytest.raises(Refused, match="does not take this key for App 7; check the id"):
        scene.register(name="other", github_app="7")
    with pytest.raises(Refused, match="not installed on acme/lab"):
        scene.register(name="other", config_repo=github.clone_url.replace("kernels", "lab"))
    app.permissions = {"checks": "read", "contents": "read", "metadata": "read"}
    with pytest.raises(Refused, match="lacks 'Checks: write' and 'Pull requests: write' on acme/kernels"):
        scene.register(replace=True, secrets={})
    app.installation = None
    with pytest.raises(Refused, match="not installed on acme/kernels"):
        scene.register(name="other")


@pytest.mark.slow
def test_the_projects_of_an_app_share_one_webhook_and_hear_only_their_own_events(scene):
    github, coordinator = scene.github, scene.coordinator
    second = scene.register(name="second")
    assert (coordinator.url + second["webhook_path"], second["webhook_secret"]) == (scene.hook, scene.secret)
    github.set_webhook(scene.hook, secret := "a-secret-that-was-changed", of_app=True)
    assert github.deliveries[-1].status == 401
    scene.register(name="second", replace=True, secrets={"webhook_secret": secret})
    scene.open()
    scene.settle()
    coordinator.work_off()
    press(scene, run=github.app.runs_of(scene.head, "phonerack/second")[0])
    assert sorted(run["project"] for run in coordinator.runs()) == ["kernels", "second", "second"]

    coordinator.call("DELETE", "/projects/second")
    github.hold_deliveries = True
    press(scene, "suite")
    github.queue.add(1)
    github.comment(1, "maintainer", "/phonerack rerun")
    last = [
        next(one for one in github.deliveries[::-1] if one.event == event)
        for event in ("check_suite", "merge_group", "issue_comment")
    ]
    for repository, is_noted in (({"id": 5, "full_name": "acme/other"}, False), (github.shapes.repository(), True)):
        for delivery in last:
            body = json.dumps(delivery.payload | {"repository": repository}).encode()
            headers = delivery.headers | {"X-Hub-Signature-256": signature(secret, body)}
            assert httpx.post(scene.hook, content=body, headers=headers, trust_env=False).json() == {"noted": is_noted}
        assert bool(coordinator.triggers.due()) == is_noted


@pytest.mark.slow
def test_a_post_that_an_older_release_queued_becomes_a_check_run(scene):
    scene.github.hold_deliveries = True
    scene.open()
    content = {"name": "phonerack/old", "state": "error", "description": "No verdict: *noise*", "link": None}
    with scene.coordinator.database.writing() as session:
        queue(session, "kernels", STATUS, scene.head, content, scene.coordinator.farm.clock.now())
    scene.settle()
    [run] = scene.github.app.runs_of(scene.head, "phonerack/old")
    assert (run["conclusion"], run["output"]["title"]) == ("action_required", "No verdict: *noise*")


@pytest.mark.slow
def test_a_missing_config_that_lives_on_another_branch_lets_nothing_through(scene):
    project, github = scene.coordinator.project, scene.github
    project.git("checkout", "--quiet", "-B", "lab", "main")
    project.commit({"phonerack.yml": TWO_CELLS + "\n"})
    github.push(project.path, "lab")
    scene.register(replace=True, config_branch="lab")
    scene.open()
    scene.settle()
    project.git("checkout", "--quiet", "lab")
    project.git("rm", "--quiet", "phonerack.yml")
    project.commit({})
    github.push(project.path, "lab")
    project.git("checkout", "--quiet", "topic")
    scene.push()
    queued = github.queue.add(1)
    scene.settle()
    assert (scene.status()[0], scene.status(queued)[0]) == ("error", "error")


@pytest.mark.slow
def test_the_command_takes_the_key_as_people_keep_it(scene, cli_on_coordinator, tmp_path, monkeypatch):
    github, app = scene.github, scene.github.app
    (file := tmp_path / "app.pem").write_text("\ufeff" + app.pem, newline="\r\n")
    add = ["project", "add", "second", github.clone_url, "--github-api", github.api_url, "--github-app", app.client_id]
    added = phonerack(*add, "--github-app-key", file)
    assert f"/github-apps/{app.client_id}/webhook" in added.stdout and "Merge group" in added.stdout
    monkeypatch.setenv("PHONERACK_GITHUB_APP_KEY", app.pem.replace("\n", "\\n"))
    assert phonerack(*add, "--replace").returncode == 0
    assert app.pem.splitlines()[1] not in phonerack("project", "list", "--json").stdout
