"""`phonerack project`, and where a registered project's files may come from."""

import json
import os

import pytest

from orchestrator.config.project import load_project
from tests.support.coordinator import TWO_CELLS, phone
from tests.support.projects import CONFIG, Project, phonerack
from workers.client.http import Refused
from workers.common.errors import UsageError

WITH_A_MODEL = """
models: {m: {path: "%s"}}
builds: {tool: {run: cp tool.sh $OUT, add: [extra.txt]}}
suites: {main: {build: tool, runtime: command, with: {run: sh tool.sh, model: m}}}
"""


@pytest.mark.slow
def test_adding_listing_and_removing(project, monkeypatch):
    def refusal(*arguments):
        done = phonerack("project", *arguments)
        assert done.returncode == 2, done.stderr
        return done.stderr

    project.commit({"ci/phonerack.yml": CONFIG + 'nightly: {cron: "0 2 * * *", timezone: Asia/Shanghai}'})
    add = ["add", "kernels 中", project.path, "--config", "./ci/phonerack.yml"]
    added = phonerack("project", *add, "--digest-url", "http://127.0.0.1/a-secret")
    assert "Digests go to: a webhook" in added.stdout and "until `phonerack serve`" in added.stderr
    listed = phonerack("project", "list", "--json").stdout
    assert (json.loads(listed)[0]["next_night"][11:], "a-secret" in listed) == ("18:00:00Z", False)
    assert "--replace" in refusal(*add)
    assert "neither a folder nor a git URL" in refusal("add", "x", "acme/kernels")
    assert "kernels 中" in phonerack("project", "list").stdout
    assert phonerack("project", "remove", "kernels 中").returncode == 0
    assert "No project" in phonerack("project", "list").stderr


def test_registering_names_what_is_wrong(coordinator):
    for settings, cause in (
        ({"config": "other.yml"}, "has no file other.yml"),
        ({"mail_to": ["a@b.invalid"]}, "PHONERACK_SMTP_URL"),
        ({"mail_to": ["a@b Bcc: c@d"]}, "not an e-mail address"),
        ({"folders": [str(coordinator.project.path.parent)]}, "coordinator's own files"),
        ({"repo": "https://me:secret@127.0.0.1/a/b"}, "leave the login out"),
        ({"name": "a/b"}, "cannot be a name"),
    ):
        with pytest.raises(Refused, match=cause):
            coordinator.register(**{"repo": coordinator.project.path.as_uri()} | settings)
    coordinator.register(coordinator.project.path.as_uri())
    with pytest.raises(Refused, match="did you mean 'kernels'"):
        coordinator.call("DELETE", "/projects/kernel")


def test_the_default_branch_is_followed_when_it_changes(coordinator):
    coordinator.register(coordinator.project.path.as_uri())
    coordinator.project.git("checkout", "--quiet", "-b", "trunk")
    commit = coordinator.project.commit({})
    assert start(coordinator, "kernels") == []
    assert [(run["head"]["name"], run["head"]["commit"]) for run in coordinator.runs()] == [("trunk", commit)]


def start(coordinator, name):
    coordinator.call("POST", f"/projects/{name}/nightly")
    coordinator.settle()
    return next(one["problems"] for one in coordinator.client.pages("/projects") if one["name"] == name)


@pytest.mark.parametrize("apart", ["in a repository", "on the disk"])
def test_the_config_may_live_apart_from_the_code_and_projects_share_the_farm(coordinator, tmp_path, apart):
    coordinator.beat(phones=[phone()])
    team = Project(tmp_path / "team")
    team.commit({"watch/llama.yml": WITH_A_MODEL % "../m.gguf", "watch/extra.txt": "ours", "m.gguf": "a model"})
    where = {"config": "watch/llama.yml", "config_repo": team.path.as_uri()}
    if apart == "on the disk":
        where = {"config": str(team.path / "watch/llama.yml"), "folders": [str(team.path)]}
    coordinator.register(coordinator.project.path.as_uri(), "upstream", **where)
    coordinator.register(coordinator.project.path.as_uri(), "own")
    assert start(coordinator, "upstream") == start(coordinator, "own") == []
    assert [run["project"] for run in coordinator.runs()] == ["upstream", "own"]
    recipe = coordinator.take()[1].recipe
    assert ([file.size for file in recipe.added], recipe.commit) == ([4], coordinator.project.git("rev-parse", "HEAD"))
    assert [pack.commit for pack in recipe.packs] == [recipe.commit]


def test_paths_resolve_only_in_the_repository_and_under_listed_folders(coordinator, tmp_path):
    models = Project(tmp_path / "models")
    models.write({"good": "a model", "../models-private/secret": "a secret"})
    secret = tmp_path / "models-private/secret"
    (models.path / "link").symlink_to(secret)
    (coordinator.project.path / "link").symlink_to(secret)
    (coordinator.project.path / "loop").symlink_to("loop")
    coordinator.register(coordinator.project.path.as_uri(), folders=[str(models.path)])
    outside = (secret, models.path / "link", f"{models.path}/../models-private/secret", "~/x", "link")
    for path in (*outside, os.path.relpath(secret, coordinator.settings.scratch / "a/b"), "loop", models.path / "good"):
        coordinator.project.commit({"phonerack.yml": WITH_A_MODEL % path, "extra.txt": ""})
        problems = start(coordinator, "kernels")
        cause = "there is no file loop" if path == "loop" else "leads outside"
        assert [cause in problem for problem in problems] == ([] if path == models.path / "good" else [True]), path
    assert len(coordinator.runs()) == 1


def test_a_folder_that_would_lack_its_submodule_is_refused(coordinator, tmp_path):
    Project(tmp_path / "library").commit({"lib.sh": ""})
    coordinator.project.git("submodule", "add", tmp_path / "library", "vendor")
    coordinator.project.commit({"phonerack.yml": TWO_CELLS})
    coordinator.register(coordinator.project.path.as_uri())
    assert "needs the submodule vendor" in start(coordinator, "kernels")[0]
    coordinator.project.commit({"phonerack.yml": TWO_CELLS.replace("dir: .", "dir: bin"), "bin/tool.sh": ""})
    assert start(coordinator, "kernels") == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("nightly: {cron: '0 2 * *'}", "expected five fields"),
        ("nightly: {cron: '0 25 * * *'}", "bad hour"),
        ("nightly: {cron: '0 2 30 2 *'}", "bad day-of-month"),
        ("nightly:\n  cron: */5 * * * *", "put quotes around a value that starts with"),
        ("nightly: {cron: '@daily', timezone: new york}", "did you mean 'America/New_York'"),
        ("nightly: {cron: '@daily', timezone: ../../etc}", "no time zone"),
        ("nightly: {cron: '@daily', timezone: Asia}", "no time zone"),
        ("nightly: {cron: '@daily', ref: 'v*'}", "use 'tag'"),
        ("nightly: {cron: '@daily', ref: a, tag: b}", "not both"),
        ("nightly: {cron: '@daily', suites: mian}", "did you mean 'main'"),
        ("pull_requests:\n  suites: main\n  path: src", r":\d+: pull_requests.path: unknown key; did you mean 'paths'"),
        ("pull_requests: [{paths: 'src\\x'}]", "write folders with /"),
        ("pull_requests: [{paths: '!'}]", "paths"),
    ],
)
def test_mistakes_in_triggers_are_named(tmp_path, text, cause):
    (tmp_path / "phonerack.yml").write_text(CONFIG + text)
    with pytest.raises(UsageError, match=cause):
        load_project(tmp_path / "phonerack.yml")
