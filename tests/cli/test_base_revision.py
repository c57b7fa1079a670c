"""What `--base` means, and when it is refused."""

import pytest

from tests.support.projects import CONFIG, Project
from tests.support.submitting import files_of, prepare
from workers.common.errors import UsageError

PREBUILT = CONFIG.replace("{run: cp tool.sh $OUT}", "{dir: out}")
WITH_MODEL = "models: {m: {path: m.bin}}" + PREBUILT.replace("      run:", "      model: m\n      run:")


@pytest.fixture
def fork_point(project):
    """Main has moved on since the topic, which is checked out, left it."""
    shared = project.git("rev-parse", "HEAD")
    project.commit({"tool.sh": "echo GOPS=120"})
    project.git("switch", "--quiet", "--create", "topic", shared)
    project.commit({"README.md": "Words"})
    return shared


@pytest.mark.slow
def test_a_readme_only_branch_is_green_once_main_has_moved_on(project, fork_point):
    done = project.phonerack("run", "--base", "main", "--virtual", 1)
    assert (done.returncode, f"the merge base with main ({fork_point[:7]})" in done.stdout) == (0, True)


def test_a_branch_means_the_merge_base_and_anything_else_is_as_given(project, fork_point):
    tip = project.git("rev-parse", "main")
    project.git("tag", "v1", "main")
    project.git("update-ref", "refs/remotes/origin/main", "main")
    project.write({"tool.sh": "uncommitted"})
    for name in ("main", "origin/main", "refs/heads/main", "main...topic", "v1..."):
        base = prepare(project, base=name).base
        assert (base.commit, base.merge_base) == (fork_point, True), name
    for name in ("v1", tip[:9], "main~0"):
        base = prepare(project, base=name).base
        assert (base.commit, base.merge_base) == (tip, False), name
    assert prepare(project, "main", "HEAD").base.commit == project.git("rev-parse", "topic")


def test_a_mirrors_branch_means_the_merge_base(project, fork_point, tmp_path):
    watcher = Project(tmp_path / "watcher")
    watcher.write({"phonerack.yml": f"repo: '{project.path.as_uri()}'{CONFIG}"})
    assert prepare(watcher, "topic", "main").base.commit == fork_point


def test_a_base_that_is_not_clear_is_refused(project, fork_point, tmp_path):
    shallow = Project(tmp_path / "shallow")
    project.git("clone", "--quiet", "--depth=1", "--no-single-branch", project.path.as_uri(), shallow.path)
    project.git("branch", "apart", project.git("commit-tree", "-m", "Apart", "HEAD^{tree}"))
    project.git("branch", "twice", "main")
    project.git("tag", "twice")
    for where, base, problem in [
        (shallow, "origin/main", "too shallow .* `git fetch --unshallow`"),
        (shallow, "main", r"did you mean origin/main\?"),
        (project, "apart", "shares no history with apart"),
        (project, "twice", "write tags/twice or heads/twice"),
        (project, "main...heads/twice", "is not the revision under test"),
    ]:
        with pytest.raises(UsageError, match=problem):
            prepare(where, base=base)
    shallow.git("fetch", "--quiet", "--depth=2")
    assert prepare(shallow, base="origin/main").base.commit == fork_point


def test_a_base_that_is_the_head_is_allowed_and_said_to_be(project, fork_point):
    assert "`--base topic~1` compares with the commit before" in prepare(project, base="topic").warnings[0]
    assert "`--base main~0` compares with the tip" in prepare(project, fork_point, "main").warnings[0]


@pytest.mark.slow
def test_an_ignored_folder_cannot_be_compared(project):
    project.commit({"phonerack.yml": PREBUILT, ".gitignore": "out"})
    project.commit({"tool.sh": "echo GOPS=10"})
    project.write({"out/tool.sh": "echo GOPS=10"})
    done = project.phonerack("run", "--base", "HEAD~1", "--virtual", 1)
    assert (done.returncode, "suite main cannot tell" in done.stderr, "`recipe`" in done.stderr) == (2, True, True)
    assert (prepare(project).history, prepare(project, "HEAD~1").history) == (True, False)
    assert prepare(project, noise_pairs=8).base


@pytest.mark.parametrize(
    ("tracked", "change"),
    [
        ({}, {}),
        ({"out/.gitkeep": "", "out/README.md": "1"}, {"out/README.md": "2"}),
        ({"out/run.sh": "./tool"}, {"src/tool.c": ""}),
        ({"out/tool.c": "1"}, {"out/tool.c": "2"}),
        ({"out/build.json": "1"}, {"out/build.json": "2", "tool.sh": ""}),
        ({"phonerack.yml": WITH_MODEL, ".gitignore": "/out/tool\nm.bin", "m.bin": ""}, {}),
        ({"phonerack.yml": WITH_MODEL, "m.bin": ""}, {"tool.sh": ""}),
        ({"phonerack.yml": PREBUILT.replace("dir: out", "dir: ../outside")}, {"tool.sh": ""}),
        ({"phonerack.yml": PREBUILT.replace("out}", "bin, add: out/tool}"), "bin/run.sh": ""}, {"tool.sh": ""}),
    ],
    ids=["ignored", "notes", "wrapper", "in place", "manifest", "ignored model", "same model", "outside", "added"],
)
def test_programs_that_git_does_not_track_are_refused(project, tracked, change):
    project.write({"out/tool": "built by hand", "../outside/tool": ""})
    project.commit({"phonerack.yml": PREBUILT, ".gitignore": "/out/tool"} | tracked)
    project.commit(change)
    with pytest.raises(UsageError, match="suite main cannot tell"):
        prepare(project, base="HEAD~1")


def test_a_folder_that_is_neither_tracked_nor_ignored_is_refused(project):
    project.commit({"phonerack.yml": PREBUILT, "out/.gitkeep": ""})
    project.write({"out/tool": "built by hand"})
    with pytest.raises(UsageError, match="suite main cannot tell"):
        prepare(project, base="HEAD")


@pytest.mark.parametrize(
    ("tracked", "change"),
    [
        ({"out/run.sh": "1"}, {"out/run.sh": "2"}),
        ({"out/run.sh": "1"}, {"README.md": ""}),
        ({"phonerack.yml": WITH_MODEL, "m.bin": "1"}, {"m.bin": "2", "convert.py": ""}),
        ({"phonerack.yml": WITH_MODEL, "m.bin": "1"}, {"README.md": ""}),
    ],
    ids=["script", "same script", "model", "same model"],
)
def test_a_fixed_program_may_serve_what_does_follow_the_revision(project, tracked, change):
    project.commit({"phonerack.yml": PREBUILT, ".gitignore": "/out/tool", "out/tool": "a vendor's"} | tracked)
    project.commit(change)
    assert files_of(prepare(project, base="HEAD~1"), "base")["tool"] == "a vendor's"


def test_folders_named_after_revisions_are_taken_as_they_are(project, fork_point):
    project.write({"releases.yml": PREBUILT.replace("dir: out", "dir: 'out/{rev}'")})
    project.write({"out/HEAD/tool": "new", "out/main/tool": "old", "tool.sh": "uncommitted"})
    submission = prepare(project, base="main", config="releases.yml")
    assert [files_of(submission, side)["tool"] for side in ("base", "head")] == ["old", "new"]
    assert not submission.base.merge_base


@pytest.mark.parametrize("run", ["cp /ci/out/tool.sh $OUT", 'mkdir -p $OUT/bin && cp -r "$HOME"/out/* ${OUT}/bin'])
def test_a_build_that_only_copies_from_outside_its_checkout_cannot_be_compared(project, run):
    project.commit({"phonerack.yml": CONFIG.replace("{run: cp tool.sh $OUT}", f"\n    run: {run}")})
    project.commit({"tool.sh": "echo GOPS=10"})
    with pytest.raises(UsageError, match="do not come from the commit"):
        prepare(project, base="HEAD~1")
