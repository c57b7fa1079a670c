"""`phonerack project`, and where a registered project's files may come from."""

import json
import os

import pytest

from orchestrator.config.project import load_project
from tests.support.desk import TWO_CELLS, phone
from tests.support.projects import CONFIG, Project, phonerack
from workers.client.http import Refused
from workers.common.errors import UsageError

WITH_A_MODEL = """
models: {m: {path: "%s"}}
builds: {tool: {run: cp tool.sh $OUT, add: [extra.txt]}}
suites: {main: {build: tool, runtime: command, with: {run: sh tool.sh, model: m}}}
"""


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


def test_registering_names_what_is_wrong(desk):
    for settings, cause in (
        ({"config": "other.yml"}, "has no file other.yml"),
        ({"mail_to": ["a@b.invalid"]}, "PHONERACK_SMTP_URL"),
        ({"mail_to": ["a@b Bcc: c@d"]}, "not an e-mail address"),
        ({"folders": [str(desk.project.path.parent)]}, "coordinator's own files"),
        ({"repo": "https://me:secret@127.0.0.1/a/b"}, "leave the login out"),
        ({"name": "a/b"}, "cannot be a name"),
    ):
        with pytest.raises(Refused, match=cause):
            desk.register(**{"repo": desk.project.path.as_uri()} | settings)
    desk.register(desk.project.path.as_uri())
    with pytest.raises(Refused, match="did you mean 'kernels'"):
        desk.call("DELETE", "/projects/kernel")


def test_the_default_branch_is_followed_when_it_changes(desk):
    desk.register(desk.project.path.as_uri())
    desk.project.git("checkout", "--quiet", "-b", "trunk")
    commit = desk.project.commit({})
    assert start(desk, "kernels") == []
    assert [(run["head"]["name"], run["head"]["commit"]) for run in desk.runs()] == [("trunk", commit)]


def start(desk, name):
    desk.call("POST", f"/projects/{name}/nightly")
    desk.settle()
    return next(one["problems"] for one in desk.client.pages("/projects") if one["name"] == name)


@pytest.mark.parametrize("apart", ["in a repository", "on the disk"])
def test_the_config_may_live_apart_from_the_code_and_projects_share_the_farm(desk, tmp_path, apart):
    desk.beat(phones=[phone()])
    team = Project(tmp_path / "team")
    team.commit({"watch/llama.yml": WITH_A_MODEL % "../m.gguf", "watch/extra.txt": "ours", "m.gguf": "a model"})
    where = {"config": "watch/llama.yml", "config_repo": team.path.as_uri()}
    if apart == "on the disk":
        where = {"config": str(team.path / "watch/llama.yml"), "folders": [str(team.path)]}
    desk.register(desk.project.path.as_uri(), "upstream", **where)
    desk.register(desk.project.path.as_uri(), "own")
    assert start(desk, "upstream") == start(desk, "own") == []
    assert [run["project"] for run in desk.runs()] == ["upstream", "own"]
    recipe = desk.take()[1].recipe
    assert ([file.size for file in recipe.added], recipe.commit) == ([4], desk.project.git("rev-parse", "HEAD"))
    assert [pack.commit for pack in recipe.packs] == [recipe.commit]


def test_paths_resolve_only_in_the_repository_and_under_listed_folders(desk, tmp_path):
    models = Project(tmp_path / "models")
    models.write({"good": "a model", "../models-private/secret": "a secret"})
    secret = tmp_path / "models-private/secret"
    (models.path / "link").symlink_to(secret)
    (desk.project.path / "link").symlink_to(secret)
    (desk.project.path / "loop").symlink_to("loop")
    desk.register(desk.project.path.as_uri(), folders=[str(models.path)])
    outside = (secret, models.path / "link", f"{models.path}/../models-private/secret", "~/x", "link")
    for path in (*outside, os.path.relpath(secret, desk.settings.scratch / "a/b"), "loop", models.path / "good"):
        desk.project.commit({"phonerack.yml": WITH_A_MODEL % path, "extra.txt": ""})
        problems = start(desk, "kernels")
        cause = "there is no file loop" if path == "loop" else "leads outside"
        assert [cause in problem for problem in problems] == ([] if path == models.path / "good" else [True]), path
    assert len(desk.runs()) == 1


def test_a_folder_that_would_lack_its_submodule_is_refused(desk, tmp_path):
    Project(tmp_path / "library").commit({"lib.sh": ""})
    desk.project.git("submodule", "add", tmp_path / "library", "vendor")
    desk.project.commit({"phonerack.yml": TWO_CELLS})
    desk.register(desk.project.path.as_uri())
    assert "needs the submodule vendor" in start(desk, "kernels")[0]
    desk.project.commit({"phonerack.yml": TWO_CELLS.replace("dir: .", "dir: bin"), "bin/tool.sh": ""})
    assert start(desk, "kernels") == []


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
