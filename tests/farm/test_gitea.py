"""A real Gitea and its webhooks, with real `serve` and `worker` processes and virtual phones."""

import json
import re
import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import sync_playwright

from tests.farm.test_unattended import plug, use, wait_for_phones
from tests.support.farm import running_farm
from tests.support.helpers import require, wait_for
from tests.support.projects import CONFIG, phonerack

pytestmark = pytest.mark.slow

HOSTILE = "@outsider <img src=x> #1 $x$"


def check_as_rendered(gitea, site, number):
    """Gitea's own page shows the table, and the tool's output only as text."""
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    require(path, "chromium")
    site.call("PATCH", "", private=False)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path) as browser:
        page = browser.new_page()
        page.goto(f"{gitea.url}/{site.full_name}/pulls/{number}", timeout=120_000)
        comment = page.locator(".render-content", has_text="Fails:")
        assert {"100", "60"} <= set(comment.locator("td").all_inner_texts())
        assert HOSTILE in comment.inner_text() and "<!--" not in comment.inner_text()
        assert comment.locator("a").all_inner_texts() == ["Full report"]
        assert comment.locator("img, .emoji, .language-math, .katex").count() == 0


def test_a_slow_pull_request_goes_red_its_fix_green_and_a_fork_waits(gitea, project, tmp_path, monkeypatch):
    require(shutil.which("redis-server"), "redis-server")
    with ExitStack() as stack:
        farm = stack.enter_context(running_farm(tmp_path / "farm", "", PHONERACK_PUBLIC_URL="https://farm.invalid"))
        farm.add_worker("rack")
        site = gitea.new_repository(organisation=True)
        config = CONFIG.replace("    with:", "    expect: {output: {forbids: outsider}}\n    with:")
        base = project.commit({"phonerack.yml": config})
        site.push(project.path, "main")
        farm.coordinator.wait_until_ready()
        use(farm, monkeypatch)
        token = json.loads(farm.client.call("POST", "/tokens", b'{"name": "sandbox", "role": "untrusted"}'))["token"]
        farm.add_worker("sandbox", "--untrusted", PHONERACK_TOKEN=token, PHONERACK_BROKER_URL="")
        plug(stack, farm, tmp_path, "rack", "OURS")
        plug(stack, farm, tmp_path, "sandbox", "THEIRS")
        monkeypatch.setenv("PHONERACK_GITEA_TOKEN", site.token)
        # With a poll a day, only the webhook can bring news.
        added = phonerack("project", "add", "kernels", site.clone_url, "--gitea", "--poll", "1d").stdout
        assert "all the Pull Request events" in added
        path, secret = re.search(r"URL +https://farm.invalid(\S+)\n +Secret +(\S+)", added).groups()
        site.set_webhook(farm.url + path, secret)
        wait_for_phones(farm, 2)

        def answer(number, commit, state, start):
            wait_for(lambda: [one["state"] for one in site.statuses(commit)] == [state], 180)
            wait_for(lambda: any(one["body"].startswith(start) for one in site.comments(number)))
            [comment] = [one for one in site.comments(number) if one["user"]["login"] == "lab-bot"]
            return comment

        slow = project.commit({"tool.sh": f"echo GOPS=60 '{HOSTILE}'"})
        site.open_pull(project.path, "faster")
        red = answer(1, slow, "failure", "**Fails: main gops is 40% worse on virtual-flagship")
        [status] = site.statuses(slow)
        assert (status["context"], status["target_url"]) == ("phonerack/kernels", "https://farm.invalid/runs/1")
        assert status["description"].startswith("Fails: main gops is 40% worse")
        check_as_rendered(gitea, site, 1)

        project.commit({"tool.sh": "echo GOPS=100 # mended"})
        assert answer(1, site.update_pull(1, project.path), "success", "**Passes: ")["id"] == red["id"]

        project.git("checkout", "--quiet", base)
        forked = project.commit({"tool.sh": "echo GOPS=100 # theirs"})
        site.open_pull(project.path, "main", fork=True)
        answer(2, forked, "pending", "**Waiting for a maintainer")
        assert len(farm.client.pages("/runs")) == 2
        site.comment(2, "maintainer", f"/phonerack approve {forked}")
        answer(2, forked, "success", "**Passes: ")
        assert [job["device"]["serial"] for job in farm.get("/runs/3")["jobs"]] == ["THEIRS"]
        wait_for(lambda: farm.client.pages("/projects")[0]["problems"] == [])
        assert site.token not in json.dumps(farm.coordinator.log())
