"""Who is to blame for a build that fails."""

import shutil

import pytest

from tests.support.building import builder_for, recipe_of
from tests.support.helpers import require
from tests.support.projects import CONFIG
from workers.common.errors import CodeError, UsageError
from workers.protocol import CMakeRecipe

SOUND = 'touch "$OUT/tool"'
COMPILE_ERROR = "echo 'tool.c:3:1: error: expected a type'; exit 1"
OF_THE_HOST = {
    "ulimit -f 1; head -c 9000 /dev/zero >big": r"status 153.*ulimit -f",
    "kill -s KILL $$": "out of memory",
    "no-such-tool": "needs no-such-tool",
    "printf 'a:\\n\\tno-such-tool' | make -f -": "needs no-such-tool",
    "echo 'curl: (6) Could not resolve host: a.invalid'; exit 6": "a download failed",
    "echo 'a.c:1:10: fatal error: zstd.h: No such file or directory'; exit 1": r"needs zstd\.h",
    "sleep 30": "timeout_s",
}


@pytest.fixture
def build(project, tmp_path):
    def build(head, base=None, parent=SOUND):
        """Each is a build script. Without a `base`, the run has none."""
        commit = project.commit({"build.sh": base or parent})
        control = recipe_of(project, "sh -e build.sh", timeout_s=0.5 if base == "sleep 30" else 60)
        (project.path / "build.sh").unlink()
        assert project.commit({"build.sh": head} if head else {}) != commit
        recipe = recipe_of(
            project, "sh -e build.sh" if head else "./build.sh", timeout_s=0.5 if "sleep" in head else 60
        )
        return builder_for(recipe, tmp_path, control=control if base else None).build()

    return build


@pytest.mark.parametrize("head", ["", "echo 'No space left on device'; exit 1", "kill -s KILL $$", "sleep 30"])
def test_whatever_its_log_says_a_failure_is_the_heads_if_the_base_builds(build, head):
    with pytest.raises(CodeError, match="builds on the same host"):
        build(head, base=SOUND)


@pytest.mark.parametrize("has_base", [True, False])
@pytest.mark.parametrize("script", OF_THE_HOST)
def test_trouble_with_the_host_is_not_the_heads_and_the_first_line_says_what_to_do(build, script, has_base):
    with pytest.raises(UsageError, match=f"^.*{OF_THE_HOST[script]}"):
        build(script, base=script if has_base else None)


def test_even_a_compile_error_is_not_the_heads_if_the_base_has_it(build):
    with pytest.raises(UsageError, match=r"does not build on that host either.*\ntool\.c:3"):
        build(COMPILE_ERROR, base=COMPILE_ERROR)


def test_a_failure_that_does_not_repeat_is_nobodys(build, tmp_path):
    tree, _ = build(f"if mkdir {tmp_path}/tried; then exit 1; fi; {SOUND}", base=SOUND)
    assert [file.path for file in tree.files] == ["tool"]


def test_with_no_base_it_takes_a_compile_error_or_a_parent_that_builds(build):
    with pytest.raises(CodeError, match=r"tool\.c:3"):
        build(COMPILE_ERROR, parent=COMPILE_ERROR)
    with pytest.raises(CodeError, match="builds on the same host"):
        build("exit 2")
    with pytest.raises(UsageError, match="--base REV"):
        build("exit 2", parent="exit 2")


def test_a_missing_config_package_is_named(project, tmp_path):
    require(shutil.which("cmake"), "CMake")
    project.commit({"CMakeLists.txt": "project(a NONE)\nfind_package(Absent-Headers CONFIG REQUIRED)"})
    with pytest.raises(UsageError, match=r"^.*needs Absent-Headers, which CMake cannot find"):
        builder_for(recipe_of(project, cmake=CMakeRecipe(kind="cmake")), tmp_path).build()


def test_of_a_long_log_only_the_start_and_the_end_are_kept(project, tmp_path):
    builder = builder_for(
        recipe_of(project, f"echo first; yes 'a line of the log' | head -c 9000000; echo last; {SOUND}"), tmp_path
    )
    builder.build()
    assert (builder.log[:5], builder.log[-5:], len(builder.log) < 5 << 20) == ("first", "last\n", True)


@pytest.mark.slow
def test_a_cached_base_is_no_control(project, tmp_path):
    config = CONFIG.replace("cp tool.sh", f"mkdir {tmp_path}/once && cp tool.sh")
    project.commit({"phonerack.yml": config})
    project.run("--virtual", 1)
    project.commit({"README": "words"})
    assert "does not build on that host either" in project.run("--virtual", 1, "--base", "HEAD~1", expect=3)["reason"]
