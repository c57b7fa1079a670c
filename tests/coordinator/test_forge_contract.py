"""What every forge must do: a real Gitea, and the stand-ins for GitHub and GitLab."""

import httpx
import pytest

from orchestrator.forges.interface import ForgeNotFound, Status
from tests.support.forges import Hosted, on_stand_in
from tests.support.github import running_github
from tests.support.gitlab import running_gitlab
from workers.client.http import Refused

MARKER = "<!-- phonerack: kernels -->"


@pytest.fixture(params=["github", "gitlab", pytest.param("gitea", marks=pytest.mark.slow)])
def hosted(request, coordinator, tmp_path):
    if request.param == "gitea":
        yield Hosted(coordinator, "gitea", request.getfixturevalue("gitea").new_repository())
        return
    folder = tmp_path / "forge"
    running = running_gitlab(folder) if request.param == "gitlab" else running_github(folder, enterprise=True)
    with on_stand_in(coordinator, request.param, running) as hosted:
        yield hosted


def test_pull_requests_are_listed_and_described_alike(hosted):
    with pytest.raises(Refused, match="401"):
        hosted.register(token="not-the-token")
    with pytest.raises(Refused, match="may the token see it"):
        hosted.register(repo=hosted.site.clone_url.replace("kernels", "missing"))
    forge = hosted.register().forge
    _, cursor = forge.changes(None)
    hosted.open("draft", draft=True, labels=["npu", "bench mark"])
    hosted.site.edit_pull(hosted.open("closed"), state="closed")
    hosted.open("theirs", fork=True)

    draft, closed, fork = (changes := [forge.change(number) for number in (1, 2, 3)])
    assert (draft.is_open, draft.is_draft, draft.from_fork, draft.labels) == (True, True, False, ["bench mark", "npu"])
    assert (closed.is_open, closed.is_draft) == (False, False)
    assert (fork.from_fork, fork.head, fork.target) == (True, hosted.head, "main")
    assert sorted(forge.changes(cursor)[0], key=lambda one: one.number) == changes
    assert (
        hosted.coordinator.farm.project("kernels").repositories.fetch(fork.ref).revision(fork.ref).commit == fork.head
    )
    with pytest.raises(ForgeNotFound):
        forge.change(9)


def test_statuses_comments_and_rights_behave_alike(hosted):
    forge, site = hosted.register().forge, hosted.site
    hosted.open()
    for state in ("pending", "pending", "pending", "failure", "error", "pending", "success", "success"):
        link = "https://farm.invalid/runs/1"
        forge.set_status(
            Status(commit=hosted.head, name="phonerack/x", state=state, description="é🐌\n" * 200, link=link, number=1)
        )
        assert hosted.state() == state

    for user in ("outsider", "reader", "maintainer"):
        site.comment(1, user, f"by {user} {MARKER}")
    said = forge.comments(1)
    assert [(one.author.name, forge.is_maintainer(one.author)) for one in said] == [
        ("outsider", False),
        ("reader", False),
        ("maintainer", True),
    ]
    assert said[0].id < said[1].id < said[2].id

    handle = forge.put_comment(1, f"one {MARKER}", MARKER, None)
    assert forge.put_comment(1, f"two {MARKER}", MARKER, handle) == handle
    assert forge.put_comment(1, f"three {MARKER}", MARKER, None) == handle  # as after a reply that was lost
    assert forge.comments(1)[:3] == said and [one["body"] for one in hosted.own_comments()] == [f"three {MARKER}"]
    site.delete_comment(int(handle))
    longest = f"{'x' * (forge.most_comment_bytes - len(MARKER))}{MARKER}"
    assert forge.put_comment(1, longest, MARKER, handle) != handle
    assert [one["body"] for one in hosted.own_comments()] == [longest]


@pytest.mark.slow
@pytest.mark.parametrize("polling", [True, False], ids=["polling", "webhook"])
def test_a_pull_request_goes_red_is_run_again_and_goes_green(hosted, polling):
    hosted.register(poll_s=60 if polling else 86_400)
    if not polling:
        hosted.site.set_webhook(hosted.hook, hosted.secret)
    hosted.open()
    hosted.until(lambda: hosted.state() == "pending", polling)
    hosted.coordinator.work_off(host="failed")
    [red] = hosted.own_comments()
    assert (hosted.state(), red["body"][:8]) == ("failure", "**Fails:")

    hosted.site.comment(1, "maintainer", "/phonerack rerun")
    hosted.until(lambda: hosted.state() == "pending", polling)
    outdated = hosted.head
    hosted.push()
    hosted.until(lambda: (hosted.state(outdated), hosted.state()) == ("error", "pending"), polling)
    hosted.coordinator.work_off()
    [green] = hosted.own_comments()
    assert (hosted.state(), green["id"], green["body"][:9]) == ("success", red["id"], "**Passes:")
    assert (hosted.runs(), hosted.problems()) == (["failed", "cancelled", "passed"], [])


def test_only_a_maintainer_lets_a_forks_commit_run(hosted):
    hosted.register().open(fork=True)
    [waiting] = hosted.until(hosted.own_comments)
    [command] = [line for line in waiting["body"].splitlines() if "/phonerack" in line]
    for user in ("outsider", "reader"):
        hosted.site.comment(1, user, command)
    hosted.coordinator.settle(seconds=60)
    assert hosted.runs() == [] and hosted.state() != "success"
    hosted.site.comment(1, "maintainer", command)
    hosted.until(hosted.runs)

    hosted.push()
    hosted.until(lambda: f"approve {hosted.head}" in hosted.own_comments()[0]["body"])
    assert len(hosted.runs()) == 1

    wrong = {"X-Hub-Signature-256": "sha256=00", "X-Gitea-Signature": "00", "X-Gitlab-Token": hosted.secret[:-1]}
    for headers in (wrong, {}):
        assert httpx.post(hosted.hook, content=b"{}", headers=headers, trust_env=False).status_code == 401
