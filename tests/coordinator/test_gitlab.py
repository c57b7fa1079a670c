"""What is particular to GitLab, against its stand-in: pipelines, quick actions, tokens and addresses."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.forges.gitlab.forge import without_quick_actions
from orchestrator.forges.gitlab.rest_api import locate
from orchestrator.forges.http import Postponed, RequestRejected
from orchestrator.forges.interface import Status
from tests.support.forges import on_stand_in
from tests.support.gitlab import running_gitlab
from tests.support.projects import phonerack
from workers.client.http import Refused
from workers.common.errors import UsageError

CI, NAME = {".gitlab-ci.yml": "build: {script: make}"}, "phonerack/kernels"


@pytest.fixture
def hosted(coordinator, tmp_path):
    with on_stand_in(coordinator, "gitlab", running_gitlab(tmp_path / "gitlab")) as hosted:
        yield hosted


def post(hosted, state, description="why"):
    hosted.forge.set_status(Status(commit=hosted.head, name=NAME, state=state, description=description, number=1))


@pytest.mark.parametrize("kind", ["branch", "head", "merge"])
def test_a_merge_needs_both_ci_and_a_passing_verdict(hosted, kind):
    site = hosted.register().site
    hosted.open(files=CI)
    for ci in ("failed", "running", "canceled", "success"):
        pipeline = site.run_ci(1, kind, build=ci)
        for state in ("pending", "failure", "error", "success"):
            post(hosted, state)
            assert (hosted.state(), site.may_merge(1)) == (state, ci == state == "success")
        assert site.requests[1].head_pipeline is pipeline
    hosted.push()  # the head pipeline is still the last commit's
    with pytest.raises(RequestRejected, match="waits for CI"):
        post(hosted, "failure")
    assert (len(site.pipelines), pipeline.status) == (4, "success")


@pytest.mark.parametrize(
    "setting", [{"auto_devops_enabled": True}, {"ci_config_path": "ci.yml@acme/rules"}, None], ids=str
)
def test_no_pipeline_is_started_where_ci_may_yet_start_one(hosted, setting):
    site = hosted.register().site
    hosted.open()
    site.settings |= setting or {}
    if not setting:  # only the target has the file
        hosted.project.commit(CI)
        site.push(hosted.project.path, "main")
    with pytest.raises(RequestRejected, match="waits for CI"):
        post(hosted, "success")
    assert site.pipelines == []
    site.settings["builds_access_level"] = "disabled"
    post(hosted, "success")
    assert site.may_merge(1)


def test_a_pass_does_not_turn_a_broken_or_skipped_pipeline_green(hosted):
    site = hosted.register().site
    hosted.open(files=CI)
    broken = site.run_ci(1, without_jobs="failed")
    with pytest.raises(RequestRejected, match="has no jobs"):
        post(hosted, "success")
    assert broken.status == "failed"
    for jobs in ({}, {"deploy": "manual"}):
        skipped, seen = site.run_ci(1, without_jobs="skipped", **jobs), []
        for number, state in enumerate(("pending", "pending", "success", "failure", "success")):
            post(hosted, state, f"text {number}")
            seen.append(skipped.status)
        assert seen == ["pending", "pending", "skipped", "failed", "skipped"]


def test_a_pending_status_gets_its_new_text_once_and_is_never_refused(hosted):
    hosted.register().open()
    texts = []
    for text in ("a draft", "a draft", "run 1", "run 2"):
        post(hosted, "pending", text)
        texts.append(hosted.site.statuses(hosted.head)[0]["description"])
    assert texts == ["a draft", "a draft", "run 1", "run 1"]


@pytest.mark.slow
@pytest.mark.parametrize("polling", [True, False], ids=["polling", "webhook"])
def test_the_verdict_follows_into_each_new_pipeline(hosted, polling):
    site = hosted.register(poll_s=60 if polling else 86_400).site
    if not polling:
        site.set_webhook(hosted.hook, hosted.secret)
    hosted.open(files=CI)
    hosted.until(hosted.runs, polling)
    assert site.pipelines == [] and "waits for CI" in hosted.problems()[0]
    hosted.coordinator.settle(minutes=10)
    hosted.coordinator.settle(minutes=10)  # the merge request is no longer among the recent ones

    first = site.run_ci(1, "branch" if polling else "head", build="success")
    hosted.until(lambda: first.status == "running", polling)
    second = site.run_ci(1, "merge", build="success")
    hosted.until(lambda: (first.status, second.status) == ("canceled", "running"), polling)
    hosted.coordinator.work_off(host="failed")
    third = site.run_ci(1, "merge", build="success")
    hosted.until(lambda: third.status == "failed", polling)
    assert (hosted.runs(), hosted.problems(), site.may_merge(1)) == (["failed"], [], False)


def test_each_merge_request_of_one_commit_gets_the_status(hosted):
    site = hosted.register().site
    hosted.open(files=CI)
    site.open_pull(hosted.project.path, "topic")
    pipelines = [site.run_ci(1, build="success"), site.run_ci(2, "head", build="success")]
    hosted.until(lambda: [one.status for one in pipelines] == ["running", "running"])
    hosted.coordinator.work_off()
    assert site.may_merge(1) and site.may_merge(2)


def test_a_fork_gets_its_status_only_in_a_pipeline_of_the_project(hosted):
    site = hosted.register().site
    hosted.open("main", fork=True)
    with pytest.raises(RequestRejected):
        post(hosted, "pending")
    assert site.pipelines == []  # least of all one for the project's own `main`
    site.run_ci(1, build="success")
    with pytest.raises(RequestRejected, match="is the fork's"):
        post(hosted, "pending")
    site.run_ci(1, "head", in_parent=True, build="success")
    hosted.until(lambda: hosted.state() == "pending")
    assert not site.may_merge(1)


def test_no_text_in_our_note_runs_a_quick_action(hosted):
    hosted.register().open()
    text, handle = "**Fails**\n/merge\n```\n\r/approve\n```\r\n/LABEL ~x\n<!-- m -->", None
    for _ in ("created", "edited"):
        handle = hosted.forge.put_comment(1, text, "<!-- m -->", handle)
    assert hosted.site.quick_actions == [] and "/merge" in hosted.own_comments()[0]["body"]
    hosted.site.comment(1, "maintainer", text)
    assert hosted.site.quick_actions == ["merge", "approve", "LABEL"]


@given(st.text("/\r\n a`"))
def test_no_line_starts_with_a_slash_once_gitlab_has_dropped_carriage_returns(text):
    safe = without_quick_actions(text).replace("\r", "")
    assert not any(line.startswith("/") for line in safe.split("\n"))
    assert safe.split() == text.replace("\r", "").split()


def test_a_rate_limit_pauses_calls_until_its_reset(hosted):
    hosted.register().open()
    hosted.site.limited_until = hosted.site.clock() + 300
    with pytest.raises(Postponed) as postponed:
        hosted.forge.change(1)
    assert 0 <= postponed.value.until.timestamp() - hosted.site.limited_until <= 2


@pytest.mark.slow
def test_project_add_checks_the_token_and_prints_the_webhook(hosted, cli_on_coordinator, monkeypatch):
    site = hosted.site
    site.scope = "read_api"
    with pytest.raises(Refused, match="needs the scope api"):
        hosted.register()
    site.scope, site.roles["lab-bot"] = "api", 20
    with pytest.raises(Refused, match="needs the role Developer"):
        hosted.register()
    with pytest.raises(Refused, match="sub-path needs --gitlab-api"):
        hosted.register(forge_api=None)
    with pytest.raises(Refused, match="unencrypted"):
        hosted.register(forge_api="http://gitlab.invalid/api/v4")
    site.roles["lab-bot"] = 30

    add = ("project", "add", "kernels", site.clone_url, "--gitlab-api", site.api_url)
    assert "set PHONERACK_GITLAB_TOKEN" in phonerack(*add).stderr
    assert "flags are for Gitea and GitLab" in phonerack(*add, "--forgejo").stderr
    monkeypatch.setenv("PHONERACK_GITLAB_TOKEN", site.token)
    added = phonerack(*add).stdout
    assert hosted.hook in added and "Pipeline events" in added and site.token not in added


@pytest.mark.parametrize(
    ("repo", "api", "expected"),
    [
        ("https://gitlab.com/a/b/c.d.git", None, ("https://gitlab.com/api/v4", "a/b/c.d")),
        ("git@gitlab.com:a/b.git", None, ("https://gitlab.com/api/v4", "a/b")),
        ("ssh://git@altssh.gitlab.com:443/a/b", None, ("https://gitlab.com/api/v4", "a/b")),
        ("https://H.org:8443/a/b/", None, ("https://h.org:8443/api/v4", "a/b")),
        ("https://h.org/lab/lab/b", "https://h.org/lab/api/v4/", ("https://h.org/lab/api/v4", "lab/b")),
        ("ssh://git@h.org:2222/lab/b.git", "https://h.org/lab/api/v4", ("https://h.org/lab/api/v4", "lab/b")),
    ],
)
def test_the_api_and_the_project_follow_from_the_address(repo, api, expected):
    assert locate(repo, api) == expected


@pytest.mark.parametrize(
    "repo", ["https://h.org/a", "file:///a/b", "https://h.org/a/b/-/tree/main", "https://h.org/../b"]
)
def test_another_address_is_refused(repo):
    with pytest.raises(UsageError, match="not the address of a GitLab repository"):
        locate(repo, None)
