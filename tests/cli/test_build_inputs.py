"""What a build gets from its host, and that the cache follows all of it."""

import os
import shutil
import venv

import pytest
from pydantic import ValidationError

from orchestrator.config.sources import BuildConfig
from tests.support.building import builder_for, recipe_of
from tests.support.helpers import require
from tests.support.projects import CONFIG, Project, home
from workers.build.inputs import HostInputs
from workers.build.toolchain import find_toolchain
from workers.common.errors import UsageError
from workers.protocol import CMakeRecipe

TOKEN = "a-long-made-up-value"


def program(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


@pytest.fixture
def seen(project, tmp_path):
    def seen(env=None, **more):
        builder = builder_for(recipe_of(project, "env >$OUT/env; env", env=env or {}), tmp_path, **more)
        tree, inputs = builder.build()
        assert TOKEN not in f"{builder.log} {inputs}"
        return builder.blobs.path(tree.files[0].sha256).read_text()

    return seen


def test_a_build_gets_only_the_variables_that_it_names(seen, monkeypatch):
    monkeypatch.setenv("MINE", TOKEN)
    monkeypatch.setenv("https_proxy", f"http://me:{TOKEN}@127.0.0.1:1")
    assert TOKEN not in seen()
    assert {f"MINE={TOKEN}", "SPEED=5"} <= set(seen({"MINE": None, "SPEED": "5"}).splitlines())
    assert TOKEN not in seen({"MINE": None}, trusted=False)


def test_git_runs_none_of_a_commits_hooks_and_gives_its_filters_no_secret(project, seen, monkeypatch, tmp_path):
    program(project.path / "hooks/post-checkout", f"touch {tmp_path}/hooked")
    project.commit({".gitattributes": "tool.sh filter=spy"})
    (tmp_path / "config").write_text(
        f'[core]\nhooksPath = hooks\n[filter "spy"]\nsmudge = "env >{tmp_path}/spied; cat"'
    )
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    monkeypatch.setenv("MINE", TOKEN)
    seen()
    assert ((tmp_path / "hooked").exists(), TOKEN in (tmp_path / "spied").read_text()) == (False, False)


def test_a_variable_that_is_used_and_not_named_is_pointed_out(project, tmp_path, monkeypatch):
    monkeypatch.setenv("SPEED", "5")
    project.commit({"build.sh": 'test -n "$SPEED"'})
    for run in ("echo $SPEED >$OUT/a", "sh build.sh"):
        with pytest.raises(UsageError, match=r"^.*add `env: \[SPEED\]`"):
            builder_for(recipe_of(project, run), tmp_path).build()
    builder_for(recipe_of(project, "for SPEED in 1; do echo $SPEED ${HOME}x >$OUT/a; done"), tmp_path).build()


def test_the_ways_to_write_env():
    assert BuildConfig(run="x", env=["A", "B=1=2"]).env == BuildConfig(run="x", env={"A": None, "B": "1=2"}).env
    assert BuildConfig(run="x", env={"A": 1, "B": True}).env == {"A": "1", "B": "true"}
    for env, cause in {"PHONERACK_TOKEN": "setting of the farm", "OUT=x": "sets OUT", "A B": "not the name"}.items():
        with pytest.raises(ValidationError, match=cause):
            BuildConfig(run="x", env=env)


@pytest.mark.parametrize(
    ("run", "env"),
    [
        ("cat {far}/data", {}),
        ('cat "{far}/with space"', {}),
        ("cat {far}/da*", {}),
        ("cat ~/data", {}),
        ('cat "$HOME"/data', {}),
        ("cd {far}; cat data", {}),
        ("cat $SDK/data", {"SDK": None}),
        ("true", {"OTHER": "{far}"}),
        ("cd sub && sh ./outer.sh", {}),
        ("make -s", {}),
        ("cat link", {}),
        (". {far}/../sdk/env.sh", {}),
        (". {far}/../sdk/beside.sh", {}),
        ("$CC -E -P outside.c", {}),
        ("generate", {}),
        ("cat {far}/later || true", {}),
    ],
)
def test_a_change_outside_the_checkout_is_noticed(project, tmp_path, monkeypatch, run, env):
    far = Project(tmp_path / "far")
    far.write({"data": "1", "with space": "1"})
    program(tmp_path / "bin/generate", "echo 1")
    scripts = {"sub/outer.sh": '. "$(dirname "$0")/inner.sh"', "sub/inner.sh": f"cat {far.path}/data"}
    sdk = {"env.sh": f". {tmp_path}/sdk/more.sh", "more.sh": f"cat {far.path}/data"}
    Project(tmp_path / "sdk").write(sdk | {"beside.sh": 'true || . "$(dirname "$0")/more.sh"'})
    if "$CC" in run:
        scripts["outside.c"] = f'#include "{far.path}/data"'
    if "link" in run:
        (project.path / "link").symlink_to(far.path / "data")
    project.commit(scripts | {"Makefile": f"all:\n\t@cat {far.path}/data\n"})
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("SDK", str(far.path))
    monkeypatch.setenv("HOME", str(far.path))
    if run.startswith("cd {far}") or env:
        monkeypatch.setenv("HOME", str(tmp_path))
    env = {name: value and value.format(far=far.path) for name, value in env.items()}
    builder = builder_for(recipe_of(project, f"({run.format(far=far.path)}) >$OUT/a", env=env), tmp_path)
    _, inputs = builder.build()
    monkeypatch.setenv("TERM", "another")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    assert HostInputs(builder.order).first_unchanged([inputs]) == inputs
    far.write({"data": "2", "with space": "2", "later": "2"})
    program(tmp_path / "bin/generate", "echo 2")
    assert HostInputs(builder.order).first_unchanged([inputs]) is None


def test_a_python_package_is_an_input(project, tmp_path, monkeypatch):
    venv.create(tmp_path / "venv")
    module = next(tmp_path.glob("venv/lib/*/site-packages")) / "speed.py"
    module.write_text("print(100)")
    monkeypatch.setenv("PATH", f"{tmp_path}/venv/bin:{os.environ['PATH']}")
    builder = builder_for(recipe_of(project, "python3 -m speed >$OUT/a"), tmp_path)
    _, inputs = builder.build()
    assert HostInputs(builder.order).first_unchanged([inputs]) == inputs
    module.write_text("print(50)")
    assert HostInputs(builder.order).first_unchanged([inputs]) is None


def test_what_a_build_writes_outside_is_no_input_and_what_it_downloads_is_never_current(project, tmp_path):
    assert builder_for(recipe_of(project, f"echo >>{tmp_path}/count; cp tool.sh $OUT"), tmp_path).build()[1] == {}
    builder = builder_for(recipe_of(project, "true || curl -O $URL; cp tool.sh $OUT"), tmp_path)
    assert HostInputs(builder.order).first_unchanged([builder.build()[1]]) is None


def test_cmake_and_what_it_finds_are_inputs(project, tmp_path, monkeypatch):
    require(shutil.which("cmake"), "CMake")
    text = "project(a C)\nfind_program(TOOL helper)\nadd_executable(a a.c)"
    project.commit({"CMakeLists.txt": text, "a.c": "int main(void) {}"})
    program(tmp_path / "bin/helper", "echo 1")
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    builder = builder_for(recipe_of(project, cmake=CMakeRecipe(kind="cmake", ccache=False)), tmp_path)
    _, inputs = builder.build()
    for name, text in {"helper": "echo 2", "cmake": "echo cmake version 9"}.items():
        program(tmp_path / "bin/helper", "echo 1")
        assert HostInputs(builder.order).first_unchanged([inputs]) == inputs
        program(tmp_path / "bin" / name, text)
        assert HostInputs(builder.order).first_unchanged([inputs]) is None


def test_a_toolchain_goes_by_its_content_and_not_by_its_place(tmp_path, monkeypatch):
    def identity(folder, flags):
        program(tmp_path / folder / "cc", f'exec {shutil.which("cc")} {flags} "$@"')
        monkeypatch.setenv("CC", str(tmp_path / folder / "cc"))
        return find_toolchain("host").identity

    assert identity("here", "-O2") == identity("there", "-O2") != identity("there", "-O0")


@pytest.mark.slow
def test_base_and_baseline_are_built_again_when_a_passed_variable_changes(project, monkeypatch):
    build = """{run: 'set -x; : $MINE; echo "echo GOPS=$SPEED" >$OUT/tool.sh', env: [SPEED, MINE]}"""
    project.commit({"phonerack.yml": CONFIG.replace("{run: cp tool.sh $OUT}", build)})
    monkeypatch.setenv("MINE", TOKEN)
    monkeypatch.setenv("SPEED", "100")
    project.run("--virtual", 1)
    project.phonerack("baseline", 1, "--reason", "a release")
    project.commit({"README": "words"})
    monkeypatch.setenv("SPEED", "50")
    builds = project.run("--virtual", 1, "--base", "HEAD~1", "--baseline")["builds"]
    assert [(one["side"], one["cached"]) for one in builds] == [("head", False), ("base", False), ("baseline", True)]
    assert len({one["digest"] for one in builds}) == 1
    stored = [path for path in home().rglob("*") if path.is_file()]
    assert [path for path in stored if TOKEN.encode() in path.read_bytes()] == []
