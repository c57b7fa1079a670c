"""What is particular to Gitea, against a real one: rights, tokens, webhooks and pull requests without a branch."""

import html
import re

import httpx
import pytest

from orchestrator.forges.interface import RightsUnknown, Status, User
from orchestrator.reports.markdown_escaping import code_block, literal
from tests.support.forges import Hosted
from tests.support.gitea import BOT, SCOPES
from tests.support.helpers import wait_for
from workers.client.http import Refused

pytestmark = pytest.mark.slow


@pytest.fixture
def hosted(coordinator, gitea):
    return Hosted(coordinator, "gitea", gitea.new_repository(organisation=True))


def test_a_token_that_lacks_any_scope_or_the_right_to_write_is_refused(hosted, gitea):
    tokens = [gitea.tokens["reader"]]
    for lacking in SCOPES:
        less = [lacking.replace("write", "read")] * lacking.startswith("write")
        tokens.append(gitea.new_token(BOT, *less, *(set(SCOPES) - {lacking})))
    for token in tokens:
        with pytest.raises(Refused, match="its user must be able to write there, and it needs the scopes"):
            hosted.register(token)
    hosted.register()


def test_in_an_organisation_only_those_who_are_shown_to_write_are_maintainers(hosted):
    def maintainers():
        found = {}
        for user in ("maintainer", "outsider", "reader", "nobody"):
            try:
                found[user] = hosted.forge.is_maintainer(User(user))
            except RightsUnknown:
                found[user] = None
        return list(found.values())

    site = hosted.register().site
    assert maintainers() == [True, False, False, False]
    site.add_team("triage", "reader", code="read", issues="write", pulls="write")
    site.add_team("developers", BOT, "maintainer", "outsider", code="write", pulls="write")  # two pages
    assert maintainers() == [True, True, None, False]

    hosted.open(fork=True)
    for user in ("reader", "outsider"):  # the first must not hold up the second
        site.comment(1, user, f"/phonerack approve {hosted.head}")
    hosted.until(hosted.runs)
    assert "Gitea does not tell the token whether reader may write" in hosted.problems()[0]

    site.call("PUT", f"/collaborators/{BOT}", permission="admin")
    assert maintainers() == [True, True, False, False]


def test_a_readers_pull_request_without_a_branch_counts_as_a_fork(hosted):
    hosted.register()
    hosted.head = hosted.project.commit({"tool.sh": "# theirs"})
    hosted.site.git_push(hosted.project.path, "reader", hosted.site.owner, "refs/for/main/idea")
    [comment] = hosted.until(hosted.own_comments)
    assert comment["body"].startswith("**Waiting for a maintainer") and hosted.runs() == []


def test_a_form_encoded_webhook_and_a_renamed_repository_work(hosted):
    site = hosted.register(poll_s=86_400).site
    site.set_webhook(hosted.hook, hosted.secret, form=True)
    hosted.open(title="a+b = 100% & é")
    hosted.until(lambda: hosted.state() == "pending", polling=False)
    site.call("PATCH", "", name="renamed")
    site.full_name = f"{site.owner}/renamed"
    hosted.coordinator.work_off()
    assert (hosted.state(), len(hosted.own_comments()), hosted.problems()) == ("success", 1, [])


def test_only_a_pass_satisfies_a_required_status(hosted):
    site, number = hosted.register().site, hosted.open()
    required = {"enable_status_check": True, "status_check_contexts": ["phonerack/*"]}
    site.call("POST", "/branch_protections", rule_name="main", **required)

    def merge():
        """Returns Gitea's reason for refusing, once it has finished looking for conflicts."""
        try:
            return site.call("POST", f"/pulls/{number}/merge", BOT, Do="merge") or "merged"
        except AssertionError as refusal:
            return "try again later" not in str(refusal) and str(refusal)

    for state in ("pending", "error", "failure", "success"):
        status = Status(commit=hosted.head, name="phonerack/kernels", state=state, description="why")
        hosted.forge.set_status(status)
        assert ("merged" if state == "success" else "status checks") in wait_for(merge)


def test_escaped_text_stays_text_when_gitea_renders_it(gitea):
    text = (
        r"@outsider #1 !1 a/b#1 <img src=x> [a](https://a.invalid) [[a b.png]] $x$ \(x\) :smile: a@b.org | ` ~~x~~ [^1]"
    )
    site, body = gitea.new_repository(), f"**{literal(text)}**\n\n- item\n{code_block(text)}"
    asked = {"Text": body, "Mode": "comment", "Context": f"{gitea.url}/{site.full_name}"}
    login = {"Authorization": f"token {gitea.tokens['maintainer']}"}
    page = httpx.post(f"{gitea.url}/api/v1/markup", json=asked, headers=login, trust_env=False, timeout=60).text
    assert html.unescape(re.sub("<[^>]*>", "", page)).count(text) == 2
    assert not re.search("<a |<img|<del|emoji|math", page)
