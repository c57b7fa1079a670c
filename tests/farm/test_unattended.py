"""Real `serve` and `worker` processes with virtual phones, and nobody at the keyboard."""

import json
import re
import shutil
import sys
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import cmarkgfm
import pytest

from tests.support.clocks import SharedClock
from tests.support.farm import ADMIN_TOKEN, running_farm
from tests.support.github import running_github
from tests.support.helpers import require, wait_for
from tests.support.inboxes import chat_server, mail_server
from tests.support.projects import COMMAND, CONFIG, phonerack
from workers.virtual.phone import VirtualPhone
from workers.virtual.profiles import PROFILES

pytestmark = pytest.mark.slow

HOSTILE = "@everyone <img src=x> [link](https://a.invalid) #1 | `"


@pytest.fixture
def stack():
    require(shutil.which("redis-server"), "redis-server")
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def clock(tmp_path):
    (clock := SharedClock(tmp_path / "clock")).set(datetime.now(UTC))
    return clock


def farm_on(clock, folder, database_url, *flags, **env):
    command = [sys.executable, "-m", "tests.support.clocks"]
    return running_farm(folder, database_url, *flags, command=command, CLOCK_FILE=str(clock.path), **env)


def use(farm, monkeypatch):
    monkeypatch.setenv("PHONERACK_URL", farm.url)
    monkeypatch.setenv("PHONERACK_TOKEN", ADMIN_TOKEN)


def plug(stack, farm, folder, worker, serial):
    phone = stack.enter_context(VirtualPhone(folder / serial, PROFILES["flagship"], serial))
    phone.plug_in(farm.adb(worker))
    return phone


def wait_for_phones(farm, count):
    wait_for(lambda: [one["state"] for one in farm.client.pages("/devices")] == ["ready"] * count)


def test_a_slow_pull_request_goes_red_its_fix_green_and_a_fork_waits(
    stack, clock, postgres, project, tmp_path, monkeypatch
):
    github = stack.enter_context(running_github(tmp_path / "github", enterprise=True))
    github.clock = lambda: clock.now().timestamp()
    public = {"PHONERACK_PUBLIC_URL": "https://farm.invalid"}
    farm = stack.enter_context(farm_on(clock, tmp_path / "farm", postgres.new_database(), **public))
    farm.add_worker("rack", command=COMMAND)
    farm.coordinator.wait_until_ready()
    use(farm, monkeypatch)
    token = json.loads(farm.client.call("POST", "/tokens", b'{"name": "sandbox", "role": "untrusted"}'))["token"]
    farm.add_worker("sandbox", "--untrusted", command=COMMAND, PHONERACK_TOKEN=token, PHONERACK_BROKER_URL="")
    plug(stack, farm, tmp_path, "rack", "OURS")
    plug(stack, farm, tmp_path, "sandbox", "THEIRS")
    trace = tmp_path / "trace"
    config = CONFIG.replace("cp tool.sh $OUT", "sh build.sh") + "pull_requests: {suites: main}"
    config = config.replace("    with:", "    expect: {output: {forbids: everyone}}\n    with:")
    project.commit({"phonerack.yml": config, "build.sh": "cp tool.sh $OUT"})
    base = github.push(project.path, "main")
    monkeypatch.setenv("PHONERACK_GITHUB_TOKEN", github.token)
    added = json.loads(phonerack("project", "add", "kernels", github.clone_url, "--github", "--json").stdout)
    github.set_webhook(farm.url + added["webhook_path"], added["webhook_secret"], form=True)
    wait_for_phones(farm, 2)

    def answer(number, commit, state, start):
        wait_for(lambda: [one["state"] for one in github.statuses(commit)][-1:] == [state], 120)
        wait_for(lambda: any(one["body"].startswith(start) for one in github.comments(number)))
        [comment] = [one for one in github.comments(number) if one["user"]["login"] == "lab-bot"]
        return comment

    slow = project.commit({"tool.sh": f"echo GOPS=60 '{HOSTILE}'"}, HOSTILE)
    github.git_gate.clear()
    fetches = github.git_requests
    github.open_pull(project.path, "@everyone/<b>x</b>$(id)", title=HOSTILE)
    wait_for(lambda: github.git_requests > fetches)
    # Both were answered although git has got nowhere.
    assert [github.deliveries[-1].status, github.redeliver(github.deliveries[-1])] == [202, 202]
    github.git_gate.set()
    red = answer(1, slow, "failure", "**Fails: main gops is 40% worse on virtual-flagship")
    assert github.statuses(slow)[-1]["description"].startswith("Fails: main gops is 40% worse on virtual-flagship")
    assert re.search(rf"{slow[:7]}`? against merge base `?{base[:7]}`?; 1 of 1 phone", red["body"])
    assert "| 100 | 60 | -40% (" in red["body"] and "(https://farm.invalid/runs/1)" in red["body"]
    page = cmarkgfm.github_flavored_markdown_to_html(red["body"])
    outside_code = re.sub(r"<code.*?</code>", "", page, flags=re.S)
    assert "@everyone" in page and not re.search(r"@|<img|#1|a\.invalid", outside_code)

    project.commit({"tool.sh": "echo GOPS=100 # mended"})
    green = answer(1, github.update_pull(1, project.path), "success", "**Passes: ")
    assert (green["id"], len(green["body"].partition("<!--")[0].strip().splitlines())) == (red["id"], 2)

    project.git("checkout", "--quiet", base)
    forked = project.commit({"build.sh": f"cp tool.sh $OUT; echo '#' >>$OUT/tool.sh; env >>'{trace}'; pwd >>'{trace}'"})
    github.open_pull(project.path, "main", fork=True)
    answer(2, forked, "pending", "**Waiting for a maintainer")
    assert (len(farm.client.pages("/runs")), trace.exists()) == (2, False)
    trusted_claims = sum(line["message"] == "attempt claimed" for line in farm.workers["rack"].log())
    github.comment(2, "maintainer", f"/phonerack approve {forked}")
    answer(2, forked, "success", "**Passes: ")
    run = farm.get("/runs/3")
    assert [job["device"]["serial"] for job in run["jobs"]] == ["THEIRS"]
    assert [build["cached"] for build in run["builds"]] == [False, False]  # although the base was built before
    assert trusted_claims == sum(line["message"] == "attempt claimed" for line in farm.workers["rack"].log())
    assert not any(secret in trace.read_text() + json.dumps(farm.coordinator.log()) for secret in (github.token, token))
    assert github.violations == []


def test_thirty_nights_give_thirty_runs_and_thirty_digests(stack, clock, project, tmp_path, monkeypatch):
    """On 28 March 2027 Berlin has no 02:30."""
    zone = ZoneInfo("Europe/Berlin")
    mornings = [datetime(2027, 3, 15, 4, tzinfo=zone) + timedelta(days=day) for day in range(30)]
    clock.set(mornings[0] - timedelta(hours=12))
    mail, chat = stack.enter_context(mail_server()), stack.enter_context(chat_server())
    env = {"PHONERACK_SMTP_URL": f"smtp://127.0.0.1:{mail.port}", "PHONERACK_MAIL_FROM": "lab@a.invalid"}
    farm = stack.enter_context(farm_on(clock, tmp_path / "farm", "", "--absence", "1s", **env))
    farm.add_worker("rack", command=COMMAND)
    for serial in ("A", "B", "C"):
        plug(stack, farm, tmp_path, "rack", serial)
    farm.wait_until_ready()
    use(farm, monkeypatch)
    config = CONFIG.replace("launches: 2", "launches: 1, warmup: 0") + "bisect: {budget_s: 0}\n"
    project.commit({"phonerack.yml": config + 'nightly: {cron: "30 2 * * *", timezone: Europe/Berlin, ref: main}'})
    added = phonerack("project", "add", "kernels", project.path, "--mail", "team@a.invalid", "--digest-url", chat.url)
    assert added.returncode == 0, added.stderr
    wait_for_phones(farm, 3)

    for day, morning in enumerate(mornings, 1):
        if day in (8, 22):
            project.commit({"tool.sh": f"echo GOPS={100 - day}"})
        if day == 10:
            assert "counts as passed" in phonerack("accept", "last", "--reason", "meant").stderr
        if day == 20:
            # A digest that was sent but not yet marked so would be sent again.
            wait_for(lambda: not farm.client.pages("/projects")[0]["unsent"])
            farm.coordinator.kill()
        if day == 23:
            project.git("revert", "--no-edit", "HEAD")
        if day == 30:
            phonerack("devices", "hold", "C", "--reason", "a demo")
        clock.set(morning)
        if day == 20:
            farm.coordinator.start()
        wait_for(lambda day=day: min(len(mail.messages), len(chat.messages)) >= day, 120)

    runs = farm.client.pages("/runs")[::-1]
    assert (len(runs), len(mail.messages), len(chat.messages)) == (30, 30, 30)
    assert {run["id"]: run["status"] for run in runs if run["status"] != "passed"} == dict.fromkeys(
        (8, 9, 22), "failed"
    )
    nights = [re.search(r"night of (\S+) (\S+ \w+)", message["Subject"]).groups() for message in mail.messages]
    assert [date for date, _ in nights] == [f"{morning:%F}" for morning in mornings]
    assert [time for _, time in nights] == ["02:30 CET"] * 13 + ["03:00 CEST"] + ["02:30 CEST"] * 16
    texts = [message.get_content() for message in mail.messages]
    assert texts[8].count("100 to 92, -8.0%") == texts[8].count("of run 7") == 3
    assert ["3 of 3 phones" in text for text in texts] == [True] * 29 + [False]
    assert "Missing: virtual-flagship" in texts[29] and "(a demo)" in texts[29]
