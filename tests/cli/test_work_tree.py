"""With no revision named, the work tree is measured."""

import pytest

from orchestrator.cli.support.output import json_text
from orchestrator.cli.support.report_files import RENDERERS
from orchestrator.submit.worktree import LARGEST_NEW_FILE, MOST_NEW_BYTES
from tests.support import views
from tests.support.projects import CONFIG, Project
from tests.support.submitting import files_of, prepare
from workers.build.git import Repository
from workers.common.errors import UsageError

PREBUILT = CONFIG.replace("{run: cp tool.sh $OUT}", "{dir: bin}")


def names_in(project, submission):
    return project.git("ls-tree", "-r", "--name-only", submission.head.commit).splitlines()


def sparse(path, size):
    with path.open("wb") as file:
        file.truncate(size)


def test_an_uncommitted_slowdown_fails(project):
    project.write({"tool.sh": "echo GOPS=10"})
    result = project.run("--base", "HEAD", "--virtual", 1, expect=1)
    assert (result["head"]["name"], result["head"]["subject"]) == ("HEAD+dirty", "Uncommitted changes to tool.sh")


def test_edits_new_files_and_deletions_count_and_enter_no_trend(project):
    commit = project.commit({"old.c": ""})
    project.write({"tool.sh": "edited", "src/new one.c": ""})
    (project.path / "old.c").unlink()
    dirty = prepare(project, history=True)
    assert names_in(project, dirty) == ["phonerack.yml", "src/new one.c", "tool.sh"]
    assert (project.git("show", f"{dirty.head.commit}:tool.sh"), dirty.history) == ("edited", False)
    assert prepare(project, "HEAD", dirty=True).head == prepare(project, dirty=True).head == dirty.head
    named = prepare(project, "HEAD")
    assert (named.head.commit, named.history, "uncommitted" in named.warnings[0]) == (commit, True, True)
    with pytest.raises(UsageError, match="--dirty needs"):
        prepare(project, "HEAD~1", dirty=True)


def test_a_submodules_changes_are_built(project, tmp_path):
    Project(tmp_path / "library").commit({"k.c": "old"})
    project.git("submodule", "add", tmp_path / "library", "lib")
    project.commit({})
    project.write({"lib/k.c": "new", "lib/k.h": "added", "lib/.env": "KEY=1"})
    submission = prepare(project, owner=None)
    Repository(project.path).checkout(submission.head.commit, out := tmp_path / "checkout")
    assert {path.name: path.read_text() for path in (out / "lib").iterdir() if path.is_file()} == {
        "k.c": "new",
        "k.h": "added",
    }
    assert [pack.path for pack in submission.builds["tool"].sides["head"].packs] == [".", "lib"]


def test_a_repository_with_no_commit(tmp_path):
    project = Project(tmp_path / "new")
    project.git("init", "--quiet")
    project.write({"phonerack.yml": CONFIG, "tool.sh": "echo GOPS=1"})
    Repository(project.path).checkout(prepare(project).head.commit, tmp_path / "checkout")
    assert (tmp_path / "checkout/tool.sh").read_text() == "echo GOPS=1"
    with pytest.raises(UsageError, match="has no commit yet"):
        prepare(project, "HEAD")


def test_what_is_not_work_leaves_a_commit_clean(project, monkeypatch):
    commit = project.commit({"phonerack.yml": "models: {m: {path: 'm-{quant}.bin'}}" + CONFIG})
    monkeypatch.setenv("PHONERACK_HOME", str(project.path / "a home"))
    run = views.run(views.job(views.case("a", "worse", -0.3)))
    project.write({f"out/last.{kind.replace('junit', 'xml')}": render(run) for kind, render in RENDERERS.items()})
    project.write({"result.json": json_text(run), "run.log": "", "a home/notes": "", "m-q4.bin": "weights"})
    project.write({"build/CMakeCache.txt": "", "build/a.o": "", "other/phonerack.db": "", "other/blobs/0": ""})
    project.write({".env": "TOKEN=1", "keys/ci": "-----BEGIN OPENSSH PRIVATE KEY-----", ".aws/config": ""})
    sparse(project.path / "big.gguf", LARGEST_NEW_FILE + 1)
    clean = prepare(project)
    assert (clean.head.subject, clean.head.commit, clean.history) == ("A change", commit, True)
    assert ".aws, .env, big.gguf, keys/ci; `git add`" in clean.warnings[0]
    project.write({"new.c": ""})
    project.git("add", "--intent-to-add", ".env")
    assert names_in(project, prepare(project)) == [".env", "new.c", "phonerack.yml", "tool.sh"]


def test_editing_the_config_builds_nothing_again(project):
    clean = prepare(project)
    project.write({"phonerack.yml": CONFIG.replace("launches: 2", "launches: 3")})
    edited = prepare(project)
    assert (edited.builds, edited.head.name, edited.history) == (clean.builds, "HEAD+dirty", False)
    project.write({"tool.sh": "edited"})
    first = prepare(project).head.commit
    project.write({"phonerack.yml": CONFIG})
    assert prepare(project).head.commit == first


def test_too_many_new_bytes_are_refused(project):
    (project.path / "data").mkdir()
    for number in range(MOST_NEW_BYTES // LARGEST_NEW_FILE + 1):
        sparse(project.path / f"data/{number}", LARGEST_NEW_FILE)
    with pytest.raises(UsageError, match=r"\(data\); list them in .gitignore"):
        prepare(project)


def test_a_folders_new_files_are_the_heads_alone_and_its_secrets_stay(project):
    project.commit({"phonerack.yml": PREBUILT, "bin/tool.sh": "", "bin/gone": "", ".gitignore": ".env\n*.dat"})
    project.write({"bin/slow.flag": "", "bin/.env": "TOKEN=1", "bin/table.dat": "", "notes.txt": ""})
    (project.path / "bin/gone").unlink()
    submission = prepare(project, base="HEAD")
    assert list(files_of(submission)) == ["slow.flag", "table.dat", "tool.sh"]
    assert list(files_of(submission, "base")) == ["gone", "table.dat", "tool.sh"]
    assert submission.head.subject == "Uncommitted changes to bin/gone, bin/slow.flag"


def test_a_folder_outside_git_leaves_its_secrets_and_the_home_behind(tmp_path, monkeypatch):
    project = Project(tmp_path / "plain")
    monkeypatch.setenv("PHONERACK_HOME", str(project.path / "bin/home"))
    project.write({"phonerack.yml": PREBUILT, "bin/tool.sh": "", "bin/.env": "TOKEN=1", "bin/home/settings": ""})
    submission = prepare(project)
    assert (list(files_of(submission)), submission.warnings[0][:21]) == (["tool.sh"], "bin/.env looks secret")


@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
def test_an_edit_that_git_was_told_to_overlook_counts(project, flag):
    project.git("update-index", flag, "tool.sh")
    assert prepare(project).head.name == "HEAD"
    project.write({"tool.sh": "echo GOPS=10"})
    assert project.git("show", f"{prepare(project).head.commit}:tool.sh") == "echo GOPS=10"
    assert project.git("status", "--porcelain") == ""
